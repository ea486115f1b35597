"""Inputs such as `cu_seqlens`, which say where each request starts in a packed batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import Array
from onnx_norm.analysis.dataflow import inputs_behind

# The operands that are the offsets, and each request's state. The first has the tokens.
_OPERANDS = {
    "GatedDeltaNet": (3, 6),
    "VarlenCausalConvWithState": (2, 4),
    "VarlenNGramHashMapping": (3, 4),
}


@dataclass(frozen=True)
class Packing:
    """Inputs by name: one with a row for each token, and any with a row for each request."""

    offsets: str
    tokens: str
    state: str | None

    def draw(self, shapes: Mapping[str, Sequence[int]], rng: np.random.Generator) -> Array:
        """Returns offsets that rise from 0 to the number of tokens, strictly if they can."""
        total = shapes[self.tokens][0]
        count = shapes[self.state][0] if self.state else shapes[self.offsets][0] - 1
        cuts = rng.permutation(np.arange(1, total))[: max(count - 1, 0)]
        return np.concatenate([[0], np.sort(cuts), np.full(max(count - len(cuts), 0), total)])


def packings(graph: ir.Graph) -> list[Packing]:
    """Returns one for each input that an operator takes as its offsets."""
    fed = {x.name: x for x in graph.inputs if x.shape and x.const_value is None}
    found: dict[str, Packing] = {}
    for node in (node for node in graph.all_nodes() if node.op_type in _OPERANDS):
        names = {index: x.name for index, x in enumerate(node.inputs) if x and x.name in fed}
        offsets, state = map(names.get, _OPERANDS[node.op_type])
        tokens = [
            name for name in inputs_behind(filter(None, node.inputs[:1]), graph) if name in fed
        ]
        if offsets and tokens:
            found.setdefault(offsets, Packing(offsets, tokens[0], state))
    return list(found.values())
