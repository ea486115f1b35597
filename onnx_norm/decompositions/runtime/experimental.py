"""Operators that ONNX dropped in its version 1.5, and that old models still have."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_norm.decompositions.microsoft._activations import activated
from onnx_norm.decompositions.registry import runtime_only
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@runtime_only("Affine")
def affine(x: Expr, *, alpha: float = 1, beta: float = 0) -> Expr:
    return alpha * x + beta


@runtime_only("Scale")
def scaled(x: Expr, *, scale: float = 1) -> Expr:
    return scale * x


@runtime_only("ImageScaler")
def image_scaler(x: Expr, *, bias: Sequence[float], scale: float = 1) -> Expr:
    return scale * x + x.constant(np.reshape(bias, (-1, 1, 1)))


@runtime_only("ParametricSoftplus ScaledTanh ThresholdedRelu")
def early_activation(x: Expr, *, op_type: str, **parameters: float) -> Expr:
    return activated(x, op_type, parameters)


@runtime_only("Crop", grade=Grade.EXACT)
def crop(x: Expr, *, border: Sequence[int], scale: Sequence[int] = ()) -> Expr:
    """`scale` is the height and the width that remain."""
    left, top, right, bottom = border
    ends = (top + scale[0], left + scale[1]) if scale else (x.size(2) - bottom, x.size(3) - right)
    return x.slice(2, top, ends[0]).slice(3, left, ends[1])


@runtime_only("DynamicSlice", grade=Grade.EXACT)
def dynamic_slice(x: Expr, starts: Expr, ends: Expr, axes: Expr | None = None) -> Expr:
    return op.Slice(x, starts, ends, axes)


@runtime_only("MemcpyFromHost MemcpyToHost", grade=Grade.EXACT)
def copy(x: Expr) -> Expr:
    return x
