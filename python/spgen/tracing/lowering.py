"""Ops that the spec lacks, said with those that it has."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch

from spgen.tracing import algebra
from spgen.tracing.algebra import (
    arange,
    aten,
    call,
    cast,
    cat,
    cut,
    expand,
    full,
    movedim,
    padded,
    permute,
    reduced_dims,
    reshape,
    resized,
)
from spgen.tracing.graph import Node, Stage
from spgen.tracing.host import Facts
from spgen.tracing.layout import strides_of

Lowering = Callable[[Node, Facts], Node | None]

LOWERINGS: dict[str, Lowering] = {}

_MOST_SLICES = 4  # that stand for one constant index
_EXACT_IN_F32 = 2**24


def _lowers(ops: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(ops.split(), lowering))
        return lowering

    return register


def lower(node: Node, facts: Facts) -> Node | None:
    return LOWERINGS[node.op](node, facts) if node.op in LOWERINGS else None


def _is_matrix(node: Node) -> bool:
    return node.stage == Stage.CONSTANT and node.numel == math.prod(node.shape[-2:])


@_lowers("matmul")
def _matmul(node: Node, _: Facts) -> Node:
    a, b = node.x, node["other"]
    a = reshape(a, padded(a.shape, 2))
    b = reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    if _is_matrix(b):
        weight = permute(reshape(b, b.shape[-2:]), (1, 0))
        return reshape(call(aten.linear.default, a, weight), node.shape)
    if _is_matrix(a):
        turned = call(aten.linear.default, movedim(b, -1, -2), reshape(a, a.shape[-2:]))
        return reshape(movedim(turned, -1, -2), node.shape)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    args = {
        "x": reshape(expand(a, (*batch, rows, depth)), (*batch, rows, 1, depth)),
        "other": reshape(
            expand(movedim(b, -1, -2), (*batch, columns, depth)), (*batch, 1, columns, depth)
        ),
    }
    product = node.graph.add("product", args, (*batch, rows, columns, 1), node.dtype)
    return reshape(product, node.shape)


@_lowers("linear")
def _linear(node: Node, _: Facts) -> Node | None:
    weight, bias = node["weight"], node["bias"]
    if weight.rank == 2 and weight.stage == Stage.CONSTANT:
        if bias is None or (bias.stage == Stage.CONSTANT and bias.shape == weight.shape[:1]):
            return None
        return algebra.add(call(aten.linear.default, node.x, weight), bias)
    product = call(aten.matmul.default, node.x, movedim(weight, 0, -1))
    return product if bias is None else algebra.add(product, bias)


@_lowers("_cdist_forward")
def _distances(node: Node, _: Facts) -> Node | None:
    if node["p"] != 2:
        return None
    a, b = node["x1"], movedim(node["x2"], -1, -2)
    squares = [
        call(aten.sum.dim_IntList, algebra.mul(x, x), [d], True) for x, d in ((a, -1), (b, -2))
    ]
    cross = algebra.mul(call(aten.matmul.default, a, b), 2)
    return call(
        aten.sqrt.default, call(aten.relu.default, algebra.sub(algebra.add(*squares), cross))
    )


@_lowers("cumsum")
def _cumsum(node: Node, _: Facts) -> Node:
    x = movedim(cast(node.x, node.dtype), node["dim"], -1)
    earlier = call(aten.tril.default, full(node.graph, x.shape[-1:] * 2, 1, node.dtype))
    return movedim(call(aten.linear.default, x, earlier), -1, node["dim"])


@_lowers("var var_mean")
def _variance(node: Node, _: Facts) -> Node:
    dims = reduced_dims(node)
    mean = call(aten.mean.dim, node.x, dims, True)
    if node.args.get("result"):
        return reshape(mean, node.shape)
    squares = call(aten.pow.Tensor_Scalar, algebra.sub(node.x, mean), 2)
    count = node.x.numel // node.numel - algebra.correction_of(node)
    return algebra.div(reshape(call(aten.sum.dim_IntList, squares, dims, True), node.shape), count)


@_lowers("linalg_vector_norm")
def _vector_norm(node: Node, _: Facts) -> Node | None:
    order, dims = node["ord"], reduced_dims(node)
    sizes = cast(node.x if order == 2 else call(aten.abs.default, node.x), torch.float32)
    if math.isinf(order):
        norm = call(aten.amax.default if order > 0 else aten.amin.default, sizes, dims, True)
    elif order:
        powers = call(aten.sum.dim_IntList, call(aten.pow.Tensor_Scalar, sizes, order), dims, True)
        norm = call(aten.pow.Tensor_Scalar, powers, 1 / order)
    else:
        return None
    return reshape(cast(norm, node.dtype), node.shape)


@_lowers("max min argmax argmin any")
def _extreme(node: Node, _: Facts) -> Node:
    x, dims = node.x, reduced_dims(node)
    x = call(aten.ne.Scalar, x, 0) if node.op == "any" else x
    best = call(aten.amin.default if "min" in node.op else aten.amax.default, x, dims, True)
    if node.op.startswith("arg") or node.args.get("result"):
        sizes = [size if dim in dims else 1 for dim, size in enumerate(x.shape)]
        count = math.prod(sizes)
        if count > _EXACT_IN_F32:
            raise node.refusal("it searches more than 2^24 elements")
        last = full(node.graph, (), count - 1, torch.int64)
        found = algebra.where(
            call(aten.eq.Tensor, x, best), reshape(arange(node.graph, count), sizes), last
        )
        best = call(aten.amin.default, found, dims, True)
    return reshape(cast(best, node.dtype), node.shape)


@_lowers("instance_norm")
def _instance_norm(node: Node, _: Facts) -> Node | None:
    if node["use_input_stats"]:
        return None
    args = {key: value for key, value in node.args.items() if key != "use_input_stats"}
    return node.graph.add("_native_batch_norm_legit_no_training", args, node.shape, node.dtype)


@_lowers("repeat")
def _repeat(node: Node, _: Facts) -> Node:
    sizes = padded(node.x.shape, node.rank)
    single = [each for size in sizes for each in (1, size)]
    copies = [each for pair in zip(node["repeats"], sizes, strict=True) for each in pair]
    return reshape(expand(reshape(node.x, single), copies), node.shape)


@_lowers("flip")
def _flip(node: Node, _: Facts) -> Node:
    x = node.x
    for dim in node["dims"]:
        x = cut(x, dim, slice(None, None, -1))
    return x


@_lowers("roll")
def _roll(node: Node, _: Facts) -> Node:
    x = node.x if node["dims"] else reshape(node.x, [node.numel])
    for shift, dim in zip(node["shifts"], node["dims"] or [0], strict=True):
        if edge := -shift % x.shape[dim]:
            x = cat([cut(x, dim, slice(edge, None)), cut(x, dim, slice(edge))], dim)
    return reshape(x, node.shape)


@_lowers("slice_scatter select_scatter")
def _scatter_slice(node: Node, _: Facts) -> Node:
    x, dim = node.x, node["dim"] % node.rank
    size = x.shape[dim]
    if node.op == "select_scatter":
        positions = range(node["index"] % size, node["index"] % size + 1)
    else:
        positions = range(size)[node["start"] : node["end"] : node["step"]]
    new = reshape(cast(node["src"], x.dtype), resized(x.shape, dim, len(positions)))
    if positions.step == 1 or not positions:
        sides = (slice(positions.start), slice(positions.start + len(positions), None))
        before, after = (cut(x, dim, side) for side in sides)
        return cat([before, new, after], dim)
    from_new = algebra.add(arange(node.graph, len(positions)), size)
    arguments = (from_new, 0, positions.start, positions.stop, positions.step)
    index = call(aten.slice_scatter.default, arange(node.graph, size), *arguments)
    return call(aten.index_select.default, cat([x, new], dim), dim, index)


def _progressions(index: list[int]) -> list[range]:
    """The index as a few ranges, or none if it needs many."""
    runs = [range(index[0], index[0] + 1)]
    for last, position in pairwise(index):
        run, step = runs[-1], position - last
        if step and (len(run) == 1 or step == run.step):
            runs[-1] = range(run.start, position + step, step)
        elif len(runs) == _MOST_SLICES:
            return []
        else:
            runs.append(range(position, position + 1))
    return runs


def _take_along(node: Node, x: Node, dim: int, index: Node) -> Node:
    if x.shape[dim] > _EXACT_IN_F32:
        raise node.refusal("it looks up among more than 2^24 positions")
    return node.graph.add("take_along", {"x": x, "dim": dim, "index": index}, index.shape, x.dtype)


@_lowers("index_select")
def _index_select(node: Node, facts: Facts) -> Node:
    x, dim, index = node.x, node["dim"] % node.rank, node["index"]
    known = facts.value(index)
    if known is not None and (runs := _progressions(known.flatten().tolist())):
        parts = [slice(run.start, run.stop if run.stop >= 0 else None, run.step) for run in runs]
        return cat([cut(x, dim, part) for part in parts], dim)
    along = reshape(index, resized((1,) * node.rank, dim, index.numel))
    return _take_along(node, x, dim, expand(along, node.shape))


@_lowers("gather")
def _gather(node: Node, _: Facts) -> Node:
    x, dim = node.x, node["dim"] % node.rank
    for other in set(range(node.rank)) - {dim}:
        x = cut(x, other, slice(node.shape[other]))
    return _take_along(node, x, dim, node["index"])


@_lowers("embedding")
def _embedding(node: Node, _: Facts) -> Node | None:
    if node["weight"].stage == Stage.CONSTANT:
        return None
    ids = reshape(node["indices"], [node["indices"].numel])
    return reshape(call(aten.index_select.default, node["weight"], 0, ids), node.shape)


@_lowers("index _unsafe_index")
def _index(node: Node, _: Facts) -> Node:
    """The indexed dims are joined, and so are their indexes."""
    x = node.x
    indexes = {dim: index for dim, index in enumerate(node["indices"]) if index is not None}
    first, sizes = min(indexes), [x.shape[dim] for dim in indexes]
    first = first if max(indexes) - first < len(indexes) else 0
    others = [dim for dim in range(x.rank) if dim not in indexes]
    x = permute(x, [*others[:first], *indexes, *others[first:]])
    x = reshape(x, (*x.shape[:first], math.prod(sizes), *x.shape[first + len(sizes) :]))
    flat = full(node.graph, (), 0, torch.int64)
    for index, size, stride in zip(indexes.values(), sizes, strides_of(tuple(sizes)), strict=True):
        flat = algebra.add(flat, algebra.mul(call(aten.remainder.Scalar, index, size), stride))
    taken = call(aten.index_select.default, x, first, reshape(flat, [flat.numel]))
    return reshape(taken, node.shape)


@_lowers("unfold")
def _unfold(node: Node, _: Facts) -> Node:
    dim = node["dimension"] % node.x.rank
    positions = arange(node.graph, node.x.shape[dim])
    index = call(aten.unfold.default, positions, 0, node["size"], node["step"])
    taken = call(aten.index_select.default, node.x, dim, reshape(index, [index.numel]))
    return movedim(reshape(taken, resized(node.x.shape, dim, *index.shape)), dim + 1, -1)


@_lowers("index_put scatter masked_scatter as_strided diagonal diagonal_scatter")
def _any_move(node: Node, _: Facts) -> Node | None:
    """PyTorch moves the elements' numbers, and spgen looks those up."""
    if node.op == "index_put" and node["values"].numel == 1 and not node["accumulate"]:
        masks = node["indices"]
        if len(masks) == 1 and masks[0].dtype == torch.bool:
            mask = reshape(masks[0], masks[0].shape + (1,) * (node.rank - masks[0].rank))
            return algebra.where(mask, reshape(node["values"], ()), node.x)
    data = {name: node[name] for name in ("x", "values", "src", "source") if name in node.args}
    args, count = dict(node.args), 0
    for name, each in data.items():
        numbers = algebra.add(arange(node.graph, each.numel), count)
        args[name], count = reshape(numbers, each.shape), count + each.numel
    index = node.graph.add(node.op, args, node.shape, torch.int64, node.run)
    if index.stage == Stage.COMPUTED or any(args.get(k) for k in ("accumulate", "reduce")):
        return None
    if "value" in args:
        return None
    flat = cat([reshape(cast(each, node.dtype), [each.numel]) for each in data.values()], 0)
    taken = call(aten.index_select.default, flat, 0, reshape(index, [index.numel]))
    return reshape(taken, node.shape)
