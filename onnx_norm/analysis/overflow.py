"""Why an int64 value is not proved to fit in int32, and what statement would prove it."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Mapping

import onnx_ir as ir

from lowering.common.dtypes import BOOL, INT64, STANDARD, UINT64, element_type
from lowering.common.graphs import defined_values, nested_graphs, subgraphs
from lowering.common.intervals import ANY, INT32_RANGE, Interval
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.analysis.transfer import TRANSFERS
from onnx_norm.report import pasteable

_ALLOW_OVERFLOW = "--allow overflow to assume that the values fit"


def range_remedy(ranges: Mapping[str, Interval], opt_in: str = _ALLOW_OVERFLOW) -> str:
    """The flags that state these ranges, to be pasted into a shell."""
    if not ranges:
        return f"Pass {opt_in}."
    flags = pasteable("--range", ranges)
    return f"If it is true of your inputs, pass {flags}, or a narrower range. Or pass {opt_in}."


class Overflows:
    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._trial = functools.cache(self._with_bits)

    def is_unproved(self, value: ir.Value | None) -> bool:
        return value is not None and _is_unproved(value, self._ranges)

    def origin(self, value: ir.Value) -> ir.Value:
        """The first value, on the way to this one, that is not proved to fit."""
        while (node := value.producer()) is not None:
            earlier = [v for v in node.inputs if v and v.producer() and self.is_unproved(v)]
            if not earlier or has_trait(node, Trait.MEASURES):
                break
            value = earlier[0]
        return value

    def reason(self, value: ir.Value) -> str:
        found = self._ranges.of(value)
        return f"'{value.name}' ranges from {found.low} to {found.high}, which int32 does not hold"

    def remedy(self, value: ir.Value) -> str:
        """The widest ranges that prove this value to fit, and every other for which ranges can."""
        if _is_unproved(value, self._trial(1)):
            return range_remedy({})
        inputs, dimensions = self._sources
        # Sizes are named only if it takes them.
        needs_sizes = any(
            _is_unproved(v, self._trial(self._best_bits, False)) for v in self._curable
        )
        stated = self._statements(self._best_bits, inputs, dimensions if needs_sizes else [])
        return range_remedy(stated)

    @functools.cached_property
    def _curable(self) -> list[ir.Value]:
        values = (v for graph in nested_graphs(self._ranges.graph) for v in defined_values(graph))
        wanted = (v for v in values if self.is_unproved(v) and not _is_left_wide(v))
        return [v for v in wanted if not _is_unproved(v, self._trial(1))]

    @functools.cached_property
    def _best_bits(self) -> int:
        def is_too_wide(bits: int) -> bool:
            return any(_is_unproved(value, self._trial(bits)) for value in self._curable)

        return bisect.bisect_left(range(2, 32), True, key=is_too_wide) + 1

    def _with_bits(self, bits: int, with_sizes: bool = True) -> Ranges:
        old, inputs = self._ranges, list(self._ranges.graph.inputs)
        stated = self._statements(bits, inputs, named_dims(inputs) if with_sizes else [])
        return Ranges(old.graph, old.facts, {**old.stated, **stated}, inputs_fit=old.inputs_fit)

    @functools.cached_property
    def _sources(self) -> tuple[list[ir.Value], list[str]]:
        """The inputs whose values can bear on those ranges, and the dimensions that can."""
        inputs = list(self._ranges.graph.inputs)
        by_value = set(behind(self._curable, passes_ranges_on))
        by_shape = set(behind(self._curable))
        return [v for v in inputs if v in by_value], named_dims(
            [v for v in inputs if v in by_shape]
        )

    def _statements(
        self, bits: int, inputs: list[ir.Value], dimensions: list[str]
    ) -> dict[str, Interval]:
        most, stated = 2**bits - 1, self._ranges.stated
        found = {
            str(value.name): Interval(-most, most) & Interval.of_type(element_type(value))
            for value in inputs
            if element_type(value) != BOOL and not self._ranges.of(value) <= Interval(-most, most)
        }
        found |= dict.fromkeys(dimensions, Interval(1, most))
        return {name: interval & stated.get(name, ANY) for name, interval in found.items()}


def _is_unproved(value: ir.Value, ranges: Ranges) -> bool:
    if element_type(value) not in (INT64, UINT64):
        return False
    node = value.producer()
    inside = ranges.inside(node) if node and not ranges.inputs_fit else None
    return not (ranges.of(value) | (inside or ranges.of(value))) <= INT32_RANGE


def is_only_cast(value: ir.Value) -> bool:
    """Whether the value is at most moved on its way to narrower types, and so needs no proof."""

    def ends_well(node: ir.Node, position: int) -> bool:
        if node.op_type in ("Shape", "Size") and value.producer() is None:
            return True
        if node.op_type == "Cast":
            return element_type(node.outputs[0]) in STANDARD and node.outputs[0].dtype != INT64
        return has_trait(node, Trait.SELECTS) and position == 0 and is_only_cast(node.outputs[0])

    uses = value.uses()
    return not value.is_graph_output() and all(not n.domain and ends_well(n, i) for n, i in uses)


def _is_left_wide(value: ir.Value) -> bool:
    node = value.producer()
    return (node is None or has_trait(node, Trait.SELECTS)) and is_only_cast(value)


def named_dims(values: list[ir.Value]) -> list[str]:
    dims = (dim for value in values for dim in value.shape or ())
    return list({dim.value: None for dim in dims if isinstance(dim, ir.SymbolicDim) and dim.value})


def passes_ranges_on(node: ir.Node) -> bool:
    if has_trait(node, Trait.MEASURES) or all(element_type(y) == BOOL for y in node.outputs):
        return False
    return node.op_type in TRANSFERS or any(subgraphs(node))
