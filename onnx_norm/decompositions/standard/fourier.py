"""Fourier transforms, as matrix products.

A signal is `[..., length, 2]`, or `[..., length, 1]` if it is real. Every angle is a fraction of a
turn that is reduced in integers, so a long signal loses no digits to a large angle.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from lowering.common.dtypes import FLOAT, FLOATS, INT32, INT64, Array
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._axes import (
    from_front,
    larger,
    moved,
    padded_at_end,
    size_given_by,
    sizes_around,
)
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, Size, op

# Up to this length one matrix is faster than two steps. A prime has one up to the second.
_LARGEST_STEP, _LARGEST_PRIME = 128, 512

_fourier = functools.partial(
    decomposition,
    since=17,
    types=FLOATS,
    uses="""Add Concat Cos Div Equal Floor Gather Greater Less MatMul Max Mul Neg Pad Range
    Reshape Shape Sin Slice Sqrt Sub Transpose Unsqueeze Where""",
    grade=Grade.ROUNDING,
    widen=True,
)


def _has_valid_sizes(
    x: Expr, length: Expr | None = None, axis_operand: Expr | None = None, *, axis: int = -2
) -> bool:
    chosen = axis if axis_operand is None else axis_operand.elements
    if x.rank < 2 or (x.dims or [])[-1] not in (None, 1, 2):
        return False
    is_signal_axis = chosen is None or (-x.rank <= chosen < x.rank and (chosen + 1) % x.rank)
    return bool(is_signal_axis) and _is_positive(length)


def _is_positive(number: Expr | None) -> bool:
    return number is None or number.elements is None or bool((number.elements > 0).all())


@_fourier("DFT", when=_has_valid_sizes)
def dft(
    x: Expr,
    dft_length: Expr | None = None,
    axis_operand: Expr | None = None,
    *,
    site: Site,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Expr:
    """Takes Cooley and Tukey's steps if the length n is static and has no large prime factor.

    Each step is 8 nodes and takes a factor of up to 128. Any other length is Bluestein's
    convolution, in a fixed number of nodes and n^1.5 operations. Memory is linear in n.
    """

    def along(x: Expr, axis: int) -> Expr:
        signal = moved(x, axis, -2)
        given = signal.size(-2)
        usual = 2 * (given - 1) if inverse and onesided else given
        length = usual if dft_length is None else size_given_by(dft_length)
        transform = _inverse if inverse else _forward
        return moved(transform(signal, length, onesided, site), -2, axis)

    chosen = axis if axis_operand is None else size_given_by(axis_operand)
    if isinstance(chosen, int) or x.rank == 2:
        return _with_known_sizes(along(x, chosen if isinstance(chosen, int) else 0), site)
    before, size, after = sizes_around(x, chosen)
    y = along(x.reshape_to(before, size, after // x.size(-1), x.size(-1)), 1)
    is_chosen = x.constant(range(x.rank - 1), INT64).eq(from_front(chosen, x.rank))
    leading = is_chosen.where(x.index(y.size(1)), op.Shape(x).slice(0, 0, -1))
    return y.reshape_to(*(leading.at(0, i) for i in range(x.rank - 1)), y.size(-1))


def _has_frames(
    x: Expr, step: Expr, window: Expr | None = None, length: Expr | None = None
) -> bool:
    return x.rank == 3 and _has_valid_sizes(x, length) and _is_positive(step)


@_fourier("STFT", when=_has_frames)
def stft(
    x: Expr,
    frame_step: Expr,
    window: Expr | None = None,
    frame_length: Expr | None = None,
    *,
    site: Site,
    onesided: int,
) -> Expr:
    """Gathers the frames, and transforms them as `dft` does. Memory is linear in the result."""
    usual = x.size(1) if window is None else window.size(0)
    length = usual if frame_length is None else size_given_by(frame_length)
    starts = op.Range(0, x.index(x.size(1) - length + 1), x.index(size_given_by(frame_step)))
    frames = op.Gather(x, starts.unsqueeze(1) + x.arange(length), axis=1)
    if window is not None:
        frames *= window.unsqueeze(1)
    return _with_known_sizes(_forward(frames, length, onesided, site), site)


def _with_known_sizes(y: Expr, site: Site) -> Expr:
    """No static size is inferred through a Reshape to a run-time shape."""
    return y.known_as(site.context.facts.shape(site.node.outputs[0]))


def _forward(x: Expr, length: Size, onesided: int, site: Site) -> Expr:
    bins = length // 2 + 1 if onesided else length
    return _transform(_resized(x, -2, length), length, -1, bins, site)


def _inverse(x: Expr, length: Size, onesided: int, site: Site) -> Expr:
    x = _resized(x, -2, length)
    if onesided:  # Each bin also stands for its conjugate, unless it is its own.
        doubled = 2 * x.arange(length).unsqueeze(1)
        x = (doubled > length).where(0, (doubled > 0).where((doubled < length).where(2 * x, x), x))
    y = _transform(x, length, 1, length, site)
    return (y.slice(y.rank - 1, 0, 1) if onesided else y) / x.index(length).cast(x.dtype)


def _resized(x: Expr, axis: int, length: Size) -> Expr:
    """Cuts an axis short, or fills it up with zeros."""
    axis, size = axis % x.rank, x.size(axis)
    missing = length - size
    if (added := larger(missing, 0)) != 0:
        x = padded_at_end(x, axis, added)
    return x if isinstance(missing, int) and missing >= 0 else x.slice(axis, 0, length)


def _reshaped(x: Expr, kept: int, *sizes: Size) -> Expr:
    """Reshapes all but the first `kept` axes."""
    return x.reshape(*[0] * kept, *sizes)


class _Rotations(NamedTuple):
    """Complex numbers on the unit circle."""

    cos: Expr
    sin: Expr

    @classmethod
    def of(cls, like: Expr, steps: Expr | Array, turn: Size) -> _Rotations:
        """Returns exp(2πi · steps / turn). Their last axis has size 1."""
        if isinstance(steps, Expr):
            angles = steps.cast(like.dtype) / like.index(turn).cast(like.dtype) * math.tau
            return cls(op.Cos(angles), op.Sin(angles))
        assert isinstance(turn, int)
        unit = np.exp(1j * math.tau * (steps % turn) / turn).round(15)  # Zeros are exact.
        return cls(like.constant(unit.real), like.constant(unit.imag))

    def times(self, x: Expr, sign: int) -> Expr:
        """Multiplies a signal by these, or with a sign of -1 by their conjugates."""
        swapped = op.Gather(x, x.vector(1, 0), axis=x.rank - 1)
        return x * self.cos + swapped * (self.sin * x.constant([-sign, sign]))


def _transform(x: Expr, length: Size, sign: int, bins: Size, site: Site) -> Expr:
    """Returns the first bins of the sums over x[j] · exp(sign · 2πi · jk / length)."""
    kept = x.rank - 2
    factors = _factors(length) if isinstance(length, int) else []
    is_direct = isinstance(length, int) and len(factors) == 1 and length <= _LARGEST_PRIME
    if x.size(-1) != 1 or not is_direct:
        x = _resized(x, -1, 2)
    if is_direct:
        assert isinstance(length, int) and isinstance(bins, int)
        parts = 1 if x.size(-1) == 1 else 2
        rows = _reshaped(x, kept, *([] if kept else [1]), length * parts)
        return _reshaped(rows @ x.constant(_matrix(length, sign, bins, parts)), kept, bins, 2)
    if factors and max(factors) <= _LARGEST_PRIME:
        y = _by_factors(x, factors, sign)
    else:
        y = _by_convolution(x, length, sign, site)
    return y if bins is length and factors and y.size(-2) == bins else y.slice(kept, 0, bins)


def _factors(length: int) -> list[int]:
    """Splits a length into factors that are short, or else prime."""
    divisors = (n for n in range(math.isqrt(length), 1, -1) if length % n == 0)
    if length <= _LARGEST_STEP or (divisor := next(divisors, None)) is None:
        return [length]
    return [*_factors(divisor), *_factors(length // divisor)]


def _matrix(length: int, sign: int, bins: int, parts: int) -> Array:
    """Returns the real matrix of a transform, for rows in which the parts alternate."""
    steps = sign * np.outer(range(length), range(bins)) % length
    unit = np.exp(1j * math.tau * steps / length).round(15)
    rows = np.stack([unit, 1j * unit][:parts], 1)
    return np.stack([rows.real, rows.imag], -1).reshape(length * parts, bins * 2)


def _by_factors(x: Expr, factors: list[int], sign: int) -> Expr:
    """Stockham's order: each step moves one factor from the positions to the bins."""
    kept, left, done = x.rank - 2, math.prod(factors), 1
    for factor in factors:
        left //= factor
        columns = moved(_reshaped(x, kept, factor, left * done, 2), -3, -2)
        matrix = x.constant(_matrix(factor, sign, factor, 2))
        x = _reshaped(columns, kept, left * done, 2 * factor) @ matrix
        x = moved(_reshaped(x, kept, left, done, factor, 2), -3, -2)
        if left > 1:
            steps = np.outer(range(left), range(factor))[..., None, None]
            x = _Rotations.of(x, steps, left * factor).times(x, sign)
        done *= factor
    return _reshaped(x, kept, done, 2)


