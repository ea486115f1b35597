"""Rounding to a 16-bit float without that type."""

from __future__ import annotations

import math

import ml_dtypes
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, finite_range
from onnx_norm.rewriter.expr import Expr, op


def rounded(value: Expr, dtype: DataType, wide: DataType) -> Expr:
    """As a float, the nearest value of `dtype`, ties to even. It is computed in `wide`."""
    info, room, x = ml_dtypes.finfo(dtype.numpy()), ml_dtypes.finfo(wide.numpy()), value.cast(wide)
    size, dropped = abs(x), room.nmant - info.nmant
    if info.maxexp < room.maxexp:
        step = float(info.smallest_subnormal)
        is_subnormal = size < float(info.smallest_normal)
        finite = op.Where(is_subnormal, op.Round(x / step) * step, _leading_bits(x, dropped))
    else:  # Large values are moved down, so that no step overflows. Subnormals keep more bits.
        scale = op.Where(size > 1, 2.0 ** -(dropped + 1), x.constant(1))
        finite = _leading_bits(x * scale, dropped) / scale
    overflow = (finite_range(dtype)[1] + 2.0**info.maxexp) / 2
    return op.Where(size < overflow, finite, x * math.inf).cast(FLOAT)


def _leading_bits(x: Expr, dropped: int) -> Expr:
    """Veltkamp's splitting."""
    scaled = x * 2.0**dropped + x
    return scaled - (scaled - x)
