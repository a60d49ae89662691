"""The spec of one call, to keep and to edit, and the files that go with it."""

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spgen import _weights
from spgen._errors import ArgumentError
from spgen.tracing.blocks import snake_case
from spgen.tracing.capture import Function, stored_tensors
from spgen.tracing.graph import RANDOM, Stage, ancestry
from spgen.tracing.host import Host
from spgen.tracing.layers import Network, nearest_dtype
from spgen.tracing.structure import Structure, take_apart
from spgen.tracing.text import write
from spgen.tracing.translate import Translation, translate

Path = str | os.PathLike[str]

_MOST_KEYS_LISTED = 6


def _module_and_method(target: Any) -> tuple[nn.Module, Function | None]:
    if isinstance(target, nn.Module):
        return target, None
    if isinstance(getattr(target, "__self__", None), nn.Module):
        return target.__self__, target.__func__
    what = type(target).__name__
    raise ArgumentError(f"spgen.export takes a torch.nn.Module or one of its methods, not {what}")


def _comments(module: nn.Module, network: Network) -> list[str]:
    sentences = [f"Traced from {type(module).__name__}. Weight names are those of its state_dict."]
    saved = {key.replace("_orig_mod.", "") for key in module.state_dict()}
    if derived := [key for key in network.weights if key not in saved]:
        listed = ", ".join(derived[:_MOST_KEYS_LISTED]) + ", ..." * bool(
            derived[_MOST_KEYS_LISTED:]
        )
        sentences.append(f"That lacks what PyTorch has derived, which export saves too: {listed}.")
    for port in (port for port in network.inputs if port.node.op != "input"):
        steps = (node for node in ancestry([port.node]) if node.stage != Stage.CONSTANT)
        ops = dict.fromkeys(node.op for node in steps if node.op != "input")
        sentences.append(f"The module computes the input {port.name}, by {', '.join(ops)}.")
    return [line for sentence in sentences for line in textwrap.wrap(sentence, 98)]


def _reference(
    translation: Translation, host: Host, module: Callable[..., Any], arguments: Structure
) -> dict[str, Tensor]:
    """The spec's inputs, and what the module itself gives for its outputs."""
    network = translation.network
    nodes = [port.node for port in network.inputs]
    if noise := next((node for node in ancestry(nodes) if node.op in RANDOM), None):
        raise noise.refusal("a reference needs a module that draws no random numbers")
    values = dict(zip(nodes, host.evaluate(nodes), strict=True))
    args, kwargs = arguments.filled(host.inputs)  # copies, for the module to change
    returned, given = module(*args, **kwargs), {**dict(enumerate(args)), **kwargs}
    changed = {
        key: given[key] for key in translation.result.filled([None] * len(translation.outputs))[1]
    }
    values |= dict(zip(translation.outputs, take_apart((returned, changed))[0], strict=True))
    return {
        port.name: values[port.node].reshape(port.shape).to(nearest_dtype(port.node.dtype))
        for port in network.inputs + network.outputs
    }


@torch.no_grad()
def export(
    module: nn.Module | Callable[..., Any],
    args: Sequence[Any] | Tensor = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    weights: Path | None = None,
    reference: Path | None = None,
) -> str:
    """The spec of `module(*args, **kwargs)`, where `module` may also be a method of one.

    `weights` and `reference` name safetensors files to write, as `spgen check` takes them.
    """
    owner, method = _module_and_method(module)
    call = ((args,) if isinstance(args, Tensor) else tuple(args)), dict(kwargs or {})
    tensors, arguments = take_apart(call)
    translation = translate(owner, method, arguments, tensors, {})
    network = translation.network
    if not network.outputs:
        raise ArgumentError("the call returns nothing that is computed from its tensors")
    host = Host(
        stored_tensors(owner), tensors[0].device if tensors else torch.device("cpu"), tensors
    )
    files = {}
    if weights:
        values = host.evaluate(list(network.weights.values()))
        files[weights] = dict(zip(network.weights, values, strict=True))
    if reference:
        files[reference] = _reference(translation, host, module, arguments)
    for path, contents in files.items():
        _weights.save(contents, path)
    name = name or f"traced_{snake_case(type(owner).__name__)}"
    return write(network, name, _comments(owner, network))
