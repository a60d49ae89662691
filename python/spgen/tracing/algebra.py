"""Making nodes. ATen has many ways to say a view or a cast, and these have one each."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spgen.tracing.graph import VIEWS, Graph, Node, Shape, mapped, nodes_in

aten = torch.ops.aten

# The host has one device, and its tensors are dense.
_IGNORED = {"device", "layout", "pin_memory", "memory_format", "non_blocking"}


def name_of(target: Any) -> str:
    return str(target._schema.name).partition("::")[2]


def _our_name(target: Any, argument: Any) -> str:
    is_first = argument.name == target._schema.arguments[0].name
    return "x" if is_first and argument.name in ("self", "input", "query") else argument.name


def bind(target: Any, positional: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """All of an ATen op's arguments, by name."""
    return {
        _our_name(target, argument): positional[i]
        if i < len(positional)
        else named.get(argument.name, argument.default_value)
        for i, argument in enumerate(target._schema.arguments)
        if argument.name not in _IGNORED
    }


def run_aten(target: Any, device: torch.device, /, **args: Any) -> Tensor:
    """If the op has several results, the argument `result` picks one."""
    positional, named = [], {}
    for argument in target._schema.arguments:
        if argument.name == "device":
            named["device"] = device
        elif argument.name not in _IGNORED and argument.kwarg_only:
            named[argument.name] = args[argument.name]
        elif argument.name not in _IGNORED:
            positional.append(args[_our_name(target, argument)])
    value = target(*positional, **named)
    return value[args["result"]] if "result" in args else value


def apply(graph: Graph, op: str, run: Callable[..., Tensor], args: dict[str, Any]) -> Node:
    meta = torch.device("meta")
    like = run(meta, **mapped(args, lambda n: torch.empty(n.shape, dtype=n.dtype, device=meta)))
    return graph.add(op, args, like.shape, like.dtype, run)


def call(target: Any, *positional: Any, **named: Any) -> Node:
    graph = next(nodes_in(positional)).graph
    return apply(graph, name_of(target), partial(run_aten, target), bind(target, positional, named))


add = partial(call, aten.add.Tensor)
sub = partial(call, aten.sub.Tensor)
mul = partial(call, aten.mul.Tensor)
div = partial(call, aten.div.Tensor)
where = partial(call, aten.where.self)


def full(graph: Graph, shape: Iterable[int], value: complex, dtype: torch.dtype) -> Node:
    def run(device: torch.device, value: complex) -> Tensor:
        return torch.full((), value, dtype=dtype, device=device)

    return expand(graph.add("full", {"value": value}, (), dtype, run), shape)


def arange(graph: Graph, count: int) -> Node:
    return graph.add(
        "arange", {}, (count,), torch.int64, lambda device: torch.arange(count, device=device)
    )


def reshape(x: Node, sizes: Iterable[int]) -> Node:
    shape = tuple(sizes)
    x = x.x if x.op == "reshape" else x
    if shape == x.shape:
        return x
    return x.graph.add("reshape", {"x": x}, shape, x.dtype, lambda _, x: x.reshape(shape))


def permute(x: Node, order: Iterable[int]) -> Node:
    dims = [dim % x.rank for dim in order]
    if x.op == "permute":
        x, dims = x.x, [x["dims"][dim] for dim in dims]
    shape = [x.shape[dim] for dim in dims]
    moved = [dim for dim in dims if x.shape[dim] > 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    args = {"x": x, "dims": dims}
    return x.graph.add("permute", args, shape, x.dtype, lambda _, x, dims: x.permute(dims))


def movedim(x: Node, source: int, target: int) -> Node:
    dims = list(range(x.rank))
    dims.insert(target % x.rank, dims.pop(source))
    return permute(x, dims)


def expand(x: Node, sizes: Iterable[int]) -> Node:
    shape = tuple(sizes)
    if math.prod(shape) == x.numel:
        return reshape(x, shape)
    x = x.x if x.op == "expand" else x
    return x.graph.add("expand", {"x": x}, shape, x.dtype, lambda _, x: x.expand(shape))


def cast(x: Node, dtype: torch.dtype) -> Node:
    if dtype == x.dtype:
        return x
    return x.graph.add("cast", {"x": x}, x.shape, dtype, lambda _, x: x.to(dtype))


def cut(x: Node, dim: int, part: slice) -> Node:
    """`x[..., part, ...]`, whose step may be negative."""
    dim %= x.rank
    positions = range(x.shape[dim])[part]
    if positions == range(x.shape[dim]):
        return x

    def run(device: torch.device, x: Tensor, dim: int, positions: range) -> Tensor:
        if positions.step < 0:
            return x.index_select(dim, torch.tensor(positions, device=device))
        return aten.slice(x, dim, positions.start, positions.stop, positions.step)

    args = {"x": x, "dim": dim, "positions": positions}
    return x.graph.add("slice", args, resized(x.shape, dim, len(positions)), x.dtype, run)


def cat(tensors: Sequence[Node], dim: int) -> Node:
    parts = [part for part in tensors if part.numel] or [tensors[0]]
    dtype = parts[0].dtype
    for part in tensors:
        dtype = torch.promote_types(dtype, part.dtype)
    parts = [cast(part, dtype) for part in parts]
    return call(aten.cat.default, parts, dim % parts[0].rank) if parts[1:] else parts[0]


def interleave(a: Node, b: Node) -> Node:
    """Along the last dim."""
    pairs = cat([reshape(each, (*each.shape, 1)) for each in (a, b)], -1)
    return reshape(pairs, resized(a.shape, -1, 2 * a.shape[-1]))


def resized(shape: Shape, dim: int, *sizes: int) -> Shape:
    """With these sizes, or none, in the place of one."""
    dim %= len(shape)
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def is_float_cast(node: Node) -> bool:
    return node.op == "cast" and node.dtype.is_floating_point and node.x.dtype.is_floating_point


def uncast(node: Node) -> Node:
    """What lies under conversions between floats."""
    while is_float_cast(node):
        node = node.x
    return node


def base_of(node: Node) -> Node:
    """What lies under views."""
    while node.op in VIEWS:
        node = node.x
    return node


def reduced_dims(node: Node) -> list[int]:
    dims = node.args.get("dim")
    dims = [dims] if isinstance(dims, int) else dims or range(node.x.rank)
    return sorted(dim % max(node.x.rank, 1) for dim in dims)


def correction_of(variance: Node) -> float:
    """What `var` takes off the count that it divides by."""
    correction = variance.args.get("correction", variance.args.get("unbiased"))
    return 1 if correction is None else correction
