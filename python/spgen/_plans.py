"""The plans of one model on one device, in one dtype, and the weights that they share."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass

import torch

from spgen import _abi, _weights
from spgen._checkpoint import Checkpoint
from spgen._plan import Plan, Pool
from spgen._ranks import Ranks
from spgen._weights import Tensors


@dataclass(frozen=True)
class Request:
    """What tells one plan of a model from another."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    trained: tuple[str, ...] | None = None  # the weights that get gradients; None: no backward pass
    spec: str = ""  # a digest, where several specs share their weights

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {list(shape)}" for name, shape in self.shapes)
        return shapes if self.trained is None else f"{shapes}, with gradients"


class Plans:
    def __init__(self, ranks: Ranks, dtype: torch.dtype, limit: int) -> None:
        self.ranks, self.dtype = ranks, dtype
        self.largest_workspace = 0
        self.pool = Pool(ranks)
        self.watch = _weights.Watch()
        self._limit = limit
        self._kept: OrderedDict[Request, Plan] = OrderedDict()
        # With those that a stream or a pending backward pass still holds.
        self._alive: weakref.WeakSet[Plan] = weakref.WeakSet()

    def find(self, request: Request) -> Plan | None:
        if request in self._kept:
            self._kept.move_to_end(request)
        return self._kept.get(request)

    def keep(self, request: Request, plan: Plan) -> None:
        self._kept[request] = plan
        self._kept.move_to_end(request)
        while len(self._kept) > self._limit:
            self._kept.popitem(last=False)

    def take(self, request: Request) -> None:
        """No other call finds the plan, until it is kept again."""
        del self._kept[request]

    def keep_only(self, specs: Container[str], unused: Iterable[str]) -> None:
        """Drops the plans of other specs, and stops watching the weights that only they had."""
        for request in [request for request in self._kept if request.spec not in specs]:
            self._alive.discard(self._kept.pop(request))
        self.watch.drop(unused)

    def add(
        self,
        request: Request,
        options: Callable[[], _abi.GeneratorOptions],
        stored: Tensors,
        checkpoint: Checkpoint,
    ) -> str:
        """Collective. The pool must be up to date. Returns what is suspect about the weights."""
        with self.ranks.agreement() as agreement:
            agreement.facts["shapes"] = str(request)
            plan = Plan(self.ranks, options())
            doubts = plan.check_weights(stored)
            checkpoint.learn(plan.signature, stored)
            own = _weights.pick(checkpoint.view(stored), plan.weights)
        if self.ranks.device.must_plan_again(self.ranks.comm):
            return self.add(request, options, stored, checkpoint)
        plan.connect(self.pool, own)
        self.watch.note(own)
        self._alive.add(plan)
        self.largest_workspace = max(self.largest_workspace, plan.workspace_bytes)
        self.keep(request, plan)
        return doubts

    def update_weights(self, tensors: Tensors, sample: bool) -> None:
        """Local. Packs those again that have changed."""
        changed = self.watch.changed(tensors, sample)
        if not changed:
            return
        left = dict(changed)
        for plan in list(self._alive):
            own = {key: left.pop(key) for key in plan.weights if key in left}
            if own:
                plan.set_weights(own)
            plan.drop_lease()
        self.watch.note(changed)
