"""Where kernels run: a GPU, or for tensors on the CPU, the simulator."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from ctypes import byref, c_bool, c_void_p
from functools import cache, cached_property

import torch

from spgen import _abi, _files
from spgen._errors import ArgumentError
from spgen._progress import Progress

# C lets one thread at a time use a communicator, a pool of weights or the simulator.
LOCK = threading.RLock()


@cache
def simulator_library() -> _abi.Library:
    """Also for what needs no device: reading specs and files."""
    return _abi.Library(_files.open_own("sim"))


@cache
def _gpu_library() -> _abi.Library:
    if not torch.version.cuda:
        raise ArgumentError("spgen runs on NVIDIA's GPUs, and this PyTorch is not built for CUDA")
    return _abi.Library(_files.open_for_gpus(int(torch.version.cuda.partition(".")[0])))


class Device:
    def __init__(self, where: torch.device) -> None:
        self.where = where
        self.simulated = where.type == "cpu"
        self.c = simulator_library() if self.simulated else _gpu_library()
        self._progress = Progress(
            "the simulator" if self.simulated else torch.cuda.get_device_name(where)
        )
        self._callback = _abi.Progress(self._progress)
        self._has_warned = False

    @contextmanager
    def current(self) -> Iterator[None]:
        """Every call into C that may use the device stands within this."""
        with LOCK, nullcontext() if self.simulated else torch.cuda.device(self.where):
            yield

    @property
    def stream(self) -> c_void_p:
        if self.simulated:
            return c_void_p()
        return c_void_p(torch.cuda.current_stream(self.where).cuda_stream)

    @property
    def capturing(self) -> bool:
        return not self.simulated and torch.cuda.is_current_stream_capturing()

    def own(self, owner: object, release: Callable[[], None]) -> None:
        """Calls `release` once `owner` is gone, but not at exit, when peers may be gone too."""

        def release_here() -> None:
            with self.current():
                release()

        weakref.finalize(owner, release_here).atexit = False

    @cached_property
    def _jit(self) -> c_void_p:
        return self.c.create("sp_jit_create", byref(_abi.JitOptions(progress=self._callback)))

    def must_plan_again(self, comm: c_void_p) -> bool:
        """Collective. If one rank could not trust a wgmma kernel, all do without them."""
        again = c_bool()
        self.c.sp_jit_agree(self._jit, comm, byref(again))
        warning = self.c.sp_jit_warning(self._jit)
        if warning and not self._has_warned:
            self._has_warned = True
            # Not by warnings.warn(), which a filter could turn into an error on one rank alone.
            print(f"spgen: {warning.decode(errors='replace')}", file=sys.stderr)
        return again.value

    def plan(self, options: _abi.GeneratorOptions, comm: c_void_p) -> c_void_p:
        """An sp_generated, with its kernels loaded."""
        try:
            return self.c.create("sp_jit_plan", self._jit, byref(options), comm)
        finally:
            self._progress.end()
            interruption, self._progress.interruption = self._progress.interruption, None
            if interruption:
                raise interruption


_device_at = cache(Device)


def device_of(where: torch.device) -> Device:
    if where.type == "cpu":
        return _device_at(torch.device("cpu"))
    if where.type != "cuda":
        raise ArgumentError(f"tensors must be on a CUDA device or the CPU, not on {where}")
    index = torch.cuda.current_device() if where.index is None else where.index
    return _device_at(torch.device("cuda", index))
