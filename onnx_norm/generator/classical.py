"""The operators of ai.onnx.ml, at its first version."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_norm.generator import registry
from onnx_norm.generator.draft import FLOAT, Draft
from onnx_norm.types.domains import ML

family = functools.partial(registry.family, domain=ML, weight=1)
_FEATURES = (*FLOAT * 3, np.float64, np.int32, np.int64)
_TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
_COMPARISONS = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
_LABELS = (7, 3, 5)


def _numbers(d: Draft, count: int) -> list[float] | None:
    """Returns numbers without ties, which a label would turn into a step."""
    return list(map(float, d.between([count], -1, 1, np.float32))) or None


def _trees(d: Draft, features: int, voter: str, targets: Sequence[int]) -> dict[str, Any]:
    """Returns the lists of a few ragged trees, whose thresholds often equal a feature."""
    nodes: list[dict[str, Any]] = []
    votes: list[dict[str, Any]] = []

    def grow(tree: int, depth: int) -> int:
        place = {"treeids": tree, "nodeids": (own := len(nodes))}
        test = {"featureids": d.integer(0, features - 1), "values": d.integer(-4, 4) / 2}
        leaf = {"modes": "LEAF", "truenodeids": 0, "falsenodeids": 0}
        nodes.append(place | test | leaf | {"missing_value_tracks_true": d.integer(0, 1)})
        if depth and d.chance(0.8):
            children = {f"{side}nodeids": grow(tree, depth - 1) for side in ("false", "true")}
            nodes[own] |= children | {"modes": f"BRANCH_{d.pick(*_COMPARISONS)}"}
        else:
            chosen = d.pick(targets, [d.pick(*targets)])
            votes.extend(place | {"ids": t, "weights": d.rng.uniform(-1, 1)} for t in chosen)
        return own

    for tree in range(d.integer(1, 3)):
        grow(tree, 3)
    tables = {"nodes": nodes, voter: votes}
    return {
        f"{n}_{key}": [row[key] for row in rows] for n, rows in tables.items() for key in rows[0]
    }


@family("TreeEnsembleClassifier TreeEnsembleRegressor")
def tree_ensemble(d: Draft, op: str) -> None:
    x, count = d.data((1, 2, 2, 2), FLOAT, least=1, edges="all", exact=True), d.integer(1, 3)
    if op == "TreeEnsembleRegressor":
        own = _trees(d, x.shape[-1], "target", range(count))
        own |= {"n_targets": count, "aggregate_function": d.maybe("SUM", "AVERAGE", "MIN", "MAX")}
    else:  # One score stands for two classes.
        count = d.pick(1, 3)
        own = _trees(d, x.shape[-1], "class", range(count))
        own |= {"classlabels_int64s": _LABELS[: max(count, 2)], "results": 2}
    base, transform = d.maybe(_numbers(d, count)), d.maybe(*_TRANSFORMS)
    d.node(op, x, domain=ML, base_values=base, post_transform=transform, **own)


@family("LinearClassifier LinearRegressor")
def linear(d: Draft, op: str) -> None:
    x, count = d.data((1, 2, 2), _FEATURES, least=1), d.integer(1, 3)
    own: dict[str, Any] = {"targets": count}
    if op == "LinearClassifier":
        own = {"classlabels_ints": _LABELS[: d.pick(count, max(count, 2))], "results": 2}
    own |= {"coefficients": _numbers(d, count * x.shape[-1]), "intercepts": _numbers(d, count)}
    d.node(op, x, domain=ML, post_transform=d.maybe(*_TRANSFORMS), **own)


@family("SVMClassifier SVMRegressor")
def support_vector_machine(d: Draft, op: str) -> None:
    x, counts = d.data((1, 2, 2), FLOAT, least=1), d.integers(d.integer(2, 3), 1, 2)
    vectors, pairs = sum(counts), len(counts) * (len(counts) - 1) // 2
    own: dict[str, Any] = {"n_supports": vectors, "one_class": d.flag()}
    own |= {"coefficients": _numbers(d, vectors), "rho": _numbers(d, 1)}
    if op == "SVMClassifier":
        own = {"classlabels_ints": _LABELS[: len(counts)], "vectors_per_class": counts}
        own |= {"coefficients": _numbers(d, (len(counts) - 1) * vectors), "rho": _numbers(d, pairs)}
        odds = d.pick(0, pairs)
        own |= {"prob_a": _numbers(d, odds), "prob_b": _numbers(d, odds), "results": 2}
    d.node(
        op,
        x,
        domain=ML,
        support_vectors=_numbers(d, vectors * x.shape[-1]),
        kernel_type=d.maybe("LINEAR", "POLY", "RBF", "SIGMOID"),
        kernel_params=[0.1, 0.5, d.pick(2.0, 3.0)],
        post_transform=d.maybe("NONE", "LOGISTIC"),
        **own,
    )


@family("Binarizer Imputer Normalizer OneHotEncoder Scaler")
def preprocessing(d: Draft, op: str) -> None:
    x = d.data((1, 2, 2), _FEATURES, edges="all" if op == "Imputer" else "", exact=True)
    count = d.pick(1, x.shape[-1])
    attributes: dict[str, dict[str, Any]] = {
        "Binarizer": {"threshold": d.maybe(0.5, -1.0)},
        "Imputer": {
            "imputed_value_floats": _numbers(d, d.pick(count, 3)),
            "replaced_value_float": d.maybe(np.nan, 1.0),
        },
        "Normalizer": {"norm": d.maybe("MAX", "L1", "L2")},
        "OneHotEncoder": {"cats_int64s": d.integers(3, -2, 2), "zeros": d.flag()},
        "Scaler": {"offset": _numbers(d, count), "scale": _numbers(d, count)},
    }
    d.node(op, x, domain=ML, **attributes[op])


@family("ArrayFeatureExtractor", exact=True)
def array_feature_extractor(d: Draft, op: str) -> None:
    x, shape = d.data((1, 2, 3), _FEATURES, least=1), d.integers(d.integer(0, 2), 1, 3)
    d.node(op, x, d.given(d.between(shape, 0, x.shape[-1] - 1, np.int64)), domain=ML)


@family("FeatureVectorizer", exact=True)
def feature_vectorizer(d: Draft, op: str) -> None:
    x = d.data((1, 2, 3), _FEATURES, least=1)
    others = [d.tensor([*x.shape[:-1], d.integer(1, 3)], x.dtype) for _ in range(d.integer(0, 2))]
    d.node(op, x, *others, domain=ML, inputdimensions=d.integers(1 + len(others), 1, 4))
