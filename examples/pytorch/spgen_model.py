"""Any generated shared library, called on PyTorch's tensors through <spgen/model.h>."""

import ctypes
import os
from collections.abc import Mapping
from ctypes import POINTER, Structure, byref, c_bool, c_char_p, c_int, c_int64, c_void_p
from typing import Any, Self

import torch

Tensors = Mapping[str, torch.Tensor]
Shape = c_int64 * 8
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
INPUT, OUTPUT, OUTPUT_GRADIENT, INPUT_GRADIENT, WEIGHT_GRADIENT = range(5)


class HostTensor(Structure):
    _fields_ = (
        ("key", c_char_p),
        ("dtype", c_int),
        ("dims", c_int),
        ("shape", Shape),
        ("data", c_void_p),
    )


class Port(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int),
        ("dtype", c_int),
        ("axes", c_char_p),
        ("shape", Shape),
        ("stream_dim", c_int),
        ("sharded", c_bool),
        ("buffer", c_void_p),
    )


class Signature(Structure):
    """The first fields of sp_signature."""

    _fields_ = (
        ("name", c_char_p),
        ("ranks", c_int),
        ("port_count", c_int),
        ("ports", POINTER(Port)),
    )


class Part(Structure):
    _fields_ = (("offset", Shape), ("size", Shape), ("stored", Shape))


class Model:
    """One rank of a model. With several, start the script under mpiexec."""

    def __init__(self, library: str, name: str, weights: Tensors) -> None:
        # MPI's own plug-ins look for its symbols among the global ones.
        self.library = ctypes.CDLL(os.path.abspath(library), ctypes.RTLD_GLOBAL)
        self.library.sp_last_error.restype = c_char_p
        self.library.sp_program_signature.restype = POINTER(Signature)
        self.library.sp_program_part.restype = Part
        self.device = "cpu" if hasattr(self.library, "sp_sim_seed") else "cuda"

        find_program = getattr(self.library, f"{name}_program")
        find_program.restype = c_void_p
        self.program = c_void_p(find_program())
        signature = self.library.sp_program_signature(self.program).contents
        self.ports: list[Port] = signature.ports[: signature.port_count]
        self.comm, self.model = c_void_p(), c_void_p()
        if signature.ranks > 1:
            self._call("sp_comm_create", byref(self.comm), None)
        self.rank: int = self.library.sp_comm_rank(self.comm)
        self._create(weights)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.library.sp_model_destroy(self.model)
        self.library.sp_comm_destroy(self.comm)

    def forward(self, inputs: Tensors) -> Tensors:
        return self._pass("sp_model_forward", inputs, (INPUT,), (OUTPUT,))

    def backward(self, gradients: Tensors) -> Tensors:
        """From "grad.OUTPUT" to "grad.INPUT" and "grad.KEY", for the latest forward()."""
        written = (INPUT_GRADIENT, WEIGHT_GRADIENT)
        return self._pass("sp_model_backward", gradients, (OUTPUT_GRADIENT,), written, False)

    def set_weight(self, key: str, values: torch.Tensor) -> None:
        """`values` is whole, dense, on the device and of the model's dtype."""
        self._enqueue("sp_model_set_weight", key.encode(), c_void_p(values.data_ptr()), False)

    def _call(self, function: str, *arguments: Any) -> None:
        if getattr(self.library, function)(*arguments) != 0:
            raise RuntimeError(self.library.sp_last_error().decode())

    def _create(self, weights: Tensors) -> None:
        lent = {k: v.cpu().contiguous() for k, v in weights.items() if v.dtype in DTYPES}
        file = c_void_p()
        self._call("sp_tensor_file_create", byref(file))
        try:
            for key, v in lent.items():
                dtype, shape = DTYPES.index(v.dtype), Shape(*v.shape)
                tensor = HostTensor(key.encode(), dtype, v.dim(), shape, v.data_ptr())
                self._call("sp_tensor_file_add", file, byref(tensor))
            self._call("sp_model_create", byref(self.model), self.program, self.comm, file)
        finally:
            self.library.sp_tensor_file_close(file)

    def _enqueue(self, function: str, *arguments: Any) -> None:
        """On PyTorch's stream. PyTorch knows nothing of the simulator's, so that is waited for."""
        on_gpu = self.device == "cuda"
        stream = c_void_p(torch.cuda.current_stream().cuda_stream if on_gpu else None)
        self._call(function, self.model, *arguments, stream)
        if not on_gpu:
            self._call("sp_comm_synchronize", self.comm, stream)

    def _buffer(self, index: int, given: torch.Tensor | None) -> torch.Tensor:
        port = self.ports[index]
        part = self.library.sp_program_part(self.program, index, self.rank)
        shape, dtype = tuple(part.stored[: len(port.axes)]), DTYPES[port.dtype]
        if given is None:
            return torch.empty(shape, dtype=dtype, device=self.device)
        if (given.shape, given.dtype, given.device.type) != (shape, dtype, self.device):
            raise ValueError(f"{port.name.decode()} must be {dtype} {shape} on {self.device}")
        return given.contiguous()

    def _pass(
        self,
        function: str,
        given: Tensors,
        read: tuple[int, ...],
        written: tuple[int, ...],
        *more: Any,
    ) -> Tensors:
        buffers, pointers = {}, (c_void_p * len(self.ports))()
        for index, port in enumerate(self.ports):
            name = port.name.decode()
            if port.kind in read + written:
                buffers[name] = self._buffer(index, given[name] if port.kind in read else None)
                pointers[index] = buffers[name].data_ptr()
        self._enqueue(function, pointers, *more)
        return {name: buffer for name, buffer in buffers.items() if name not in given}
