"""The normalizations that ONNX Runtime's optimizer writes."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.dtypes import DOUBLE, FLOAT
from onnx_norm.decompositions._shared import layer_norm, rms_norm
from onnx_norm.decompositions.registry import Site, Uncovered, rank_of, runtime_only
from onnx_norm.rewriter.expr import Expr, op


@runtime_only("LayerNormalization")
def early_layer_norm(
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    site: Site,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Expr | None]:
    wide = x.widened()
    shift = None if bias is None else bias.cast(wide.dtype)
    statistics = site.needs(1) or site.needs(2)
    y, *others = layer_norm(
        wide, scale.cast(wide.dtype), shift, epsilon, axis, statistics=statistics
    )
    return _typed(y, others, scale, stash_type)


@runtime_only("SimplifiedLayerNormalization")
def simplified_layer_norm(
    x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Expr | None]:
    wide = x.widened()
    y, _, inverse = rms_norm(wide, scale.cast(wide.dtype), epsilon, axis)
    return _typed(y, [inverse], scale, stash_type)


@runtime_only("MeanVarianceNormalization")
def early_mean_variance_norm(
    x: Expr, *, across_channels: int = 0, normalize_variance: int = 1
) -> Expr:
    if rank_of(x, "input") != 4:
        raise Uncovered(f"an input of rank {x.rank}")
    axes = [0, 1, 2, 3] if across_channels == 1 else [0, 2, 3]
    centered = x - op.ReduceMean(x, axes=axes)
    if normalize_variance != 1:
        return centered
    return centered / op.Sqrt(op.ReduceMean(centered * centered, axes=axes))


def _typed(
    y: Expr, statistics: Sequence[Expr | None], scale: Expr, stash_type: int
) -> list[Expr | None]:
    stash = DOUBLE if stash_type == DOUBLE else FLOAT
    return [y.cast(scale.dtype), *(x if x is None else x.cast(stash) for x in statistics)]
