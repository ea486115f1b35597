"""Operators whose results a shift of the operand does not change, on an operand near 0.

A variance that is taken as E[x²] - E[x]² has no digits left far from 0.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from lowering.common.dtypes import FLOATS
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op, results

_centring = functools.partial(
    decomposition,
    types=FLOATS,
    lifts="uncentred-values",
    guards=True,
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 0,
)


@_centring("LayerNormalization", uses="Add LayerNormalization ReduceMean Sub", widen=True)
def centred_layer_normalization(
    x: Expr, *parameters: Expr | None, axis: int, site: Site, **attributes: Any
) -> Sequence[Expr]:
    mean, count = op.ReduceMean(x, axes=[*range(axis % x.rank, x.rank)]), len(site.node.outputs)
    found = results("LayerNormalization", count, x - mean, *parameters, axis=axis, **attributes)
    if count > 1:
        found[1] = found[1] + mean.cast(found[1].dtype)
    return found


@_centring("InstanceNormalization", uses="InstanceNormalization ReduceMean Sub", widen=True)
def centred_instance_normalization(x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    mean = op.ReduceMean(x, axes=[*range(2, x.rank)])
    return op.InstanceNormalization(x - mean, scale, bias, epsilon=epsilon)


@_centring("Multinomial", uses="Multinomial ReduceMax Sub")
def centred_multinomial(logits: Expr, **attributes: Any) -> Expr:
    """Else all their exponentials can vanish."""
    return op.Multinomial(logits - op.ReduceMax(logits, axes=[1]), **attributes)
