"""Float sums that stay accurate at any length.

A running sum's error grows with its length, and at 2**24 terms it stops growing altogether. So a
long sum is taken in blocks, whose totals are then summed. A short one stays a single op. If the
length shows only at run time, a branch chooses between the two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from lowering.common.dtypes import FLOATS
from lowering.core import sizes
from lowering.core.sizes import Dim

if TYPE_CHECKING:
    from lowering.core.builder import Window
    from lowering.core.tensor import Tensor

SHORT_SUM, SUM_BLOCK = 1024, 256
# Higher, so that the layers of most models stay the named ops that back ends tile well.
SHORT_PRODUCT, PRODUCT_BLOCK = 4096, 1024
# TOSA unrolls the loop over a product's blocks. So more than a few are a batch where they can be,
# and otherwise grow in size.
FEW_BLOCKS, MAX_BLOCKS = 32, 256
# How often an axis of unknown length is cut into blocks.
RUN_TIME_LEVELS = 2


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum along `axes`, which are sorted, and which the result lacks."""
    if x.builder.sums_accurately(x, axes):
        return x.reduced("add", axes)
    terms = sizes.product(x.shape[axis] for axis in axes)
    return _by_length(x, terms, SHORT_SUM, lambda: x.reduced("add", axes), lambda: _staged(x, axes))


def _by_length(
    x: Tensor, terms: Dim, limit: int, short: Callable[[], Tensor], long: Callable[[], Tensor]
) -> Tensor:
    is_long = sizes.less(limit, terms)
    if x.dtype not in FLOATS or is_long == 0 or 0 in x.shape:
        return short()
    if is_long == 1:
        return long()
    return x.builder.branch(is_long, lambda: [long()], lambda: [short()])[0]


def _staged(x: Tensor, axes: Sequence[int]) -> Tensor:
    """From the last axis to the first. `inner` are the axes that the next stage will sum."""
    inner: list[int] = []
    for axis in reversed(axes):
        if isinstance(x.shape[axis], int):
            x, inner = _static_stages(x, axis, inner)
        else:
            x, inner = _run_time_stages(x.reduced("add", inner), axis), []
    return x.reduced("add", inner)


def _static_stages(x: Tensor, axis: int, inner: list[int]) -> tuple[Tensor, list[int]]:
    while True:
        length, terms = x.shape[axis], sizes.product(x.shape[each] for each in inner)
        assert isinstance(length, int)
        assert isinstance(terms, int)
        if length * terms <= SUM_BLOCK:
            return x, [axis, *inner]
        if (room := SUM_BLOCK // terms) > 1:
            # Blocks that divide the axis need no padding.
            size = next((n for n in range(room, max(room // 4, 1), -1) if length % n == 0), room)
            x, inner = x.builder.blocks(x, axis, size), [each + 1 for each in (axis, *inner)]
        x, inner = x.reduced("add", inner), []


def _run_time_stages(x: Tensor, axis: int) -> Tensor:
    for _ in range(RUN_TIME_LEVELS):
        size = sizes.clamp(x.shape[axis], 1, SUM_BLOCK)
        x = x.builder.blocks(x, axis, size).reduced("add", [axis + 1])
    return x.reduced("add", [axis])


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Both have rank 2, or rank 3 and the same first dimension."""
    if a.builder.blocks_deep_products:
        return a.multiplied(b)
    depth = a.shape[-1] if isinstance(a.shape[-1], int) else b.shape[-2]

    def part(start: Dim, count: Dim) -> Tensor:
        return a.slice(-1, start, count).multiplied(b.slice(-2, start, count))

    def in_parts() -> Tensor:
        is_narrow = sizes.less(sizes.minimum(a.shape[-2], b.shape[-1]), PRODUCT_BLOCK) == 1
        if is_narrow and isinstance(depth, int) and depth > FEW_BLOCKS * PRODUCT_BLOCK:
            return _as_batch(a, b)
        return _sum_of_parts(part, depth, PRODUCT_BLOCK, [a, b])

    return _by_length(a, depth, SHORT_PRODUCT, lambda: a.multiplied(b), in_parts)


def _as_batch(a: Tensor, b: Tensor) -> Tensor:
    """All blocks in one op. If the product is narrow, theirs take less room than an operand."""
    left = a.builder.blocks(a, a.rank - 1, PRODUCT_BLOCK).moveaxis(-2, -3)
    right = b.builder.blocks(b, b.rank - 2, PRODUCT_BLOCK)
    return left.dot(right).sum(-3)


def convolve(
    x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
) -> Tensor:
    """See `Builder.convolve`."""
    builder, (batch, _, *spatial), depth = x.builder, x.shape, weights.shape[1]
    taps, weights = sizes.product(window.kernel), builder.filters(x, weights, window, groups)

    def part(start: Dim, count: Dim) -> Tensor:
        if groups == 1:
            channels = x.slice(1, start, count)
        else:
            channels = x.reshape([batch, groups, depth, *spatial]).slice(2, start, count)
            channels = channels.reshape([batch, groups * count, *spatial])
        return builder.convolve(channels, weights.slice(1, start, count), window, groups)

    def in_parts() -> Tensor:
        if not isinstance(taps, int) or taps > SHORT_PRODUCT:
            return builder.convolve_by_windows(x, weights, window, groups, bias)
        y = _sum_of_parts(part, depth, _power_of_two_near(PRODUCT_BLOCK / taps), [x, weights])
        return y if bias is None else y + bias.along(1, y.rank)

    def whole() -> Tensor:
        return builder.convolve(x, weights, window, groups, bias)

    if builder.blocks_deep_products:
        return whole()
    return _by_length(x, depth * taps, SHORT_PRODUCT, whole, in_parts)


def _power_of_two_near(size: float) -> int:
    """Compilers tile such a block well."""
    return 1 << max(round(math.log2(size)), 0)


def _sum_of_parts(
    part: Callable[[Dim, Dim], Tensor], length: Dim, size: int, operands: Sequence[Tensor]
) -> Tensor:
    """`part` takes a start and a count. The first part is the one that may be shorter."""
    builder = operands[0].builder
    if isinstance(length, int):
        size = max(size, -(-length // MAX_BLOCKS))
    iterations = sizes.maximum(length - 1, 0) // size
    first = length - iterations * size
    for x in operands:
        builder.commit(x)

    def term(iteration: Dim) -> Tensor:
        return part(first + iteration * size, size)

    if builder.unrolls_blocks and isinstance(iterations, int) and iterations < FEW_BLOCKS:
        return sum(map(term, range(iterations)), part(0, first))
    return builder.accumulate(part(0, first), iterations, term)
