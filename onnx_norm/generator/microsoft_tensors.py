"""com.microsoft's plain operators on tensors."""

from __future__ import annotations

import numpy as np

from onnx_norm.generator.draft import ANY, FLOAT, Draft
from onnx_norm.generator.microsoft import family, node


@family("SampleOp", exact=True)
def sample_op(d: Draft, op: str) -> None:
    node(d, op, d.data(types=FLOAT))


@family("Trilu", exact=True)
def triangle(d: Draft, op: str) -> None:
    x, k = d.data(range(2, 5), (np.float32, np.float64, np.int64)), d.integer(-4, 4)
    node(d, op, x, d.maybe(k, [k]), upper=d.flag())


@family("Pad", exact=True)
def padded(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), FLOAT, least=3)
    pads, mode = d.integers(2 * x.rank, 0, 2), d.maybe("constant", "edge", "reflect")
    node(d, op, x, d.pick(pads, [pads]), d.maybe(1.5, [-2.0]), mode=mode)


@family("Range", exact=True)
def counting(d: Draft, op: str) -> None:
    dtype = d.pick(np.int16, np.int32, np.int64, np.float32, np.float64)
    numbers = (d.integer(-5, 5), d.integer(-5, 9), d.pick(-2, 1, 3))[: d.integer(2, 3)]
    node(d, op, *(d.given(np.array(d.pick(n, [n]), dtype)) for n in numbers))


@family("GatherND", exact=True)
def gather_nd(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), ANY, least=2)
    shape = [*d.integers(d.integer(0, 2), 1, 3), d.integer(1, x.rank)]
    node(d, op, x, d.given(d.between(shape, -2, 1, d.pick(np.int32, np.int64))))


@family("ExpandDims", exact=True)
def expand_dims(d: Draft, op: str) -> None:
    x = d.data(range(4), ANY)
    node(d, op, x, d.parameter(d.integer(-x.rank - 1, x.rank), np.int32))


@family("UnfoldTensor", exact=True)
def unfold(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), ANY, least=1)
    dim = d.maybe(d.integer(-x.rank, x.rank - 1))
    node(d, op, x, dim=dim, size=d.integer(1, 3), step=d.maybe(1, 2, 3))


@family("Unique", exact=True)
def first_occurrences(d: Draft, op: str) -> None:
    node(
        d, op, d.input(d.between([d.integer(1, 9)], -2, 2, np.int32).astype(np.float32)), results=3
    )


@family("MatMulInteger16", exact=True)
def mat_mul_integer16(d: Draft, op: str) -> None:
    a = d.data(range(1, 4), [np.int16], least=1)
    node(d, op, a, d.tensor([a.shape[-1], d.integer(1, 3)], np.int16))


@family("Inverse")
def inverse(d: Draft, op: str) -> None:
    """The matrices are far from singular, and their large elements are off the diagonal."""
    size, dtype = d.integer(1, 4), d.pick(np.float32, np.float64)
    noise = d.between([*d.integers(d.integer(0, 2), 1, 3), size, size], -1, 1, dtype)
    node(d, op, d.input(noise + 6 * d.rng.permutation(np.eye(size, dtype=dtype))))


@family("DynamicTimeWarping", exact=True)
def dynamic_time_warping(d: Draft, op: str) -> None:
    node(d, op, d.data([2], FLOAT, least=1, exact=True))


@family("GridSample")
def grid_sample(d: Draft, op: str) -> None:
    x = d.data([4], FLOAT, least=2)
    grid = d.given(d.between([x.shape[0], *d.integers(2, 1, 3), 2], -1.3, 1.3, np.float32))
    mode, padding = d.maybe("bilinear", "nearest"), d.maybe("zeros", "border", "reflection")
    node(d, op, x, grid, mode=mode, padding_mode=padding, align_corners=d.flag())


@family("CropAndResize")
def crop_and_resize(d: Draft, op: str) -> None:
    x, count = d.data([4], FLOAT, least=1), d.integer(1, 3)
    boxes = d.given(d.between([count, 4], -0.2, 1.2, np.float32))
    images = d.given(d.between([count], 0, x.shape[0] - 1, np.int32))
    size, mode = d.parameter(d.integers(2, 1, 4), np.int32), d.maybe("bilinear", "nearest")
    node(d, op, x, boxes, images, size, mode=mode, extrapolation_value=d.maybe(2.5))


@family("ConvTransposeWithDynamicPads")
def conv_transpose_with_pads(d: Draft, op: str) -> None:
    x = d.data((3, 4), FLOAT, least=2)
    rank, filters = x.rank - 2, d.integer(1, 3)
    w = d.stored(d.values([x.shape[1], filters, *d.integers(rank, 2, 3)], np.float32, ""))
    pads, bias = d.given(np.array(d.integers(2 * rank, 0, 1))), d.maybe(d.tensor([filters]))
    steps = {name: d.maybe(d.integers(rank, 1, 2)) for name in ("strides", "dilations")}
    node(d, op, x, w, pads, bias, **steps)


@family("MaxpoolWithMask", exact=True)
def masked_max_pool(d: Draft, op: str) -> None:
    x = d.data((3, 4, 5), FLOAT, least=2)
    rank, mask = x.rank - 2, d.between([1, 1, *x.shape[2:]], 0, 4, np.int32)
    window = {
        "strides": d.maybe(d.integers(rank, 1, 2)),
        "pads": d.maybe(d.integers(2 * rank, 0, 1)),
    }
    node(d, op, x, d.given(mask), kernel_shape=d.integers(rank, 2, 2), **window)


@family("NGramRepeatBlock", exact=True)
def block_repeats(d: Draft, op: str) -> None:
    scores = d.data([2], FLOAT, least=2)
    ids = d.given(d.between([scores.shape[0], d.integer(2, 7)], 0, 1, np.int64))
    node(d, op, ids, scores, ngram_size=d.integer(1, 3))


@family("MurmurHash3", exact=True)
def murmur_hash(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), (np.int32, np.int64, np.uint32), exact=True)
    node(d, op, x, seed=d.maybe(1, -5), positive=d.flag())


@family("GatherPacked")
def gather_packed(d: Draft, op: str) -> None:
    packed_type, size, width = d.pick((1, 2, 1), (2, 18, 32), (6, 22, 32), (8, 34, 32))
    # Bytes below 64 make scales below 2.
    table = d.stored(d.between([3, 2 * size], 0, 63, np.uint8))
    indices = d.input(d.between(d.integers(d.integer(1, 2), 1, 3), -1, 3, np.int64))
    node(d, op, table, indices, packed_type=packed_type, K=2 * width, output_dtype=d.pick(1, 10))
