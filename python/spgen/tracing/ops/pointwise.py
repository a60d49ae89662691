"""Ops on single elements. A run of them within one submodule becomes one formula."""

import ast
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from spgen.tracing.algebra import is_float_cast
from spgen.tracing.builder import Builder, Value
from spgen.tracing.graph import Node
from spgen.tracing.layers import Layer
from spgen.tracing.layout import Layout
from spgen.tracing.ops.table import common, translates

_FUNCTIONS = (
    "abs sign floor ceil trunc sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin "
    "acos atan sinh cosh tanh erf erfc sigmoid relu silu isnan isinf isfinite detach"
)
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# In the spec's formulas, over the names of ATen's arguments.
_FORMULAS = {
    **{name: f"{name}(x)" for name in _FUNCTIONS.split()},
    **{name: f"{name}(x, other)" for name in ("minimum", "maximum", "atan2", "fmod")},
    **{name: f"x {sign} other" for name, sign in _COMPARISONS.items()},
    "add": "x + other",
    "sub": "x - other",
    "mul": "x * other",
    "div": "x / other",
    "neg": "-x",
    "pow": "x ** exponent",
    "reciprocal": "1 / x",
    "remainder": "x - floor(x / other) * other",
    "round": "round(x)",
    "where": "where(condition, self, other)",
    "clamp": "clamp(x, min, max)",
    "cast": "x",
    "logical_and": "x and other",
    "logical_or": "x or other",
    "logical_xor": "(x != 0) != (other != 0)",
    "logical_not": "not x",
    "asinh": "sign(x) * log1p(abs(x) + x * x / (1 + sqrt(1 + x * x)))",
    "acosh": "log(x + sqrt(x * x - 1))",
    "atanh": "(log1p(x) - log1p(-x)) / 2",
    "gelu": "gelu(x)",
    "leaky_relu": "where(x > 0, x, negative_slope * x)",
    "hardtanh": "clamp(x, min_val, max_val)",
    "hardsigmoid": "clamp(x / 6 + 0.5, 0, 1)",
    "hardswish": "x * clamp(x / 6 + 0.5, 0, 1)",
    "elu": "scale * where(x > 0, x, alpha * expm1(input_scale * minimum(x, 0)))",
    "mish": "x * tanh(softplus(x))",
    "softplus": "where(beta * x > threshold, x, softplus(beta * x) / beta)",
}
_FORMULAS |= {f"bitwise_{op}": _FORMULAS[f"logical_{op}"] for op in ("and", "or", "xor", "not")}

_PLAIN = {"x + y": "add", "x - y": "sub", "x * y": "mul", "x / y": "div"}
_PLAIN |= {f"{op}(x)": op for op in ("silu", "relu", "tanh", "sigmoid")}

_MOST_INLINED = 7  # which keeps a formula readable, and within the limit on its inputs
_INPUT_NAMES = "xyzuvwabcdefghjk"


def _formula_of(node: Node) -> str:
    if node.op.startswith("bitwise") and node.dtype != torch.bool:
        raise node.refusal("it works on the bits of computed numbers")
    if node.op == "cast" and not node.dtype.is_floating_point:
        return "x != 0" if node.dtype == torch.bool else "trunc(x)"
    if node.op == "div" and node.args.get("rounding_mode"):
        return f"{node['rounding_mode']}(x / other)"
    if node.op == "round" and node.args.get("decimals"):
        return "round(x * 10 ** decimals) / 10 ** decimals"
    if node.op == "clamp" and (node["min"] is None or node["max"] is None):
        return "minimum(x, max)" if node["min"] is None else "maximum(x, min)"
    if node.op == "gelu" and node["approximate"] == "tanh":
        return "x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x ** 3))) / 2"
    return _FORMULAS[node.op]


def _has_own_layer(node: Node) -> bool:
    return node.op in ("gelu", "silu", "relu", "leaky_relu")


