"""int64 becomes int32 wherever the schemas allow it and the ranges prove it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import INT32, INT64, UINT64, Array, element_type
from lowering.common.graphs import subgraphs
from lowering.common.intervals import INT32_RANGE
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, Facts
from onnx_norm.analysis.overflow import Overflows, is_only_cast
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.passes.legalize.unusable import pass_as
from onnx_norm.report import Code, Warning
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Retype, Rewrite, apply
from onnx_norm.targets.patterns import Pattern

_PROVED = "computed in int32, which holds its values"
_ASSUMED = "computed in int32"
_SIZES_ASSUMED = "a tensor of dynamic shape is taken to have fewer than 2**31 elements"
# Slice clamps its starts, ends and steps to the axis.
_CLAMPED_OPERANDS = (1, 2, 4)
# The operands whose elements these only pass on.
_PASSING = {"Concat": None, "Where": (1, 2)} | dict.fromkeys(
    ("Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze"), (0,)
)
# Cutting an operand to int32 leaves their result as it is, if that fits.
CHOOSING = frozenset({"Clip", "Max", "Min"})


def narrow_int64(context: Context) -> None:
    if Pattern.INT64 not in context.target.avoid:
        return
    nodes = [n for n in context.nodes() if INT64 in map(element_type, (*n.inputs, *n.outputs))]
    if not nodes:
        return
    narrowing = _Narrowing(context)
    # Every decision comes first, as the ranges are those of the graph before the edits.
    decisions = [(node, narrowing.decide(node)) for node in nodes]
    crossings = [node for node in nodes if narrowing.passes_only_what_fits(node)]
    for node, decision in decisions:
        if decision is not None:
            apply(decision, node, context)
    for node in crossings:
        pass_as(node, context, _narrowed, Code.INT32, "its values are passed in int32")
    if any(decision for _, decision in decisions):
        warn_of_sizes(narrowing.ranges, context)


def warn_of_sizes(ranges: Ranges, context: Context) -> None:
    warning = Warning(code=Code.INT32, reason=_SIZES_ASSUMED)
    if ranges.assumes_sizes and warning not in context.report.warnings:
        context.report.warnings.append(warning)


def _narrowed(value: ir.Value | None) -> DataType | None:
    return INT32 if element_type(value) == INT64 else None


class _Narrowing:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.ranges = Ranges(context.model.graph, context.facts, context.options.ranges)
        self._overflows = Overflows(self.ranges)
        # Values that only end up as Slice's bounds, and fit once their constants are cut.
        self._saturated: set[ir.Value] = set()

    def decide(self, node: ir.Node) -> Decision | None:
        if node.op_type in ("Constant", "Shape", "Size") and not self._measures_narrowed(node):
            return None
        if (folded := self._folded(node)) is not None:
            return folded
        if node.op_type == "Cast" and self._only_awaits_casts(node.inputs[0]):
            return Rewrite(
                Code.INT32, "done before its int64 is moved", lambda b: self._hoisted(b, node)
            )
        if self._only_awaits_casts(node.outputs[0]):
            return None
        if node.op_type in ("Cast", "ConstantOfShape", "EyeLike"):
            return self._with_narrow_result(node)
        operands, results = self._narrowable(node)
        if not operands:
            return None
        cut = {i for i in operands if self._can_saturate(node, i)}
        values = [node.inputs[i] for i in operands if i not in cut]
        if cut and node.op_type in _PASSING and not any(map(self._overflows.is_unproved, values)):
            self._saturated.update(node.outputs)
        else:
            values += [node.outputs[i] for i in results]
        unproved = [v for v in values if v is not None and self._overflows.is_unproved(v)]
        if unproved and "overflow" not in self._context.options.allow:
            # No range would help with a constant, so that is named first.
            return self._refusal(node, max(unproved, key=self._context.facts.is_constant))
        reason, opt_in = (_ASSUMED, "overflow") if unproved else (_PROVED, "")
        if any(self._context.facts.is_constant(v) for i in cut if (v := node.inputs[i])):
            return Rewrite(
                Code.INT32,
                reason,
                lambda b: cut_to_int32(b, node, operands, self._context.facts),
                opt_in=opt_in,
            )
        return Retype(
            Code.INT32,
            reason,
            dict.fromkeys(operands, INT32),
            dict.fromkeys(results, INT64),
            stores=True,
            opt_in=opt_in,
        )

    def passes_only_what_fits(self, node: ir.Node) -> bool:
        """For an If, a Loop or a Scan."""
        bodies, is_loop = [graph for _, graph in subgraphs(node)], node.op_type == "Loop"
        if not bodies or (node.op_type == "Scan" and len(node.inputs) > len(bodies[0].inputs)):
            return False
        values = [*node.inputs[is_loop:], *node.outputs]
        for graph in bodies:
            values += [*graph.inputs[is_loop:], *graph.outputs]
        return not any(map(self._overflows.is_unproved, values))

    def _narrowable(self, node: ir.Node) -> tuple[list[int], list[int]]:
        """The positions of the int64 operands and results that the schema lets be int32."""
        if (signature := self._context.signature(node)) is None or _depends_on_width(node):
            return [], []
        groups = {
            variable: list(types)
            for variable, types in signature.operands(node).items()
            if INT64 in types.values() and INT32 in signature.allowed[variable]
        }
        use = self._context.use_of(node)
        narrowed = dataclasses.replace(use, types={**use.types, **dict.fromkeys(groups, INT32)})
        if not self._context.target.check(narrowed).runs:
            return [], []
        results = [i for variable in groups for i in signature.results(node, variable)]
        return [i for positions in groups.values() for i in positions], results

    def _measures_narrowed(self, node: ir.Node) -> bool:
        x = node.inputs[0] if node.inputs else None
        is_computed = x is not None and x.producer() is not None and element_type(x) == INT64
        return is_computed and not self._overflows.is_unproved(x)

    def _folded(self, node: ir.Node) -> Decision | None:
        """Arithmetic on a few constants needs no type at all."""
        facts = self._context.facts
        arrays = [facts.constant(value, MAX_SHAPE_ELEMENTS) for value in node.outputs]
        known = [array for array in arrays if array is not None]
        if len(known) < len(arrays) or any(value.is_graph_output() for value in node.outputs):
            return None
        return Rewrite(
            Code.INT32,
            "folded, because it is constant",
            lambda b: [b.constant(array, DataType.from_numpy(array.dtype)) for array in known],
        )

    def _with_narrow_result(self, node: ir.Node) -> Decision | None:
        """For operators whose result type is an attribute. A Cast of an integer merges anyway."""
        [result], source = node.outputs, element_type(node.inputs[0])
        if node.op_type == "EyeLike" and source == INT64 and self._measures_narrowed(node):
            source = INT32
        elif element_type(result) != INT64 or self._overflows.is_unproved(result):
            return None
        if node.op_type == "Cast":
            if source is None or not (source.is_floating_point() or source == UINT64):
                return None
            changed: dict[str, object] = {"to": INT32}
        elif (fill := node.attributes.get_tensor("value")) is not None:
            changed = {"value": ir.tensor(fill.numpy().astype(np.int32))}
        else:
            changed = {"dtype": INT32 if result.dtype == INT64 else result.dtype}

        def build(b: NodeBuilder) -> ir.Value:
            [x], dtype = node.inputs, element_type(result)
            assert x is not None and dtype is not None
            x = b.cast(x, INT32) if source == INT32 else x
            return b.cast(b.op(node.op_type, x, **{**node.attributes, **changed}), dtype)

        return Rewrite(Code.INT32, _PROVED, build)

    def _only_awaits_casts(self, value: ir.Value | None) -> bool:
        """Whether this is an unproved value, moved on its way to nothing but narrower types."""
        node = value.producer() if value else None
        if value is None or node is None or not has_trait(node, Trait.SELECTS):
            return False
        return self._overflows.is_unproved(value) and is_only_cast(value)

    def _hoisted(self, b: NodeBuilder, cast: ir.Node) -> ir.Value:
        moves, value = [], cast.inputs[0]
        while value and self._only_awaits_casts(value) and (move := value.producer()):
            moves.append(move)
            value = move.inputs[0]
        [result] = b.like(cast, value)
        for move in reversed(moves):
            [result] = b.like(move, result, *move.inputs[1:])
        return result

    def _can_saturate(self, node: ir.Node, position: int) -> bool:
        value = node.inputs[position]
        if value is None or not self._overflows.is_unproved(value):
            return False
        if node.op_type in CHOOSING and not node.domain:
            is_stored = self._context.facts.constant(value) is not None
            return is_stored and not self._overflows.is_unproved(node.outputs[0])
        is_available = value in self._saturated or self._context.facts.constant(value) is not None
        return is_available and only_bounds_a_slice(node, position)

    def _refusal(self, node: ir.Node, value: ir.Value) -> Refuse | None:
        """Only the first node that overflows is named."""
        if any(v and v.producer() in self._context.refused for v in node.inputs):
            self._context.refused.add(node)
            return None
        self._context.refused.add(node)
        return Refuse(Code.INT32, self._overflows.reason(value), self._overflows.remedy(value))


def cut_to_int32(
    b: NodeBuilder, node: ir.Node, operands: Sequence[int], facts: Facts
) -> list[ir.Value]:
    """The node in int32. A stored bound that does not fit saturates, where a cast would wrap."""
    inputs = list(node.inputs)
    for position in operands:
        value = inputs[position]
        assert value is not None
        if (array := facts.constant(value)) is None:
            inputs[position] = b.cast(value, INT32)
        elif node.op_type in CHOOSING:
            inputs[position] = b.constant(np.clip(array, INT32_RANGE.low, INT32_RANGE.high), INT32)
        else:
            inputs[position] = b.constant(_as_bounds(array), INT32)
    pairs = zip(b.like(node, *inputs), node.outputs, strict=True)
    return [b.cast(new, old.dtype or INT64) for new, old in pairs]


def _depends_on_width(node: ir.Node) -> bool:
    """Whether an operand's type bears on more than the schema's variables show."""
    types = [value.type for value in (*node.inputs, *node.outputs) if value]
    is_boxed = any(isinstance(each, ir.SequenceType | ir.OptionalType) for each in types)
    return is_boxed or node.op_type in ("BitCast", "LabelEncoder")


def _as_bounds(array: Array) -> Array:
    """Not the least int32, which a kernel may negate.

    ONNX Runtime takes either type's greatest for the end of the axis even if the step is negative,
    so no other number may become it.
    """
    is_large = (array > INT32_RANGE.high) & (array < np.iinfo(np.int64).max)
    return np.where(
        is_large, INT32_RANGE.high - 1, np.clip(array, -INT32_RANGE.high, INT32_RANGE.high)
    )


def only_bounds_a_slice(node: ir.Node, position: int) -> bool:
    if node.domain or node.op_type == "Slice":
        return not node.domain and position in _CLAMPED_OPERANDS
    if node.op_type not in _PASSING or position not in (_PASSING[node.op_type] or [position]):
        return False
    result = node.outputs[0]
    return not result.is_graph_output() and all(only_bounds_a_slice(*use) for use in result.uses())
