"""Steps on quantized tensors."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT
from onnx_norm.decompositions.microsoft._common import scalar
from onnx_norm.decompositions.registry import Uncovered
from onnx_norm.rewriter.expr import Expr, op, results


def dequantized(codes: Expr, scale: Expr, zero: Expr | None) -> Expr:
    """Dequantizes with one scale for the whole tensor."""
    return op.DequantizeLinear(codes, scalar(scale), None if zero is None else scalar(zero))


def quantized(x: Expr, scale: Expr, zero: Expr | None, dtype: DataType) -> Expr:
    return op.QuantizeLinear(
        x, scalar(scale), x.constant(0, dtype) if zero is None else scalar(zero)
    )


def real_product(
    a: Expr, a_scale: Expr, a_zero: Expr | None, b: Expr, b_scale: Expr, b_zero: Expr | None
) -> Expr:
    if a.rank == 1:  # The scales broadcast against a product of matrices.
        y = real_product(a.unsqueeze(0), a_scale, a_zero, b, b_scale, b_zero)
        return op.Squeeze(y, axes=[-1 if b.rank == 1 else -2])
    return op.MatMulInteger(a, b, a_zero, b_zero).cast(FLOAT) * (a_scale * b_scale)


def dynamic_product(a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None) -> Expr:
    codes, scale, zero = results("DynamicQuantizeLinear", 3, a)
    return real_product(codes, scale, zero, b, b_scale, b_zero)


def unpacked(packed: Expr, bits: int, *, high_first: bool = False) -> Expr:
    """Returns the fields of each byte, along a new last axis."""
    if bits not in (2, 4, 8):
        raise Uncovered(f"bits = {bits}")
    if bits == 8:
        return packed.unsqueeze(-1)
    drops = packed.constant(np.arange(0, 8, bits)[:: 1 if high_first else -1])
    raised = op.BitShift(packed.unsqueeze(-1), drops, direction="LEFT")
    return op.BitShift(raised, 8 - bits, direction="RIGHT")
