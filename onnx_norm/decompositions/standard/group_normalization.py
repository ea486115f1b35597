"""Each group is an instance. ONNX's function body takes a variance that cancels far from 0."""

from __future__ import annotations

import functools

import numpy as np

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "GroupNormalization",
    since=21,
    types=WIDE_FLOATS,
    uses="Add Concat Div Gather InstanceNormalization Mul Reshape Shape Unsqueeze",
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 1,
)
def group_normalization(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float, stash_type: int
) -> Expr:
    members = functools.reduce(lambda a, b: a * b, map(x.size, range(1, x.rank))) // num_groups
    groups, ones = x.reshape_to(x.size(0), num_groups, members), np.ones(num_groups)
    y = op.InstanceNormalization(groups, x.constant(ones), x.constant(0 * ones), epsilon=epsilon)
    return y.reshape_like(x) * along(scale, 1, x.rank) + along(bias, 1, x.rank)
