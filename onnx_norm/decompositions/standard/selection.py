"""Operators that pick elements, as gathers that more consumers run."""

from __future__ import annotations

import numpy as np

from lowering.common.dtypes import INT64
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "Compress",
    since=11,
    uses="Concat Gather NonZero Reshape Shape Slice Unsqueeze",
    when=lambda x, condition: x.rank > 0,
)
def compress_by_gather(x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    """Gathers where the condition holds, in up to 8 nodes. A longer condition is cut."""
    if axis is None:
        x, axis = x.reshape(-1), 0
    size, fixed = x.size(axis), condition.elements
    if size == 0 or condition.dims == [0]:
        places = x.constant([], INT64)
    elif fixed is not None and (isinstance(size, int) or not fixed.any()):
        places = x.constant(np.flatnonzero(fixed[: size if isinstance(size, int) else 0]), INT64)
    else:
        places = op.NonZero(condition.slice(0, 0, size)).reshape(-1)
    return op.Gather(x, places, axis=axis)


@decomposition(
    "GatherElements",
    since=11,
    uses="Concat Gather GatherElements Pad Shape Slice Sub Unsqueeze",
    lifts="uneven-gather",
    guards=True,
    when=lambda data: data.rank > 1,
)
def padded_gather(data: Expr, indices: Expr, *, axis: int) -> Expr:
    """Pads the indices to the data's other sizes, and crops the result. Nodes grow with rank."""
    others = [number for number in range(data.rank) if number != axis % data.rank]
    missing = [data.size(n) - indices.size(n) if n in others else 0 for n in range(data.rank)]
    padded = op.Pad(indices, indices.vector(*[0] * data.rank, *missing))
    starts, ends = data.vector(*[0] * len(others)), data.vector(*map(indices.size, others))
    return op.Slice(op.GatherElements(data, padded, axis=axis), starts, ends, axes=others)


@decomposition(
    "ReverseSequence",
    since=11,
    uses="Expand Gather GatherElements Less Range Shape Sub Unsqueeze Where",
    when=lambda x: x.rank > 1,
)
def reverse_by_gather(x: Expr, lengths: Expr, *, batch_axis: int, time_axis: int) -> Expr:
    """Takes about 12 nodes, and one index for each element."""
    times = along(x.arange(x.size(time_axis)), time_axis, x.rank)
    ends = along(lengths, batch_axis, x.rank)
    sources = op.Where(times < ends, ends - 1 - times, times)
    return op.GatherElements(x, op.Expand(sources, op.Shape(x)), axis=time_axis)
