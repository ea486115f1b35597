"""Fourier transforms and their windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOAT
from lowering.common.errors import Unsupported
from lowering.common.formulas import signals
from lowering.core import sizes
from lowering.core.builder import Iteration
from lowering.core.registry import rule
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.ops.layout import checked_shape

# Up to this length a transform is one matrix product. The matrix grows with its square.
_DIRECT_LENGTH = 512
# The search for a factor of a run-time length stops here.
_LARGEST_FACTOR = 4096


@rule("DFT", since=17, widen=True)
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int = -2,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    _require_complex(x)
    chosen = axis if isinstance(axis, int) else axis.item()
    chosen = sizes.select(sizes.less(chosen, 0), chosen + x.rank, chosen)
    is_valid = sizes.less(-1, chosen) * sizes.less(chosen, x.rank - 1)
    x.builder.require(is_valid, "the axis is not one of the signal's")

    def along(axis: int) -> list[Tensor]:
        signal = x.moveaxis(axis, -2)
        given = signal.shape[-2]
        usual = 2 * (given - 1) if inverse and onesided else given
        length = usual if dft_length is None else dft_length.item()
        is_fine = sizes.either(sizes.less(0, length), 1 - sizes.equal(chosen, axis))
        x.builder.require(is_fine, "the length is not positive")
        length = sizes.maximum(length, 1)
        if inverse:
            return [_inverse(signal, length, onesided).moveaxis(-2, axis)]
        return [_forward(_resized(signal, length), onesided).moveaxis(-2, axis)]

    def from_axis(axis: int) -> list[Tensor]:
        if axis == x.rank - 2:
            return along(axis)
        is_chosen = sizes.equal(chosen, axis)
        return x.builder.branch(is_chosen, lambda: along(axis), lambda: from_axis(axis + 1))

    return (along(chosen) if isinstance(chosen, int) else from_axis(0))[0]


@rule("STFT", since=17, widen=True)
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    if x.rank != 3:
        raise Unsupported("the signal must have rank 3")
    _require_complex(x)
    builder, samples = x.builder, x.shape[1]
    usual = samples if window is None else window.size
    length = _positive(
        x, usual if frame_length is None else frame_length.item(), "a frame's length"
    )
    step = _positive(x, frame_step.item(), "the step")
    builder.require(sizes.less(length, samples + 1), "a frame is longer than the signal")
    starts = builder.arange(sizes.maximum((samples - length) // step + 1, 0)) * step
    frames = x.take(1, starts.unsqueeze([1]) + builder.arange(length))
    return _forward(frames if window is None else frames * window.reshape([length, 1]), onesided)


def _require_complex(x: Tensor) -> None:
    if x.rank < 2:
        raise Unsupported("the signal must have rank 2 or more")
    fits = sizes.either(sizes.equal(x.shape[-1], 1), sizes.equal(x.shape[-1], 2))
    x.builder.require(fits, "the last dimension must be 1 or 2")


def _positive(x: Tensor, dim: Dim, name: str) -> Dim:
    x.builder.require(sizes.less(0, dim), f"{name} is not positive")
    return sizes.maximum(dim, 1)


def _resized(x: Tensor, length: Dim) -> Tensor:
    """Cuts a signal short, or fills it up with zeros."""
    kept = sizes.minimum(x.shape[-2], length)
    return x.slice(-2, 0, kept).pad([0] * x.rank, [*[0] * (x.rank - 2), length - kept, 0])


def _forward(x: Tensor, onesided: int) -> Tensor:
    length = x.shape[-2]
    return _transform(x, -1, length // 2 + 1 if onesided else length)


def _inverse(x: Tensor, length: Dim, onesided: int) -> Tensor:
    if not onesided:
        return _transform(_resized(x, length), 1, length) / length
    # Each bin also stands for its conjugate, unless it is its own.
    half = _resized(x, length // 2 + 1)
    bins = half.positions(-2)
    doubled = (bins.eq(0) | (2 * bins).eq(length)).where(half, 2 * half)
    return _transform(_resized(doubled, length), 1, length).slice(-1, 0, 1) / length


def _transform(x: Tensor, sign: int, bins: Dim) -> Tensor:
    """Takes `[..., length, 1 or 2]` to `[..., bins, 2]`, by Cooley and Tukey's split if long."""
    *batch, length, parts = x.shape
    if (factor := _factor(x, length)) == 1:
        return _direct(x, sign, bins)
    rest = length // factor
    inner = _transform if isinstance(length, int) else _direct
    columns = inner(x.reshape([*batch, factor, rest, parts]).moveaxis(-3, -2), sign, factor)
    twiddles = _rotations(x, sign, length, (rest, factor, 2))
    turned = (columns.unsqueeze([-1]) * twiddles).sum(-2)
    rows = inner(turned.moveaxis(-3, -2), sign, rest)
    return _first_bins(rows.moveaxis(-3, -2), bins)


