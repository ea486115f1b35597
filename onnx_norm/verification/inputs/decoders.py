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
    # A merged decoder has one branch for the first step, and one that reads the caches.
    switches: Sequence[str]
    # What a merged decoder's first step computes from the encoder's output, for the later steps.
    encoder_caches: Sequence[str]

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
        is_fixed = any(map(_keeps_length, grouped))
        switches = [name for name, x in inputs.items() if _is_switch(x)]
        kept = [n for n in inputs if switches and ranks[n] >= 3 and _is_encoders(n) and _is_past(n)]
        return cls(caches, tokens, masks, lengths, bool(grouped), is_fixed, switches, kept)

    def total(self, past: int, new: int) -> int:
        """In a cache of fixed length, several tokens are a first prompt, and one fills it."""
        if not self.is_fixed:
            return past + new
        return new if new > 1 else max(past, 1)

    def describe(self, feeds: Mapping[str, Array]) -> str:
        """Says which step these inputs are."""
        past, new = feeds[self.caches[0]].shape[-2], feeds[self.tokens].shape[1]
        cache = f"a cache of {past}" if past else "an empty cache"
        branches = "".join(f" with{'' if feeds[n].any() else 'out'} {n}" for n in self.switches)
        return f"{new} token{'s' * (new != 1)} on {cache}{branches}"

    def fixed_inputs(self, shapes: Mapping[str, Sequence[int]], is_first: bool) -> dict[str, Array]:
        """Returns the inputs that follow from the sizes, and from whether the step is the first."""
        total = self.total(shapes[self.caches[0]][-2], shapes[self.tokens][1])
        numbers = {name: total + offset for name, offset in self.lengths.items()}
        numbers |= dict.fromkeys(self.masks if self.counts_mask else (), 1)
        numbers |= dict.fromkeys(self.switches, not is_first)
        return {name: np.full(shapes[name], number) for name, number in numbers.items()}


def _keeps_length(attention: ir.Node) -> bool:
    past, present = (*attention.inputs[3:4], None)[0], (*attention.outputs[1:2], None)[0]
    return bool(past and present and past.shape is not None and past.shape == present.shape)


def _is_cache(value: ir.Value) -> bool:
    name = str(value.name)
    is_read_as_past = any(i in _PASTS_OF_ATTENTION.get(n.op_type, ()) for n, i in value.uses())
    return not _is_encoders(name) and (is_read_as_past or _is_past(name))


def _is_switch(value: ir.Value) -> bool:
    return _is_past(str(value.name)) and any(node.op_type == "If" for node, _ in value.uses())


def _is_past(name: str) -> bool:
    return bool(re.search("past|cache", name))


def _is_encoders(name: str) -> bool:
    """In an encoder-decoder, these have the length of the encoder's input."""
    return "encoder" in name or "cross" in name
