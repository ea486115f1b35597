"""1 where the column is the row plus k."""

from __future__ import annotations

from onnx_ir import DataType

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("EyeLike", since=11, uses="Add Equal Gather Range Shape Unsqueeze")
def eye_like(x: Expr, *, k: int, dtype: int = 0) -> Expr:
    rows, columns = x.arange(x.size(0)), x.arange(x.size(1))
    return op.Equal(rows.unsqueeze(1) + k, columns).cast(DataType(dtype or x.dtype))
