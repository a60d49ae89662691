"""`parallelize` for an autoencoder that has no shipped spec."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from spgen._errors import ArgumentError
from spgen.tracing.traced import Options, Traced


@dataclass(frozen=True)
class _Untiled:
    """The class's own method, on the whole picture."""

    name: str

    def __call__(self, vae: Any, /, *args: Any, **kwargs: Any) -> Any:
        tiled = getattr(vae, "use_tiling", False)
        if tiled:
            vae.use_tiling = False
        try:
            return getattr(type(vae), self.name)(vae, *args, **kwargs)
        finally:
            if tiled:
                vae.use_tiling = tiled


class _Half(Traced):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        assert self.method is not None
        if torch.compiler.is_exporting():  # one half calls the other, or spgen.compile calls both
            return self.method(self.module, *args, **kwargs)
        if getattr(self.module, "use_tiling", False):
            warnings.warn(
                "spgen splits the whole picture exactly, and ignores tiling", stacklevel=2
            )
        if hook := getattr(self.module, "_hf_hook", None):  # it brings an offloaded module back
            hook.pre_forward(self.module)
        return super().__call__(*args, **kwargs)


def parallelize_by_tracing(vae: nn.Module, options: Options) -> None:
    names = [name for name in ("encode", "decode") if callable(getattr(type(vae), name, None))]
    if not names or not isinstance(vae, nn.Module):
        raise ArgumentError(
            f"spgen.parallelize takes a module with encode or decode, not {type(vae).__name__}; "
            "spgen.compile takes any module"
        )
    halves = {name: _Half(vae, _Untiled(name), options) for name in names}
    vars(vae).update(halves, _spgen_models=tuple(halves.values()))
