"""spgen's own communicator over the ranks of a process group."""

import hashlib
import re
import threading
import weakref
from array import array
from collections.abc import Mapping
from contextlib import suppress
from ctypes import byref, c_uint64, c_void_p
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from spgen import _abi
from spgen._device import Device
from spgen._errors import ArgumentError, Error
from spgen._memory import Block

_MAILBOX_BYTES = 1 << 19  # at least what sp_comm_join() takes


def _timeout_of(group: Any) -> float:
    """In seconds. PyTorch has no public way to ask; 0 stands for the runtime's default."""
    for kind in ("cuda", "cpu"):
        with suppress(AttributeError, RuntimeError):
            return float(group._get_backend(torch.device(kind)).options._timeout.total_seconds())
    return 0


def _fingerprint(value: object) -> int:
    text = value if isinstance(value, bytes) else repr(value).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


class Difference(NamedTuple):
    ranks: str  # "ranks 0 and 2"
    fact: str


class Ranks:
    def __init__(self, device: Device, group: Any) -> None:
        self.device = device
        self.size: int = 1 if group is None else dist.get_world_size(group)
        self.rank: int = 0 if group is None else dist.get_rank(group)
        self.comm = c_void_p()
        self.ballots = 0  # so far; all ranks count alike
        self.may_hold_alarms = False  # of a call that nobody has waited for, or of a graph's replay
        self.only_thread: threading.Thread | None = None  # that may call, as it does so unchecked
        if self.size > 1:
            self._join(group)

    def _join(self, group: Any) -> None:
        c, rank, new_id = self.device.c, self.rank, _abi.CommId()
        self.device.refuse_capture("connect the ranks")
        self.device.make_room()
        failure = None
        try:
            Block(_MAILBOX_BYTES, self.device.where)  # so that joining finds it in PyTorch's cache
            if rank == 0:
                c.sp_comm_new_id(new_id)
        except (Error, torch.OutOfMemoryError) as error:
            failure = _abi.status_of(error), f"rank {rank}: {error}".encode()
        offers: list[Any] = [None] * self.size
        dist.all_gather_object(offers, (self.device.where.type, new_id.raw, failure), group)
        for failure in filter(None, (failure for *_, failure in offers)):
            raise _abi.error_of(*failure)
        if len({kind for kind, *_ in offers}) > 1:
            raise ArgumentError("some ranks passed tensors on a GPU, and others on the CPU")
        options = _abi.CommOptions(timeout_seconds=_timeout_of(group))
        comm = self.comm = c.create("sp_comm_join", offers[0][1], rank, self.size, byref(options))

        def leave() -> None:
            c.sp_comm_abort(comm)  # the peers collect their garbage at other times
            c.sp_comm_destroy(comm)

        self.device.own(self, leave)

    def object_to(self, error: BaseException) -> None:
        """Collective. A failed vote, which ends any ballot in an error on all ranks."""
        c, self.ballots = self.device.c, self.ballots + 1
        parts = "" if isinstance(error, Error) else type(error).__name__, str(error)
        c.sp_set_error(b"%s", ": ".join(filter(None, parts)).encode(errors="replace"))
        c.shared.sp_comm_agree(self.comm, _abi.status_of(error), None, None, 0)

    def first_difference(self, facts: Mapping[str, object]) -> Difference | None:
        """Collective. One ballot, with the same result on all ranks."""
        prints = (c_uint64 * len(facts))(*map(_fingerprint, facts.values()))
        c, self.ballots = self.device.c, self.ballots + 1
        status = c.shared.sp_comm_agree(self.comm, _abi.OK, prints, _abi.texts(facts), len(facts))
        if status == _abi.OK:
            return None
        error = _abi.error_of(status, c.sp_last_error())
        found = re.fullmatch(r"(ranks 0 and \d+) hold different (.*)", str(error))
        if not found:
            raise error
        return Difference(*found.groups())

    def checksums(self, samples: "array[int]") -> "array[int]":
        """Local; waits for the device. `samples` holds the fields of each sp_sample in turn."""
        sums = array("Q", bytes(8 * (len(samples) // 3)))
        given, found = (c_void_p(each.buffer_info()[0]) for each in (samples, sums))
        turn = c_uint64(self.ballots)
        self.device.c.sp_comm_checksum(self.comm, given, len(sums), turn, found, self.device.stream)
        return sums


_alone: dict[Device, Ranks] = {}
_joined: weakref.WeakKeyDictionary[Any, dict[Device, Ranks]] = weakref.WeakKeyDictionary()


def ranks_of(device: Device, group: Any) -> Ranks:
    """Collective at first use. All models on one group and device share a communicator."""
    if group is None and dist.is_available() and dist.is_initialized():
        group = dist.group.WORLD
    if group is not None and dist.get_rank(group) < 0:
        raise ArgumentError("this rank is not in the model's process group")
    known = _alone if group is None else _joined.setdefault(group, {})
    if device not in known:
        known[device] = Ranks(device, group)
    return known[device]
