"""The passes of one spec in one shape: finding their plans, and agreeing on them."""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from spgen import _abi, _shares
from spgen._device import LOCK
from spgen._errors import OwnDigitsError
from spgen._ledger import Ledger
from spgen._loan import Forms, Loan
from spgen._outline import Outline, Source, outline_of
from spgen._plan import Buffers, Chunks, Plan, Request
from spgen._turn import Ballot, Turn
from spgen._weights import Tensors
from spgen._work import Lease, Work

_FORWARD = _abi.INPUT, _abi.OUTPUT
_WRITTEN_GRADIENTS = _abi.INPUT_GRADIENT, _abi.WEIGHT_GRADIENT
_WHOLE = Chunks()


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    """Without a line of Python for each."""
    return set(map(type, tensors)) == {Tensor}


def _differentiated(outline: Outline, trained: bytes, used: bytes) -> list[str]:
    inputs, outputs = ([port.name for port in outline.of_kind(kind)] for kind in _FORWARD)
    keys = [weight.key for weight in outline.weights]
    return [*compress(inputs + keys, trained), *compress(outputs, used)]


def _reach(source: Source, outline: Outline, trained: bytes, used: bytes) -> bytes:
    names = _abi.texts(_differentiated(outline, trained, used))
    selected = outline_of(source.for_generator(backward=True, differentiated=names))
    if not selected.of_kind(*_WRITTEN_GRADIENTS):
        return bytes(len(used))
    reached = {port.primal for port in selected.of_kind(_abi.OUTPUT_GRADIENT)}
    return bytes(port.name in reached for port in outline.of_kind(_abi.OUTPUT))


