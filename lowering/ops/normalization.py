"""Normalization layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE
from lowering.common.errors import Unsupported
from lowering.core.registry import Site, rule
from lowering.core.tensor import Tensor


def _for_statistics(x: Tensor, stash_type: int) -> Tensor:
    """Casts to at least the precision of `stash_type`. As in ONNX Runtime, a double stays."""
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
    y, mean, variance = _standardized(
        _for_statistics(x, stash_type), range(x.axis(axis), x.rank), epsilon
    )
    y = y.cast(x.dtype) * scale.broadcast(x.shape)
    statistics = [
        each.cast(DataType(stash_type)) for each in (mean, 1 / (variance + epsilon).sqrt())
    ]
    return [y if bias is None else y + bias.broadcast(x.shape), *statistics]


@rule("RMSNormalization", widen=True)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int
) -> Tensor:
    wide, axes = _for_statistics(x, stash_type), range(x.axis(axis), x.rank)
    root = ((wide * wide).mean(axes, keepdims=True) + epsilon).sqrt()
    return (wide / root).cast(scale.dtype) * scale.broadcast(x.shape)


def _standardized(x: Tensor, axes: Iterable[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Returns `x` with mean 0 and variance 1 along `axes`, and the mean and variance it had."""
    axes = list(axes)
    mean = x.mean(axes, keepdims=True)
    variance = ((x - mean) * (x - mean)).mean(axes, keepdims=True)
    return (x - mean) * (1 / (variance + epsilon).sqrt()), mean, variance


@rule("BatchNormalization", since=14, widen=True)
def batch_normalization(
    x: Tensor,
    *parameters: Tensor,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Tensor]:
    axis = min(x.rank - 1, 1)  # A vector is one channel.
    dims = x.shape[1 : 2 if spatial else None]
    scale, bias, mean, variance = (
        each.cast(x.dtype).reshape(dims).along(axis, x.rank) for each in parameters
    )
    if not training_mode:
        return [(x - mean) * (scale / (variance + epsilon).sqrt()) + bias]
    y, *current = _standardized(x, [0, *range(2, x.rank)] if spatial else [0], epsilon)
    running = [
        old * momentum + new * (1 - momentum)
        for old, new in zip((mean, variance), current, strict=True)
    ]
    return [y * scale + bias, *(each.reshape(parameters[0].shape) for each in running)]


@rule("BatchNormalization", since=7, widen=True)
def batch_normalization_by_results(
    x: Tensor, *parameters: Tensor, site: Site, epsilon: float, momentum: float, spatial: int = 1
) -> list[Tensor]:
    """More than one result means training, read or not. ONNX does not define the last two."""
    return batch_normalization(
        x,
        *parameters,
        epsilon=epsilon,
        momentum=momentum,
        spatial=spatial,
        training_mode=site.results > 1,
    )


@rule("InstanceNormalization", since=6, widen=True)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return _by_channel(_standardized(x, range(2, x.rank), epsilon)[0], scale, bias)


@rule("GroupNormalization", since=21, widen=True)
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int
) -> Tensor:
    groups = _for_statistics(x, stash_type).reshape(
        [x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]]
    )
    y = _standardized(groups, range(2, groups.rank), epsilon)[0].cast(x.dtype).reshape(x.shape)
    return _by_channel(y, scale, bias)


def _by_channel(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    scale, bias = (each.broadcast(x.shape[1:2]).along(1, x.rank) for each in (scale, bias))
    return x * scale + bias


@rule("MeanVarianceNormalization", widen=True)
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int], epsilon: float = 1e-9) -> Tensor:
    _, mean, variance = _standardized(x, axes, 0)
    return (x - mean) / (variance.sqrt() + epsilon)


@rule("LpNormalization", widen=True)
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise Unsupported("p must be 1 or 2")
    norm = x.abs().sum(axis, keepdims=True) if p == 1 else (x * x).sum(axis, keepdims=True).sqrt()
    return norm.eq(0).where(0, x / norm)
