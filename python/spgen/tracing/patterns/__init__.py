"""Finds the ops that have fast kernels, where a module has written them out."""

from spgen.tracing.graph import Node
from spgen.tracing.host import Facts
from spgen.tracing.patterns.attention import find_attention
from spgen.tracing.patterns.masks import Masks
from spgen.tracing.patterns.norms import find_norm
from spgen.tracing.patterns.rope import find_rope


class Patterns:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._masks = facts, Masks(facts)

    def __call__(self, node: Node) -> Node | None:
        return find_norm(node, self._facts) or find_rope(node) or find_attention(node, self._masks)
