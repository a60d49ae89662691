"""What the patterns ask of a node. They all look through conversions between floats."""

from typing import Any

from spgen.tracing.algebra import is_float_cast, uncast
from spgen.tracing.graph import Node


def is_op(operand: Any, op: str) -> Node | None:
    node = uncast(operand) if isinstance(operand, Node) else None
    return node if node and node.op == op and not node.args.get("rounding_mode") else None


def both_ways(operand: Any, op: str) -> list[tuple[Any, Any]]:
    """The operands of an `add` or a `mul`, in both orders. One of them may be a number."""
    node = is_op(operand, op)
    return [(node.x, node["other"]), (node["other"], node.x)] if node else []


def bare(node: Node) -> Node:
    while is_float_cast(node) or node.op == "reshape":
        node = node.x
    return node


def same(a: Any, b: Any) -> bool:
    nodes = isinstance(a, Node) and isinstance(b, Node)
    return nodes and a.shape == b.shape and bare(a) is bare(b)
