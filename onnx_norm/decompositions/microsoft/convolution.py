"""Convolutions with a fused activation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_norm.decompositions.microsoft._activations import activated
from onnx_norm.decompositions.microsoft._common import plus
from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("FusedConv", widen=True)
def fused_conv(
    x: Expr,
    w: Expr,
    bias: Expr | None = None,
    z: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **convolution: Any,
) -> Expr:
    """Computes activation(Conv(x, w, bias) + z)."""
    y = plus(op.Conv(x, w, bias, **convolution), z)
    return activated(y, activation, dict(zip(("alpha", "beta"), activation_params, strict=False)))
