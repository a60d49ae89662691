"""Attention, as PyTorch's own op or as two products around a softmax."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from spgen.tracing import algebra
from spgen.tracing.algebra import aten, call, expand, full, is_float_cast, movedim, reshape
from spgen.tracing.graph import Node, Shape, Stage
from spgen.tracing.patterns.masks import SWALLOWING, Mask, Masks
from spgen.tracing.patterns.matching import bare, both_ways, is_op, same


def find_attention(node: Node, masks: Masks) -> Node | None:
    if node.op == "scaled_dot_product_attention":
        return _from_aten(node, masks)
    return _written_out(node, masks) if node.op == "matmul" else None


def _attention(
    like: Node,
    operands: Sequence[Node],
    scale: float,
    terms: Sequence[Node | Mask],
    masks: Masks,
    causal: bool = False,
) -> Node:
    """The operands are q, k and v, with the same batch dims."""
    q, k, v = operands
    scores = full(like.graph, (*q.shape[:-1], k.shape[-2]), 0, like.dtype)
    if causal and q.shape[-2] != k.shape[-2]:
        earlier = call(aten.tril.default, full(like.graph, scores.shape[-2:], True, torch.bool))
        terms, causal = [*terms, Mask(earlier, -math.inf)], False
    args = {"x": q, "key": k, "value": v, "scale": scale}
    args |= masks.visibility(terms, scores, causal).args()
    result = like.graph.add("attention", args, (*q.shape[:-1], v.shape[-1]), like.dtype)
    return reshape(result, like.shape)


def _for_each_head(x: Node, batch: Shape) -> Node:
    """Repeats each head of keys or values for the heads of the queries that share it."""
    heads, matrix = x.shape[-3:-2], x.shape[-2:]
    if heads and heads != batch[-1:]:
        group = (*x.shape[:-2], batch[-1] // heads[0], *matrix)
        x = expand(reshape(x, (*x.shape[:-2], 1, *matrix)), group)
        x = reshape(x, (*group[:-4], batch[-1], *matrix))
    return expand(x, batch + matrix)


def _from_aten(node: Node, masks: Masks) -> Node:
    if node["dropout_p"]:
        raise node.refusal("it drops values at random; call eval(), or set the rate to 0")
    operands = [_for_each_head(node[name], node.shape[:-2]) for name in ("x", "key", "value")]
    scale = node.x.shape[-1] ** -0.5 if node["scale"] is None else node["scale"]
    mask = node["attn_mask"]
    terms = [] if mask is None else [Mask(mask, -math.inf) if mask.dtype == torch.bool else mask]
    return _attention(node, operands, scale, terms, masks, node["is_causal"])


def _same_matrices(node: Node) -> Node:
    """Looks through casts, and through reshapes of the batch dims."""
    while is_float_cast(node) or (node.op == "reshape" and node.x.shape[-2:] == node.shape[-2:]):
        node = node.x
    return node


@dataclass
class _Scores:
    """What has been taken off the softmax's input so far, from the outside in."""

    node: Node
    scale: float = 1
    terms: list[tuple[Node | Mask, Shape]] = field(default_factory=list)  # and the scores' shape

    def peel(self, masks: Masks) -> bool:
        node = self.node
        inner = self._unscaled(masks) or self._unmasked(masks) or self._unbiased()
        if not inner or inner.shape != node.shape:
            return False
        self.node = _same_matrices(inner)
        return True

    def _unscaled(self, masks: Masks) -> Node | None:
        node = self.node
        for inner, factor in both_ways(node, "mul"):
            if (number := masks.facts.number(factor)) and number > 0:
                self.scale *= number
                return inner
        if is_op(node, "div") and (number := masks.facts.number(node["other"])) and number > 0:
            self.scale /= number
            return node.x
        shift = bare(node["other"]) if is_op(node, "sub") and node.operands[1:] else None
        steadies = shift and shift.op in ("amax", "max") and same(shift.x, node.x)
        by_row = steadies and node["other"].shape == (*node.shape[:-1], 1)
        return node.x if by_row else None

    def _unmasked(self, masks: Masks) -> Node | None:
        hiding = masks.hiding(self.node)
        if not hiding or (self.scale != 1 and hiding[0].fill != -math.inf):
            return None
        mask = hiding[0]._replace(fill=min(hiding[0].fill, SWALLOWING))  # it replaces the scores
        self.terms.append((mask, self.node.shape))
        return hiding[1]

    def _unbiased(self) -> Node | None:
        ways = [way for way in both_ways(self.node, "add") if all(isinstance(x, Node) for x in way)]
        if is_op(self.node, "sub") and self.node.operands[1:]:
            ways = [(self.node.x, call(aten.neg.default, self.node["other"]))]
        for inner, bias in sorted(ways, key=lambda way: not _leads_to_product(way[0])):
            scaled = bias if self.scale == 1 else algebra.mul(bias, self.scale)
            self.terms.append((scaled, self.node.shape))
            return inner
        return None


def _leads_to_product(node: Node) -> bool:
    node = _same_matrices(node)
    if node.op in ("add", "sub", "mul", "div", "where"):
        inner = (x for x in node.operands if x.stage == Stage.COMPUTED and x.shape == node.shape)
        return any(map(_leads_to_product, inner))
    return node.op == "matmul"


def _written_out(node: Node, masks: Masks) -> Node | None:
    softmax = _same_matrices(node.x)
    if softmax.op != "_softmax" or softmax["dim"] % softmax.rank != softmax.rank - 1:
        return None
    scores = _Scores(_same_matrices(softmax.x))
    while scores.peel(masks):
        pass
    first = scores.node
    matrices = [first.x, first["other"], node.x, node["other"]] if first.op == "matmul" else []
    if not matrices or min(x.rank for x in matrices) < 2 or node.x.shape[:-1] != node.shape[:-1]:
        return None

    # The shape with the most dims shows the heads.
    shape = max([softmax.shape, first.shape, *(shape for _, shape in scores.terms)], key=len)

    def in_batch(x: Node, product: Node) -> Node:
        return reshape(expand(x, product.shape[:-2] + x.shape[-2:]), shape[:-2] + x.shape[-2:])

    def in_scores(term: Node | Mask, own: Shape) -> Node | Mask:
        if isinstance(term, Mask):
            return term._replace(keep=reshape(expand(term.keep, own), shape))
        return reshape(expand(term, own), shape)

    q, k = in_batch(first.x, first), in_batch(movedim(first["other"], -1, -2), first)
    terms = [in_scores(term, own) for term, own in scores.terms]
    return _attention(node, [q, k, in_batch(node["other"], node)], scores.scale, terms, masks)
