"""Repair of operands that disagree with each other, or that their operator does not take."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, FLOATS_16, INT64, type_name
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Retype
from onnx_norm.types.elements import is_exact_in
from onnx_norm.types.promotion import join, promote
from onnx_norm.types.semantics import Semantics, semantics


def promotion(node: ir.Node, context: Context) -> Decision | None:
    """Bring operands that must share a type to one, as PyTorch would."""
    signature = context.signature(node)
    assert signature is not None
    for variable, types in signature.operands(node).items():
        if len(set(types.values())) > 1:
            return promote_operands(node, context, types, signature.results(node, variable))
    return None


def promoted_type(
    node: ir.Node, context: Context, types: Mapping[int, DataType]
) -> DataType | None:
    """The type that these operands, by position, promote to."""
    if len(distinct := set(types.values())) == 1:
        return distinct.pop()
    weak = [index for index in types if context.facts.scalar(node.inputs[index]) is not None]
    return promote([t for i, t in types.items() if i not in weak], [types[i] for i in weak])


def promote_operands(
    node: ir.Node, context: Context, types: Mapping[int, DataType], results: list[int]
) -> Decision:
    """Cast these operands to the type that they promote to, which `results` then have."""
    common = promoted_type(node, context, types)
    if common is None:
        return _no_common_type(types)
    reason = f"operands promoted to {type_name(common)}"
    misfits = [
        index
        for index in types
        if (scalar := context.facts.scalar(node.inputs[index])) is not None
        and not is_exact_in(scalar, common)
    ]
    kind = semantics(node)
    if (
        misfits
        and common in FLOATS_16
        and kind not in (Semantics.DATA_MOVEMENT, Semantics.COMPARISON)
    ):
        # PyTorch does not round the scalar first: float16 0.001 * 1e5 is 100, not infinity.
        reason += ", and computed in float to keep the scalar"
        operands, kept = dict.fromkeys(types, FLOAT), dict.fromkeys(results, common)
        return Retype(Code.PROMOTION, reason, operands, kept, grade=Grade.ROUNDING)
    if misfits and common.is_integer():
        wide = join(list(types.values())) or (INT64 if kind is Semantics.MODULAR else None)
        if wide is None:
            return _no_common_type(types)
        if results and (
            kind is Semantics.DATA_MOVEMENT or any(_can_win(node, context, i) for i in misfits)
        ):
            reason = f"a scalar operand does not fit in {type_name(common)}"
            return Refuse(Code.AMBIGUOUS, reason, f"Cast the other operands to {type_name(wide)}.")
        reason += f", and computed in {type_name(wide)} to keep the scalar"
        operands, kept = dict.fromkeys(types, wide), dict.fromkeys(results, common)
        return Retype(Code.PROMOTION, reason, operands, kept)
    return Retype(Code.PROMOTION, reason, dict.fromkeys(types, common))


def _can_win(node: ir.Node, context: Context, index: int) -> bool:
    """Whether a scalar that is out of range would be the result of a Max, a Min or a Clip."""
    side = {"Max": 1, "Min": -1, "Clip": 1 if index == 1 else -1}.get(node.op_type, 0)
    scalar = context.facts.scalar(node.inputs[index])
    return scalar is not None and bool(side * scalar.item() > 0)


def _no_common_type(types: Mapping[int, DataType]) -> Refuse:
    names = " and ".join(dict.fromkeys(map(type_name, types.values())))
    remedy = "Cast the operands to the type that you mean."
    return Refuse(Code.AMBIGUOUS, f"{names} have no common type", remedy)
