"""Operators that move elements by indices, or find indices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lowering.common.dtypes import Array
from onnx_norm.generator.draft import ANY, FLOAT, NUMBERS, Draft
from onnx_norm.generator.registry import family


def _indices(d: Draft, shape: Sequence[int], size: int) -> Array:
    least = -size if d.opset >= 11 and d.chance(0.5) else 0
    return d.between(shape, least, size - 1, d.pick(np.int64, np.int64, np.int32))


def _reduction(d: Draft, op: str) -> str | None:
    if d.opset < 16 or op == "Scatter":
        return None
    return d.maybe("add", "mul", *["max", "min"] * (d.opset >= 18))


@family("Gather", exact=True)
def gather(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), ANY, least=1, edges="all")
    axis, shape = d.axis(x.rank), d.integers(d.integer(0, 2), d.pick(0, 1, 1, 1), 3)
    d.node(op, x, d.given(_indices(d, shape, x.shape[axis])), axis=axis)


@family("GatherElements", exact=True)
def gather_elements(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), ANY, least=1, edges="all")
    axis, shape = d.axis(x.rank), [d.pick(n, n, d.integer(1, n)) for n in x.shape]
    shape[axis] = d.integer(0, 6)
    d.node(op, x, d.given(_indices(d, shape, x.shape[axis])), axis=axis)


@family("GatherND", exact=True)
def gather_nd(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), ANY, least=1, edges="all")
    batch = d.integer(0, x.rank - 1) if d.opset >= 12 else 0
    shape = [*x.shape[:batch], *d.integers(d.integer(0, 2), d.pick(0, 1, 1, 1), 3)]
    sizes = x.shape[batch : d.integer(batch + 1, x.rank)]
    indices = np.stack([_indices(d, shape, size) for size in sizes], -1).astype(np.int64)
    d.node(op, x, d.given(indices), batch_dims=batch or None)


@family("ScatterElements Scatter", exact=True)
def scatter_elements(d: Draft, op: str) -> None:
    """Without a reduction, the result of an index that repeats is undefined."""
    reduction = _reduction(d, op)
    x = d.data(range(1, 4), NUMBERS, least=1)
    axis, shape = d.axis(x.rank), [d.pick(n, d.integer(1, n)) for n in x.shape]
    indices = _indices(d, shape, size := x.shape[axis])
    if reduction is None:
        indices = (np.indices(shape)[axis] + indices.take([0], axis)) % size
        indices -= size * (d.opset >= 11 and d.chance(0.4))
    d.node(op, x, d.given(indices), d.tensor(shape, x.dtype), axis=axis, reduction=reduction)
    d.is_exact &= reduction is None


@family("ScatterND", exact=True)
def scatter_nd(d: Draft, op: str) -> None:
    reduction = _reduction(d, op)
    x = d.data(range(1, 4), NUMBERS, least=1)
    sizes = x.shape[: d.integer(1, x.rank)]
    count = d.integer(d.pick(0, 1, 1), min(math.prod(sizes), 4))
    flat = d.rng.choice(math.prod(sizes), count, replace=reduction is not None)
    shape = d.pick([count], [1, count], [] if count == 1 else [count, 1])
    indices = np.stack(np.unravel_index(flat, sizes), -1) - np.array(sizes) * d.chance(0.3)
    updates = d.tensor([*shape, *x.shape[len(sizes) :]], x.dtype)
    d.node(op, x, d.given(indices.reshape(*shape, len(sizes))), updates, reduction=reduction)
    d.is_exact &= reduction is None


@family("TensorScatter", weight=2, exact=True)
def tensor_scatter(d: Draft, op: str) -> None:
    x = d.data(range(3, 5), least=1, edges="all")
    axis, mode, shape = d.integer(1, x.rank - 1), d.maybe("linear", "circular"), x.shape
    shape[axis] = d.integer(1, x.shape[axis])
    last = 9 if mode == "circular" else x.shape[axis] - shape[axis]
    starts = d.given(d.between(shape[:1], 0, last, np.int64)) if d.chance(0.7) else None
    d.node(op, x, d.tensor(shape, x.dtype), starts, axis=d.signed(axis, x.rank), mode=mode)


@family("OneHot", exact=True)
def one_hot(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), [np.int64, np.int64, np.int32, np.float32], exact=True)
    depth = d.parameter(d.pick(d.integer(1, 8), [d.integer(1, 8)]), d.pick(np.int64, np.float32))
    levels = d.tensor([2], d.pick(np.float32, np.int64, np.int32))
    d.node(op, x, depth, levels, axis=d.maybe(d.axis(x.rank + 1)))


@family("Compress", weight=2, exact=True)
def compress(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), ANY, edges="all")
    axis = d.maybe(d.axis(x.rank))
    size = x.array.size if axis is None else x.shape[axis]
    d.node(op, x, d.tensor([d.pick(size, d.integer(0, size))], np.bool_), axis=axis)


@family("NonZero", weight=2, exact=True)
def non_zero(d: Draft, op: str) -> None:
    d.node(op, d.data(range(4), ANY, edges="all", exact=True))


@family("Unique", weight=2, exact=True)
def unique(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), [*FLOAT, np.int64, np.int8], most=3, exact=True)
    d.node(op, x, axis=d.maybe(d.axis(x.rank)), sorted=d.flag(), results=d.integer(1, 4))


@family("TopK", exact=True)
def top_k(d: Draft, op: str) -> None:
    x = d.data(range(1, 4), NUMBERS, edges="finite", exact=True)
    axis = d.maybe(d.axis(x.rank))
    k = d.integer(d.pick(0, 1, 1), x.shape[-1 if axis is None else axis])
    d.node(op, x, K=[k], k=k, axis=axis, largest=d.flag(), sorted=d.maybe(1), results=2)


@family("ArgMax ArgMin Hardmax", weight=2, exact=True)
def extreme_position(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), NUMBERS, least=1, edges="finite", exact=True)
    d.node(op, x, axis=d.maybe(d.axis(x.rank)), keepdims=d.flag(), select_last_index=d.flag())


@family("NonMaxSuppression", exact=True)
def non_max_suppression(d: Draft, op: str) -> None:
    batch, classes, count = d.integer(1, 2), d.integer(1, 2), d.integer(0, 6)
    boxes = d.input(d.between([batch, count, 4], 0, 4, np.float32))
    scores = d.input(d.between([batch, classes, count], 0, 1, np.float32))
    limits = [d.pick(None, [0], [2], [9], [9]), d.maybe([0.0], [0.3]), d.maybe([0.4])]
    d.node(op, boxes, scores, *limits, center_point_box=d.flag())


@family("TfIdfVectorizer", weight=1)
def tf_idf(d: Draft, op: str) -> None:
    least = d.integer(1, 2)
    d.node(
        op,
        d.input(d.between(d.integers(d.integer(1, 2), 1, 6), 1, 3, d.pick(np.int64, np.int32))),
        mode=d.pick("TF", "IDF", "TFIDF"),
        min_gram_length=least,
        max_gram_length=d.integer(least, 2),
        max_skip_count=d.integer(0, 2),
        ngram_counts=[0, 2],
        ngram_indexes=d.rng.permutation(4),
        pool_int64s=[1, 3, 1, 2, 3, 3],
        weights=d.maybe([0.5, 1.0, 2.0, 3.0]),
    )
