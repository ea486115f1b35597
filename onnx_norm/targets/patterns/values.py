"""Patterns in the values that a node may meet, or in where they come from and go."""

from __future__ import annotations

import weakref

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import BOOL, FLOAT, FLOATS, STANDARD, Array, element_type
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.data_values import DataValues
from onnx_norm.analysis.dataflow import behind, reads_elements
from onnx_norm.analysis.facts import Facts
from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern
from onnx_norm.types.elements import holds, is_exact_in
from onnx_norm.types.semantics import Semantics, semantics

_LOGIC = ("And", "Not", "Or", "Xor")
_TESTS = ("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual")
# With a constant, these keep a whole number whole, or a tie a tie.
_CARRYING = ("Abs", "Add", "Cast", "Clip", "Log", "Max", "Min", "Mul", "Neg", "Relu", "Sqrt", "Sub")
# Kept from node to node, since each new one would walk the graph again.
_DATA_VALUES = weakref.WeakKeyDictionary[Facts, DataValues]()


@pattern(Pattern.BACKWARD_RANGE, "Range", "with a limit that lies ahead of its start")
def _backward_range(site: PatternSite) -> bool:
    start, limit, delta = map(site.constant, range(3))
    if start is None or delta is None:
        return True
    if limit is not None:
        return bool(((limit < start) == (delta > 0)).any() and (limit != start).any())
    return not ((start == 0).all() and (delta > 0).all() and is_a_size(site.operand(1)))


def is_a_size(value: ir.Value | None) -> bool:
    while value and (node := value.producer()):
        if not reads_elements(node):
            return True
        value = node.inputs[0] if has_trait(node, Trait.SELECTS) or node.op_type == "Cast" else None
    return False


@pattern(Pattern.CONSTANT_OPERANDS, "Abs BitShift Cast Clip Div", "on data, not weights or shapes")
def _constant_operands(site: PatternSite) -> bool:
    return not data_values(site.facts).reach(site.node)


def data_values(facts: Facts) -> DataValues:
    return _DATA_VALUES.setdefault(facts, DataValues())


@pattern(
    Pattern.FUSED_CONDITION,
    "Where",
    "with a condition that does not come from logic or from floats",
)
def _fused_condition(site: PatternSite) -> bool:
    """Fused with logic or with a test of floats, a choice is computed in float."""
    choices = [site.constant(index) for index in (1, 2)]
    if all(x is not None and is_exact_in(x, FLOAT) for x in choices):
        return False
    # The consumer may drop a node that only moves the condition.
    moved = behind(
        filter(None, [site.operand(0)]), lambda n: semantics(n) is Semantics.DATA_MOVEMENT
    )
    for node in filter(None, (value.producer() for value in moved)):
        is_test = node.op_type in _TESTS and element_type(node.inputs[0]) in FLOATS
        if is_test or node.op_type in _LOGIC:
            return True
    return False


@pattern(
    Pattern.GENERAL_SCATTER_ND, "ScatterND", "with indices of shape [N, 1] that are not negative"
)
def _general_scatter_nd(site: PatternSite) -> bool:
    return site.dims(1)[1:] != [1] or _negative_indices(site)


@pattern(
    Pattern.NEGATIVE_INDICES,
    "Gather GatherElements GatherND ScatterElements ScatterND",
    "with indices that are not negative",
)
def _negative_indices(site: PatternSite) -> bool:
    if (array := site.constant(1)) is not None:
        return bool((array < 0).any())
    value = site.operand(1)
    while value and (node := value.producer()) and not node.domain:
        if node.op_type == "Range":
            start, _, step = map(PatternSite(node, site.facts).constant, range(3))
            return start is None or step is None or bool(start < 0) or bool(step < 0)
        if not (has_trait(node, Trait.SELECTS) or node.op_type == "Compress"):
            return node.op_type not in ("Abs", "NonZero")
        value = node.inputs[0]
    return True


@pattern(Pattern.INEXACT_FILL, "Pad", "with a fill value that float holds")
def _inexact_fill(site: PatternSite) -> bool:
    fill = site.constant(2)
    return fill is not None and fill.dtype.kind in "iu" and not is_exact_in(fill, FLOAT)


@pattern(Pattern.ROUNDED_CONSTANT, "Cast", "if it changes no element of a constant")
def _rounded_constant(site: PatternSite) -> bool:
    [y], dtype = site.node.outputs, element_type(site.node.outputs[0])
    source = element_type(site.operand(0))
    if source is None or dtype not in STANDARD or holds(dtype, source):
        return False
    array = site.constant(0)
    return (
        array is not None and not is_exact_in(array, dtype) and site.facts.constant(y) is not None
    )


