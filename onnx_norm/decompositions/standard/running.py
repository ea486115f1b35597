"""Running products."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import flipped, sizes_around
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, loop, op


@decomposition(
    "CumProd",
    since=11,
    uses="""Add Concat Equal Expand Gather Greater Less Loop Mul Range Reshape Shape Sub
        Transpose Unsqueeze Where""",
    grade=Grade.ROUNDING,
    widen=True,
    when=lambda x: x.rank > 0,
)
def cum_prod(x: Expr, axis: Expr, *, exclusive: int = 0, reverse: int = 0) -> Expr:
    """A Loop with a turn for each step along the axis. Another order could overflow."""
    before, length, after = sizes_around(x, axis)
    rows = x.reshape_to(before, length, after).transpose(1, 0, 2)
    rows = flipped(rows, 0) if reverse else rows

    def step(turn: Expr, product: Expr) -> list[Expr]:
        following = product * rows.at(0, turn)
        return [following, product if exclusive else following]

    _, y = loop(x.index(length), [op.Expand(x.constant(1), x.vector(before, after))], step)
    y = y.reshape_to(length, before, after)
    return (flipped(y, 0) if reverse else y).transpose(1, 0, 2).reshape_like(x)
