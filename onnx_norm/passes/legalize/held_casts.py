"""Casts from and to the types that a consumer holds in another."""

from __future__ import annotations

from collections.abc import Callable, Container

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOATS,
    FLOATS_16,
    INT32,
    UINT32,
    WIDE_FLOATS,
    element_type,
    type_name,
)
from lowering.common.intervals import INT32_RANGE, Interval
from onnx_norm.analysis.proofs import Proofs
from onnx_norm.passes.legalize.finite import is_taken_as_finite, refuse_nonfinite
from onnx_norm.passes.legalize.rounding import rounded
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.rewriter.expr import Expr, building, op
from onnx_norm.rewriter.workspace import WHY
from onnx_norm.types.elements import holds

_EXACT_IN_FLOAT = Interval(-(2**24), 2**24)


def legalize_held_cast(
    node: ir.Node, context: Context, proofs: Proofs, roundings: Callable[[], Container[ir.Node]]
) -> Decision | None:
    """`roundings` gives the model's own casts to 16 bits whose rounding shows."""
    [x], [y], target = node.inputs, node.outputs, context.target
    source, result = element_type(x), element_type(y)
    if x is None or source is None or result is None or source == result:
        return None
    if context.facts.is_constant(x) and not y.is_graph_output():
        return None  # Consumers fold it as ONNX says.
    is_held = any(target.held_narrower(t) == FLOAT for t in (source, result))
    if is_held and source.is_floating_point() and result in WIDE_FLOATS:
        if "precision" in context.options.allow:  # It accepts float in place of double.
            context.assumed.finite.add(node.op_type)
        elif not is_taken_as_finite(node, [y], context, proofs):
            why = f"{how_held(DOUBLE, context)}, and makes an infinity the greatest float"
            return refuse_nonfinite([y], why, proofs)
    if decision := _by_bits(node, context, proofs):
        return decision
    if (held := target.held_narrower(source)) and not _drops_the_same(held, result):
        if decision := _through(held, source, node, context, proofs):
            return decision
    if (held := target.held_narrower(result)) and not _keeps_all(source, held, result):
        return _through(held, result, node, context, proofs)
    if target.held_wider(result) and result.is_integer() and not holds(result, source):
        if source.is_floating_point() or not proofs.ranges.of(x) <= Interval.of_type(result):
            reason = f"wrapped by arithmetic, because {how_held(result, context)}"
            return Rewrite(Code.TARGET_TYPE, reason, building(_wrapped, x, dtype=result))
    # Only rounding brings back a double's infinity, which has become the greatest float.
    loses_infinity = is_held and source == DOUBLE and y.uses() and WHY not in node.metadata_props
    is_unrounded = target.held_wider(result) and result not in target.unusable_types
    if is_unrounded and ((loses_infinity and result in FLOATS_16) or node in roundings()):
        reason = f"rounded by arithmetic, because {how_held(result, context)}"
        return Rewrite(Code.TARGET_TYPE, reason, building(_rounded_cast, x, dtype=result))
    return None


def _by_bits(node: ir.Node, context: Context, proofs: Proofs) -> Decision | None:
    """A uint32 that is held as int32 has all its bits, and only the top one means another thing."""
    [x], result = node.inputs, element_type(node.outputs[0])
    if x is None or context.target.held_narrower(UINT32) != INT32:
        return None
    if x.dtype == UINT32 and result in (BOOL, FLOAT, *FLOATS_16):
        formula = building(_from_unsigned, x, dtype=result)
    elif result == UINT32 and x.dtype in (FLOAT, *FLOATS_16):
        formula = building(_to_unsigned, x)
    else:
        return None
    if proofs.ranges.of(x) <= INT32_RANGE:
        return None
    reason = f"cast by way of its bits, because {how_held(UINT32, context)}"
    return Rewrite(Code.TARGET_TYPE, reason, formula)


def _from_unsigned(x: Expr, *, dtype: DataType) -> Expr:
    """Float holds each half, so only their sum rounds."""
    word = x.cast(INT32)
    if dtype == BOOL:
        return word.cast(BOOL)
    low = op.BitwiseAnd(word, 0xFFFF)
    high = (word - low).cast(FLOAT)
    return (op.Where(high < 0, high + 2.0**32, high) + low.cast(FLOAT)).cast(dtype)


def _to_unsigned(x: Expr) -> Expr:
    real = x.cast(FLOAT)
    return op.Where(real < 2.0**31, real, real - 2.0**32).cast(INT32).cast(UINT32)


def _drops_the_same(held: DataType, result: DataType) -> bool:
    """Whether the cast loses all that the narrower type does."""
    if held.is_integer():
        return result.is_integer() and result.bitwidth <= held.bitwidth
    return result.is_floating_point() and result.bitwidth <= held.bitwidth


def _keeps_all(source: DataType, held: DataType, result: DataType) -> bool:
    has_the_bits = source.is_integer() and result.is_integer() and result.bitwidth == held.bitwidth
    return holds(held, source) or has_the_bits


def _through(
    held: DataType, dtype: DataType, node: ir.Node, context: Context, proofs: Proofs
) -> Decision | None:
    """None if the operand fits. Else the consumer's detour is spelled out, as a lossy change."""
    [x], result = node.inputs, element_type(node.outputs[0])
    assert x is not None and result is not None
    if held.is_integer() or (held == FLOAT and x.dtype is not None and x.dtype.is_integer()):
        limit = Interval.of_type(held) if held.is_integer() else _EXACT_IN_FLOAT
        if result == BOOL and not context.target.can_cast(held, BOOL):
            limit &= -limit  # OpenVINO's takes the least int32 for 0.
        # Of a float, only the finite values count, and the result's range has just those.
        is_truncated = x.dtype in FLOATS and result.is_integer() and result.bitwidth > held.bitwidth
        if proofs.assume_within(node.outputs[0] if is_truncated else x, limit, node):
            return None
    return Rewrite(
        Code.TARGET_TYPE,
        f"cast by way of {type_name(held)}, because {how_held(dtype, context)}",
        lambda b: b.cast(b.cast(x, held), result),
        opt_in="overflow" if held.is_integer() else "precision",
    )


def _wrapped(x: Expr, *, dtype: DataType) -> Expr:
    word, mask = x.cast(INT32), 2**dtype.bitwidth - 1
    if not dtype.is_signed():
        return op.BitwiseAnd(word, mask).cast(dtype)
    half = 1 << (dtype.bitwidth - 1)
    return (op.BitwiseAnd(word + half, mask) - half).cast(dtype)


def _rounded_cast(x: Expr, *, dtype: DataType) -> Expr:
    if x.dtype == DOUBLE:  # A cast to float would need finite values, and this one does not.
        x = x.cast(dtype)
    return rounded(x, dtype, FLOAT).cast(dtype)


def how_held(dtype: DataType, context: Context) -> str:
    target = context.target
    return f"{target.name} holds {type_name(dtype)} as {type_name(target.held_as[dtype])}"