@pattern(Pattern.ROUNDED_QUOTIENT, "Div", "if the quotient is not then rounded or compared")
def _rounded_quotient(site: PatternSite) -> bool:
    """The reciprocal of a power of two is exact."""
    divisor = site.constant(1)
    return (divisor is None or not is_power_of_two(divisor)) and is_rounded(*site)


def is_power_of_two(array: Array) -> bool:
    return bool((abs(np.frexp(array.astype(float))[0]) == 0.5).all())


def is_rounded(node: ir.Node, facts: Facts) -> bool:
    """Whether the last bit of the node's result can decide a rounding or a comparison."""
    pending, seen = [*node.outputs], set[ir.Node]()
    while pending:
        for reader in set(pending.pop().consumers()) - seen:
            seen.add(reader)
            is_truncated = reader.op_type == "Cast" and reader.outputs[0].dtype not in FLOATS
            if is_truncated or _has_steps(reader, facts):
                return True
            if _carries_last_bit(reader, facts):
                pending += reader.outputs
    return False


def _has_steps(node: ir.Node, facts: Facts) -> bool:
    """A test for NaN or an infinity has none among ordinary values."""
    if node.op_type == "Equal":
        other = facts.scalar(node.inputs[1])
        return node.inputs[0] is not node.inputs[1] and (other is None or bool(np.isfinite(other)))
    return has_trait(node, Trait.DISCONTINUOUS)


def _carries_last_bit(node: ir.Node, facts: Facts) -> bool:
    if node.op_type in _CARRYING:
        return sum(x is not None and not facts.is_constant(x) for x in {*node.inputs}) <= 1
    return semantics(node) is Semantics.DATA_MOVEMENT and reads_elements(node)


@pattern(Pattern.SPECIAL_POWERS, "Pow", "away from 0, 1 and the infinities")
def _special_powers(site: PatternSite) -> bool:
    base, exponent = site.constant(0), site.constant(1)
    if exponent is not None:
        return not (np.isfinite(exponent) & (exponent >= 0)).all()
    return base is None or not (np.isfinite(base) & (base > 0) & (base != 1)).all()


@pattern(Pattern.LARGE_ANGLES, "Cos Sin Tan", "on small angles")
@pattern(
    Pattern.UNCENTRED_VALUES,
    "InstanceNormalization LayerNormalization Multinomial",
    "on values near 0",
)
def _has_any_values(site: PatternSite) -> bool:
    return True


@pattern(Pattern.TIED_INDICES, "TopK", "if its indices are not used, as equal elements may swap")
def _tied_indices(site: PatternSite) -> bool:
    count = site.constant(1)
    is_used = any(y.uses() or y.is_graph_output() for y in site.node.outputs[1:])
    return is_used and (count is None or bool((count > 1).any()))


@pattern(Pattern.SKIPPED_ZERO_POINT, "ConvInteger MatMulInteger", "with no gap in its zero points")
def _skipped_zero_point(site: PatternSite) -> bool:
    return site.operand(2) is None and site.operand(3) is not None


@pattern(Pattern.ZERO_COEFFICIENT, "HardSigmoid Selu", "with coefficients other than 0")
def _zero_coefficient(site: PatternSite) -> bool:
    return any(attribute.value == 0 for attribute in site.node.attributes.values())


@pattern(Pattern.STORED_INFINITIES, None, "on constants that are finite")
def _stored_infinities(site: PatternSite) -> bool:
    arrays = map(site.constant, range(len(site.node.inputs)))
    return any(x is not None and np.isinf(x.astype(float)).any() for x in arrays)


@pattern(Pattern.TESTED_RESULT, "Cast", "if it makes no bools of one of a node's several results")
def _tested_result(site: PatternSite) -> bool:
    """ArgMax and ArgMin may be a TopK to the consumer, and it may drop what lies between."""
    [x], [y] = site.node.inputs, site.node.outputs
    if x is None or x.dtype == BOOL or y.dtype != BOOL:
        return False
    passed = behind([x], lambda n: n.op_type == "Cast" or semantics(n) is Semantics.DATA_MOVEMENT)
    sources = filter(None, (value.producer() for value in passed))
    return any(len(n.outputs) > 1 or n.op_type in ("ArgMax", "ArgMin") for n in sources)
