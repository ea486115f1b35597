"""Lists of sizes or axes whose length is known only at run time.

Rules need the length, as it may decide a rank. It follows from the operand's rank, or from what
the model states: the result's rank, or else the list's length. The module checks it.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from lowering.common.dtypes import INT64
from lowering.core import sizes
from lowering.core.containers import Value
from lowering.core.tensor import Tensor, concat
from lowering.ops.axes import marks_of, without

_RANKED_BY_A_LIST = frozenset({"ConstantOfShape", "Expand", "Reshape", "Squeeze", "Unsqueeze"})


def with_static_lengths(node: ir.Node, operands: Sequence[Value | None]) -> Sequence[Value | None]:
    """Returns the operands, with a static length for each list where one can be told."""
    if node.domain or not operands or not isinstance(x := operands[0], Tensor):
        return operands
    lists = {i: y for i, y in enumerate(operands) if isinstance(y, Tensor) and y.rank == 1}
    if all(isinstance(y.size, int) for y in lists.values()):
        return operands
    if node.op_type == "Slice":
        return [x, *_slice_bounds(x, [lists.get(i) for i in range(1, 5)])]
    stated = None if node.outputs[0].shape is None else len(node.outputs[0].shape)
    if node.op_type == "Expand" and stated == x.rank and 1 in lists:
        return [x, _with_leading_ones(lists[1], x.rank)]
    if _reduces_all(node, stated) and 1 in lists and not isinstance(count := lists[1].size, int):
        is_all = sizes.either(sizes.equal(count, 0), sizes.product(marks_of(lists[1], x.rank)))
        x.builder.require(is_all, "it does not reduce every axis")
        return [x]
    if _drops_axes(node) and stated is not None and stated <= x.rank and 1 in lists:
        return [x, _distinct_axes(lists[1], x.rank, x.rank - stated)]
    lengths = _lengths(node, x.rank, stated, lists)
    return [
        _of_length(lists[i], lengths[i]) if i in lists and i in lengths else y
        for i, y in enumerate(operands)
    ]


def _reduces_all(node: ir.Node, stated: int | None) -> bool:
    """Whether the result is a scalar, for which the list may also be empty."""
    is_reduction = node.op_type.startswith("Reduce")
    return is_reduction and stated == 0 and not node.attributes.get_int("noop_with_empty_axes", 0)


def _drops_axes(node: ir.Node) -> bool:
    return node.op_type.startswith("Reduce") and not node.attributes.get_int("keepdims", 1)


def _distinct_axes(axes: Tensor, rank: int, count: int) -> Tensor:
    """Returns the `count` axes that are listed, each of them once."""
    if isinstance(axes.size, int) or not count:
        return _of_length(axes, count)
    marked = marks_of(axes, rank)
    axes.builder.require(sizes.equal(sizes.total(marked), count), f"it does not list {count} axes")
    listed = without(range(rank), [1 - mark for mark in marked], rank - count)
    return axes.builder.constant(listed, INT64)


def _lengths(
    node: ir.Node, rank: int, stated: int | None, lists: dict[int, Tensor]
) -> dict[int, int]:
    """Returns them by the operand's position."""
    op_type = node.op_type
    if op_type == "Pad" and 3 not in lists:
        return {1: 2 * rank}
    if op_type == "Tile":
        return {1: rank}
    if stated is None:
        return _stated_length(node) if _drops_axes(node) or op_type in _RANKED_BY_A_LIST else {}
    by_operator = {
        "ConstantOfShape": {0: stated},
        "Expand": {1: stated},
        "Reshape": {1: stated},
        "Squeeze": {1: rank - stated},
        "Unsqueeze": {1: stated - rank},
    }
    return {i: n for i, n in by_operator.get(op_type, {}).items() if n >= 0}


def _stated_length(node: ir.Node) -> dict[int, int]:
    """Returns that of the last operand, by its position."""
    last = node.inputs[-1]
    match list(last.shape or ()) if last else []:
        case [int(length)] if length >= 0:
            return {len(node.inputs) - 1: length}
    return {}


def _of_length(x: Tensor, length: int) -> Tensor:
    if isinstance(x.size, int):
        return x
    x.builder.require(sizes.equal(x.size, length), f"a list does not have the length {length}")
    return x.reshape([length])


def _with_leading_ones(shape: Tensor, rank: int) -> Tensor:
    if isinstance(shape.size, int):
        return shape
    shape.builder.require(sizes.less(shape.size, rank + 1), f"the shape is longer than {rank}")
    return concat([shape.lift(1).broadcast([rank]), shape], 0).slice(0, shape.size, rank)


def _slice_bounds(x: Tensor, lists: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
    """Returns an entry for each axis. The last is repeated, and empty lists keep everything."""
    builder, (starts, ends, axes, steps) = x.builder, lists
    if starts is None or all(y is None or isinstance(y.size, int) for y in lists):
        return lists
    count = starts.size
    builder.require(sizes.less(count, x.rank + 1), "there are more starts than axes")
    places = builder.arange(x.rank).minimum(sizes.maximum(count - 1, 0))

    def filled(given: Tensor, neutral: int) -> Tensor:
        builder.require(sizes.equal(given.size, count), "the bounds differ in length")
        return concat([given.cast(INT64), builder.constant([neutral], INT64)], 0).take(0, places)

    return [
        filled(starts, 0),
        None if ends is None else filled(ends, sizes.INT64_MAX),
        places if axes is None else filled(axes, 0),
        None if steps is None else filled(steps, 1),
    ]