def _by_convolution(x: Expr, length: Size, sign: int, site: Site) -> Expr:
    """Bluestein's: as 2jk = j² + k² - (k - j)², a transform is a convolution between two chirps.

    That may be cyclic over any 2n - 1 places or more, so it takes a square number of them.
    """
    kept = x.rank - 2
    if isinstance(length, int):
        side: Size = math.isqrt(2 * length) + 1
    else:
        side = op.Floor((2 * length).cast(FLOAT).sqrt() + 1.5).cast(INT64)
    square = _Square(x, side, site)
    # Places past the middle stand for negative distances. Those of n or more are never read.
    places = x.arange(side * side).cast(square.integers).unsqueeze(1)
    backwards = x.index(side * side).cast(square.integers) - places
    distances = (backwards < places).where(backwards, places)
    chirp = _Rotations.of(x, _reduced_product(distances, distances, 2 * length), 2 * length)
    kernel = square.spectrum(op.Concat(chirp.cos, -chirp.sin if sign > 0 else chirp.sin, axis=1))
    kernel /= x.index(side * side).cast(x.dtype)
    spectrum = square.spectrum(chirp.times(_resized(x, kept, side * side), sign))
    factors = _Rotations(kernel.slice(2, 0, 1), kernel.slice(2, 1, 2))
    return chirp.times(square.signal(factors.times(spectrum, 1)), sign)