def _first_bins(x: Tensor, count: Dim) -> Tensor:
    """Takes the first bins of `[..., rows, width, 2]`, in which they run on from row to row."""
    *batch, rows, width, _ = x.shape
    return x.reshape([*batch, rows * width, 2]).take(-2, x.builder.arange(count))


def _factor(x: Tensor, length: Dim) -> Dim:
    """Returns the largest divisor up to the square root, or 1 for a length known to be short."""
    if isinstance(length, int):
        limit = 1 if length <= _DIRECT_LENGTH else math.isqrt(length)
        return max(factor for factor in range(1, limit + 1) if length % factor == 0)
    tried = x.builder.arange(sizes.minimum(length, _LARGEST_FACTOR)) + 1
    divides = tried.lift(length).apply("rem", tried).eq(0) & (tried * tried <= length)
    return sizes.maximum(divides.where(tried, 1).max().item(), 1)


def _direct(x: Tensor, sign: int, bins: Dim) -> Tensor:
    """Transforms by matrix products. A long prime goes by blocks, as its matrix may not fit."""
    *batch, length, parts = x.shape
    flat, width = x.reshape([*batch, length * parts]), sizes.minimum(bins, _DIRECT_LENGTH)

    def block(first: Dim) -> Tensor:
        matrix = _rotations(x, sign, length, (length, width, parts), first).moveaxis(2, 1)
        return (flat @ matrix.reshape([length * parts, width * 2])).reshape([*batch, width, 2])

    if width == bins:
        return block(0)
    x.builder.commit(flat)
    count = sizes.ceil_divide(bins, _DIRECT_LENGTH)
    [blocks] = x.builder.loop(count, [], lambda turn, _: Iteration([], [block(turn * width)]))
    return _first_bins(blocks.moveaxis(0, -3), bins)


def _rotations(x: Tensor, sign: int, length: Dim, shape: Shape, first: Dim = 0) -> Tensor:
    """Returns at `[j, k]` the real matrix for exp(sign · 2πi · j(first + k) / length).

    Each element is a cosine, a quarter turn on for the sines. Angles are counted in integers, with
    `length` to a quarter turn, so that a large one loses nothing and zeros are exact.
    """
    builder, turn = x.builder, 4 * length
    angles = builder.arange(turn)
    to_quarter = (length - angles.minimum(turn - angles)).cast(x.dtype)
    cosines = (to_quarter / length * (math.pi / 2)).apply("sin")
    j, k, source, target = (builder.arange(n).along(a, 4) for a, n in enumerate((*shape, 2)))
    wanted = 4 * j * (k + first) + (sign * (source - target) + 4) * length
    return cosines.take(0, wanted.apply("rem", sizes.maximum(turn, 1)))


@rule("HannWindow", since=17)
def hann_window(size: Tensor, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_sum(signals.HANN, size, periodic, DataType(output_datatype))


@rule("HammingWindow", since=17)
def hamming_window(
    size: Tensor,
    *,
    periodic: int,
    output_datatype: int,
    alpha: float = signals.HAMMING_ALPHA,
    beta: float = signals.HAMMING_BETA,
) -> Tensor:
    return _cosine_sum([alpha, -beta], size, periodic, DataType(output_datatype))


@rule("BlackmanWindow", since=17)
def blackman_window(size: Tensor, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_sum(signals.BLACKMAN, size, periodic, DataType(output_datatype))


def _cosine_sum(weights: Sequence[float], size: Tensor, periodic: int, dtype: DataType) -> Tensor:
    """ONNX's own bodies compute in float, even for a result in double."""
    [count] = checked_shape(size.builder, [size.item()])
    places = size.builder.arange(count).cast(DOUBLE if dtype == DOUBLE else FLOAT)
    period = places.lift(count if periodic else count - 1)
    return signals.cosine_sum(weights, places, period, lambda x: x.apply("cos")).cast(dtype)


@rule("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    builder = num_mel_bins.builder
    bands, length = checked_shape(builder, [num_mel_bins.item(), dft_length.item()])
    rate, low, high = (
        x.reshape([]).cast(DOUBLE) for x in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    bins = builder.arange(length // 2 + 1).unsqueeze([1])

    def bin_of(hertz: Tensor) -> Tensor:
        return (hertz * (length + 1) / rate).floor()

    for edge in map(bin_of, (low, high)):
        ((edge >= 0) & (edge < bins.shape[0])).require("an edge is outside the spectrum")
    hertz = signals.mel_corners(
        builder.arange(bands + 2).cast(DOUBLE),
        rate.lift(bands + 2),
        (low, high),
        lambda x: x.apply("log10"),
        lambda x: x.lift(10).apply("pow", x),
    )
    corners = (bin_of(hertz).slice(0, start, bands) for start in range(3))
    return signals.triangles(bins.cast(DOUBLE), *corners).cast(DataType(output_datatype))
