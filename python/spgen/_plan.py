"""One shape of a spec, ready to run: an sp_model, called on tensors."""

from array import array
from collections.abc import Callable, Sequence
from ctypes import byref, c_bool, c_char_p, c_int64, c_void_p
from typing import NamedTuple

import torch

from spgen import _abi
from spgen._errors import ArgumentError
from spgen._memory import Block, as_port
from spgen._outline import Port, check_generated, ports_in, weights_in
from spgen._ranks import Ranks
from spgen._weights import Tensors

COUNTS = ("bytes_sent", "exchanges", "launches", "flops")
READ = (_abi.INPUT, _abi.OUTPUT_GRADIENT)

Buffers = dict[Port, torch.Tensor]


class Chunks(NamedTuple):
    """The ports of which each rank has only its share, as of a DTensor."""

    letter: str = ""  # of the axis along which those inputs are cut
    inputs: tuple[str, ...] = ()
    outputs: bool = False


class Request(NamedTuple):
    """What tells one plan from another."""

    ranks: Ranks
    spec: bytes  # a digest, which covers the shapes and the dtype
    stored: bytes  # a digest of how the weights lie
    tf32: int  # as the generator takes it
    chunks: Chunks
    trained: bytes = b""  # whether each input, and then each weight, gets a gradient
    used: bytes = b""  # whether each output has one. Both are empty with no backward pass.
    conv: str = ""  # in place of the option


class Plan:
    """Making one is local. connect() and the passes are collective."""

    def __init__(self, request: Request, options: _abi.GeneratorOptions, keys: Sequence[str]):
        """Its calls will have a weight for each of `keys`."""
        self.request, self.ranks, self.device = request, request.ranks, request.ranks.device
        self.serial = self.ranks.ballots  # names it among the ranks
        self.has_run = False
        self._lent: Sequence[int] | None = None
        c = self._c = self.device.c
        generated = self._generated = self.device.plan(options, self.ranks.comm)
        model, workspace = self._model, self._workspace = c_void_p(), c_void_p()

        def release(_communicator_outlives_it: Ranks = self.ranks) -> None:
            c.sp_model_destroy(model)
            c.sp_workspace_destroy(workspace)
            c.sp_generated_destroy(generated)

        self.device.own(self, release)
        c.sp_workspace_create(byref(workspace))
        self._program = c_void_p(c.sp_generated_program(generated))
        signature = c.sp_program_signature(self._program).contents
        places = {key: place for place, key in enumerate(keys)}
        self._weights = [places[weight.key] for weight in weights_in(signature)]
        self.warning = (c.sp_generated_warning(generated) or b"").decode(errors="replace")
        self.ports = ports_in(signature)
        self.cuts: dict[Port, int] = {}  # the dim of each port of which a rank has only its share
        self._shares: dict[Port, list[int]] = {}
        for port in (port for port in self.ports if signature.ports[port.place].sharded):
            self._find_share(port)
        self.checks_data = c.sp_program_check_count(self._program) > 0
        self.looks_ahead = bool(signature.looks_ahead)
        self.workspace_bytes = int(c.sp_program_workspace_bytes(self._program))
        self.device.make_room()

    def _find_share(self, port: Port) -> None:
        ranks, dims = (self.ranks.rank, self.ranks.size - 1), len(port.shape)
        own, last = (self._c.sp_program_part(self._program, port.place, rank) for rank in ranks)
        cut = [dim for dim in range(dims) if last.size[dim] != port.shape[dim]]
        if len(cut) > 1:
            raise ArgumentError(f"'{port.name}' lies split along two axes; pass one chunk_dim")
        if cut:
            self.cuts[port], self._shares[port] = cut[0], own.stored[:dims]

    def connect(self) -> None:
        """It stays unconnected if the ranks have less in common than each has planned for."""
        if not self.device.must_plan_again(self.ranks.comm):
            self._c.sp_model_create_shared(
                byref(self._model), self._program, self.ranks.comm, None, self._workspace
            )

    @property
    def is_connected(self) -> bool:
        return bool(self._model)

    @property
    def own_bytes(self) -> int:
        return int(self._c.sp_model_stats(self._model).memory_bytes)

    def explain(self) -> str:
        text = c_char_p()
        status = self._c.shared.sp_generated_report(self._generated, byref(text))
        check_generated(self._c, self._generated, status)
        return (text.value or b"").decode(errors="replace")

    def next_length(self, port: Port) -> int:
        return int(self._c.sp_model_next_length(self._model, port.place))

    def rest_length(self, port: Port) -> int:
        return int(self._c.sp_model_rest_length(self._model, port.place))

    def buffers(
        self, given: Tensors, kinds: tuple[int, ...], length: Callable[[Port], int] | None = None
    ) -> Buffers:
        """Memory for each port of these kinds: the tensor given for it, or else new."""
        found = {}
        for port in (port for port in self.ports if port.kind in kinds):
            shape = list(self._shares.get(port, port.shape) if self.cuts else port.shape)
            if length and port.stream_dim is not None:
                shape[port.stream_dim] = length(port)
            if port.kind in READ:
                found[port] = self._taken(port, shape, given[port.name])
            else:
                found[port] = torch.empty(shape, dtype=port.dtype, device=self.device.where)
        return found

    def _taken(self, port: Port, shape: list[int], tensor: torch.Tensor) -> torch.Tensor:
        if list(tensor.shape) != shape:
            had = list(tensor.shape)
            raise ArgumentError(f"'{port.name}' must have the shape {shape}, not {had}")
        taken = as_port(tensor, port.dtype, self.device.where)
        may_wrap = port.dtype == torch.int32 and tensor.dtype.itemsize > 4
        if may_wrap and not self.device.capturing and not taken.to(tensor).equal(tensor):
            raise ArgumentError(f"'{port.name}' has values too large for {port.dtype}")
        return taken

    def work_in(self, workspace: Block, resume: bool = False) -> None:
        """Ends whatever was under way. With `resume`, a forward pass has left `workspace` so."""
        size = c_int64(self.workspace_bytes)
        self._c.sp_workspace_lend(self._workspace, c_void_p(workspace.start), size)
        self._c.sp_model_reset(self._model)
        if resume:
            self._c.sp_model_resume(self._model)

    def lend_weights(self, addresses: Sequence[int]) -> None:
        if addresses is not self._lent:
            own = array("Q", map(addresses.__getitem__, self._weights))
            self._lent = None
            self._c.sp_model_lend_weights(self._model, c_void_p(own.buffer_info()[0]))
            self._lent = addresses

    def await_verdict(self) -> None:
        """Where kernels check the data, it waits, and raises what they found."""
        if self.checks_data:
            self._c.sp_comm_synchronize(self.ranks.comm, self.device.stream)

    def run(self, function: str, buffers: Buffers) -> dict[str, int]:
        """sp_model_forward, _step, _finish or _backward. Returns what it has counted."""
        pointers = (c_void_p * len(self.ports))()
        for port, buffer in buffers.items():
            pointers[port.place] = buffer.data_ptr()
        accumulate = [c_bool(False)] if function == "sp_model_backward" else []
        before = self._c.sp_model_stats(self._model)
        getattr(self._c, function)(self._model, pointers, *accumulate, self.device.stream)
        self.device.hand_over(self.ranks.comm)
        self.has_run = True
        after = self._c.sp_model_stats(self._model)
        return {key: getattr(after, key) - getattr(before, key) for key in COUNTS}
