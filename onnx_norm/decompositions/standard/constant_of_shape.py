"""Fill in float, and cast."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import FLOAT, INT64
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import holds


def _is_narrower(*, value: ir.TensorProtocol | None = None) -> bool:
    return value is not None and value.dtype != FLOAT and holds(FLOAT, value.dtype)


@decomposition("ConstantOfShape", types=[INT64], uses="ConstantOfShape", when=_is_narrower)
def constant_of_shape(shape: Expr, *, value: ir.TensorProtocol) -> Expr:
    wide = ir.tensor(value.numpy().astype(FLOAT.numpy()))
    return op.ConstantOfShape(shape, value=wide).cast(value.dtype)
