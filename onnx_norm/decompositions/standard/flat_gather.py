"""GatherElements is a Gather from the flattened data."""

from __future__ import annotations

from lowering.common.dtypes import INT64
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "GatherElements",
    uses="Add Gather Less Mul Range Reshape Shape Unsqueeze Where",
    lifts="partial-gather",
    when=lambda data: data.rank > 0,
)
def flat_gather(data: Expr, indices: Expr, *, axis: int) -> Expr:
    return op.Gather(data.reshape(-1), flat_positions(data, indices, axis))


def flat_positions(data: Expr, indices: Expr, axis: int) -> Expr:
    """Of the elements that GatherElements reads, or ScatterElements writes."""
    chosen, flat = indices.cast(INT64), data.index(0)
    for number in range(data.rank):
        size = data.index(data.size(number))
        if number == axis % data.rank:
            flat = flat * size + op.Where(chosen < 0, chosen + size, chosen)
        else:
            flat = flat * size + along(data.arange(indices.size(number)), number, data.rank)
    return flat
