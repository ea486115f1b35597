"""Normalization of x + skip + bias, which is also the last result."""

from __future__ import annotations

from onnx_norm.decompositions._shared import layer_norm, rms_norm
from onnx_norm.decompositions.microsoft._common import plus
from onnx_norm.decompositions.registry import Site, microsoft
from onnx_norm.rewriter.expr import Expr


@microsoft("SkipLayerNormalization", widen=True)
def skip_layer_norm(
    x: Expr,
    skip: Expr,
    scale: Expr,
    shift: Expr | None = None,
    bias: Expr | None = None,
    *,
    site: Site,
    epsilon: float = 1e-12,
) -> list[Expr | None]:
    total = plus(x + skip, bias)
    statistics = site.needs(1) or site.needs(2)
    return [*layer_norm(total, scale, shift, epsilon, statistics=statistics), total]


@microsoft("SkipSimplifiedLayerNormalization", widen=True)
def skip_rms_norm(
    x: Expr, skip: Expr, scale: Expr, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> list[Expr | None]:
    total = plus(x + skip, bias)
    return [*rms_norm(total, scale, epsilon), total]
