"""Calls into C that are ready to be made: nothing is left that could fail on one rank alone."""

from array import array
from collections import Counter
from dataclasses import dataclass, field

from torch import Tensor

from spgen import _abi
from spgen._errors import DigitsError, OwnDigitsError
from spgen._loan import Loan
from spgen._memory import Block, Meter
from spgen._outline import Port
from spgen._plan import READ, Buffers, Plan
from spgen._turn import Values


class Lease(Block):
    """A workspace for a plan. A stream or a forward pass leaves there what later calls need."""

    def __init__(self, plan: Plan, meter: Meter) -> None:
        super().__init__(plan.workspace_bytes, plan.device.where)
        meter.charge(self, plan.workspace_bytes)
        self.plan = plan
        self.serial = plan.serial, plan.ranks.ballots  # names it among the ranks


@dataclass
class Work:
    lease: Lease
    loan: Loan
    calls: dict[str, Buffers] = field(default_factory=dict)  # by function, in order

    def __post_init__(self) -> None:
        self.lease.plan.device.note_use(self.lease.memory)
        self.lease.plan.lend_weights(self.loan.addresses)

    def buffers(self, *kinds: int) -> list[tuple[Port, Tensor]]:
        every = (each for buffers in self.calls.values() for each in buffers.items())
        return [(port, buffer) for port, buffer in every if port.kind in kinds]

    def values(self) -> Values:
        """The whole of what it reads, but after a plan's first call only samples of the weights."""
        forms, cuts = self.loan.forms, self.lease.plan.cuts
        read = [each for each in self.buffers(*READ) if not (cuts and each[0] in cuts)]
        samples = self.loan.samples(whole=not self.lease.plan.has_run)
        for _, buffer in read:
            samples += array("q", (buffer.data_ptr(), buffer.nbytes, 1))

        def describe(place: int) -> str:
            if place < len(forms.keys):
                return f"weights, first '{forms.keys[place]}'; load or seed all ranks alike"
            return _describe(read[place - len(forms.keys)][0])

        return Values(samples, describe)

    def run(self, counts: Counter[str], may_wait: bool) -> None:
        """Alarms of earlier calls are heard first, so that none passes for this one's."""
        plan = self.lease.plan
        if not may_wait:
            plan.ranks.may_hold_alarms |= plan.checks_data
            self._enqueue(counts)
            return
        if plan.ranks.may_hold_alarms:
            plan.await_verdict()
        try:
            self._enqueue(counts)
            plan.await_verdict()
        except DigitsError as error:
            raise OwnDigitsError(*error.args) from None

    def _enqueue(self, counts: Counter[str]) -> None:
        for function, buffers in self.calls.items():
            counts.update(self.lease.plan.run(function, buffers))


def _describe(port: Port) -> str:
    if port.kind == _abi.INPUT:
        what = f"values of the input '{port.name}'. Every rank must pass the same whole tensors"
    else:
        what = f"gradients of the output '{port.primal}'. Every rank must compute the same loss"
    return f"{what}, bit for bit; the usual cause is noise or data that is not seeded alike"
