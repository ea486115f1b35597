"""Casts that tell later passes whether they round: some need not, and some must."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, LOW_PRECISION, element_type
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.rewriter.workspace import STATED_PRECISION, WHY
from onnx_norm.targets.guards import guards_of, mark_guarded
from onnx_norm.types.elements import convert

_SUBJECT = "rounding"


def cast_exactly(x: Expr, dtype: DataType) -> Expr:
    """Casts values that are all of this type."""
    if dtype not in LOW_PRECISION:
        return x.cast(dtype)
    y = op.Cast(x, to=dtype)
    mark_exact(x.builder.nodes[-1])
    return y


def mark_exact(cast: ir.Node) -> None:
    mark_guarded(cast, [_SUBJECT])
    if element_type(cast.outputs[0]) == DataType.FLOAT8E5M2:  # Else it would lose an infinity.
        cast.attributes["saturate"] = ir.AttrInt64("saturate", 0)


def is_exact(cast: ir.Node) -> bool:
    return _SUBJECT in guards_of(cast)


def in_precision(x: Expr, dtype: DataType) -> Expr:
    """As a float, rounded to a 16-bit type even on a consumer that would drop the two casts."""
    if x.dtype != dtype and (known := x.elements) is not None:
        return x.constant(convert(known, dtype), FLOAT)
    for step in (FLOAT,) if x.dtype == dtype else (dtype, FLOAT):
        x = op.Cast(x, to=step)
        x.builder.nodes[-1].metadata_props[WHY] = STATED_PRECISION
    return x
