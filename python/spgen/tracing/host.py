"""What PyTorch computes: constants, masks and indexes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from spgen.tracing.algebra import base_of, uncast
from spgen.tracing.graph import RANDOM, Node, Stage, ancestry, mapped


@dataclass
class Host:
    stored: Mapping[str, Tensor]  # the module's tensors
    device: torch.device
    inputs: Sequence[Tensor] = ()
    group: Any = None  # whose ranks must draw the same noise

    def evaluate(
        self, roots: Sequence[Node], known: Mapping[Node, Tensor] | None = None
    ) -> list[Tensor]:
        values = dict(known or {})
        nodes = [n for n in ancestry(roots, lambda n: n not in values) if n not in values]
        readers = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
        with torch.autocast(self.device.type, enabled=False):  # the graph has the casts
            for node in nodes:
                values[node] = self._run(node, values)
                readers.subtract(node.operands)
                for operand in node.operands:
                    if not readers[operand]:
                        values.pop(operand, None)
        return [values[root] for root in roots]

    def _run(self, node: Node, values: Mapping[Node, Tensor]) -> Tensor:
        if node.op == "input":
            return self.inputs[node["index"]].to(self.device)
        if node.op == "stored":
            return self.stored[node["keys"][0]].to(self.device)
        if node.op == "literal":
            return node["value"].to(self.device)
        assert node.run is not None
        value = node.run(self.device, **mapped(node.args, values.__getitem__))
        if node.op in RANDOM and self.group is not None:
            dist.broadcast(value, dist.get_global_rank(self.group, 0), self.group)
        return value


def keys_behind(roots: Sequence[Node]) -> set[str]:
    """Of the module's tensors that the roots depend on."""
    return {node["keys"][0] for node in ancestry(roots) if node.op == "stored"}


@dataclass
class Facts:
    """The values of constants, where they decide how a call is translated.

    Parameters never do. Buffers may, and the translation then holds only while they stay the same.
    """

    host: Host
    assumed: set[str] = field(default_factory=set)

    def value(self, node: Node) -> Tensor | None:
        if node.stage != Stage.CONSTANT or node.trained:
            return None
        keys = keys_behind([node])
        if any(self.host.stored[key].is_meta for key in keys):
            return None
        self.assumed |= keys
        return self.host.evaluate([node])[0]

    def number(self, operand: Any) -> float | None:
        """An operand that is one number, and is written in the module's code."""
        if not isinstance(operand, Node):
            return None if operand is None or isinstance(operand, complex) else float(operand)
        node = base_of(uncast(operand))
        if node.stage != Stage.CONSTANT or node.numel != 1 or node.dtype.is_complex:
            return None
        return None if keys_behind([node]) else float(self.host.evaluate([node])[0])
