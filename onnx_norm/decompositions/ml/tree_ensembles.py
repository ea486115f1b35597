"""The tree ensembles, in both of their encodings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowering.common.dtypes import DOUBLE, FLOAT, Array
from onnx_norm.decompositions.ml._forest import MODES, Forest, Splits, Votes
from onnx_norm.decompositions.ml._scores import (
    TRANSFORMS,
    as_rows,
    best_label,
    either_label,
    transformed,
    two_classes,
)
from onnx_norm.decompositions.registry import Site, Uncovered, ml
from onnx_norm.report import Code
from onnx_norm.rewriter.expr import Expr, op

_LEAF = _MEMBER = len(MODES)
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


@ml("TreeEnsembleRegressor")
def tree_regressor(
    x: Expr, *, n_targets: int, aggregate_function: str, post_transform: str, **lists: Any
) -> Expr:
    x, forest = _features(x), _by_ids(lists, "target")
    leaves = forest.reached(x)
    scores = forest.scores(leaves, n_targets, aggregate_function, x.dtype)
    if len(base := _numbers(lists, "base_values")) == n_targets:
        scores += x.constant(base)
        if n_targets > 1 and (is_voted := forest.is_voted(leaves, n_targets)) is not None:
            scores = op.Where(is_voted, scores, 0)  # As in ONNX Runtime.
    return transformed(scores.cast(FLOAT), post_transform, n_targets)


@ml("TreeEnsembleClassifier")
def tree_classifier(
    x: Expr, *, site: Site, classlabels_int64s: Sequence[int], post_transform: str, **lists: Any
) -> list[Expr]:
    x, forest, labels = _features(x), _by_ids(lists, "class"), classlabels_int64s
    leaves, base = forest.reached(x), _numbers(lists, "base_values")
    scores = forest.scores(leaves, len(labels), "SUM", x.dtype)
    if len(labels) == 2:
        return _of_two_classes(site, forest, scores, base, labels, post_transform)
    if len(labels) < 2 or len(base) not in (0, len(labels)):
        raise Uncovered(f"{len(labels)} classes with {len(base)} base_values")
    candidates = scores
    if len(base):
        candidates = scores = scores + x.constant(base)
    elif (is_voted := forest.is_voted(leaves, len(labels))) is not None:
        candidates = op.Where(is_voted, scores, -math.inf)
    results = transformed(scores.cast(FLOAT), post_transform, len(labels))
    return [best_label(candidates, labels), results]


def _of_two_classes(
    site: Site, forest: Forest, scores: Expr, base: Array, labels: Sequence[int], transform: str
) -> list[Expr]:
    """Converters let the leaves vote for class 0, and mean the score of class 1."""
    votes = forest.votes
    is_probability = bool((votes.weights >= 0).all())
    threshold = 0.5 if is_probability else 0
    if not votes.targets.any() and len(base) < 2:
        score = scores.slice(1, 0, 1) + float(base.sum(dtype=float))
        both = two_classes(score.cast(FLOAT), transform, is_probability=is_probability)
        return [either_label(score > threshold, labels), both]
    if len(base):
        raise Uncovered("these base_values for two classes")
    if len(np.unique(votes.leaves[votes.targets == 1])) < forest.leaf_count:
        raise Uncovered("two classes of which only some leaves vote for the second")
    if not votes.targets.all():
        reason = "its label is 1 where the second score is positive and else 0, as in ONNX Runtime"
        site.context.warn(site.node, Code.AMBIGUOUS, reason, "Take the ArgMax of the scores.")
        threshold, labels = 0, (0, 1)
    label = either_label(scores.slice(1, 1, 2) > threshold, labels)
    return [label, transformed(scores.cast(FLOAT), transform, 2)]


@ml("TreeEnsemble")
def tree_ensemble(
    x: Expr,
    *,
    site: Site,
    n_targets: int,
    aggregate_function: int,
    post_transform: int,
    **lists: Any,
) -> Expr:
    if not (0 <= aggregate_function < len(_AGGREGATES) and 0 <= post_transform < len(TRANSFORMS)):
        raise Uncovered("this aggregate_function or post_transform")
    if (transform := TRANSFORMS[post_transform]) in ("LOGISTIC", "SOFTMAX"):
        reason = f"post_transform {post_transform} is {transform}, as in ONNX Runtime"
        remedy = "ONNX's text swaps 1 and 2. If the model follows that text, swap them."
        site.context.warn(site.node, Code.AMBIGUOUS, reason, remedy)
    wide, forest = _features(x), _by_positions(lists)
    scores = forest.scores(
        forest.reached(wide), n_targets, _AGGREGATES[aggregate_function], wide.dtype
    )
    return transformed(scores, transform, n_targets).cast(x.dtype)


def _features(x: Expr) -> Expr:
    return as_rows(x if x.dtype == DOUBLE else x.cast(FLOAT))


def _numbers(lists: Mapping[str, Any], name: str, dtype: type = float) -> Array:
    given = lists.get(f"{name}_as_tensor", lists.get(name, ()))
    numbers = np.ravel(given if isinstance(given, Sequence) else given.numpy())
    return numbers if dtype is float else numbers.astype(dtype, copy=False)


def _columns(lists: Mapping[str, Any], prefix: str, **types: type) -> list[Array]:
    """Returns lists of one length. That of the nodes which send NaN the true way is optional."""
    columns = {name: _numbers(lists, f"{prefix}_{name}", dtype) for name, dtype in types.items()}
    count = len(next(iter(columns.values())))
    for name, column in columns.items():
        if name == "missing_value_tracks_true":
            columns[name] = np.pad(column[:count], (0, max(count - len(column), 0)))
        elif len(column) != count:
            raise Uncovered(f"{len(column)} {prefix}_{name} where there are {count} of the others")
    return list(columns.values())


def _by_ids(lists: Mapping[str, Any], voter: str) -> Forest:
    """Reads the older encoding, in which a node goes by its tree's id and its own."""
    trees, ids, features, thresholds, if_true, if_false, nan_is_true = _columns(
        lists,
        "nodes",
        treeids=int,
        nodeids=int,
        featureids=int,
        values=float,
        truenodeids=int,
        falsenodeids=int,
        missing_value_tracks_true=bool,
    )
    numbers = {name: index for index, name in enumerate([*MODES, "LEAF"])}
    names = lists.get("nodes_modes", ())
    if not numbers.keys() >= set(names) or len(names) != len(ids) or not len(ids):
        raise Uncovered("these nodes_modes")
    modes = np.fromiter(map(numbers.__getitem__, names), np.int8, len(names))
    is_split, leaf_count = modes != _LEAF, int((modes == _LEAF).sum())
    renumbered = np.where(is_split, leaf_count + is_split.cumsum(), (~is_split).cumsum()) - 1
    order = np.argsort(keys := (trees << 32) + ids, kind="stable")
    keys = keys[order]

    def find(tree: Array, node: Array) -> Array:
        places = np.searchsorted(keys, wanted := (tree << 32) + node).clip(max=len(keys) - 1)
        if (keys[places] != wanted).any():
            raise Uncovered("a reference to a node that it does not have")
        return np.asarray(renumbered[order[places]])

    children = (find(trees[is_split], child[is_split]) for child in (if_true, if_false))
    splits = Splits(
        features[is_split],
        thresholds[is_split],
        modes[is_split],
        next(children),
        next(children),
        nan_is_true[is_split],
    )
    vote_trees, vote_nodes, targets, weights = _columns(
        lists, voter, treeids=int, nodeids=int, ids=int, weights=float
    )
    leaves = find(vote_trees, vote_nodes)
    votes = Votes(*(column[leaves < leaf_count] for column in (leaves, targets, weights)))
    # A tree's nodes are listed together, its root first.
    return Forest(leaf_count, renumbered[np.diff(trees, prepend=trees[0] - 1) != 0], splits, votes)


