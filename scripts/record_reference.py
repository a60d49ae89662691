"""Records what a PyTorch module computes, as a reference for `spgen check`.

    python record_reference.py models:make_decoder --input z=1,16,3,8,8 --output video \
        --weights weights.safetensors --reference reference.safetensors

`models:make_decoder` is a function or class that gives the module; its inputs are seeded noise.
For real inputs, import this file and call record().
"""

import argparse
import fnmatch
import importlib
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from safetensors.torch import save_file

Tensors = dict[str, torch.Tensor]


def tensors_in(result: Any) -> list[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        return [result]
    items = result.values() if isinstance(result, Mapping) else result
    if isinstance(result, Mapping | tuple | list):
        return [tensor for item in items for tensor in tensors_in(item)]
    return []


def copied(tensors: Mapping[str, torch.Tensor]) -> Tensors:
    """Copies are safe from later in-place operations, and share no memory in the file."""
    return {key: value.detach().to("cpu", copy=True).contiguous() for key, value in tensors.items()}


def record(
    module: torch.nn.Module,
    inputs: Tensors,
    outputs: Sequence[str] = ("output",),
    layers: Sequence[str] = ("*",),
    backward: bool = False,
) -> Tensors:
    """Calls module(*inputs.values()), and gives the inputs, outputs and submodules' results.

    A submodule is kept if its path matches one of `layers` and it ran exactly once: one that ran
    chunk by chunk has no single result.
    """
    seen: dict[str, list[Tensors]] = {}

    def keep(path: str, _module: Any, _arguments: Any, result: Any) -> None:
        for first in tensors_in(result)[:1]:
            seen.setdefault(path, []).append(copied({path: first}))

    hooks = [
        child.register_forward_hook(partial(keep, path))
        for path, child in module.named_modules()
        if path and any(fnmatch.fnmatchcase(path, pattern) for pattern in layers)
    ]
    leaves = {key: value.detach().requires_grad_(backward) for key, value in inputs.items()}
    try:
        with torch.set_grad_enabled(backward):
            found = tensors_in(module(*(leaf.clone() for leaf in leaves.values())))
    finally:
        for hook in hooks:
            hook.remove()
    results = dict(zip(outputs, found[: len(outputs)], strict=True))
    once = {
        key: value for runs in seen.values() if len(runs) == 1 for key, value in runs[0].items()
    }
    return once | copied(
        inputs | results | (gradients(module, leaves, results) if backward else {})
    )


def gradients(module: torch.nn.Module, inputs: Tensors, outputs: Tensors) -> Tensors:
    seeds = {key: torch.randn_like(value) for key, value in outputs.items()}
    leaves = inputs | {k: v for k, v in module.named_parameters() if v.requires_grad}
    found = torch.autograd.grad(
        list(outputs.values()), list(leaves.values()), list(seeds.values()), allow_unused=True
    )
    named = seeds | {k: v for k, v in zip(leaves, found, strict=True) if v is not None}
    return {f"grad.{key}": value for key, value in named.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("maker", metavar="MODULE:FUNCTION")
    parser.add_argument("--input", action="append", required=True, metavar="NAME=SIZE,SIZE,...")
    parser.add_argument("--output", action="append", metavar="NAME", help="default: output")
    parser.add_argument("--layers", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--backward", action="store_true", help="record gradients too")
    parser.add_argument("--weights", metavar="FILE", help="where to write the module's weights")
    parser.add_argument("--reference", metavar="FILE", required=True)
    options = parser.parse_args()

    torch.manual_seed(0)
    sys.path.insert(0, "")
    home, _, maker = options.maker.partition(":")
    module = getattr(importlib.import_module(home), maker)().eval()
    shapes = dict(word.split("=") for word in options.input)
    inputs = {key: torch.randn([int(n) for n in sizes.split(",")]) for key, sizes in shapes.items()}
    names = options.output or ["output"]
    save_file(record(module, inputs, names, options.layers, options.backward), options.reference)
    if options.weights:
        save_file(copied(module.state_dict()), options.weights)


if __name__ == "__main__":
    main()