def _reduced_product(a: Expr, b: Expr, turn: Size) -> Expr:
    """Returns a · b less about as many whole turns as it holds.

    The quotient need not be exact, and the products may wrap, since their difference is small.
    """
    divisor = a.index(turn)
    turns = a.cast(FLOAT) * (b.cast(FLOAT) / divisor.cast(FLOAT))
    return a * b - turns.cast(a.dtype) * divisor.cast(a.dtype)


class _Square:
    """Transforms of side² points, along the columns and then the rows of a square.

    The bins are left in the order in which the inverse takes them.
    """

    def __init__(self, like: Expr, side: Size, site: Site) -> None:
        self.side = side
        self.integers = INT32 if site.context.target.held_narrower(INT64) else INT64
        places = like.arange(side).cast(self.integers)
        rows, columns = places.unsqueeze(1, 2), places.unsqueeze(1)
        self.twiddles = _Rotations.of(like, rows * columns, side * side)
        self.unit = _Rotations.of(like, _reduced_product(rows, columns, side), side)

    def spectrum(self, x: Expr) -> Expr:
        """Takes `[..., side², 2]` to `[..., side, side, 2]`."""
        square = _reshaped(x, x.rank - 2, self.side, self.side, 2)
        return self._both_ways(moved(square, -3, -2), -1)

    def signal(self, spectrum: Expr) -> Expr:
        square = moved(self._both_ways(spectrum, 1), -3, -2)
        return _reshaped(square, square.rank - 3, self.side * self.side, 2)

    def _both_ways(self, x: Expr, sign: int) -> Expr:
        cos, sin = (each.unsqueeze(1) for each in self.unit)
        blocks: Any = [[[1, 0]], [[0, 1]]], [[[0, sign]], [[-sign, 0]]]
        matrix = cos * x.constant(blocks[0]) + sin * x.constant(blocks[1])
        matrix = matrix.reshape(2 * self.side, 2 * self.side)

        def along_rows(x: Expr) -> Expr:
            rows = _reshaped(x, x.rank - 2, 2 * self.side)
            return _reshaped(rows @ matrix, x.rank - 2, self.side, 2)

        return along_rows(moved(self.twiddles.times(along_rows(x), sign), -3, -2))
