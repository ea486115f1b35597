"""TfIdfVectorizer, on integer tokens."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from lowering.common.dtypes import FLOAT, INT64, Array
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.registry import rule
from lowering.core.tensor import Tensor


@rule("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] | None = None,
) -> Tensor:
    weights = None if mode == "TF" else weights
    if weights and mode == "IDF" and len(set(ngram_indexes)) < len(ngram_indexes):
        raise Unsupported("ONNX does not say which weight a shared column takes")
    builder, rows = x.builder, x.cast(INT64).reshape([sizes.product(x.shape[:-1]), x.shape[-1]])
    width, first = max(ngram_indexes) + 1, 0
    totals = builder.constant(0, FLOAT).broadcast([rows.shape[0], width])
    for length, pool in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), start=1):
        grams = pool.reshape(-1, length)
        columns, first = ngram_indexes[first : first + len(grams)], first + len(grams)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            steps = range(1, max_skip_count + 2 if length > 1 else 2)
            counts = functools.reduce(
                Tensor.__add__, (_occurrences(rows, grams, step) for step in steps)
            )
            counts = counts.minimum(1) if mode == "IDF" else counts
            if weights:  # They follow the pool, not the result's columns.
                counts *= builder.constant(weights[first - len(grams) : first], FLOAT)
            totals = totals.scatter(
                [counts.positions(0), builder.constant([columns], INT64)], counts, "add"
            )
    totals = totals.minimum(1) if mode == "IDF" and not weights else totals
    return totals.reshape([*x.shape[:-1], width])


def _occurrences(rows: Tensor, grams: Array, step: int) -> Tensor:
    """Returns how often each row has each gram, with its tokens `step` apart."""
    starts = sizes.maximum(rows.shape[1] - (grams.shape[1] - 1) * step, 0)
    matches = (
        rows.take(1, rows.builder.arange(starts) + place * step)
        .unsqueeze([2])
        .eq(rows.builder.constant(tokens, INT64))
        for place, tokens in enumerate(grams.T)
    )
    return functools.reduce(Tensor.__and__, matches).cast(FLOAT).sum(1)
