"""Whether a node's integers stay in a range: always, or if the model's inputs are small enough."""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx_ir as ir

from lowering.common.dtypes import BOOL, element_type
from lowering.common.intervals import ANY, Interval
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.overflow import passes_ranges_on
from onnx_norm.analysis.ranges import ANY_SIZE, Ranges

# No more is assumed of an input than that it fits in this many bits and a sign.
_MOST_BITS = 31
Claim: TypeAlias = Callable[[Ranges], bool]


@dataclass
class Assumptions:
    """What the results rest on, beside what the user has stated."""

    inputs: dict[str, Interval] = field(default_factory=dict)
    # The greatest dynamic dimension.
    size: int | None = None
    # The operators that get no NaN or infinity.
    finite: set[str] = field(default_factory=set)


class Proofs:
    """It follows nodes that are inserted later."""

    def __init__(self, graph: ir.Graph, facts: Facts, stated: Mapping[str, Interval]) -> None:
        self._graph, self._facts, self._stated = graph, facts, stated
        self._within = functools.cache(self._ranges_within)
        # By the bits assumed of the inputs: the values that the claims rest on.
        self._sources: dict[int, set[ir.Value]] = defaultdict(set)
        self._size_bits: list[int] = []

    @functools.cached_property
    def ranges(self) -> Ranges:
        return Ranges(self._graph, self._facts, self._stated)

    def assume(self, claim: Claim, node: ir.Node) -> bool:
        """Record the widest ranges of the inputs under which the claim holds, if there are any."""
        if claim(self.ranges):
            return True
        if not claim(self._within(1, True)):
            return False
        widths = range(2, _MOST_BITS + 1)
        bits = 1 + bisect.bisect_left(widths, True, key=lambda n: not claim(self._within(n, True)))
        if not claim(self._within(bits, False)):
            self._size_bits.append(bits)
        known, operands = self._sources[bits], [x for x in node.inputs if x is not None]
        known |= set(
            behind(operands, lambda n: passes_ranges_on(n) and not known.issuperset(n.outputs))
        )
        return True

    def add_to(self, assumptions: Assumptions) -> None:
        for bits, sources in self._sources.items():
            for value, interval in self._inputs_within(bits).items():
                if value in sources:
                    name = str(value.name)
                    assumptions.inputs[name] = interval & assumptions.inputs.get(name, ANY)
        for bits in self._size_bits:
            assumptions.size = min(2**bits - 1, assumptions.size or ANY_SIZE.high)

    def _inputs_within(self, bits: int) -> dict[ir.Value, Interval]:
        """Those that may be larger. What the user has stated is not narrowed further."""
        limit = Interval(1 - 2**bits, 2**bits - 1)
        return {
            value: limit & self.ranges.of(value)
            for value in self._graph.inputs
            if element_type(value) not in (None, BOOL) and value.name not in self._stated
            if not self.ranges.of(value) <= limit
        }

    def _ranges_within(self, bits: int, with_sizes: bool) -> Ranges:
        assumed = {str(value.name): each for value, each in self._inputs_within(bits).items()}
        dimension = Interval(0, 2**bits - 1) if with_sizes else None
        return Ranges(self._graph, self._facts, {**assumed, **self._stated}, dimension=dimension)
