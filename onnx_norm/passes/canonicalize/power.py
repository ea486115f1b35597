"""Pow leaves with one type, and with the result that it had."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, DOUBLE, FLOAT, INT64, UINT64, element_type, type_name
from onnx_norm.analysis.roles import HIGH_BITS
from onnx_norm.decompositions.standard.arithmetic import signed_exponent
from onnx_norm.passes.repair.walk import REPAIR_RULES
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Retype, Rewrite, rewrite_to_fixed_point
from onnx_norm.rewriter.expr import Expr, building, op
from onnx_norm.types.elements import holds, is_exact_in


def unify_powers(context: Context) -> None:
    for node in context.nodes("Pow"):
        if None in map(element_type, node.inputs):
            reason = "an operand's type is unknown, so its types may still differ"
            context.warn(node, Code.UNKNOWN_TYPE, reason, "Add the type to value_info.")
        decision = _one_type(node, context)
        if decision is not None:
            context.note_if_it_runs(node)
        if isinstance(decision, Retype) and decision.grade == Grade.LOSSY:
            base, exponent = (type_name(element_type(value)) for value in node.inputs)
            reason = f"{base} does not hold every {exponent} exponent, so results can change"
            context.warn(node, Code.POW, reason, "Leave out --pow cast-exponent to keep them.")
        rewrite_to_fixed_point(node, context, (*REPAIR_RULES, _one_type))


def _one_type(node: ir.Node, context: Context) -> Decision | None:
    if node.op_type != "Pow" or len(node.inputs) != 2:
        return None
    base, exponent = node.inputs
    kept, other = element_type(base), element_type(exponent)
    if not (base and exponent and kept and other) or kept == other:
        return None
    name = type_name(kept)
    constant = context.facts.constant(exponent)
    if constant is not None and is_exact_in(constant, kept):
        reason = f"the constant exponent is exact in {name}, and is stored so"
        return Retype(Code.POW, reason, {1: kept}, stores=True)
    if holds(kept, other):
        return Retype(Code.POW, f"the exponent is cast to {name}, which holds it", {1: kept})
    if context.options.pow == "cast-exponent":
        reason = f"the exponent is cast to {name}, as asked"
        return Retype(Code.POW, reason, {1: kept}, grade=Grade.LOSSY)
    if kept.is_integer() and other == UINT64:
        reason = "computed in int64, with an exponent that gives the same low bits"
        return Rewrite(Code.POW, reason, building(_with_signed_exponent, base, exponent))
    wide = _holding_both(kept, other)
    if wide == DOUBLE != kept and kept.is_floating_point() and other.is_integer():
        reason = "computed in float, with the sign from the exponent's last bit, which float loses"
        return Rewrite(Code.POW, reason, building(_by_parity, base, exponent), grade=Grade.ROUNDING)
    reason = f"computed in {type_name(wide)}, because {name} does not hold the exponent"
    grade = Grade.EXACT if wide.is_integer() else Grade.ROUNDING
    return Retype(Code.POW, reason, {0: wide, 1: wide}, {0: kept}, grade=grade)


def _holding_both(base: DataType, exponent: DataType) -> DataType:
    if base.is_integer() and exponent.is_integer():
        return INT64
    return FLOAT if holds(FLOAT, base) and holds(FLOAT, exponent) else DOUBLE


def _with_signed_exponent(base: Expr, exponent: Expr) -> Expr:
    """No integer type holds both."""
    positive = signed_exponent(exponent)
    return op.Pow(base.cast(INT64), positive).cast(base.dtype)


def _by_parity(base: Expr, exponent: Expr) -> Expr:
    """Rounding the exponent to float moves a finite result by less than 1e-5 of itself."""
    x, rounded = base.cast(FLOAT), exponent.cast(FLOAT)
    if (fixed := base.elements) is not None and not np.signbit(fixed).any():
        return op.Pow(x, rounded).cast(base.dtype)
    last_bit = op.BitwiseAnd(exponent, 1) if x.builder.has("BitwiseAnd") else op.Mod(exponent, 2)
    is_odd = last_bit.cast(BOOL)
    if exponent.dtype.bitwidth == 64:  # ONNX Runtime, NumPy and C take it as a double.
        is_odd &= abs((exponent / HIGH_BITS).cast(FLOAT)) < 2**53 / HIGH_BITS
    is_negative = x + 1 / x < 0  # Also for -0.
    sign = op.Where(is_negative & is_odd, x.constant(-1), 1)
    return (sign * op.Pow(abs(x), rounded)).cast(base.dtype)
