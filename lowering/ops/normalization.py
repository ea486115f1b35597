"""Normalization layers."""

from __future__ import annotations

from onnx_ir import DataType

from lowering.dtypes import DOUBLE
from lowering.registry import rule
from lowering.tensor import Tensor


def _for_statistics(x: Tensor, stash_type: int) -> Tensor:
    """At least as precise as `stash_type` asks. ONNX Runtime too keeps a double as double."""
    return x.cast(DOUBLE) if stash_type == DOUBLE else x


@rule("LayerNormalization", widen=True)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[Tensor]:
    wide, axes = _for_statistics(x, stash_type), range(x.axis(axis), x.rank)
    mean = wide.mean(axes, keepdims=True)
    centred = wide - mean
    inverse = 1 / ((centred * centred).mean(axes, keepdims=True) + epsilon).sqrt()
    y = (centred * inverse).cast(x.dtype) * scale
    statistics = [each.cast(DataType(stash_type)) for each in (mean, inverse)]
    return [y if bias is None else y + bias, *statistics]


@rule("RMSNormalization", widen=True)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int
) -> Tensor:
    wide, axes = _for_statistics(x, stash_type), range(x.axis(axis), x.rank)
    root = ((wide * wide).mean(axes, keepdims=True) + epsilon).sqrt()
    return (wide / root).cast(scale.dtype) * scale
