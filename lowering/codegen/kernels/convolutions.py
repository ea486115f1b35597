"""Convolutions with the channels last: products of windows, or sums of taps for each channel."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowering.codegen.kernels.body import KernelBody
from lowering.codegen.kernels.products import Products, less_zero_points
from lowering.codegen.kernels.values import KernelValues
from lowering.common.dtypes import INT8, INT32
from lowering.core import sizes
from lowering.core.builder import Window
from lowering.core.quantized import Quantized
from lowering.core.tensor import Tensor
from lowering.linalg.body import Body, Scalar
from lowering.linalg.channels_last import filter_order
from lowering.linalg.primitives import strided

# With fewer channels, a row of the window is copied as one run.
_FEW_CHANNELS = 16


class Convolutions:
    """Images are padded, and are `[N, *spatial, C]` like the results. Weights are as in ONNX."""

    def __init__(self, values: KernelValues, products: Products) -> None:
        self._values, self._products = values, products

    def plain(self, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
        if _is_depthwise(weights, groups):
            return self._by_taps(x, weights, window)
        return self._by_product(self._products.tiled, x, weights, window, groups)

    def of_bytes(self, x: Quantized, weights: Quantized, window: Window, groups: int) -> Tensor:
        """Returns int32. The image has one zero point, and the weights one for each filter."""
        products, filters = self._products, weights.codes.shape[0]

        def filter_sums(codes: Tensor) -> Tensor:
            return products.signed_sums(codes, tuple(range(1, codes.rank))).reshape([filters])

        if _is_depthwise(weights.codes, groups):
            y = self._by_taps(x.codes, taps := products.centered(weights), window)
            return y if x.zero is None else y - x.zero.cast(INT32).reshape([]) * filter_sums(taps)
        (codes, zero), other = products.left_bytes(x), products.right_zero(weights)

        def window_sums() -> Tensor:
            ones = x.codes.builder.constant(1, INT8).broadcast([groups, *weights.codes.shape[1:]])
            sums = self._by_product(products.of_bytes, codes, ones, window, groups)
            return sums.take(-1, sums.builder.arange(filters) / (filters // groups))

        return less_zero_points(
            self._by_product(products.of_bytes, codes, weights.codes, window, groups),
            sizes.product(weights.codes.shape[1:]),
            (zero, window_sums),
            (
                None if other is None else other.reshape([other.size]),
                lambda: filter_sums(weights.codes),
            ),
        )

    def _by_taps(self, x: Tensor, weights: Tensor, window: Window) -> Tensor:
        """Returns a sum in the type of the weights."""
        rank = len(window.kernel)

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            places = _places(body, window, at[1 : 1 + rank], at[1 + rank : -1])
            return self._values.read(body, x, [at[0], *places, at[-1]])

        shape = (x.shape[0], *window.positions, *window.kernel, x.shape[-1])
        taps = Tensor(x.builder, x.dtype, shape, self._values.fuse(element, [x]))
        weights = weights.transpose(filter_order(weights.rank)).squeeze(-2)
        weights.builder.commit(weights)
        return (taps.cast(weights.dtype) * weights).sum(range(1 + rank, 1 + 2 * rank))

    def _by_product(
        self,
        multiply: Callable[..., Tensor],
        x: Tensor,
        weights: Tensor,
        window: Window,
        groups: int,
    ) -> Tensor:
        filters, depth, *kernel = weights.shape
        weights = weights.reshape([groups, filters // groups, depth, *kernel])
        weights = weights.transpose([0, *range(3, weights.rank), 2, 1])
        weights = weights.reshape([groups, sizes.product(kernel) * depth, filters // groups])
        y = multiply(self._windows(x, window, groups), weights, is_side_by_side=groups > 1)
        return y.reshape([x.shape[0], *window.positions, filters])

    def _windows(self, x: Tensor, window: Window, groups: int) -> Tensor:
        """Returns `[groups, windows, *depth]`, where the last axis is contiguous in the image."""
        outer, depth = (x.shape[0], *window.positions), x.shape[-1] // groups
        rows, taps = sizes.product(outer), [*window.kernel, depth]
        is_thin = (
            groups == 1 and window.dilations[-1] == 1 and sizes.less(depth, _FEW_CHANNELS) == 1
        )
        if has_runs := is_thin and window.kernel[-1] != 1:
            self._values.value(x)
            x, taps = (
                x.reshape([*x.shape[:-2], x.shape[-2] * depth]),
                [*taps[:-2], taps[-2] * depth],
            )

        def element(body: Body, at: Sequence[Scalar]) -> Scalar:
            assert isinstance(body, KernelBody)
            group, row, *offsets, inner = at
            image, *positions = body.indices.regrouped([row], (rows,), outer)
            places = _places(body, window, positions, offsets)
            count, step = (
                (positions[-1], depth * window.strides[-1]) if has_runs else (group, depth)
            )
            start = body.op("arith.muli", "index", count, body.index(step))
            last = body.op("arith.addi", "index", start, inner)
            return self._values.read(body, x, [image, *places, last])

        return Tensor(x.builder, x.dtype, (groups, rows, *taps), self._values.fuse(element, [x]))


def _is_depthwise(weights: Tensor, groups: int) -> bool:
    return weights.shape[:2] == (groups, 1)


def _places(
    body: Body, window: Window, positions: Sequence[Scalar], offsets: Sequence[Scalar]
) -> list[Scalar]:
    steps = zip(positions, window.strides, offsets, window.dilations, strict=False)
    return [strided(body, *each) for each in steps]