class Engine:
    """Making one is local, and reads the spec. Its inputs and weights stand in the spec's order."""

    def __init__(self, source: Source, ledger: Ledger) -> None:
        self.source, self.options, self.ledger = source, source.options, ledger
        self.outline = outline_of(source.for_generator())
        self.inputs, self.outputs = (self.outline.of_kind(kind) for kind in _FORWARD)
        self._input_names = [port.name for port in self.inputs]
        self.shelf = ledger.shelf_for(source.path)
        self._digest = source.digest()
        self._shapes = ", ".join(f"{port.name} {list(port.shape)}" for port in self.inputs)
        self._forms: Forms | None = None
        self._loan: Loan | None = None  # the last; it holds no tensor
        self._latest: Plan | None = None
        # From the flags of a Request to those of its used outputs that pass a gradient on.
        self.reach = lru_cache(16)(partial(_reach, source, self.outline))

    def explain(self) -> str:
        with LOCK:
            return self._latest.explain() if self._latest else ""

    def borrow(self, turn: Turn, weights: Sequence[Tensor]) -> Loan:
        if self._loan and self._loan.serves_again(weights, turn.device):
            return self._loan
        if not (self._forms and self._forms.describes(weights)):
            self._forms = Forms(self.outline.weights, weights, self.options.group)
        loan = Loan(self._forms, weights, turn, self.ledger.meter)
        self._loan = None if loan.copies or loan.forms.split else loan
        return loan

    def request(self, turn: Turn, loan: Loan, inputs: Sequence[Tensor] | None) -> Request:
        """With no backward pass. With no inputs it is for a stream, whose ports are whole."""
        tf32 = turn.device.tf32 if self.outline.dtype == torch.float32 else 0
        is_usual = inputs is None or (self.options.gather and _are_plain(inputs))
        chunks = _WHOLE if is_usual else self._chunks(inputs or ())
        return Request(turn.ranks, self._digest, loan.forms.digest, tf32, chunks)

    def _chunks(self, inputs: Sequence[Tensor]) -> Chunks:
        """The first DTensor that lies as a plan may have it decides which axis the ranks split."""
        cut: dict[str, list[str]] = {}
        for port, tensor in zip(self.inputs, inputs, strict=True):
            dim = _shares.cut_dim(tensor, self.options.group) if _shares.is_split(tensor) else None
            if dim is not None and self._may_split(port.axes[dim]):
                cut.setdefault(port.axes[dim], []).append(port.name)
        letter = next(iter(cut), "")
        return Chunks(letter, tuple(cut.get(letter, ())), not self.options.gather)

    def _may_split(self, letter: str) -> bool:
        first = self.inputs[0].axes
        names = {str(i): first[i] for i in range(-len(first), len(first))}
        asked = [names.get(str(dim), dim) for dim in self.options.chunk_dims]
        streamed = (p.axes[p.stream_dim] for p in self.inputs if p.stream_dim is not None)
        return asked in ([], [letter]) and letter not in streamed

    def forward(
        self, turn: Turn, request: Request, inputs: Sequence[Tensor], loan: Loan
    ) -> tuple[list[Tensor], Lease]:
        given = self._for_ports(turn, request.chunks, inputs)

        def prepare(plan: Plan) -> Work:
            work = self._fresh_work(plan, loan)
            work.calls["sp_model_forward"] = plan.buffers(given, _FORWARD)
            return work

        work = self._with_all_digits(turn, request, loan, prepare)
        if request.chunks.outputs and work.lease.plan.cuts:
            return self._split_outputs(turn, work, inputs), work.lease
        return [buffer for _, buffer in work.buffers(_abi.OUTPUT)], work.lease

    def _with_all_digits(
        self, turn: Turn, request: Request, loan: Loan, prepare: Callable[[Plan], Work]
    ) -> Work:
        """The second pass starts outside the handler, whose error holds the first one's memory."""
        try:
            return self._perform(turn, "a forward pass", request, loan, prepare)
        except OwnDigitsError as error:
            cause = str(error).partition(";")[0]
        work = self._perform(turn, "a forward pass", request._replace(conv="direct"), loan, prepare)
        warnings.warn(f"{cause}, so the call ran again with conv='direct'", stacklevel=2)
        return work

    def _split_outputs(self, turn: Turn, work: Work, inputs: Sequence[Any]) -> list[Tensor]:
        """On the mesh of an input, if one has these ranks, so that the caller can combine them."""
        group, cuts = self.options.group, work.lease.plan.cuts
        split = (x for x in inputs if _shares.is_split(x) and _shares.cut_dim(x, group) is not None)
        mesh = next((x.device_mesh for x in split), None)
        mesh = _shares.mesh_of(group, turn.device.where.type) if mesh is None else mesh
        return [
            _shares.joined_along(buffer, port.shape, mesh, cuts[port]) if port in cuts else buffer
            for port, buffer in work.buffers(_abi.OUTPUT)
        ]

    def backward(
        self,
        turn: Turn,
        request: Request,
        inputs: Sequence[Tensor],
        loan: Loan,
        gradients: Sequence[Tensor | None],
        kept: list[Lease],
    ) -> list[Tensor | None]:
        """Those of the inputs, and then of the weights. It takes the forward pass's workspace out
        of `kept`; if that is empty or of another plan, it runs the forward pass again."""
        kept[:] = [lease for lease in kept if lease.plan.request == request]
        given = self._for_ports(turn, request.chunks, inputs)

        def prepare(plan: Plan) -> Work:
            if kept:
                work = Work(kept.pop(), loan)
                plan.work_in(work.lease, resume=True)
            else:
                work = self._fresh_work(plan, loan)
                work.calls["sp_model_forward"] = plan.buffers(given, _FORWARD)
            work.calls["sp_model_backward"] = self._backward_buffers(turn, plan, gradients)
            return work

        plan = kept[0].plan if kept else self.shelf.plans.get(request)
        # Preparing may gather a gradient, so all ranks must do so together.
        if request.chunks.outputs and not turn.agree(
            Ballot("finding a plan", at_hand=plan and True)
        ):
            kept.clear()
            turn.insist(f"plan for {self._shapes}")
            plan = self._make_plan(turn, request, loan)
        work = self._perform(turn, "a backward pass", request, loan, prepare, plan)
        found = {(port.kind, port.primal): x for port, x in work.buffers(*_WRITTEN_GRADIENTS)}
        return [
            *(found.get((_abi.INPUT_GRADIENT, port.name)) for port in self.inputs),
            *(found.get((_abi.WEIGHT_GRADIENT, weight.key)) for weight in self.outline.weights),
        ]

    def get_ready(self, turn: Turn, loan: Loan, inputs: Sequence[Tensor] | None = None) -> Lease:
        """Does all that a call without gradients would do first."""
        prepare = partial(self._fresh_work, loan=loan)
        request = self.request(turn, loan, inputs)
        return self._perform(turn, "getting ready", request, loan, prepare).lease

    def _fresh_work(self, plan: Plan, loan: Loan) -> Work:
        work = Work(Lease(plan, self.ledger.meter), loan)
        plan.work_in(work.lease)
        return work

    def _for_ports(self, turn: Turn, chunks: Chunks, inputs: Sequence[Tensor]) -> Tensors:
        if _are_plain(inputs):
            return dict(zip(self._input_names, inputs, strict=True))
        return {
            port.name: _shares.local(x) if port.name in chunks.inputs else _shares.whole(turn, x)
            for port, x in zip(self.inputs, inputs, strict=True)
        }

    def _backward_buffers(
        self, turn: Turn, plan: Plan, gradients: Sequence[Tensor | None]
    ) -> Buffers:
        """An unused output has a port only if a trained input or weight has its name."""
        found = dict(zip((port.name for port in self.outputs), gradients, strict=True))
        given = {}
        for port in (port for port in plan.ports if port.kind == _abi.OUTPUT_GRADIENT):
            gradient = found[port.primal]
            gradient = torch.zeros(()).expand(port.shape) if gradient is None else gradient
            given[port.name] = _shares.for_port(turn, gradient, plan.cuts.get(port))
        return plan.buffers(given, (_abi.OUTPUT_GRADIENT, *_WRITTEN_GRADIENTS))

    def _perform(
        self,
        turn: Turn,
        call: str,
        request: Request,
        loan: Loan,
        prepare: Callable[[Plan], Work],
        plan: Plan | None = None,
    ) -> Work:
        """It ends the turn. If one rank lacks the plan, all make it anew."""
        plan = plan or self.shelf.plans.get(request)
        if not plan:
            turn.insist(f"plan for {self._shapes}")
        ballot = Ballot(call, self._facts(request), at_hand=None)
        while not (work := self.attempt(turn, ballot, prepare(plan) if plan else None)):
            plan = self._make_plan(turn, request, loan)
        self.shelf.keep(work.lease.plan)
        return work

    def attempt(self, turn: Turn, ballot: Ballot, work: Work | None) -> Work | None:
        """Runs the work, and ends the turn, if all ranks have the same at hand."""
        if not work:
            turn.agree(ballot)
            return None
        values = work.values() if turn.compares and work.calls else None
        ballot = ballot._replace(at_hand=work.lease.serial, values=values)
        if turn.capturing:
            self.ledger.captured.add(work.lease.plan)
        if not turn.agree(ballot, partial(work.run, self.ledger.counts, turn.may_wait)):
            return None
        turn.is_over, self._latest = True, work.lease.plan
        return work

    def _facts(self, request: Request) -> dict[str, object]:
        return {
            "shapes": self._shapes,
            "dtypes": str(self.outline.dtype),
            "switches for TF32": request.tf32,
            "specs": request.spec,
            "dtypes of weights, or shard different ones": request.stored,
            "sets of DTensors": request.chunks,
            "sets of tensors that require gradients": request.trained,
            "sets of outputs that their losses use": request.used,
        }

    def _make_plan(self, turn: Turn, request: Request, loan: Loan) -> Plan:
        while True:
            plan = Plan(request, self._options_for(request, loan.forms), loan.forms.keys)
            turn.agree(Ballot("planning"), plan.connect)
            if plan.is_connected:
                break
        self.shelf.keep(plan)
        self.ledger.counts["plans"] += 1
        self.ledger.meter.charge(plan, plan.own_bytes)
        if plan.warning:
            warnings.warn(plan.warning, stacklevel=2)
        return plan

    def _options_for(self, request: Request, forms: Forms) -> _abi.GeneratorOptions:
        return self.source.for_generator(
            chunk_dim=request.chunks.letter,
            conv=request.conv,
            chunked_inputs=_abi.texts(request.chunks.inputs),
            chunked_outputs=request.chunks.outputs,
            borrow_weights=True,
            shard_weights=bool(forms.shared),
            stored=_abi.texts(forms.stored),
            tf32=request.tf32,
            backward=bool(request.trained),
            differentiated=_abi.texts(_differentiated(self.outline, request.trained, request.used)),
        )
