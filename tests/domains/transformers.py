"""Cases of com.microsoft's operators on floats, and of ONNX Runtime's own in the default domain."""

# fmt: off
import itertools

import numpy as np

from tests.domains.support import Stored, case, codes, real, weight

B, S, HEADS, SIZE = 2, 5, 4, 16
WIDTH = HEADS * SIZE


def i32(*elements):
    return np.array(elements, np.int32)


def activations():
    for opset in (11, 17, 20):
        yield case("Gelu", 3 * real(3, 4), opset=opset)
        yield case("FastGelu", 3 * real(2, 3, 4), real(4), opset=opset)
    yield case("FastGelu", real(3, 4))
    yield case("BiasGelu", real(2, 3, 4), weight(4))
    yield case("BiasGelu", real(3, 4, dtype="f2"), real(4, dtype="f2"), tolerance=None)
    yield case("QuickGelu", 3 * real(3, 4))
    yield case("QuickGelu", 3 * real(3, 4), alpha=0.7)
    x = real(2, 3, 4, 5)
    for axis, inner, bias in ((3, 1, real(2, 1, 1, 5)), (2, 0, real(1, 3, 4, 5)), (-1, 0, real(4, 5))):
        shares = np.exp(x + bias)
        answer = shares / shares.sum(tuple(range(axis % 4, 4)), keepdims=True)
        yield case("BiasSoftmax", x, bias, axis=axis, is_inner_broadcast=inner, answers=[answer])


