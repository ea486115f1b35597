"""Matrix products and convolutions, as the named ops that later compilers recognise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lowering.common.dtypes import FLOATS, STANDARD
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.builder import Window
from lowering.core.sizes import Shape
from lowering.core.tensor import Tensor
from lowering.linalg.emitter import Emitter
from lowering.linalg.values import Values
from lowering.mlir.bindings import IS_BEFORE_21, Value


def _maps(loops: str, *results: str) -> str:
    return f"[{', '.join(f'affine_map<({loops}) -> ({result})>' for result in results)}]"


_PRODUCTS = {
    2: ("matmul", _maps("m, n, k", "m, k", "k, n", "m, n")),
    3: ("batch_matmul", _maps("b, m, n, k", "b, m, k", "b, k, n", "b, m, n")),
}
_PLAIN = {1: "conv_1d_ncw_fcw", 2: "conv_2d_nchw_fchw", 3: "conv_3d_ncdhw_fcdhw"}
_DEPTHWISE = {1: "depthwise_conv_1d_ncw_cw", 2: "depthwise_conv_2d_nchw_chw"}
_GROUPED = {2: "conv_2d_ngchw_gfchw"}


class Contractions:
    def __init__(self, emitter: Emitter, values: Values) -> None:
        self._emitter = emitter
        self._values = values

    def matmul(self, a: Tensor, b: Tensor, shape: Shape) -> Value:
        name, maps = _PRODUCTS[a.rank]
        # The text parser would fill these in, but IREE's bytecode reader crashes without them.
        attributes = {} if IS_BEFORE_21 else {"indexing_maps": maps}
        return self._product(name, a, b, shape, attributes)

    def convolve(self, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor | None:
        """With the channels first. None if linalg has no op for it."""
        (batch, _, *spatial), (filters, depth, *kernel) = x.shape, weights.shape
        rank, shape = len(spatial), (batch, filters, *window.positions)
        if groups == 1 and batch == 1 and all(size == 1 for size in kernel):
            # This is a matrix product, which back ends tile far better.
            columns = visited(x, window, 2).reshape([depth, sizes.product(window.positions)])
            return (weights.reshape([filters, depth]) @ columns).reshape(shape)
        if groups == 1 and rank in _PLAIN:
            return self.named(_PLAIN[rank], x, weights, shape, **steps(window))
        if depth == 1 and filters == groups and rank in _DEPTHWISE:
            return self.named(_DEPTHWISE[rank], x, weights.squeeze(1), shape, **steps(window))
        each = filters // groups
        if rank in _GROUPED:
            x = x.reshape([batch, groups, depth, *spatial])
            weights = weights.reshape([groups, each, depth, *kernel])
            grouped = (batch, groups, each, *window.positions)
            return self.named(_GROUPED[rank], x, weights, grouped, **steps(window)).reshape(shape)
        return None

    def named(self, name: str, a: Tensor, b: Tensor, shape: Shape, **attributes: str) -> Tensor:
        """Returns the result of the linalg op with this name, in its operands' type."""
        result = self._product(name, a, b, shape, attributes)
        return Tensor(a.builder, a.dtype, shape, result)

    def _product(
        self, name: str, a: Tensor, b: Tensor, shape: Shape, attributes: Mapping[str, str]
    ) -> Value:
        emitter, dtype = self._emitter, a.dtype
        if dtype not in STANDARD:
            raise Unsupported(f"there is no product of {dtype.name.lower()}")
        suffix = "f" if dtype in FLOATS else "i"

        def multiply_add(given: Sequence[Value]) -> Value:
            *factors, total = given
            product = emitter.op(f"arith.mul{suffix}", total.type, *factors)
            return emitter.op(f"arith.add{suffix}", total.type, total, product)

        inputs = [self._values.value(a), self._values.value(b)]
        result = emitter.filled(emitter.literal(0, dtype), dtype, shape)
        if 0 not in (*shape, *a.shape):
            result = emitter.structured(
                f"linalg.{name}", inputs, result, multiply_add, **attributes
            )
        return result


def visited(x: Tensor, window: Window, first_axis: int) -> Tensor:
    """The places that a kernel of one element reads. The spatial axes start at `first_axis`."""
    for axis, (count, stride) in enumerate(zip(window.positions, window.strides, strict=True)):
        x = x.slice(first_axis + axis, 0, count, stride)
    return x


def steps(window: Window) -> dict[str, str]:
    return {"strides": _vector(window.strides), "dilations": _vector(window.dilations)}


def _vector(numbers: Sequence[int]) -> str:
    return f"dense<{list(numbers)}> : tensor<{len(numbers)}xi64>"
