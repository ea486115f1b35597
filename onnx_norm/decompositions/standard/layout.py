"""Operators that rearrange elements by position."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_norm.analysis.symbolic import sizes_of
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import as_matrix, size_product
from onnx_norm.rewriter.expr import Expr, op


@decomposition(
    "Flatten", uses="Concat Gather Mul Reshape Shape Unsqueeze", when=lambda x: x.rank >= 0
)
def flatten(x: Expr, *, axis: int) -> Expr:
    columns = size_product([x.size(number) for number in range(x.rank)[axis:]])
    if isinstance(columns, int) and columns:  # Before opset 14, no Reshape can ask for 0 rows.
        return x.reshape(-1, columns)
    return as_matrix(x, axis)


@decomposition(
    "Tile",
    since=11,
    uses="Concat Expand Gather Mul Reshape Shape Unsqueeze",
    when=lambda x: x.rank > 0,
)
def tile(x: Expr, repeats: Expr) -> Expr:
    """Tile is an Expand of a new axis before each of the old ones."""
    pairs = [(repeats.at(0, axis), x.size(axis)) for axis in range(x.rank)]
    shape = x.vector(*(size for pair in pairs for size in pair))
    repeated = op.Expand(x.unsqueeze(*range(0, 2 * x.rank, 2)), shape)
    return repeated.reshape_to(*(count * size for count, size in pairs))


_BLOCK_USES = "Concat Div Gather Mul Reshape Shape Transpose Unsqueeze"


@decomposition("DepthToSpace", uses=_BLOCK_USES)
def depth_to_space(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    batch, channels, height, width = map(x.size, range(4))
    left, n = channels // blocksize**2, blocksize
    if mode == "DCR":
        blocks = x.reshape_to(batch, n, n, left, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape_to(batch, left, n, n, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape_to(batch, left, height * n, width * n)


@decomposition("SpaceToDepth", uses=_BLOCK_USES)
def space_to_depth(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    batch, channels, height, width = map(x.size, range(4))
    rows, columns, n = height // blocksize, width // blocksize, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape_to(batch, channels, rows, n, columns, n).transpose(*order)
    return blocks.reshape_to(batch, channels * n * n, rows, columns)


def _has_known_axes(x: Expr, starts: Expr, ends: Expr, axes: Expr | None = None) -> bool:
    return starts.rank == 1 and starts.dims != [None] if axes is None else axes.elements is not None


@decomposition(
    "Slice", since=11, uses="Gather Range Shape Slice", lifts="backward-slice", when=_has_known_axes
)
def slice_by_gather(
    x: Expr, starts: Expr, ends: Expr, axes: Expr | None = None, steps: Expr | None = None
) -> Expr:
    """Slices each axis's positions, and gathers the elements there."""
    listed = np.arange((starts.dims or [])[0] or 0) if axes is None else axes.elements
    assert listed is not None
    y = x
    for index, axis in enumerate(listed.tolist()):
        start, end, step = (
            None if each is None else op.Gather(each, x.vector(index))
            for each in (starts, ends, steps)
        )
        y = op.Gather(
            y, op.Slice(x.arange(x.size(axis)), start, end, starts.constant([0]), step), axis=axis
        )
    return y


@decomposition("Expand", lifts="empty-axes", when=lambda x, shape: shape.dims == [0])
def unexpanded(x: Expr, shape: Expr) -> Expr:
    return x


@decomposition("Concat", uses="Concat", lifts="empty-parts")
def without_empty_parts(*parts: Expr, axis: int) -> Expr:
    shapes = (sizes_of(x.builder.facts).dims(x.value) for x in parts)
    kept = [x for x, dims in zip(parts, shapes, strict=True) if not dims or dims[axis] != 0]
    first, *others = kept or parts[:1]
    return op.Concat(first, *others, axis=axis) if others else first


@decomposition(
    "Split", since=18, uses="Add Div Gather Mul Shape Slice Unsqueeze", lifts="uneven-split"
)
def split_unevenly(x: Expr, *, axis: int, num_outputs: int) -> Sequence[Expr]:
    """Only the last part is shorter."""
    length = (x.size(axis) + (num_outputs - 1)) // num_outputs
    return [x.slice(axis, length * i, length * (i + 1)) for i in range(num_outputs)]


@decomposition("Slice", since=10, uses="Slice", lifts="implied-axes", when=_has_known_axes)
def slice_stated_axes(x: Expr, starts: Expr, ends: Expr, axes: None, steps: Expr) -> Expr:
    return op.Slice(x, starts, ends, starts.constant(range((starts.dims or [])[0] or 0)), steps)


def _is_static(x: Expr) -> bool:
    return x.dims is not None and None not in x.dims


@decomposition("Squeeze", uses="Squeeze", lifts="implied-axes", when=_is_static)
def squeeze_stated_axes(x: Expr) -> Expr:
    axes = [axis for axis, size in enumerate(x.dims or ()) if size == 1]
    return op.Squeeze(x, axes=axes) if axes else x
