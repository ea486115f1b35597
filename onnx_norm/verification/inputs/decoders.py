"""Inputs of a decoder with a KV cache, whose sizes and lengths must agree."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import Array
from onnx_norm.verification.inputs.cases import is_mask

# By operand of GroupQueryAttention: what an input there is, less the total length.
_LENGTH_OPERANDS = {5: -1, 6: 0}
_PASTS_OF_ATTENTION = {
    "Attention": (4, 5),
    "GroupQueryAttention": (3, 4),
    "MultiHeadAttention": (6, 7),
}


@dataclass(frozen=True)
class Decoder:
    """Its inputs, by name: the caches of past steps, the new tokens, and what spans both."""

    caches: Sequence[str]
    tokens: str
    masks: Sequence[str]
    lengths: Mapping[str, int]
    # Whether lengths are counted from the mask, so that it cannot have holes.
    counts_mask: bool
    # Whether the cache keeps its length, and takes the new tokens in.
    is_fixed: bool

    @classmethod
    def of(cls, graph: ir.Graph) -> Decoder | None:
        inputs = {
            str(x.name): x for x in graph.inputs if x.shape is not None and x.const_value is None
        }
        ranks = {name: len(x.shape or ()) for name, x in inputs.items()}
        caches = [name for name, x in inputs.items() if ranks[name] >= 3 and _is_cache(x)]
        masks = [
            name for name in inputs if is_mask(name) and ranks[name] >= 2 and not _is_encoders(name)
        ]
        others = (
            name for name in inputs if name not in (*caches, *masks) and not _is_encoders(name)
        )
        if not caches or (tokens := next((n for n in others if ranks[n] >= 2), None)) is None:
            return None
        lengths = {
            name: _LENGTH_OPERANDS[index]
            for name, x in inputs.items()
            for node, index in x.uses()
            if node.op_type == "GroupQueryAttention" and index in _LENGTH_OPERANDS
        }
        grouped = [node for node in graph.all_nodes() if node.op_type == "GroupQueryAttention"]
        return cls(caches, tokens, masks, lengths, bool(grouped), any(map(_keeps_length, grouped)))

    def total(self, past: int, new: int) -> int:
        """In a cache of fixed length, several tokens are a first prompt, and one fills it."""
        if not self.is_fixed:
            return past + new
        return new if new > 1 else max(past, 1)

    def fixed_inputs(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Array]:
        """Those that follow from the sizes."""
        total = self.total(shapes[self.caches[0]][-2], shapes[self.tokens][1])
        numbers = {name: total + offset for name, offset in self.lengths.items()}
        numbers |= dict.fromkeys(self.masks if self.counts_mask else (), 1)
        return {name: np.full(shapes[name], number) for name, number in numbers.items()}


def _keeps_length(attention: ir.Node) -> bool:
    past, present = (*attention.inputs[3:4], None)[0], (*attention.outputs[1:2], None)[0]
    return bool(past and present and past.shape is not None and past.shape == present.shape)


def _is_cache(value: ir.Value) -> bool:
    name = str(value.name)
    is_read_as_past = any(i in _PASTS_OF_ATTENTION.get(n.op_type, ()) for n, i in value.uses())
    return not _is_encoders(name) and (is_read_as_past or bool(re.search("past|cache", name)))


def _is_encoders(name: str) -> bool:
    """In an encoder-decoder, these have the length of the encoder's input."""
    return "encoder" in name or "cross" in name