def find_inlined(nodes: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """Those whose only reader is a pointwise op of the same call of a submodule."""
    readers = Counter([*outputs, *(each for node in nodes for each in set(node.operands))])
    sizes: dict[Node, int] = {}
    inlined = set()
    for node in (node for node in nodes if node.op in _FORMULAS and not _has_own_layer(node)):
        sizes[node] = 1
        for inner in dict.fromkeys(node.operands):
            if inner not in sizes or readers[inner] > 1 or inner.place.calls != node.place.calls:
                continue
            spread = inner.numel < node.numel and "(" in _formula_of(inner)
            uses = sum(node.args.get(name) is inner for name in _names_in(_formula_of(node)))
            if not spread and uses == 1 and sizes[node] + sizes[inner] <= _MOST_INLINED:
                sizes[node] += sizes[inner]
                inlined.add(inner)
    return inlined


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _names_in(text: str) -> list[str]:
    return [part.id for part in ast.walk(_parse(text)) if isinstance(part, ast.Name)]


def _number(value: float) -> ast.expr:
    if math.isnan(value):
        return _parse("inf - inf")
    return _parse(repr(int(value) if value.is_integer() and abs(value) < 2**31 else value))


class _Formula(ast.NodeTransformer):
    """Spells out a node and all that is inlined into it."""

    def __init__(self, b: Builder, node: Node, inputs: dict[Node, str]) -> None:
        self._b, self._node, self._inputs = b, node, inputs

    def spelled(self) -> ast.expr:
        return self.visit(_parse(_formula_of(self._node)))

    def visit_Call(self, call: ast.Call) -> ast.expr:
        return ast.Call(call.func, [self.visit(each) for each in call.args], [])

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = self.visit(node.left), self.visit(node.right)
        if isinstance(node.op, ast.Mult) and ast.unparse(left) == "1":
            return right
        return ast.BinOp(left, node.op, right)

    def visit_Name(self, name: ast.Name) -> ast.expr:
        operand = self._node[name.id]
        number = self._b.facts.number(operand)
        if number is not None:
            return _number(number)
        if operand in self._b.inlined:
            return _Formula(self._b, operand, self._inputs).spelled()
        return ast.Name(self._inputs.setdefault(operand, _INPUT_NAMES[len(self._inputs)]))


def _plain_layer(node: Node, text: str) -> tuple[str, dict[str, Any]] | None:
    """The op and keys, if the spec has an op for just this formula."""
    if text in _PLAIN:
        return _PLAIN[text], {}
    if node.op == "gelu":
        return "gelu", {"approximate": "tanh" if node["approximate"] == "tanh" else None}
    if node.op == "leaky_relu":
        return "leaky_relu", {"negative_slope": node["negative_slope"]}
    return None


def _operands(b: Builder, values: list[Value], layout: Layout) -> tuple[list[Layer], Layout, bool]:
    """Also the result's layout, and whether one operand has all of its axes."""
    arranged = [b.as_operand(value, layout) for value in values]
    letters = {letter for _, own in arranged for letter in own}
    result = {letter: axis for letter, axis in layout.items() if letter in letters}
    nested = any(own.keys() == letters for _, own in arranged)
    return [b.conform(value, own) for value, own in arranged], result, nested


@translates(" ".join(_FORMULAS))
def _pointwise(b: Builder, node: Node) -> Value:
    inputs: dict[Node, str] = {}
    text = ast.unparse(_Formula(b, node, inputs).spelled())
    values = [b.expanded(b.value(each), node.shape) for each in inputs]
    if text == "x" and _is_widening(node) and next(iter(inputs)) is node.x:
        return values[0]  # a layer converts what it reads
    layers, layout, nested = _operands(b, values, common(b, values, node.shape))
    plain = _plain_layer(node, text) if nested else None
    names = list(inputs.values()) if len(inputs) > 3 else None
    op, keys = plain or ("formula", {"inputs": names, "value": text})
    return Value(b.emit(op, layers, keys), node.shape, layout)


def _is_widening(node: Node) -> bool:
    return is_float_cast(node) and node.dtype in (torch.float32, torch.float64)