def products():
    for a, b in itertools.product((0, 1), repeat=2):
        yield case("FusedMatMul", real(2, 4, 4), real(4, 4), transA=a, transB=b, alpha=0.5)
        yield case("FusedMatMul", real(3, 3, 3, 3), real(3, 3, 3, 3), transBatchA=a, transBatchB=b, transA=b, transB=1)
    yield case("FusedMatMul", real(4), real(3, 4), transA=1, transB=1)
    yield case("TransposeMatMul", real(2, 4), real(3, 4), transB=1)
    for metric in ("euclidean", "sqeuclidean"):
        yield case("CDist", real(3, 4), real(5, 4), metric=metric)
    for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"):
        yield case("FusedGemm", real(3, 4), weight(5, 4), weight(5), transB=1, beta=0.5, activation=name)
    for name in ("Elu", "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "ScaledTanh", "Selu", "ThresholdedRelu"):
        yield case("FusedGemm", real(4, 3), weight(4, 5), transA=1, alpha=2.0, activation=name, activation_alpha=0.3, activation_beta=0.4, activation_gamma=1.5)
    image, kernel = real(2, 4, 6, 6), weight(6, 2, 3, 3)
    window = {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]}
    yield case("FusedConv", image, kernel, **window)
    for name in ("Relu", "Sigmoid", "Tanh", "HardSwish"):
        yield case("FusedConv", image, kernel, weight(6), real(2, 6, 3, 6), activation=name, **window)
    for name, parameters in (("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4]), ("LeakyRelu", [0.2])):
        yield case("FusedConv", image, kernel, activation=name, activation_params=parameters, **window)


def normalizations():
    x, scale, shift = real(B, S, 8) + 3, weight(8), weight(8)
    for opset in (14, 17):
        yield case("SkipLayerNormalization", x, real(B, S, 8), scale, shift, weight(8), results="y--y", opset=opset)
    yield case("SkipLayerNormalization", x, real(S, 8), scale, epsilon=0.5)
    yield case("SkipLayerNormalization", x, real(1, S, 8), scale, results=4)
    yield case("SkipLayerNormalization", 300 * real(3, 8, dtype="f2"), real(3, 8, dtype="f2"), weight(8, dtype="f2"), tolerance=None)
    yield case("SkipSimplifiedLayerNormalization", x, real(B, S, 8), scale, weight(8), results="y--y", epsilon=0.1)
    yield case("SkipSimplifiedLayerNormalization", x, real(B, S, 8), scale, results="y-y")
    yield case("SimplifiedLayerNormalization", x, scale, domain="", results=2)
    yield case("SimplifiedLayerNormalization", x, weight(S, 8), domain="", axis=1, epsilon=0.1, opset=11)
    yield case("SimplifiedLayerNormalization", 300 * real(3, 8, dtype="f2"), weight(8, dtype="f2"), domain="", tolerance=None)
    yield case("LayerNormalization", x, scale, shift, domain="", opset=11, results=3)
    yield case("LayerNormalization", x, weight(S, 8), domain="", opset=16, axis=-2)
    ids, segments, mask = codes("i4", B, S, within=(0, 9)), codes("i4", B, S, within=(0, 1)), i32([1] * 5, [1, 1, 1, 0, 0])
    tables = weight(10, 8), weight(7, 8)
    yield case("EmbedLayerNormalization", ids, segments, *tables, weight(2, 8), scale, shift, mask, results=3)
    yield case("EmbedLayerNormalization", ids, None, *tables, None, scale, shift, results=2, epsilon=0.1)
    for batch in (1, B):
        yield case("EmbedLayerNormalization", ids, None, *tables, None, scale, shift, None, codes("i4", batch, S, within=(0, 6)), results=2)


def experimental():
    def old(op_type, *operands, **attributes):
        return case(op_type, *operands, domain="", opset=8, **attributes)

    image = real(2, 3, 5, 6)
    for op_type in ("Affine", "ParametricSoftplus", "ScaledTanh"):
        yield old(op_type, image, alpha=0.5, beta=-1.5)
    yield old("ThresholdedRelu", image, alpha=0.5)
    yield old("Scale", image, scale=0.3)
    yield old("ImageScaler", image, scale=0.3, bias=[1.0, 2.0, 3.0])
    yield old("Crop", image, border=[1, 2, 2, 1])
    yield old("Crop", image, border=[1, 2, 0, 0], scale=[2, 3])
    yield old("DynamicSlice", image, Stored([1]), Stored([-1]), Stored([2]))
    for op_type in ("MemcpyFromHost", "MemcpyToHost"):
        yield old(op_type, image, answers=[image])
    for across, variance in itertools.product((0, 1), repeat=2):
        yield old("MeanVarianceNormalization", image + 1, across_channels=across, normalize_variance=variance)
    yield old("MeanVarianceNormalization", image + 1, across_channels=2, normalize_variance=2)


def masks(total):
    yield i32(total, 2)
    yield i32(0, total - 1)
    yield codes("i4", B, total, within=(0, 1)) | i32(1, *[0] * (total - 1))
    yield codes("i4", B, S, total, within=(0, 1)) | i32(1, *[0] * (total - 1))


def attention():
    def attend(*operands, **attributes):
        return case("Attention", real(B, S, 8), weight(8, 3 * WIDTH), weight(3 * WIDTH), *operands, num_heads=HEADS, tolerance=1e-3, **attributes)

    yield attend()
    yield attend(unidirectional=1, scale=0.1)
    for mask in (*masks(S), i32(5, 4, 1, 2), i32([1], [0])):
        yield attend(mask)
    yield attend(i32([0, 0, 1, 1, 1], [1, 0, 1, 0, 0]), unidirectional=1)
    yield attend(i32(3, 4), mask_filter_value=-1.0)
    yield attend(i32(7, 4), real(2, B, HEADS, 3, SIZE), unidirectional=1, results=2)
    yield attend(None, real(2, B, HEADS, 0, SIZE), unidirectional=1, results=2)
    for shape in ((B, HEADS), (1, HEADS), (B, 1)):
        yield attend(i32(5, 3), None, real(*shape, S, S))
    yield case("Attention", real(B, S, 8), weight(8, 28), weight(28), num_heads=2, qkv_hidden_sizes=[8, 8, 12])


def multi_head():
    def attend(*operands, keys=3, **attributes):
        return case("MultiHeadAttention", real(B, S, WIDTH), real(B, keys, WIDTH), real(B, keys, WIDTH), *operands, num_heads=HEADS, tolerance=1e-3, **attributes)

    yield attend(weight(3 * WIDTH), scale=0.1)
    for mask in (*masks(3), i32(3, 2, 0, 5, 10, 0, 3, 6)):
        yield attend(None, mask)
    yield attend(None, i32(3, 1), real(1, HEADS, S, 3), mask_filter_value=-2.0)
    for keys in (3, S, 7):
        yield attend(keys=keys, unidirectional=1)
    for past in (0, 2):
        cache = real(B, HEADS, past, SIZE), real(B, HEADS, past, SIZE)
        yield attend(weight(3 * WIDTH), None, None, *cache, keys=S, unidirectional=1, results=3)
    yield case("MultiHeadAttention", real(B, 1, 8), real(B, 3, 8), real(B, 3, 12), weight(28), num_heads=2, unidirectional=1)
    yield case("MultiHeadAttention", real(B, S, 8), real(B, 2, 3, 4), real(B, 2, 3, 4), weight(24), num_heads=2)


def tables(half):
    angles = real(20, half)
    return Stored(np.cos(angles)), Stored(np.sin(angles))


def rotary():
    for interleaved, x in itertools.product((0, 1), (real(B, S, WIDTH), real(B, HEADS, S, SIZE))):
        yield case("RotaryEmbedding", x, codes("i8", B, S, within=(0, 19)), *tables(SIZE // 2), interleaved=interleaved)
        yield case("RotaryEmbedding", x, np.int64([3]), *tables(3), interleaved=interleaved, rotary_embedding_dim=6, num_heads=HEADS)


def group_query():
    def attend(new, past, lengths, *operands, total=None, packed=False, results=3, **attributes):
        qkv = [real(len(lengths), new, heads * SIZE) for heads in (HEADS, 2, 2)]
        qkv = [np.concatenate(qkv, 2), None, None] if packed else qkv
        cache = [None if past is None else real(len(lengths), 2, past, SIZE) for _ in range(2)]
        total = np.array(total or (past or 0) + new, np.int32)
        return case("GroupQueryAttention", *qkv, *cache, i32(*lengths) - 1, total, *operands, num_heads=HEADS, kv_num_heads=2, results=results, **attributes)

    yield attend(S, None, (S, S))
    yield attend(S, 0, (S, S), packed=True, scale=0.1)
    yield attend(S, 0, (S, 3))
    yield attend(1, 6, (7, 4))
    yield attend(1, 12, (7, 4), total=7)
    yield attend(S, 12, (S, S), total=S)
    yield attend(3, 4, (7,))
    yield attend(3, 4, (7,), *tables(8), np.int64([[9, 2, 5]]), do_rotary=1, local_window_size=2)
    for window in (1, 3):
        yield attend(S, 0, (S, S), local_window_size=window)
        yield attend(1, 6, (7, 4), local_window_size=window)
    for interleaved, half in ((0, 8), (1, 8)):
        yield attend(S, 0, (S, S), *tables(half), do_rotary=1, rotary_interleaved=interleaved)
        yield attend(1, 6, (7, 4), *tables(half), do_rotary=1, rotary_interleaved=interleaved, packed=True)
    yield attend(1, 6, (7, 4), *tables(8), np.int64([[2], [9]]), do_rotary=1)
    yield attend(S, 0, (S, S), *tables(8), codes("i8", B, S, within=(0, 19)), do_rotary=1)
    yield attend(S, 0, (S, S), None, None, None, real(B, 1, S, S), softcap=1.5)
    yield attend(1, 12, (7, 4), None, None, None, real(1, HEADS, 1, 7), total=7)
    lowest = np.where(np.arange(S) < 2, np.finfo("f4").min, real(B, 1, S, S))
    for cap in (0.0, 1.5):
        yield attend(S, 0, (S, S), None, None, None, lowest, softcap=cap)
    yield attend(S, 0, (S, S), smooth_softmax=1)
    yield attend(1, 6, (7, 4), None, None, None, None, real(HEADS))
    yield attend(S, 0, (S, 3), causal=0)
    yield attend(3, 4, (7,), causal=0)
    for stage in (1, 2):
        yield attend(S, 0, (S, S), None, None, None, real(B, 1, S, S), qk_output=stage, results=4, softcap=1.5, in_tosa=False)
        yield attend(1, 12, (7, 4), total=7, qk_output=stage, results=4, local_window_size=3, in_tosa=False)
    yield attend(3, 6, (8, 4), *tables(8), *[None] * 7, i32(3, 3), do_rotary=1, total=9)
    # ONNX Runtime does not write the rows of padding.
    yield attend(3, 6, (8, 4), *tables(8), *[None] * 7, i32(2, 3), do_rotary=1, total=9, first_compared=1)
    yield attend(1, 6, (7, 4), *[None] * 9, i32(1, 0), first_compared=1)
    halves = [real(B, S, heads * SIZE, dtype="f2") for heads in (HEADS, 2, 2)]
    yield case("GroupQueryAttention", *halves, None, None, i32(4, 4), i32(S), num_heads=HEADS, kv_num_heads=2, results=3, tolerance=4e-3)


FAMILIES = (activations, products, normalizations, experimental, attention, multi_head, rotary, group_query)
