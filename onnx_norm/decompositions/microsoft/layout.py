"""Operators that arrange or count elements. Most are older forms of ONNX's own."""

from __future__ import annotations

import functools

from lowering.common.dtypes import INT64
from onnx_norm.decompositions.microsoft._common import scalar
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft, rank_of
from onnx_norm.report import Grade
from onnx_norm.rewriter.builder import NeedsOpset
from onnx_norm.rewriter.expr import Expr, op, results

exact = functools.partial(microsoft, grade=Grade.EXACT)
_OPSET_WITH_WRAP = 19


@exact("SampleOp")
def sample_op(x: Expr) -> Expr:
    return op.Identity(x)


@exact("Trilu")
def triangle(x: Expr, k: Expr | None = None, *, upper: int = 1) -> Expr:
    return op.Trilu(x, None if k is None else scalar(k), upper=upper)


@exact("Pad")
def padded(
    x: Expr, pads: Expr, value: Expr | None = None, *, site: Site, mode: str = "constant"
) -> Expr:
    if mode == "wrap" and site.context.opset < _OPSET_WITH_WRAP:
        raise NeedsOpset(_OPSET_WITH_WRAP, "a Pad wraps")
    pads = pads if pads.rank == 1 else pads.reshape(-1)
    return op.Pad(x, pads, None if value is None else scalar(value), mode=mode)


@exact("Range")
def counting(start: Expr, limit: Expr, delta: Expr | None = None) -> Expr:
    return op.Range(scalar(start), scalar(limit), 1 if delta is None else scalar(delta))


@exact("GatherND")
def gather_nd(x: Expr, indices: Expr) -> Expr:
    return op.GatherND(x, indices.cast(INT64))


@exact("ExpandDims")
def expand_dims(x: Expr, axis: Expr) -> Expr:
    if (known := axis.elements) is not None:
        return x.unsqueeze(known.item())
    rank = rank_of(x, "X")
    # Row n lists the result's sizes for axis n, as places in the shape with a 1 after it.
    places = [[*range(n), rank, *range(n, rank)] for n in range(rank + 1)]
    sizes = op.Concat(op.Shape(x), x.vector(1), axis=0)
    shape = op.Gather(sizes, op.Gather(sizes.constant(places), scalar(axis)))
    return x.reshape_to(*(shape.at(0, n) for n in range(rank + 1)))


@exact("UnfoldTensor")
def unfold(x: Expr, *, size: int, dim: int = -1, step: int = 1) -> Expr:
    """Gives the windows along `dim`, with their elements on a new last axis."""
    rank = rank_of(x, "input")
    if not -rank <= dim < rank or step < 1 or size < 1:
        raise Uncovered(f"dim {dim}, size {size} and step {step} at rank {rank}")
    dim %= rank
    # A window that is longer than the axis is an error, and so it is here: an index out of range.
    count = op.Max(x.index(x.size(dim) - size), 0) // step + 1
    windows = op.Gather(x, (x.arange(count) * step).unsqueeze(1) + x.arange(size), axis=dim)
    return windows.transpose(*range(dim + 1), *range(dim + 2, rank + 1), dim + 1)


@exact("Unique")
def first_occurrences(x: Expr) -> list[Expr]:
    """Each NaN is a value of its own, which ONNX's Unique leaves open."""
    keys = x
    if x.dtype.is_floating_point():
        is_nan = op.IsNaN(x)
        _, _, ranks = results("Unique", 3, op.Where(is_nan, 0, x))
        keys = op.Where(is_nan, -1 - x.arange(x.size(0)), ranks)
    _, firsts, places, counts = results("Unique", 4, keys, sorted=0)
    return [op.Gather(x, firsts), places, counts]
