"""Weights that a source holds in another form: under other names, as weight norm, or in fp8."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_void_p
from itertools import count, takewhile
from typing import Any, NamedTuple

import torch

from spgen import _abi, _weights
from spgen._device import simulator_library
from spgen._errors import ArgumentError
from spgen._weights import Tensors


class _Wanted(NamedTuple):
    """What C needs of an sp_weight to look it up."""

    dtype: int
    shape: tuple[int, ...]
    any_shape: bool
    other_keys: tuple[str, ...]


def _wanted_by(signature: _abi.Signature) -> dict[str, _Wanted]:
    def texts(listed: Any) -> tuple[str, ...]:
        every = (listed[index] for index in count()) if listed else ()
        return tuple(text.decode() for text in takewhile(lambda text: text is not None, every))

    return {
        weight.key.decode(): _Wanted(
            weight.dtype,
            tuple(weight.shape[: weight.dims]),
            weight.any_shape,
            texts(weight.other_keys),
        )
        for weight in signature.weights[: signature.weight_count]
    }


@contextmanager
def _opened(wanted: dict[str, _Wanted], stored: Tensors) -> Iterator[c_void_p]:
    c, weights = simulator_library(), (_abi.Weight * len(wanted))()
    for weight, (key, each) in zip(weights, wanted.items(), strict=True):
        weight.key, weight.dtype, weight.any_shape = key.encode(), each.dtype, each.any_shape
        weight.dims, weight.shape = len(each.shape), _abi.Shape(*each.shape)
        weight.other_keys = _abi.texts(each.other_keys)
    with _weights.lend(c, stored) as file:
        checkpoint = c.create("sp_checkpoint_open", file, weights, len(wanted), None)
        try:
            yield checkpoint
        finally:
            c.sp_checkpoint_close(checkpoint)


class Checkpoint:
    """Presents a source's tensors under the keys of a spec."""

    def __init__(self) -> None:
        self._wanted: dict[str, _Wanted] = {}
        self._renamed: dict[str, str] = {}  # from the spec's key to the source's
        self._computed: dict[str, torch.Tensor] = {}
        self._ingredients = _weights.Watch()

    def learn(self, signature: _abi.Signature, stored: Tensors) -> None:
        """For a plan whose weights the source has passed the check for."""
        wanted = _wanted_by(signature)
        if wanted.keys() <= (self._wanted or self.view(stored)).keys():
            return
        self._wanted |= wanted
        with _opened(self._wanted, stored) as checkpoint:
            plain = simulator_library().sp_checkpoint_plain
            found = {key: plain(checkpoint, index) for index, key in enumerate(self._wanted)}
            self._renamed = {key: each[0].key.decode() for key, each in found.items() if each}
        self._compute(stored)

    def view(self, stored: Tensors, sample: bool = True) -> dict[str, torch.Tensor]:
        if self._computed and self._ingredients.changed(stored, sample):
            self._compute(stored)
        present = {key: stored[its] for key, its in self._renamed.items() if its in stored}
        floats = {key: each for key, each in stored.items() if each.dtype in _abi.DTYPES}
        return floats | present | self._computed

    def forget(self) -> None:
        self._ingredients.forget()

    def refuse_training(self, stored: Tensors) -> None:
        for key, tensor in self._others(stored).items() if self._computed else ():
            if tensor.requires_grad:
                raise ArgumentError(
                    f"'{key}' requires a gradient, but a weight in fp8 or with weight norm passes "
                    "none on; use torch.no_grad(), or freeze it"
                )

    def _others(self, stored: Tensors) -> Tensors:
        plain = set(self._renamed.values())
        return {key: each for key, each in stored.items() if key not in plain and not each.is_meta}

    def _compute(self, stored: Tensors) -> None:
        self._computed = {}
        if len(self._renamed) == len(self._wanted):
            return
        c, others, values = simulator_library(), self._others(stored), _abi.Tensor()
        on_host = {**stored, **{key: each.cpu() for key, each in others.items()}}
        with _opened(self._wanted, on_host) as checkpoint:
            c.sp_checkpoint_check(checkpoint, None)
            for index, key in enumerate(self._wanted):
                if key not in self._renamed:
                    c.sp_checkpoint_read(checkpoint, index, byref(values))
                    shape, dtype = values.shape[: values.dims], _abi.DTYPES[values.dtype]
                    tensor = self._computed[key] = torch.empty(shape, dtype=dtype, device="cpu")
                    ctypes.memmove(tensor.data_ptr(), values.data, tensor.nbytes)
        self._ingredients = _weights.Watch()
        self._ingredients.note(others)
