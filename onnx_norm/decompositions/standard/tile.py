"""Tile is an Expand of a new axis before each of the old ones."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "Tile",
    since=11,
    uses="Concat Expand Gather Mul Reshape Shape Unsqueeze",
    when=lambda x: x.rank > 0,
)
def tile(x: Expr, repeats: Expr) -> Expr:
    pairs = [(repeats.at(0, axis), x.size(axis)) for axis in range(x.rank)]
    shape = x.vector(*(size for pair in pairs for size in pair))
    repeated = op.Expand(x.unsqueeze(*range(0, 2 * x.rank, 2)), shape)
    return repeated.reshape_to(*(count * size for count, size in pairs))
