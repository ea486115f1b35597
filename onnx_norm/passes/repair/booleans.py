"""Arithmetic on bools, as PyTorch means it."""

from __future__ import annotations

import functools

import onnx_ir as ir

from lowering.common.dtypes import BOOL, FLOAT, INT32, INT64, element_type
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Retype, Rewrite

_LOGIC = {
    "Add": "Or",
    "BitwiseAnd": "And",
    "BitwiseOr": "Or",
    "BitwiseXor": "Xor",
    "Max": "Or",
    "Min": "And",
    "Mul": "And",
    "Sum": "Or",
}
COUNTS = frozenset({"CumProd", "CumSum", "ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare"})
_QUANTIFIERS = {"ReduceMax": "any", "ReduceMin": "all"}
_FRACTIONS = frozenset({"Div", "ReduceMean"})
# PyTorch refuses these too.
_AMBIGUOUS = {
    "Sub": "Use Xor, or And with Not, for logic; Cast the operands to a number type to subtract.",
    "Neg": "Use Not to invert a mask; Cast it to a signed type to negate it.",
    **dict.fromkeys(
        ("BitShift", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "Mod", "Pow"),
        "Cast the operands to the number type that you mean.",
    ),
}


def bool_arithmetic(node: ir.Node, context: Context) -> Decision | None:
    """Give a meaning to an operator whose data is all bool."""
    if not node.inputs or element_type(node.inputs[0]) != BOOL:
        return None
    op_type = node.op_type
    if op_type in COUNTS:
        return Retype(Code.BOOL_REDUCTION, "bools are counted in int64", {0: INT64})
    if op_type in _QUANTIFIERS:
        reason = f"{op_type} of bools is '{_QUANTIFIERS[op_type]}', computed in int32"
        return Rewrite(Code.BOOL_REDUCTION, reason, lambda b: _quantify(b, node))
    operands = [value for value in node.inputs if value is not None]
    if op_type != "ReduceMean" and any(element_type(value) != BOOL for value in operands):
        return None
    if op_type in _FRACTIONS:
        positions = range(2 if op_type == "Div" else 1)
        reason = "a quotient of bools is a float"
        return Retype(Code.BOOL_ARITHMETIC, reason, dict.fromkeys(positions, FLOAT))
    if op_type == "BitwiseNot":
        reason = "BitwiseNot of bools is Not"
        return Rewrite(Code.BOOL_ARITHMETIC, reason, lambda b: b.op("Not", *operands))
    if logic := _LOGIC.get(op_type):
        return Rewrite(
            Code.BOOL_ARITHMETIC,
            f"{op_type} of bools is {logic}",
            lambda b: functools.reduce(lambda x, y: b.op(logic, x, y), operands),
        )
    if op_type in _AMBIGUOUS:
        reason = f"{op_type} of bools could mean logic or arithmetic"
        return Refuse(Code.AMBIGUOUS, reason, _AMBIGUOUS[op_type])
    return None


def _quantify(b: NodeBuilder, node: ir.Node) -> ir.Value:
    """Also where the opset allows bools, since ONNX Runtime then fails on an empty tensor.

    An empty maximum is the least int32, so a cast back to bool would call it true.
    """
    mask, *rest = node.inputs
    assert mask is not None
    [extreme] = b.like(node, b.cast(mask, INT32), *rest)
    return b.op("Greater", extreme, b.constant(0, INT32))
