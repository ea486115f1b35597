"""TfIdfVectorizer, on integer tokens."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lowering.common.dtypes import FLOAT, INT32, INT64, Array
from onnx_norm.decompositions._shared import sorted_places
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


def _has_one_weight_a_column(
    x: Expr, *, mode: str, ngram_indexes: Sequence[int], weights: Sequence[float] = ()
) -> bool:
    """ONNX does not say which weight a shared column takes."""
    is_shared = len(set(ngram_indexes)) < len(ngram_indexes)
    return x.rank in (1, 2) and not (weights and mode == "IDF" and is_shared)


@decomposition(
    "TfIdfVectorizer",
    since=16,
    types=[INT32, INT64],
    uses="""Add Concat Equal Expand Gather Greater Less Min Mul Pad Range Reshape ScatterElements
    Shape Slice Squeeze Unsqueeze Where""",
    grade=Grade.ROUNDING,
    when=_has_one_weight_a_column,
)
def tf_idf_vectorizer(
    x: Expr,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Expr:
    """Looks up the gram that starts at each token by binary searches, and adds to its column.

    Nodes grow with the logarithm of the pool. Memory is linear in the tokens times the skips.
    """
    words = np.unique(pool_int64s)
    tokens = sorted_places((x if x.rank == 2 else x.unsqueeze(0)).cast(INT64), words, len(words))
    width, first = max(ngram_indexes) + 1, 0
    hits, count = [], len(ngram_indexes)
    for length, pool in enumerate(np.split(np.array(pool_int64s), ngram_counts)[1:], start=1):
        grams = np.searchsorted(words, pool).reshape(-1, length)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            found = _found_grams(tokens, grams, len(words), max_skip_count if length > 1 else 0)
            hits.append((found < len(grams)).where(found + first, count))
        first += len(grams)
    scales = np.array(weights if weights and mode != "TF" else [1] * count)
    # What is not in the pool goes to a spare column.
    totals = x.constant(0, FLOAT).zeros(tokens.size(0), width + 1)
    if hits:
        every = op.Concat(*hits, axis=1)
        columns = op.Gather(x.constant([*ngram_indexes, width], INT64), every)
        terms = op.Gather(
            totals.constant([*(np.ones(count) if mode == "IDF" else scales), 0]), every
        )
        totals = op.ScatterElements(totals, columns, terms, axis=1, reduction="add")
    totals = totals.slice(1, 0, width)
    if mode == "IDF":
        by_column = np.zeros(width)
        by_column[list(ngram_indexes)] = scales
        totals = (totals > 0).where(totals.constant(by_column), 0)
    return totals if x.rank == 2 else op.Squeeze(totals, axes=[0])


def _found_grams(tokens: Expr, grams: Array, unknown: int, skips: int) -> Expr:
    """Returns which of the grams starts at each token, for each skip, or else their number.

    A gram's first tokens have a place among all such prefixes. That and the next token are a key.
    """
    count, length = tokens.size(1), grams.shape[1]
    strides = tokens.constant(np.arange(1, skips + 2)[:, None])
    padded = op.Pad(
        tokens, tokens.vector(0, 0, 0, (length - 1) * (skips + 1)), tokens.index(unknown)
    )
    found, prefixes = None, np.zeros(len(grams), np.int64)
    for place, column in enumerate(grams.T):
        keys, prefixes = np.unique(prefixes * (unknown + 1) + column, return_inverse=True)
        token = op.Gather(padded, (strides * place + tokens.arange(count)).reshape(-1), axis=1)
        key = token if found is None else found * (unknown + 1) + token
        found = sorted_places(key, keys, len(keys))
    assert found is not None
    return op.Gather(tokens.constant([*np.argsort(prefixes), len(grams)]), found)
