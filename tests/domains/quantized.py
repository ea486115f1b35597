"""Cases of com.microsoft's quantized operators.

Signed weights stay within 7 bits: past that, ONNX Runtime saturates on processors without VNNI.
"""

# fmt: off
import itertools

import ml_dtypes
import numpy as np

from tests.domains.support import RNG, Stored, case, codes, real, scale, weight


def weights(dtype, *shape):
    return Stored(codes(dtype, *shape, within=(-60, 60) if dtype == "i1" else None))


def scales(*shape, dtype=np.float32):
    return Stored(RNG.uniform(0.005, 0.02, shape), dtype)


def zero(dtype, value=3):
    return Stored(value + (120 if dtype == "u1" else 0), dtype)


def packed():
    for bits, depth in itertools.product((2, 4, 8), (32, 40)):
        blocks = -(-depth // 16)
        operands = real(2, 3, depth), Stored(codes("u1", 5, blocks, 2 * bits)), scales(5 * blocks)
        sizes = {"K": depth, "N": 5, "bits": bits, "block_size": 16}
        yield case("MatMulNBits", *operands, **sizes)
        yield case("MatMulNBits", *operands, Stored(codes("u1", 5, -(-blocks * bits // 8))), None, weight(5), **sizes)
    sizes, table = {"K": 32, "N": 5, "block_size": 16}, Stored(codes("u1", 5, 2, 8))
    yield case("MatMulNBits", real(3, 32), table, scales(5, 2), Stored(real(5, 2) + 8), **sizes)
    for zeros in (None, Stored(real(10) + 8)):
        yield case("MatMulNBits", real(3, 32), table, scales(10), zeros, Stored(codes("i4", 32, within=(0, 1))), **sizes)
    yield case("MatMulNBits", real(3, 32, dtype="f2"), table, scales(10, dtype="f2"), tolerance=None, **sizes)
    yield case("MatMulNBits", real(3, 32), table, scales(10), accuracy_level=4, tolerance=0.02, **sizes)
    for kind, (rows, depth) in itertools.product((0, 1), ((4, 32), (3, 7))):
        count = rows * depth
        operands = real(2, depth), Stored(codes("u1", -(-count // 2))), Stored(real(-(-count // 16)))
        yield case("MatMulBnb4", *operands, K=depth, N=rows, block_size=16, quant_type=kind)


def gathers():
    indices = np.int64([[0, -1, 2], [17, 3, 3]])
    for bits in (2, 4, 8):
        table = Stored(codes("u1", 20, 48 * bits // 8))
        yield case("GatherBlockQuantized", table, indices, scales(20, 3), bits=bits, block_size=16)
        yield case("GatherBlockQuantized", table, indices, scales(20, 3), Stored(codes("u1", 20, -(-3 * bits // 8))), bits=bits, block_size=16)
    for dtype, low in ((ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)):
        for gather, axis in itertools.product((0, 1), (0, -1)):
            table, shape = Stored(codes("i1", 20, 24, within=(low, low + 15)), dtype), (20, 2) if axis else (2, 24)
            zeros = [Stored(codes("i1", *shape, within=(low, low + 15)), dtype)] if gather else []
            yield case("GatherBlockQuantized", table, indices.astype("i4"), scales(*shape), *zeros, gather_axis=gather, quantize_axis=axis, block_size=16, opset=21)
    yield case("GatherBlockQuantized", Stored(real(20, 32), ml_dtypes.float8_e4m3fn), indices, scales(20, 2, dtype="f2"), block_size=16, tolerance=None)


def integer_products():
    for a, b in (("u1", "u1"), ("u1", "i1"), ("i1", "i1")):
        x, w = codes(a, 3, 8), weights(b, 8, 5)
        yield case("MatMulIntegerToFloat", codes(a, 2, 3, 8), w, scales(), scales())
        yield case("MatMulIntegerToFloat", x, w, scales(1), scales(5), zero(a), weights(b, 5), weight(5))
        operands = x, scales(), zero(a), w, scales(5), weights(b, 5), Stored(codes("i4", 5, within=(-999, 999)))
        yield case("QGemm", *operands, alpha=0.5)
        yield case("QGemm", *operands, scale(0.05), zero(a), steps=1)
        yield case("QGemm", x.T.copy(), scales(), zero(a), weights(b, 5, 8), scales(), zero(b), transA=1, transB=1)
    yield case("MatMulIntegerToFloat", codes("u1", 2, 3, 8), weights("u1", 2, 8, 5), scales(2, 3, 1), scales(2, 1, 5), zero("u1"), weights("u1", 2, 1, 5))
    for b in ("u1", "i1"):
        yield case("DynamicQuantizeMatMul", real(2, 3, 8), weights(b, 8, 5), scales())
        yield case("DynamicQuantizeMatMul", real(3, 8), weights(b, 8, 5), scales(5), weights(b, 5), weight(5))
        operands = codes("u1", 2, 3, 8), weights(b, 8, 24), weight(24), scales()
        yield case("QAttention", *operands, scales(24), np.int32([3, 2]), zero("u1"), weights(b, 24), num_heads=2, tolerance=1e-3)
        yield case("QAttention", *operands, scales(), None, zero("u1"), zero(b), real(2, 2, 2, 4, 4), num_heads=2, unidirectional=1, results=2, tolerance=1e-3)
    for dtype, has_segments in (("u1", True), ("i1", False)):
        def optional(x, has_segments=has_segments):
            return x if has_segments else None

        ids = codes("i4", 2, 3, within=(0, 9)), optional(codes("i4", 2, 3, within=(0, 1)))
        tables = weights(dtype, 10, 8), weights(dtype, 5, 8), optional(weights(dtype, 2, 8)), weights(dtype, 8), weights(dtype, 8)
        parameters = scales(), scales(), optional(scales()), scales(), scales(), zero(dtype), zero(dtype, 1), optional(zero(dtype, 2)), zero(dtype), zero(dtype, 4)
        yield case("QEmbedLayerNormalization", *ids, *tables, optional(np.int32([[1, 1, 0], [1, 1, 1]])), *parameters, results=2)


def recurrences():
    def lstm(dtype="i1", ways=1, lengths=None, full=False, **attributes):
        shape = (ways, 16) if full else (ways,)
        optional = [Stored(real(ways, 32)), lengths, real(ways, 3, 4), real(ways, 3, 4), Stored(real(ways, 12))]
        optional = optional if full else [None, lengths, None, None, None]
        zeros = Stored(np.full(shape, 0 if dtype == "i1" else 128), dtype)
        return case("DynamicQuantizeLSTM", real(5, 3, 6), weights(dtype, ways, 6, 16), weights(dtype, ways, 4, 16), *optional, scales(*shape), zeros, scales(*shape), zeros, hidden_size=4, results=3, tolerance=1e-4, **attributes)

    yield lstm()
    yield lstm("u1", direction="reverse", full=True)
    yield lstm(ways=2, direction="bidirectional", full=True, lengths=np.int32([4, 2, 0]))
    yield lstm(full=True, clip=0.7)
    yield lstm(full=True, input_forget=1)
    yield lstm(activations=["HardSigmoid", "Softsign", "LeakyRelu"], activation_alpha=[0.3, 0.2], activation_beta=[0.4])


def linear():
    for dtype in ("u1", "i1", "u2", "i2"):
        yield case("QuantizeLinear", 30 * real(4, 5), scale(0.3), Stored(7, dtype))
        yield case("DequantizeLinear", codes(dtype, 4, 5), scales(4), Stored(codes(dtype, 4)), axis=0)
    yield case("QuantizeLinear", real(4, 5), scales(5), weights("u1", 5), axis=1)
    yield case("DequantizeLinear", codes("i4", 4, 5), scale(0.5))
    yield case("DequantizeLinear", Stored(codes("i1", 4, 6, within=(-8, 7)), ml_dtypes.int4), real(1), opset=21)
    for dtype in ("u1", "i1"):
        x, y, out = (codes(dtype, 2, 6, 7, 8), scale(0.021), zero(dtype)), (codes(dtype, 7, 1), scale(0.033), zero(dtype, -5)), (scale(0.047), zero(dtype, 9))
        for op_type in ("QLinearAdd", "QLinearMul"):
            yield case(op_type, *x, *y, *out, steps=1)
        yield case("QLinearAdd", *x, *y, out[0], steps=1)
        yield case("QLinearSigmoid", *x, scale(1 / 256), zero(dtype, -100), steps=1)
        yield case("QLinearLeakyRelu", *x, *out, alpha=0.2, steps=1)
        yield case("QLinearLeakyRelu", *x, *out, steps=1)
        yield case("QLinearWhere", real(8) > 0, *x, *y, *out, steps=1)
        yield case("QLinearConcat", *out, *x, x[0][:, :2].copy(), *out, axis=-3, steps=1)
        least = Stored(np.iinfo(dtype).min, dtype)
        for opset, axis in ((13, -1), (13, 1), (11, 2)):
            softmax = case("QLinearSoftmax", *x, scale(1 / 256), least, axis=axis, steps=1)
            softmax.attributes["opset"] = opset
            yield softmax
        softmax = case("QLinearSoftmax", *x, scale(0.0071), least, steps=1)
        softmax.attributes["opset"] = 13
        yield softmax
        for last in (0, 1):
            yield case("QLinearGlobalAveragePool", *x, scale(0.00531), zero(dtype), channels_last=last, steps=1)
            yield case("QLinearAveragePool", *x, *out, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], count_include_pad=last, channels_last=last, steps=1)
        yield case("QLinearAveragePool", *x, *out, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, steps=1)
        yield case("QLinearAveragePool", *x, *out, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1, steps=1)
        yield case("NhwcMaxPool", x[0], kernel_shape=[2, 3], strides=[2, 1])
        yield case("QLinearAveragePool", *x, *out, kernel_shape=[1, 1], strides=[2, 4], auto_pad="SAME_UPPER", steps=1)
        yield case("QLinearConv", *x, weights(dtype, 4, 8, 3, 3), scales(4), zero(dtype, 0), scale(0.2), zero(dtype), channels_last=1, pads=[1, 1, 1, 1], steps=1)


FAMILIES = (packed, gathers, integer_products, recurrences, linear)
