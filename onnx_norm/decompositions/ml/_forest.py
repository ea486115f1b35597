"""Decision trees as tables, which all trees walk together, one level at a time.

The leaves are numbered first, and the splits after them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT32, Array
from onnx_norm.decompositions.registry import Uncovered
from onnx_norm.limits import MAX_MADE_BYTES, MAX_TREE_DEPTH
from onnx_norm.rewriter.expr import Expr, op

# For each mode: whether the true branch is taken if the feature is NaN, less, equal or greater.
MODES = {
    "BRANCH_LEQ": (0, 1, 1, 0),
    "BRANCH_LT": (0, 1, 0, 0),
    "BRANCH_GTE": (0, 0, 1, 1),
    "BRANCH_GT": (0, 0, 0, 1),
    "BRANCH_EQ": (0, 0, 1, 0),
    "BRANCH_NEQ": (1, 1, 0, 1),
}


class Splits(NamedTuple):
    """An element for each node that is no leaf. `modes` are positions in `MODES`."""

    features: Array
    thresholds: Array
    modes: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array


class Votes(NamedTuple):
    """Each gives one target a weight, at one leaf."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Forest:
    leaf_count: int
    roots: Array
    splits: Splits
    votes: Votes

    def reached(self, x: Expr) -> Expr:
        """Returns the leaf that each row of `x` reaches in each tree."""
        s, depth = self.splits, self._depth()
        nodes = op.Expand(x.constant(self.roots, INT32), x.vector(x.size(0), len(self.roots)))
        if not depth:
            return nodes
        is_unordered = np.isnan(s.thresholds)
        outcomes = np.array(list(MODES.values()), bool)[s.modes]
        outcomes[is_unordered] = outcomes[is_unordered, :1]
        outcomes[:, 0] |= s.nan_is_true
        if_true, if_false = (child.astype(np.int32)[:, None] for child in (s.if_true, s.if_false))
        children = nodes.constant(np.where(outcomes, if_true, if_false).ravel())
        features = nodes.constant(s.features)
        thresholds = x.constant(np.where(is_unordered, 0, s.thresholds))
        for _ in range(depth):
            splits = op.Max(nodes - self.leaf_count, 0)
            value = op.GatherElements(x, op.Gather(features, splits), axis=1)
            limit = op.Gather(thresholds, splits)
            outcome = op.Where(value > limit, 3, (value < limit).cast(INT32))
            outcome = op.Where(op.Equal(value, limit), 2, outcome)
            nodes = op.Where(
                nodes < self.leaf_count, nodes, op.Gather(children, 4 * splits + outcome)
            )
        return nodes

    def scores(self, leaves: Expr, count: int, aggregate: str, dtype: DataType) -> Expr:
        """Returns the scores of `count` targets. One that no leaf votes for gets 0."""
        if aggregate in ("SUM", "AVERAGE"):
            table = self._table(count, np.add, 0, self.votes.weights)
            total = op.ReduceSum(
                op.Gather(leaves.constant(table, dtype), leaves), axes=[1], keepdims=0
            )
            return total if aggregate == "SUM" else total / len(self.roots)
        if aggregate not in ("MIN", "MAX"):
            raise Uncovered(f"the aggregate_function '{aggregate}'")
        combine, unvoted = (np.minimum, math.inf) if aggregate == "MIN" else (np.maximum, -math.inf)
        table = self._table(count, combine, unvoted, self.votes.weights)
        reduce = op[f"Reduce{aggregate.title()}"]
        best = reduce(op.Gather(leaves.constant(table, dtype), leaves), axes=[1], keepdims=0)
        return op.Where(op.Equal(best, unvoted), 0, best)

    def is_voted(self, leaves: Expr, count: int) -> Expr | None:
        """Returns whether a leaf votes for each target, or None if every leaf votes for all."""
        table = self._table(count, np.maximum, 0, 1)
        if table.all():
            return None
        found = op.Gather(leaves.constant(table, BOOL), leaves).cast(INT32)
        return op.ReduceMax(found, axes=[1], keepdims=0) > 0

    def _table(self, count: int, combine: np.ufunc, unvoted: float, weights: Array | int) -> Array:
        if self.leaf_count * count * 8 > MAX_MADE_BYTES:
            raise Uncovered(f"{self.leaf_count:,} leaves with {count:,} targets")
        if not ((self.votes.targets >= 0) & (self.votes.targets < count)).all():
            raise Uncovered("a vote for a target that it does not have")
        table = np.full(self.leaf_count * count, unvoted, float)
        combine.at(
            table, self.votes.leaves * count + self.votes.targets, np.asarray(weights, float)
        )
        return table.reshape(self.leaf_count, count)

    def _depth(self) -> int:
        level, s = self.roots, self.splits
        for depth in range(MAX_TREE_DEPTH + 1):
            if level.size and not 0 <= level.min() <= level.max() < self.leaf_count + len(s.modes):
                raise Uncovered("a branch to a node that it does not have")
            inner = level[level >= self.leaf_count] - self.leaf_count
            if not inner.size:
                return depth
            level = np.concatenate([s.if_true[inner], s.if_false[inner]])
            level.sort()  # Subtrees may be shared.
            level = level[np.diff(level, prepend=-1) != 0]
        raise Uncovered(f"a tree that is over {MAX_TREE_DEPTH:,} levels deep, or has a cycle")
