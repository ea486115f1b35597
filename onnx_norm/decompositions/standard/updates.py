"""The updates of a tensor that the newest opsets brought: TensorScatter, and a scatter's mean."""

from __future__ import annotations

from collections.abc import Callable

from lowering.common.dtypes import FLOATS, INT32, INT64, INTEGERS, UINT64
from onnx_norm.decompositions.registry import decomposition, one_of
from onnx_norm.decompositions.standard._axes import larger, size_product
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, Formula, op


@decomposition(
    "TensorScatter",
    uses="Add And Concat Gather Less Max Mod Mul Not Range Reshape Shape Sub Unsqueeze Where",
    when=lambda cache: cache.rank > 1,
)
def tensor_scatter(
    cache: Expr, update: Expr, starts: Expr | None = None, *, axis: int, mode: str
) -> Expr:
    """One Gather from the rows of the cache and of the update. It copies the cache twice."""
    axis %= cache.rank
    batch, *heads, length = cache.leading_sizes(axis + 1)
    count, groups = update.size(axis), size_product(heads)
    width = size_product([cache.size(number) for number in range(axis + 1, cache.rank)])
    lines, positions = batch * groups, cache.arange(length)
    first = cache.index(0) if starts is None else starts.reshape_to(batch, 1, 1)
    places = positions
    if one_of("mode", mode, ("linear", "circular")) == "circular":
        first = op.Mod(first, larger(length, 1))
        places = (positions < first).where(positions + length, positions)
    line = cache.arange(lines).reshape_to(batch, groups, 1)
    is_new = ~(places < first) & (places < first + count)
    new, old = (lines * length + line * count) + (places - first), line * length + positions
    chosen = is_new.where(new, old)
    rows = cache.reshape_to(lines * length, width), update.reshape_to(lines * count, width)
    return op.Gather(op.Concat(*rows, axis=0), chosen).reshape_like(cache)


def _averaging(op_type: str, gather: str) -> Callable[[Formula], Formula]:
    return decomposition(
        op_type,
        types=(*INTEGERS, *FLOATS),
        uses=f"Add Div Expand Mod Mul Shape Sub {gather} {op_type}",
        lifts="opset",
        grade=Grade.ROUNDING,
        widen=True,
        when=lambda *, reduction="none": reduction == "mean",
    )


@_averaging("ScatterElements", "GatherElements")
@_averaging("ScatterND", "GatherND")
def scatter_mean(
    data: Expr, indices: Expr, updates: Expr, *, op_type: str, reduction: str, **axis: int
) -> Expr:
    """Two scatters that add, or three for integers, which round down.

    Each term is divided first, so that no sum overflows.
    """

    def total(first: Expr, terms: Expr) -> Expr:
        return op[op_type](first, indices, terms, reduction="add", **axis)

    counts = total(*(op.Expand(x.constant(1, INT32), op.Shape(x)) for x in (data, updates)))
    shares = op[op_type.replace("Scatter", "Gather")](counts, indices, **axis)
    if data.dtype in FLOATS:
        return total(data / counts.cast(data.dtype), updates / shares.cast(data.dtype))
    wide = UINT64 if data.dtype == UINT64 else INT64
    first, terms, counts, shares = (x.cast(wide) for x in (data, updates, counts, shares))
    whole, parts = first / counts, terms / shares
    rest = total(first - whole * counts, terms - parts * shares)
    return (total(whole, parts) + (rest - op.Mod(rest, counts)) / counts).cast(data.dtype)
