"""Cases of com.microsoft's plain operators on tensors."""

# fmt: off
import itertools

import numpy as np

from tests.domains.support import RNG, Stored, case, codes, real, weight


def given_and_stored(elements, dtype=np.int64):
    return np.array(elements, dtype), Stored(elements, dtype)


def layouts():
    yield case("SampleOp", real(2, 3))
    yield case("Trilu", real(2, 3, 4), opset=11)
    yield case("Trilu", codes("i8", 3, 4, within=(-9, 9)), np.array([-1]), upper=0)
    yield case("Trilu", real(3, 4, dtype="f8"), Stored(2), in_tosa=False)
    yield case("Pad", real(2, 3), Stored([[1, 0, 0, -1]]), np.array([7], "f4"))
    yield case("Pad", real(2, 3), np.array([[1, 0, 0, 2]]), in_tosa=False)
    for mode in ("edge", "reflect", "wrap"):
        yield case("Pad", real(3, 4), Stored([1, 2, 0, 3]), mode=mode)
    for dtype in ("i2", "i4", "i8", "f4", "f8"):
        yield case("Range", np.array([9], dtype), np.array(-2, dtype), Stored([-3], dtype), in_tosa=False)
    yield case("Range", np.array(0.5, "f4"), np.array(4, "f4"), in_tosa=False)
    yield case("GatherND", real(3, 4, 2), np.array([[[2, -1]], [[0, 3]]], "i4"))
    yield case("GatherND", real(3, 4) > 0, Stored([[1], [1]]))
    for axis in (0, 2, -1, -3):
        yield case("ExpandDims", real(2, 3), Stored(axis, "i4"))
        yield case("ExpandDims", real(2, 3), np.array(axis, "i4"), in_tosa=False)
    yield case("UnfoldTensor", real(2, 7, 3), dim=1, size=3, step=2)
    yield case("UnfoldTensor", codes("i8", 5, 4, within=(-9, 9)), size=4)
    yield case("UnfoldTensor", real(8, 2), dim=-2, size=2, step=5)
    yield case("Unique", np.array([2, 1, np.nan, 1, -0.0, 3, np.nan, 0, 2, 2], "f4"), results=3, in_tosa=False)
    # ONNX Runtime has no kernels for these types.
    x = codes("i4", 3, 3)
    yield case("Trilu", x, answers=[np.triu(x)])
    yield case("UnfoldTensor", x > 0, size=3, answers=[x[:, None] > 0])
    yield case("Unique", np.array([2**40, 1, 2**40]), results=3, answers=[*map(np.array, ([2**40, 1], [0, 1, 0], [2, 1]))], in_tosa=False)


def matrices():
    yield case("MatMulInteger16", codes("i2", 2, 3, 9), codes("i2", 9, 4))
    yield case("MatMulInteger16", codes("i2", 5), Stored(codes("i2", 5, 2)))
    yield case("Inverse", np.array([[[0, 2], [3, 0]], [[1e-20, 1], [1, 1]]], "f4"), in_tosa=False)
    yield case("Inverse", real(2, 3, 6, 6, dtype="f8"), tolerance=1e-10, in_tosa=False)
    yield case("Inverse", np.array([[0, 1, 2], [4, 0, 1], [1, 4, 0]], "f2"), tolerance=2e-3, in_tosa=False)
    yield case("Inverse", real(1, 1), in_tosa=False)
    yield case("Inverse", real(0, 0), in_tosa=False)
    for shape in ((5, 9), (1, 7, 3), (1, 4), (4, 1), (3, 0)):
        yield case("DynamicTimeWarping", real(*shape), in_tosa=False)
    yield case("DynamicTimeWarping", codes("i4", 6, 8, within=(0, 1)).astype("f4"), in_tosa=False)


def images():
    x = real(2, 3, 5, 4)
    for mode, padding, opset in zip(("bilinear", "nearest", "bicubic"), ("zeros", "reflection", "border"), (11, 17, 20), strict=True):
        yield case("GridSample", x, real(2, 3, 6, 2), mode=mode, padding_mode=padding, align_corners=opset % 2, opset=opset)
    boxes = np.array([[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.3], [-0.3, 0.2, 0.7, 1.4], [0.125, 0.5, 0.625, 0.5]], "f4")
    for mode, size in itertools.product(("bilinear", "nearest"), ([3, 7], [1, 2])):
        yield case("CropAndResize", x, boxes, np.array([1, 0, 1, 1], "i4"), Stored(size, "i4"), mode=mode, extrapolation_value=9.0)
    boxes = np.array([[np.nan, 0, 1, 1], [0, 0, np.inf, 1]], "f4")
    yield case("CropAndResize", x, boxes, Stored([1, 0], "i4"), np.array([2, 3], "i4"), in_tosa=False)
    for pads in given_and_stored([1, 0, 2, 1]):
        yield case("ConvTransposeWithDynamicPads", x, weight(3, 2, 3, 2), pads, weight(6), group=3, strides=[2, 3], dilations=[1, 2], output_padding=[1, 0], in_tosa=isinstance(pads, Stored))
    for auto_pad in ("SAME_LOWER", "VALID"):
        yield case("ConvTransposeWithDynamicPads", real(2, 3, 5), weight(3, 2, 3), Stored([1, 1]), auto_pad=auto_pad, strides=[2])
    for sizes in ([9], [5, 6], [3, 4, 5]):
        mask, rank = (RNG.random([1, 1, *sizes]) < 0.7).astype("i4"), len(sizes)
        mask.flat[0] = 0
        yield case("MaxpoolWithMask", real(2, 3, *sizes), mask, kernel_shape=[2, 2, 3][-rank:], strides=[1, 2, 2][-rank:], pads=[1] * rank + [0] * rank)
    for auto_pad, kernel in itertools.product(("SAME_UPPER", "SAME_LOWER"), ([2, 4], [1, 1])):
        yield case("MaxpoolWithMask", real(1, 2, 5, 8), codes("i4", 1, 1, 5, 8, within=(0, 4)), kernel_shape=kernel, strides=[1, 4], auto_pad=auto_pad)


def tokens():
    ids = np.array([[1, 2, 3, 1, 2, 4, 1, 2], [0, 0, 0, 0, 5, 5, 0, 0], [1, 2, 3, 4, 5, 0, 2, 1]])
    for size in (1, 2, 3, 8, 9):
        yield case("NGramRepeatBlock", ids, real(3, 6), ngram_size=size)
    for dtype, positive in zip(("i4", "u4", "i8", "u8"), (1, 0, 0, 1), strict=True):
        yield case("MurmurHash3", codes("i8", 2, 3).astype(dtype), seed=-7 * positive, positive=positive, in_tosa=False)
    for dtype in ("f4", "f8"):
        yield case("MurmurHash3", np.array([0, -0.0, 1.5, -np.inf], dtype), seed=3, in_tosa=False)
    for packed_type, size, width in ((0, 4, 1), (1, 2, 1), (2, 18, 32), (6, 22, 32), (8, 34, 32), (30, 2, 1), (42, 18, 64)):
        blocks = codes("u1", 5, 2, size)
        blocks[:, :, 3 if size == 4 else 1] &= 0xBF  # No float is infinite, or NaN.
        yield case("GatherPacked", Stored(blocks.reshape(5, -1)), np.array([[4, -1, 2], [5, 1, 1]], "i4"), packed_type=packed_type, K=2 * width, output_dtype=1, in_tosa=False)


FAMILIES = (layouts, matrices, images, tokens)
