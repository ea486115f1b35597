"""Products whose weights are chosen for each row."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import larger
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, loop, op


@decomposition(
    "GroupedMatMul",
    since=11,
    uses="Add Concat Div Expand Gather Loop MatMul Max Mul Reshape Shape Unsqueeze",
    lifts="opset",
    grade=Grade.ROUNDING,
    widen=True,
    when=lambda x, weights, groups: (x.rank, weights.rank, groups.rank) == (2, 3, 2),
)
def grouped_mat_mul(
    x: Expr,
    weights: Expr,
    groups: Expr,
    bias: Expr | None = None,
    *,
    transB: int,
) -> Expr:
    """A Loop whose turn copies the matrix of one choice. ONNX's body copies all at once."""
    rows, choices = groups.leading_sizes(2)
    count, width = rows * choices, weights.size(1 if transB else 2)
    if count == 0:
        return x.zeros(rows, choices, width)
    chosen, each = groups.reshape_to(count), larger(choices, 1)

    def step(turn: Expr) -> list[Expr]:
        row, matrix = x.at(0, turn // each), weights.at(0, chosen.at(0, turn))
        return [matrix @ row.unsqueeze(1) if transB else row.unsqueeze(0) @ matrix]

    [stacked] = loop(x.index(count), [], step)
    y = stacked.reshape_to(rows, choices, width)
    return y if bias is None else y + op.Gather(bias, groups)
