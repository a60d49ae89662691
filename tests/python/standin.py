"""standin.py SCRIPT ... runs a script whose CPU tensors take the package's path for CUDA tensors.

The library for GPUs is bound to the simulator, under NVIDIA's names, and torch.cuda is made of the
same. PyTorch's own ops count as work in the current stream, which therefore runs, alone, whenever C
returns. cudaMalloc has nothing to give, as when PyTorch has cached all memory.
"""

import ctypes
import gc
import os
import runpy
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from ctypes import byref, c_int, c_ulonglong, c_void_p
from pathlib import Path
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from spgen import _abi, _device, _memory

FOLDER = Path(os.environ["SPGEN_STANDIN"])
LIBRARY = FOLDER / "nvidia/standin/lib/libstandin.so"
NAN_BYTE, NON_BLOCKING, GLOBAL_MODE = 0xFF, 1, 0
HostFunction = ctypes.CFUNCTYPE(None, c_void_p)


def cuda(name, *arguments):
    library = ctypes.CDLL(str(LIBRARY))
    library.cudaGetErrorString.restype = ctypes.c_char_p
    if error := library[name](*arguments):
        raise RuntimeError(f"CUDA error in {name}: {library.cudaGetErrorString(error).decode()}")


def made(name, *arguments):
    handle = c_void_p()
    cuda(name, byref(handle), *arguments)
    return handle


class Stream:
    def __init__(self, handle=None):
        self.handle = handle or made("cudaStreamCreateWithFlags", NON_BLOCKING)
        self.cuda_stream = self.handle.value

    def wait_stream(self, other):
        other.synchronize()

    def synchronize(self):
        cuda("cudaStreamSynchronize", self.handle)


streams = []  # the last is the current one


@contextmanager
def using(stream):
    streams.append(stream)
    try:
        yield
    finally:
        streams.pop()


def capturing():
    status = c_int()
    cuda("cudaStreamIsCapturing", streams[-1].handle, byref(status))
    return bool(status.value)


def catch_up():
    if not capturing():
        streams[-1].synchronize()


def refuse(*_, **__):
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


class Graph(TorchDispatchMode):
    """PyTorch's ops become host functions of the simulator's graph. It keeps what they allocate."""

    def __init__(self):
        super().__init__()
        self.kept, self.failures = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if {torch.Tag.data_dependent_output} & set(op.tags):
            refuse()
        if op.is_view or op is torch.ops.aten._unsafe_view.default:
            return op(*args, **kwargs)
        # By .data, since a replay counts as no change of a tensor.
        operands, named = tree_map_only(torch.Tensor, lambda x: x.data, (args, kwargs))
        if op._schema.is_mutable or not op._schema.returns:
            self.record(lambda: op(*operands, **named))
            return args[0] if op._schema.returns else None
        result = op(*args, **kwargs)
        places = [x.data for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        self.kept += places
        if "empty" not in op.__name__:
            for place in places:
                place.untyped_storage().fill_(NAN_BYTE)
            self.record(lambda: torch._foreach_copy_(places, tree_leaves(op(*operands, **named))))
        return result

    def record(self, work):
        def run(_):
            try:
                work()
            except Exception as failure:
                self.failures.append(failure)

        self.kept.append(function := HostFunction(run))
        cuda("cudaLaunchHostFunc", streams[-1].handle, function, None)

    def replay(self):
        with ExitStack() as stack, torch.no_grad():
            gc.disable()  # a finalizer would call CUDA from a host function
            stack.callback(gc.enable)
            cuda("cudaGraphLaunch", self.executable, streams[-1].handle)
            catch_up()
        for failure in self.failures:
            raise failure


@contextmanager
def capture(graph):
    cuda("cudaDeviceSynchronize")
    stream, recorded = Stream(), c_void_p()
    cuda("cudaStreamBeginCapture", stream.handle, GLOBAL_MODE)
    try:
        with using(stream), mock.patch.object(torch.Tensor, "cpu", refuse), graph:
            yield
    finally:
        cuda("cudaStreamEndCapture", stream.handle, byref(recorded))
    graph.executable = made("cudaGraphInstantiate", recorded, c_ulonglong(0))


def select_device():
    """For this thread."""
    cuda("cudaSetDevice", int(os.environ.get("LOCAL_RANK", 0)))


def imitate_torch_cuda():
    streams.append(Stream(c_void_p(1)))  # cudaStreamLegacy
    vars(torch.cuda).update(
        CUDAGraph=Graph,
        Stream=Stream,
        current_stream=lambda device=None: streams[-1],
        device=lambda device: nullcontext(select_device()),
        get_device_name=lambda device=None: "the stand-in",
        graph=capture,
        is_current_stream_capturing=capturing,
        mem_get_info=lambda device=None: (0, 0),
        stream=using,
        synchronize=lambda device=None: cuda("cudaDeviceSynchronize"),
    )
    torch.Tensor.record_stream = lambda tensor, stream: None


def keep_stream_order():
    check, release = _abi.Library._check, _memory.Allocator._release

    def run_stream_and_check(library, *results):
        try:
            check(library, *results)
        finally:  # a call that reports an earlier one's bad data is enqueued all the same
            catch_up()

    def reuse_at_once(allocator, user, start):
        if not capturing():
            catch_up()
            if "SPGEN_SIM_DRY" not in os.environ:
                memory = allocator._blocks[start].memory
                ctypes.memset(memory.data_ptr(), NAN_BYTE, memory.nbytes)
        release(allocator, user, start)

    _abi.Library._check, _memory.Allocator._release = run_stream_and_check, reuse_at_once


def install():
    os.environ["SPGEN_SIM_DEVICES"] = os.environ.get("WORLD_SIZE", "1")
    os.environ["SPGEN_SIM_MEMORY"] = "0"
    os.environ.setdefault("SPGEN_NVRTC", str(LIBRARY))
    sys.path.append(str(FOLDER))
    select_device()
    del os.environ["SPGEN_SIM_DEVICES"], os.environ["SPGEN_SIM_MEMORY"]  # it has read them
    imitate_torch_cuda()
    keep_stream_order()
    with mock.patch.object(torch.version, "cuda", "13.0"):
        _device._gpu_library()
    _device.KINDS["cpu"] = _device.Gpu


if __name__ == "__main__":
    install()
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
