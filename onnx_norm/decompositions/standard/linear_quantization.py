"""(x - zero) scale, and its inverse."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, INT8, INT16, INT32, UINT8, UINT16
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._quantized import centred, quantized, spread
from onnx_norm.rewriter.expr import Expr, op

_SIZES = "Div Gather Range Reshape Shape Unsqueeze"
_QUANTIZED = (INT8, UINT8, INT16, UINT16, INT32)


@decomposition(
    "DequantizeLinear",
    since=11,
    types=_QUANTIZED,
    uses=f"Mul Sub {_SIZES}",
    when=lambda x: x.rank >= 0,
)
def dequantize_linear(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    y = centred(x, zero, axis, block_size).cast(FLOAT) * spread(
        scale.cast(FLOAT), x, axis, block_size
    )
    return y.cast(DataType(output_dtype or scale.dtype))


def _gives_integers(x: Expr, scale: Expr, *, site: Site) -> bool:
    return x.rank >= 0 and scale.dtype == FLOAT and site.node.outputs[0].dtype in _QUANTIZED


@decomposition(
    "QuantizeLinear",
    since=11,
    types=[FLOAT],
    uses=f"Add Greater Min Round Where {_SIZES}",
    when=_gives_integers,
)
def quantize_linear(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Expr:
    """`saturate` matters only for floats."""
    dtype = DataType(output_dtype or UINT8) if zero is None else zero.dtype
    offset = None if zero is None else spread(zero.cast(FLOAT), x, axis, block_size)
    return quantized(x / spread(scale, x, axis, block_size), offset, dtype)


@decomposition(
    "DynamicQuantizeLinear",
    uses="Add Div Equal Greater Max Min ReduceMax ReduceMin Round Sub Where",
)
def dynamic_quantize_linear(x: Expr) -> Sequence[Expr]:
    least, greatest = op.Min(op.ReduceMin(x, keepdims=0), 0), op.Max(op.ReduceMax(x, keepdims=0), 0)
    scale = op.Where(op.Equal(least, greatest), 1, (greatest - least) / 255)
    zero = quantized((0 - least) / scale, None, UINT8)
    return quantized(x / scale, zero, UINT8), scale, zero
