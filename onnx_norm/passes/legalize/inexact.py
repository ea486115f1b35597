"""Nodes that the target runs, but perhaps not exactly."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import INT32, INT64, UINT64, element_type, type_name
from lowering.common.intervals import INT32_RANGE, Interval
from onnx_norm.analysis.data_values import DataValues
from onnx_norm.analysis.overflow import range_remedy
from onnx_norm.analysis.proofs import Claim, Proofs
from onnx_norm.passes.compute_types import ComputeTypes
from onnx_norm.passes.legalize import bounds
from onnx_norm.passes.legalize.narrow import CHOOSING, cut_to_int32
from onnx_norm.passes.legalize.shown_ranges import showing_range
from onnx_norm.passes.strategies import (
    EXACT_STRATEGIES,
    Problem,
    choose_strategy,
    first_decision,
    lossy_type,
)
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Rewrite
from onnx_norm.rewriter.editor import STANDS_FOR
from onnx_norm.targets.rows import DOUBLE_BITS, Row
from onnx_norm.targets.uses import Binding
from onnx_norm.types.signature import TypeSignature

# No tensor in memory has more elements than this.
_SIZE_BITS = 37
_SUMS = frozenset({"ReduceL1", "ReduceMean", "ReduceSum"})


@dataclasses.dataclass(frozen=True)
class Exactness:
    """Of one node, in its own types or in others."""

    node: ir.Node
    signature: TypeSignature
    context: Context
    proofs: Proofs
    data: DataValues

    @property
    def variable(self) -> str:
        return bounds.data_variable(self.node, self.signature) or ""

    @property
    def operands(self) -> list[int]:
        return bounds.data_operands(self.node, self.signature, self.variable)

    def is_exact(self, types: Binding, row: Row) -> bool:
        node, target = self.node, self.context.target
        if (dtype := types.get(self.variable)) is None:
            return True
        if self.is_reference(row) and row.computed_as is None:
            return row.exact_bits is None or self._is_exact_enough(dtype, row.exact_bits)
        if self.is_reference(row) and self._original_type == dtype:
            return True
        if dtype.is_floating_point():
            return bounds.narrower_type(target, dtype, row) is None
        limit = bounds.exact_range(target, node, dtype, row)
        return limit is None or self.is_proved(limit)

    def is_reference(self, row: Row) -> bool:
        """Whether the kernel's own results count as right. The CPU's are those of the original."""
        return self.context.target.is_reference or bool(row.fallback)

    def is_proved(self, limit: Interval) -> bool:
        return bounds.span(self.node, self.signature, self.variable, self.proofs.ranges) <= limit

    def decide(self, problem: Problem, dtype: DataType, row: Row) -> Decision | None:
        """For a node in its own types that `is_exact` rejects. None leaves it as it is."""
        target = self.context.target
        limit = bounds.exact_range(target, self.node, dtype, row)
        if self.is_reference(row) or (limit is None and row.computed_as):
            return choose_strategy(problem)
        if limit is None:  # No other operator has more of this type's digits either.
            return choose_strategy(problem, strategies=[lossy_type])
        # Arithmetic on shapes stays in the form that the consumer's shape inference knows.
        if self._is_shape_arithmetic and self.proofs.holds_for_ample_sizes(self._claim(limit)):
            return self._assume_or_refuse(problem, limit)
        narrower = bounds.narrower_type(target, dtype, row)
        if narrower is None or narrower.bitwidth == dtype.bitwidth:
            exact = first_decision(problem, EXACT_STRATEGIES)
            return self._keeping_range(exact) if exact else self._assume_or_refuse(problem, limit)
        held = Interval.of_type(dtype) & Interval.of_type(narrower)
        fits = self._assume(held)
        if fits and held <= limit:
            return None
        operands = dict.fromkeys(self.operands, narrower)
        if not operands or narrower not in self.signature.allowed[self.variable]:
            return self._assume_or_refuse(problem, limit)
        return self.narrowed(problem, ComputeTypes(operands, "" if fits else "overflow"))

    def narrowed(self, problem: Problem, types: ComputeTypes) -> Decision | None:
        """The node in these types, which hold all that counts of its operands."""
        node, facts, operands = self.node, self.context.facts, list(types.operands)
        stored = (x for x in node.inputs if x is not None and facts.is_constant(x))
        is_cut = node.op_type in CHOOSING and element_type(node.outputs[0]) == INT64
        if not is_cut or all(self.proofs.ranges.of(x) <= INT32_RANGE for x in stored):
            return problem.computed_in(types)
        return Rewrite(
            problem.code,
            f"computed in int32, with its bounds cut to that, because {problem.why}",
            lambda b: cut_to_int32(b, node, operands, facts),
            opt_in=types.opt_in,
        )

    def _keeping_range(self, decision: Decision) -> Decision:
        """A replacement hides the result's range, which its 64-bit readers need for proofs."""
        y, original = self.node.outputs[0], self._original_type
        if not isinstance(decision, Rewrite) or y.dtype != INT32 or original not in (INT64, UINT64):
            return decision
        proved = self.proofs.ranges.of(y)
        if not any(cast.outputs[0].uses() for cast in y.consumers()):
            return decision

        def clamped(b: NodeBuilder) -> Sequence[ir.Value | None]:
            built = decision.build(b)
            first, *others = [built] if isinstance(built, ir.Value) else built
            return [first and showing_range(b, first, proved), *others]

        return dataclasses.replace(decision, build=clamped)

    @property
    def _is_shape_arithmetic(self) -> bool:
        return not self.data.reach(self.node) and not self.proofs.roles.gives_a_number(self.node)

    def _claim(self, limit: Interval) -> Claim:
        return bounds.stays_within(self.node, self.signature, self.variable, limit)

    def _assume(self, limit: Interval) -> bool:
        return self.proofs.assume(self._claim(limit), [*filter(None, self.node.inputs)], self.node)

    def _assume_or_refuse(self, problem: Problem, limit: Interval) -> Decision | None:
        if self._assume(limit):
            return None
        reason = f"{problem.why}, and its values are not proved to lie in {limit}"
        if "overflow" not in self.context.options.allow:
            return Refuse(problem.code, reason, range_remedy({}))
        self.context.warn(self.node, Code.ASSUMED, reason)
        return None

    @property
    def _original_type(self) -> DataType | None:
        stands_for: DataType | None = self.node.meta.get(STANDS_FOR)
        return stands_for or element_type(self.node.inputs[0])

    def _is_exact_enough(self, dtype: DataType, bits: int) -> bool:
        """A kernel that rounds or saturates may serve its own type, but not another."""
        node, x, original = self.node, self.node.inputs[0], self._original_type
        if original == dtype:
            return True
        if x is None or original is None or dtype != INT64 or node.op_type not in _SUMS:
            return False
        if node.op_type == "ReduceMean" and bits >= DOUBLE_BITS:  # Dividing undoes the rounding.
            return original.bitwidth < dtype.bitwidth
        dims = self.context.facts.dims(x)
        if dims is None or None in dims:
            return original.bitwidth + _SIZE_BITS <= bits
        return original.bitwidth + math.prod(dim or 0 for dim in dims).bit_length() <= bits

    def why(self, what: str, dtype: DataType, row: Row) -> str:
        target = self.context.target
        if (narrower := bounds.narrower_type(target, dtype, row)) is not None:
            return f"{target.name} computes {what} as {type_name(narrower)}"
        return f"{target.name} does not compute {what} exactly"
