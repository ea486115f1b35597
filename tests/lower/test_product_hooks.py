"""What a builder sees of a product, if it asks: quantized operands, and the whole depth."""

import numpy as np
import onnx_ir as ir
import pytest

from lowering.common.dtypes import DOUBLE, INT8, UINT8
from lowering.core.quantized import Quantized
from lowering.core.registry import SHARED, Registry
from lowering.core.weights import Weights
from lowering.driver import lower
from lowering.engines.jit import Jit
from lowering.linalg.builder import LinalgBuilder
from tests.support import assert_same, floats, parse, run_ort


class Recording(LinalgBuilder):
    def __init__(self):
        super().__init__(Weights())
        self.seen = []


def run(model, builder, rules=SHARED, **feeds):
    return Jit(lower(ir.from_proto(model), builder, rules))(feeds)


class Subtracting(Recording):
    """Multiplies the codes as they are, and corrects for the zero points, as a byte kernel does."""

    def quantized_matmul(self, a, b):
        self.seen += [a.codes.dtype, b.codes.dtype]
        left, right, p, q = (Quantized(x).widened() for x in (a.codes, b.codes, a.zero, b.zero))
        rows, columns = left.sum(-1, keepdims=True), right.sum(-2, keepdims=True)
        return left @ right - rows * q - p * columns + p * q * left.shape[-1]

    def quantized_convolve(self, x, weights, window, padding, groups, bias=None):
        self.seen += [x.codes.dtype, weights.codes.dtype]
        image = x._replace(codes=window.pad(x.codes, padding, x.zero))
        return image.widened().convolve(weights.widened(), window, groups, bias)


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ("MatMulInteger(a, b, p, q)", [(3, 5), (5, 4), (3,), (4,)]),
        ("ConvInteger<pads = [1, 2, 0, 1]>(a, b, p, q)", [(1, 2, 4, 5), (3, 2, 2, 3), (), (3,)]),
    ],
)
def test_a_builder_gets_bytes_and_their_zero_points(node, shapes):
    rng = np.random.default_rng(0)
    a, b, p, q = (rng.integers(0, 256, shape).astype(np.uint8) for shape in shapes)
    feeds = {"a": a, "b": b.view(np.int8), "p": p, "q": q.view(np.int8)}
    ports = ", ".join(f"{x.dtype}{list(x.shape) or ''} {name}" for name, x in feeds.items())
    model = parse(f"({ports}) => (int32[{', '.join('?' * a.ndim)}] y) {{ y = {node} }}")
    left = a.astype(int) - (p[:, None] if p.ndim else p)
    if a.ndim == 2:
        expected = left @ (feeds["b"].astype(int) - feeds["q"])
    else:
        padded = np.pad(left, [(0, 0), (0, 0), (1, 0), (2, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 3), (2, 3))
        filters = feeds["b"].astype(int) - feeds["q"][:, None, None, None]
        expected = np.einsum("nchwij,fcij->nfhw", windows, filters)
    assert_same(run(model, builder := Subtracting(), **feeds), [np.int32(expected)])
    assert builder.seen == [UINT8, INT8]


def test_floats_by_blocks_of_four_bits():
    rules = Registry(parent=SHARED)

    @rules.rule("Sum")
    def product(x, codes, zero, scale):
        weights = Quantized(
            codes.cast(ir.DataType.INT4), zero.cast(ir.DataType.INT4), scale, axis=0, block_size=4
        )
        assert weights.bits == 4
        return x.builder.quantized_matmul(x, weights)

    model = parse("""(float[2, 10] x, int8[10, 3] c, int8[3, 3] z, float[3, 3] s) => (float[2, 3] y)
        { y = Sum(x, c, z, s) }""")
    rng, x, s = np.random.default_rng(0), floats(2, 10), floats(3, 3, seed=1)
    c, z = (rng.integers(-8, 8, shape, np.int8) for shape in ((10, 3), (3, 3)))
    blocks = np.arange(10) // 4
    actual = run(model, Recording(), rules, x=x, c=c, z=z, s=s)
    assert_same(actual, [x @ ((c - z[blocks]) * s[blocks])], 1e-5)


class InDouble(Recording):
    """Keeps a deep sum accurate in its own way."""

    blocks_deep_products = True

    def matmul(self, a, b, shape):
        if a.dtype == DOUBLE:
            return super().matmul(a, b, shape)
        self.seen.append(a.shape[-1])
        return (a.cast(DOUBLE) @ b.cast(DOUBLE)).cast(a.dtype).handle

    def convolve(self, x, weights, window, groups, bias=None):
        self.seen.append(weights.shape)
        y = super().convolve(x.cast(DOUBLE), weights.cast(DOUBLE), window, groups)
        return y.cast(x.dtype)


def test_a_builder_gets_the_whole_depth():
    model = parse("(float[2, 9000] a, float[9000, 3] b) => (float[2, 3] y) { y = MatMul(a, b) }")
    a, b = floats(2, 9000), floats(9000, 3, seed=1)
    exact = a.astype(float) @ b.astype(float)
    assert_same(run(model, builder := InDouble(), a=a, b=b), [exact.astype(np.float32)], 0)
    assert builder.seen == [9000]


def test_a_builder_gets_a_deep_convolution_whole():
    model = parse("""(float[1, 600, 4, 4] x, float[2, 600, 3, 3] w) => (float[1, 2, 2, 2] y)
        { y = Conv(x, w) }""")
    feeds = {"x": floats(1, 600, 4, 4), "w": floats(2, 600, 3, 3, seed=1) / 64}
    assert_same(run(model, builder := InDouble(), **feeds), run_ort(model, **feeds), 1e-4)
    assert builder.seen == [(2, 600, 3, 3)]
