"""Operators that make a tensor out of attributes and sizes."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, INT64
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.exact_casts import cast_exactly
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import holds


def _is_narrower(*, value: ir.TensorProtocol | None = None) -> bool:
    return value is not None and value.dtype != FLOAT and holds(FLOAT, value.dtype)


@decomposition("ConstantOfShape", types=[INT64], uses="ConstantOfShape", when=_is_narrower)
def constant_of_shape(shape: Expr, *, value: ir.TensorProtocol) -> Expr:
    """Fills in float, and casts."""
    wide = ir.tensor(value.numpy().astype(FLOAT.numpy()))
    return cast_exactly(op.ConstantOfShape(shape, value=wide), value.dtype)


@decomposition("EyeLike", since=11, uses="Add Equal Gather Range Shape Unsqueeze")
def eye_like(x: Expr, *, k: int, dtype: int = 0) -> Expr:
    """Gives 1 where the column is the row plus k."""
    rows, columns = x.arange(x.size(0)), x.arange(x.size(1))
    return op.Equal(rows.unsqueeze(1) + k, columns).cast(DataType(dtype or x.dtype))


@decomposition("Range", uses="Less Range Where Xor", lifts="backward-range", guards=True)
def forward_range(start: Expr, limit: Expr, delta: Expr) -> Expr:
    """A Range that would count backwards ends at its start."""
    if (step := delta.elements) is None:
        is_empty = op.Xor(limit < start, delta < 0)
    else:
        is_empty = limit < start if step > 0 else start < limit
    return op.Range(start, op.Where(is_empty, start, limit), delta)