def _by_positions(lists: Mapping[str, Any]) -> Forest:
    """Reads the newer encoding, with one list of splits and one of leaves."""
    targets, weights = _columns(lists, "leaf", targetids=int, weights=float)
    features, thresholds, modes, if_true, true_is_leaf, if_false, false_is_leaf, nan_is_true = (
        _columns(
            lists,
            "nodes",
            featureids=int,
            splits=float,
            modes=int,
            truenodeids=int,
            trueleafs=bool,
            falsenodeids=int,
            falseleafs=bool,
            missing_value_tracks_true=bool,
        )
    )
    if not ((modes >= 0) & (modes <= _MEMBER)).all():
        raise Uncovered("these nodes_modes")
    first = len(targets)
    if_true, if_false = if_true + first * ~true_is_leaf, if_false + first * ~false_is_leaf
    splits = Splits(features, thresholds, modes, if_true, if_false, nan_is_true)
    splits = _without_sets(splits, _numbers(lists, "membership_values"), first)
    roots = _numbers(lists, "tree_roots", int) + first
    return Forest(first, roots, splits, Votes(np.arange(first), targets, weights))


def _without_sets(splits: Splits, members: Array, first: int) -> Splits:
    """A test for membership becomes a binary search. A NaN ends each node's list of `members`."""
    nodes = np.flatnonzero(splits.modes == _MEMBER)
    if not nodes.size:
        return splits
    sets = np.split(members, np.flatnonzero(np.isnan(members)))
    if len(sets) < len(nodes):
        raise Uncovered("fewer sets in membership_values than nodes that need one")
    rows = [list(row) for row in zip(*splits, strict=True)]
    less, equal = (list(MODES).index(mode) for mode in ("BRANCH_LT", "BRANCH_EQ"))

    def search(values: Array, row: list[Any]) -> list[Any]:
        feature, _, _, if_true, if_false, nan_is_true = row
        if len(values) <= 1:
            return [feature, [*values, math.nan][0], equal, if_true, if_false, nan_is_true]
        middle = len(values) // 2
        rows.extend([search(values[:middle], row), search(values[middle:], row)])
        return [feature, values[middle], less, first + len(rows) - 2, first + len(rows) - 1, False]

    for node, values in zip(nodes, sets, strict=False):
        rows[node] = search(np.unique(values[~np.isnan(values)]), rows[node])
    return Splits(*map(np.array, zip(*rows, strict=True)))
