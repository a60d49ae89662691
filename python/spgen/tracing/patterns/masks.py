"""Takes a dense mask or bias apart, into what attention's kernels can skip or read cheaply."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spgen.tracing import algebra
from spgen.tracing import layout as layouts
from spgen.tracing.algebra import aten, call, cast, cut, expand, full, padded, permute, reshape
from spgen.tracing.graph import VIEWS, Node, Stage
from spgen.tracing.host import Facts

HIDING = -1e4  # a score that is lowered by this much counts for nothing
SWALLOWING = -1e30  # a sum of this and a score does not depend on the score
_ELEMENTWISE = {
    "cast",
    "where",
    "add",
    "sub",
    "mul",
    "neg",
    "logical_not",
    "bitwise_not",
    "eq",
    "ne",
}


class Mask(NamedTuple):
    keep: Node
    fill: float  # what is added to the other scores


@dataclass
class Visibility:
    """What the keys of an `attention` node say. The tensors broadcast to the scores."""

    causal_run: int = 0  # a token sees the runs of this many tokens up to its own
    window: tuple[int, int] | None = None
    key_masks: list[Node] = field(default_factory=list)
    biases: list[Node] = field(default_factory=list)

    def args(self) -> dict[str, Any]:
        return {
            "causal_run": self.causal_run,
            "window": self.window,
            "key_mask": reduce(_both, self.key_masks) if self.key_masks else None,
            "bias": reduce(algebra.add, self.biases) if self.biases else None,
        }


def _both(a: Node, b: Node) -> Node:
    return call(aten.logical_and.default, a, b)


def _parts(node: Node, split: Callable[[Node], Sequence[Node]]) -> list[Node]:
    """The terms of a sum or a conjunction, also under views. Each broadcasts to the node."""
    if node.op in ("reshape", "permute"):
        parts = [expand(part, node.x.shape) for part in _parts(node.x, split)]
        is_reshape = node.op == "reshape"
        return [reshape(p, node.shape) if is_reshape else permute(p, node["dims"]) for p in parts]
    inner = [node.x] if node.op == "expand" or algebra.is_float_cast(node) else split(node)
    return [part for each in inner for part in _parts(each, split)] or [node]


def _varying(node: Node) -> layouts.Axis:
    """The digits along which the values may differ, as far as the ops tell."""
    if node.op in _ELEMENTWISE or node.op == "expand":
        digits = {
            digit._replace(dim=digit.dim + node.rank - operand.rank)
            for operand in node.operands
            for digit in _varying(operand)
        }
        if not any(a != b and a.overlaps(b) for a in digits for b in digits):
            return tuple(digits)
    elif node.op == "permute":
        return tuple(d._replace(dim=node["dims"].index(d.dim)) for d in _varying(node.x))
    elif node.op == "reshape":
        layout = layouts.reshaped({"": _varying(node.x)}, node.x.shape, node.shape)
        if layout is not None:
            return layout[""]
    return tuple(digit for dim in range(node.rank) for digit in layouts.whole(node.shape, dim))


def _narrowed(node: Node) -> Node:
    """With size 1 along the dims in which it repeats, and at least two dims."""
    for dim in set(range(node.rank)) - {digit.dim for digit in _varying(node)}:
        node = cut(node, dim, slice(1))
    return reshape(node, padded(node.shape, 2))


def _band(keep: Tensor) -> Visibility | None:
    """If the mask of queries by keys is causal, or a sliding window."""
    size = len(keep)
    if keep.shape != (size, size) or not keep[0, 0]:
        return None
    before, after = int(keep[:, 0].sum()) - 1, int(keep[0].sum()) - 1
    if torch.equal(keep, torch.ones_like(keep).tril_(after).triu_(-before)):
        return Visibility(
            int(after == 0), None if (before, after) == (size - 1, 0) else (before, after)
        )
    runs = torch.arange(size, device=keep.device) // (after + 1)
    by_runs = size % (after + 1) == 0 and torch.equal(keep, runs[:, None] >= runs)
    return Visibility(after + 1) if by_runs else None


class Masks:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._bands: dict[tuple[Node, int, int], Visibility | None] = {}
        self._terms: dict[Node, list[Node | Mask]] = {}

    def hiding(self, node: Node) -> tuple[Mask, Any] | None:
        """For a `where` that hides scores: its mask, and the operand that it lets through."""
        for shown, hidden in (("self", "other"), ("other", "self")) if node.op == "where" else ():
            fill = self.facts.number(node[hidden])
            if fill is not None and fill <= HIDING:
                keep = node["condition"]
                return Mask(keep if shown == "self" else _negated(keep), fill), node[shown]
        return None

    def _terms_of(self, bias: Node) -> list[Node | Mask]:
        if bias not in self._terms:
            parts = _parts(bias, lambda n: n.operands if n.op == "add" and n.operands[1:] else [])
            self._terms[bias] = [term for part in parts for term in self._read_term(part)]
        return self._terms[bias]

    def _read_term(self, term: Node) -> list[Node | Mask]:
        hiding = self.hiding(algebra.base_of(term))
        if hiding:
            mask, shown = hiding[0]._replace(keep=_viewed_like(term, hiding[0].keep)), hiding[1]
            if self.facts.number(shown) == 0:
                return [mask]
            if mask.fill <= SWALLOWING:
                return [mask, *self._terms_of(_viewed_like(term, shown))]
        values = self.facts.value(term)
        if values is None or not ((values == 0) | (values <= HIDING)).all():
            return [term]
        fills = values[values != 0].unique().tolist()
        if len(fills) > 1 and max(fills) > SWALLOWING:
            return [term]
        return [Mask(call(aten.eq.Scalar, term, 0), max(fills))] if fills else []

    def _band_of(self, keep: Node, queries: int, keys: int) -> Visibility | None:
        if (keep, queries, keys) not in self._bands:
            values = self.facts.value(keep)
            assert values is not None
            planes = values.reshape(-1, *values.shape[-2:])
            band = _band(planes[0].expand(queries, keys)) if (planes == planes[0]).all() else None
            self._bands[keep, queries, keys] = Visibility() if values.all() else band
        return self._bands[keep, queries, keys]

    def _add_mask(self, to: Visibility, mask: Mask, scores: Node) -> None:
        """A query that sees no key gets zeros from spgen, as it does from PyTorch if the fill is
        infinite. A finite fill gives it a mean, so there masks that may hide a row stay a bias."""
        splits = ("bitwise_and", "logical_and")
        parts = [_narrowed(p) for p in _parts(mask.keep, lambda n: n.operands * (n.op in splits))]
        fixed = [part for part in parts if part.stage == Stage.CONSTANT and not part.trained]
        rest = [part for part in parts if part not in fixed]
        band = self._band_of(reduce(_both, fixed), *scores.shape[-2:]) if fixed else Visibility()
        exact = mask.fill == -math.inf
        if band != Visibility():
            if band and (exact or not rest) and not (to.causal_run or to.window):
                to.causal_run, to.window = band.causal_run, band.window
            else:
                rest += fixed
        to.key_masks += [part for part in rest if exact and part.shape[-2] == 1]
        if dense := [part for part in rest if part not in to.key_masks]:
            fill = mask.fill if exact else max(mask.fill, torch.finfo(scores.dtype).min)
            shown, hidden = (full(scores.graph, (), each, scores.dtype) for each in (0, fill))
            to.biases.append(algebra.where(cast(reduce(_both, dense), torch.bool), shown, hidden))

    def visibility(self, terms: Sequence[Node | Mask], scores: Node, causal: bool) -> Visibility:
        """`scores` gives only a shape and a dtype."""
        found = Visibility(int(causal))
        for given in terms:
            for term in [given] if isinstance(given, Mask) else self._terms_of(given):
                if isinstance(term, Mask):
                    self._add_mask(found, term, scores)
                else:
                    found.biases.append(_narrowed(term))
        return found


def _negated(keep: Node) -> Node:
    is_not = keep.op in ("logical_not", "bitwise_not") and keep.x.dtype == torch.bool
    return keep.x if is_not else call(aten.logical_not.default, keep)


def _viewed_like(view: Node, base: Node) -> Node:
    """The same views, of another tensor."""
    if view.op not in VIEWS:
        return expand(base, view.shape)
    inner = _viewed_like(view.x, base)
    if view.op == "permute":
        return permute(inner, view["dims"])
    return (reshape if view.op == "reshape" else expand)(inner, view.shape)
