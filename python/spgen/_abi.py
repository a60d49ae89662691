"""The C headers, as ctypes sees them. A test holds the layouts against the headers."""

import ctypes
from collections.abc import Iterable
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
)
from typing import Any

import torch

from spgen._errors import ArgumentError, DigitsError, Error, OutOfRangeError

MAX_DIMS = 8
Shape = c_int64 * MAX_DIMS
Texts = POINTER(c_char_p)
CommId = ctypes.c_char * 128
Progress = CFUNCTYPE(c_bool, c_void_p, c_char_p, c_int, c_int)
Allocate = CFUNCTYPE(None, c_void_p, POINTER(c_void_p), c_size_t)
Release = CFUNCTYPE(None, c_void_p, c_void_p)

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
ALL_DTYPES = (
    *DTYPES,
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    torch.bool,
)
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
STORED_DTYPES = dict(enumerate(DTYPES)) | dict(enumerate(_FP8, len(ALL_DTYPES) + 1))  # of weights
DTYPE_CODES = {dtype: code for code, dtype in (dict(enumerate(ALL_DTYPES)) | STORED_DTYPES).items()}
DTYPE_NAMES = {torch.float32: b"f32", torch.float16: b"f16", torch.bfloat16: b"bf16"}
_FP8_NAMES = b"f8_e4m3", b"f8_e5m2", b"f8_e4m3_fnuz", b"f8_e5m2_fnuz"
BORROWED_NAMES = DTYPE_NAMES | dict(zip(_FP8, _FP8_NAMES, strict=True))  # what kernels can read
INPUT, OUTPUT, OUTPUT_GRADIENT, INPUT_GRADIENT, WEIGHT_GRADIENT = range(5)
OK, ERROR_ARGUMENT, ERROR_FILE, ERROR_WEIGHTS, ERROR_MEMORY, ERROR_CUDA = range(6)
ERROR_MISMATCH, ERROR_INDEX, ERROR_VALUE, ERROR_DIGITS = 7, 11, 12, 13
PORT_ALIGNMENT = 16
WORKSPACE_ALIGNMENT = ALLOCATOR_ALIGNMENT = 256
TF32_CONVOLUTIONS, TF32_LINEAR = 1, 2


class Tensor(Structure):
    _fields_ = (
        ("key", c_char_p),
        ("dtype", c_int),
        ("dims", c_int),
        ("shape", Shape),
        ("data", c_void_p),
    )


class TensorWarnings(Structure):
    _fields_ = (("moved", c_int), ("unused", c_int), ("text", ctypes.c_char * 2048))


class Rows(Structure):
    _fields_ = (("first", c_int64), ("count", c_int64))


class Recipe(Structure):
    _fields_ = (
        ("values", POINTER(Tensor)),
        ("factors", POINTER(Tensor)),
        ("value_rows", Rows),
        ("factor_rows", Rows),
        ("normed", c_bool),
        ("block", Shape),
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


class Weight(Structure):
    _fields_ = (
        ("key", c_char_p),
        ("dtype", c_int),
        ("dims", c_int),
        ("shape", Shape),
        ("any_shape", c_bool),
        ("is_scale", c_bool),
        ("sharded", c_bool),
        ("buffer", c_void_p),
        ("first_step", c_int),
        ("step_count", c_int),
        ("packed_offset", c_int64),
        ("packed_bytes", c_int64),
        ("layout", c_uint64),
        ("other_keys", POINTER(c_char_p)),
    )


class Signature(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("ranks", c_int),
        ("port_count", c_int),
        ("ports", POINTER(Port)),
        ("weight_count", c_int),
        ("weights", POINTER(Weight)),
        ("borrows_weights", c_bool),
        ("calls", c_int),
        ("backward", c_bool),
        ("looks_ahead", c_bool),
    )


class Part(Structure):
    _fields_ = (("offset", Shape), ("size", Shape), ("stored", Shape))


class Stats(Structure):
    _fields_ = (
        ("bytes_sent", c_int64),
        ("exchanges", c_int64),
        ("launches", c_int64),
        ("flops", c_int64),
        ("memory_bytes", c_int64),
    )


class Allocator(Structure):
    _fields_ = (
        ("allocate", Allocate),
        ("release", Release),
        ("user", c_void_p),
        ("stream", c_void_p),
    )


class CommOptions(Structure):
    _fields_ = (("transport", c_int), ("timeout_seconds", c_double))


class Sample(Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_int64), ("step", c_int64))


