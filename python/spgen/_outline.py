"""A spec as the generator takes it, and what is known of it before it is planned."""

import hashlib
import os
from ctypes import byref, c_void_p
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch

from spgen import _abi
from spgen._device import simulator_library
from spgen._options import Options


@dataclass(frozen=True)
class Overrides:
    """In place of what the spec says."""

    defines: tuple[str, ...] = ()  # each "name=value"
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()  # of inputs
    dtype: torch.dtype | None = None


@dataclass(frozen=True)
class Source:
    text: str | None  # None: it is read from the path
    path: str
    overrides: Overrides
    options: Options

    @property
    def _chunk_dims(self) -> bytes | None:
        dims = self.options.chunk_dim
        if dims is None:
            return None
        return ",".join(map(str, [dims] if isinstance(dims, str | int) else dims)).encode()

    def digest(self) -> bytes:
        """Ranks may keep their files in different places."""
        text = Path(self.path).read_bytes() if self.text is None else self.text.encode()
        options = self.overrides, self._chunk_dims, self.options.conv
        return hashlib.blake2b(text + repr(options).encode()).digest()

    def for_generator(
        self, chunk_dim: str = "", conv: str = "", **more: Any
    ) -> _abi.GeneratorOptions:
        overrides, tuning = self.overrides, self.options.tuning
        shapes = (f"{name}={','.join(map(str, shape))}" for name, shape in overrides.shapes)
        return _abi.GeneratorOptions(
            path=os.fsencode(self.path),
            text=None if self.text is None else self.text.encode(),
            defines=_abi.texts(overrides.defines),
            shapes=_abi.texts(shapes),
            dtype=None if overrides.dtype is None else _abi.DTYPE_NAMES[overrides.dtype],
            chunk_dim=chunk_dim.encode() or self._chunk_dims,
            whole_ports=True,
            tuning=None if tuning is None else os.fsencode(tuning),
            conv=(conv or self.options.conv).encode(),
            **more,
        )


class Port(NamedTuple):
    place: int  # among all ports
    name: str
    kind: int
    dtype: torch.dtype
    axes: str
    shape: tuple[int, ...]
    stream_dim: int | None

    @property
    def primal(self) -> str:
        """Of a gradient: the input, output or weight that it belongs to."""
        return self.name.removeprefix("grad.")


class Weight(NamedTuple):
    key: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    any_shape: bool
    other_keys: tuple[str, ...]

    def matches(self, shape: torch.Size) -> bool:
        if self.any_shape:
            return shape.numel() == torch.Size(self.shape).numel()
        return [size for size in shape if size != 1] == [size for size in self.shape if size != 1]


class Outline(NamedTuple):
    dtype: torch.dtype
    ports: list[Port]
    weights: list[Weight]

    def of_kind(self, *kinds: int) -> list[Port]:
        return [port for port in self.ports if port.kind in kinds]


def ports_in(listing: _abi.Signature | _abi.Outline) -> list[Port]:
    return [
        Port(
            place,
            port.name.decode(),
            port.kind,
            _abi.ALL_DTYPES[port.dtype],
            port.axes.decode(),
            tuple(port.shape[: len(port.axes)]),
            port.stream_dim if port.stream_dim >= 0 else None,
        )
        for place, port in enumerate(listing.ports[: listing.port_count])
    ]


def _texts_in(listed: Any) -> tuple[str, ...]:
    every = (listed[index] for index in count()) if listed else ()
    return tuple(text.decode() for text in takewhile(lambda text: text is not None, every))


def weights_in(listing: _abi.Signature | _abi.Outline) -> list[Weight]:
    return [
        Weight(
            weight.key.decode(),
            _abi.STORED_DTYPES[weight.dtype],
            tuple(weight.shape[: weight.dims]),
            weight.any_shape,
            _texts_in(weight.other_keys),
        )
        for weight in listing.weights[: listing.weight_count]
    ]


def check_generated(c: _abi.Library, generated: c_void_p, status: int) -> None:
    if status != _abi.OK:
        raise _abi.error_of(status, c.sp_generated_error(generated))


def outline_of(options: _abi.GeneratorOptions) -> Outline:
    """It only reads the spec, and needs no device."""
    c, generated, found = simulator_library(), c_void_p(), _abi.Outline()
    try:
        status = c.shared.sp_generate_outline(byref(generated), byref(options), byref(found))
        check_generated(c, generated, status)
        return Outline(_abi.DTYPES[found.dtype], ports_in(found), weights_in(found))
    finally:
        c.sp_generated_destroy(generated)