class GeneratorOptions(Structure):
    _fields_ = (
        ("path", c_char_p),
        ("text", c_char_p),
        ("defines", Texts),
        ("dtype", c_char_p),
        ("ranks", c_char_p),
        ("chunk_dim", c_char_p),
        ("name", c_char_p),
        ("backward", c_bool),
        ("frozen", Texts),
        ("probes", Texts),
        ("shapes", Texts),
        ("whole_ports", c_bool),
        ("exported", c_bool),
        ("arch", c_char_p),
        ("wide_offsets", c_bool),
        ("generated_gemm", c_bool),
        ("tuning", c_char_p),
        ("tf32", c_uint),
        ("gpu", c_char_p),
        ("multiprocessors", c_int),
        ("shared_bytes", c_int),
        ("without_wgmma", c_bool),
        ("link", c_char_p),
        ("differentiated", Texts),
        ("borrow_weights", c_bool),
        ("stored", Texts),
        ("shard_weights", c_bool),
        ("chunked_inputs", Texts),
        ("chunked_outputs", c_bool),
        ("ranks_per_node", c_int),
        ("conv", c_char_p),
    )


class Outline(Structure):
    _fields_ = (
        ("dtype", c_int),
        ("port_count", c_int),
        ("ports", POINTER(Port)),
        ("weight_count", c_int),
        ("weights", POINTER(Weight)),
    )


class JitOptions(Structure):
    _fields_ = (
        ("cache_folder", c_char_p),
        ("scratch_folder", c_char_p),
        ("threads", c_int),
        ("progress", Progress),
        ("user", c_void_p),
        ("compile_for", c_char_p),
    )


def texts(words: Iterable[str]) -> Any:
    """A list that ends with NULL."""
    encoded = [word.encode() for word in words]
    return (c_char_p * (len(encoded) + 1))(*encoded)


# The functions that return something else than an sp_status.
_RESULTS: dict[str, Any] = {
    "sp_checkpoint_close": None,
    "sp_checkpoint_recipe": Recipe,
    "sp_comm_abort": None,
    "sp_comm_destroy": None,
    "sp_comm_rank": c_int,
    "sp_comm_refuse": None,
    "sp_generated_destroy": None,
    "sp_generated_error": c_char_p,
    "sp_generated_program": c_void_p,
    "sp_generated_warning": c_char_p,
    "sp_jit_warning": c_char_p,
    "sp_last_error": c_char_p,
    "sp_model_destroy": None,
    "sp_model_next_length": c_int64,
    "sp_model_rest_length": c_int64,
    "sp_model_reset": None,
    "sp_model_resume": None,
    "sp_model_stats": Stats,
    "sp_program_check_count": c_int,
    "sp_program_part": Part,
    "sp_program_signature": POINTER(Signature),
    "sp_program_workspace_bytes": c_int64,
    "sp_set_error": None,
    "sp_tensor_file_at": POINTER(Tensor),
    "sp_tensor_file_close": None,
    "sp_tensor_file_count": c_int,
    "sp_use_allocator": Allocator,
    "sp_workspace_destroy": None,
}


class OutOfMemoryError(Error, torch.OutOfMemoryError):
    """On this rank or on another. The same call works once there is room."""


_ERRORS: dict[int, type[Error]] = {
    **dict.fromkeys(
        (ERROR_ARGUMENT, ERROR_FILE, ERROR_WEIGHTS, ERROR_MISMATCH, ERROR_VALUE), ArgumentError
    ),
    ERROR_MEMORY: OutOfMemoryError,
    ERROR_INDEX: OutOfRangeError,
    ERROR_DIGITS: DigitsError,
}


def error_of(status: int, message: bytes) -> Error:
    return _ERRORS.get(status, Error)(message.decode(errors="replace"))


def status_of(error: BaseException) -> int:
    """For telling the other ranks."""
    if isinstance(error, torch.OutOfMemoryError):
        return ERROR_MEMORY
    return ERROR_ARGUMENT if isinstance(error, ArgumentError) else ERROR_CUDA


class Library:
    """Its attributes are the C functions, which raise an Error in place of a failed status.

    Plain integers pass as C's int, so pointers and sizes must be wrapped.
    """

    def __init__(self, shared: ctypes.CDLL) -> None:
        self.shared = shared

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("sp_"):
            raise AttributeError(name)
        function = self.shared[name]
        if name in _RESULTS:
            function.restype = _RESULTS[name]
        else:
            function.errcheck = self._check  # type: ignore[assignment]
        setattr(self, name, function)
        return function

    def create(self, name: str, *arguments: Any) -> c_void_p:
        """Calls a function whose first argument is the place for a handle."""
        handle = c_void_p()
        getattr(self, name)(ctypes.byref(handle), *arguments)
        return handle

    def _check(self, status: int, *_: Any) -> None:
        if status != OK:
            raise error_of(status, self.sp_last_error())
