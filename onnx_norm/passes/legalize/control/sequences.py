"""The operators of sequences and optionals, on the tensors that stand for them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOAT, INT64
from onnx_norm.decompositions.standard._axes import moved
from onnx_norm.passes.legalize.control._tensors import number, scalar
from onnx_norm.passes.legalize.control.containers import (
    Held,
    Listed,
    Maybe,
    Padded,
    TensorList,
    Unresolved,
    cut,
    ranked,
)
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.copies import Copier
from onnx_norm.rewriter.expr import Expr, op, results

# A sequence that a tensor's size makes longer than this is not written out.
MAX_LISTED = 64


def _empty(b: NodeBuilder, *, dtype: int = FLOAT) -> Held:
    return Listed(DataType(dtype), [])


def _construct(b: NodeBuilder, *tensors: Expr) -> Held:
    return Listed(tensors[0].dtype, tensors)


def _length(b: NodeBuilder, sequence: TensorList) -> Held:
    return number(b, len(sequence.tensors)) if isinstance(sequence, Listed) else sequence.length


def _at(b: NodeBuilder, sequence: TensorList, position: Expr) -> Held:
    if isinstance(sequence, Listed):
        place = 0 if len(sequence.tensors) == 1 else static_place(sequence, position)
        if place is not None:
            return sequence.tensors[place]
    return sequence.padded().at(_position(position))


def _insert(b: NodeBuilder, sequence: TensorList, x: Expr, position: Expr | None = None) -> Held:
    if isinstance(sequence, Listed):
        old, place = sequence.tensors, len(sequence.tensors)
        found = static_place(sequence, position, 1) if position is not None and old else place
        if found is not None:
            return Listed(x.dtype, [*old[:found], x, *old[found:]])
    return sequence.padded().inserted(x, None if position is None else _position(position))


def _erase(b: NodeBuilder, sequence: TensorList, position: Expr | None = None) -> Held:
    position = number(b, -1) if position is None else position
    if isinstance(sequence, Listed) and (place := static_place(sequence, position)) is not None:
        return Listed(sequence.dtype, [x for i, x in enumerate(sequence.tensors) if i != place])
    return sequence.padded().erased(_position(position))


def _concat(b: NodeBuilder, sequence: TensorList, *, axis: int, new_axis: int = 0) -> Held:
    return sequence.concat(axis, new_axis)


def _split(
    b: NodeBuilder, x: Expr, split: Expr | None = None, *, axis: int = 0, keepdims: int = 1
) -> Held:
    axis %= max(ranked(x).rank, 1)
    size = x.size(axis)
    if split is None:
        rows = moved(x, axis, 0)
        return Padded(rows.unsqueeze(1 + axis) if keepdims else rows)
    split = ranked(split).cast(INT64)
    if split.rank:
        if isinstance(count := split.size(0), int) and 0 < count <= MAX_LISTED:
            return Listed(x.dtype, results("Split", count, x, split, axis=axis))
        # The range of a ReduceMax would include that of no sizes at all.
        sizes = op.Concat(split, x.vector(0), axis=0)
        return cut(x, axis, split, sizes.at(0, op.ArgMax(sizes, keepdims=0)))
    if not keepdims:  # Repair has removed a size of 1.
        raise Unresolved("with keepdims = 0 and one size for all parts, runtimes differ")
    if isinstance(size, int) and (each := split.elements) is not None and (step := int(each)) > 0:
        if 0 < size <= MAX_LISTED * step:
            parts = [min(step, size - start) for start in range(0, size, step)]
            return Listed(x.dtype, results("Split", len(parts), x, x.vector(*parts), axis=axis))
    width = split.minimum(x.index(size))
    starts = op.Range(0, x.index(size), width.maximum(1))
    return cut(x, axis, (size - starts).minimum(width), width)


def _optional(b: NodeBuilder, x: Expr | TensorList | None = None, **attributes: Any) -> Held:
    return Maybe(number(b, x is not None, BOOL), x)


def _has_element(b: NodeBuilder, x: Held | None = None) -> Held:
    return x.is_present if isinstance(x, Maybe) else number(b, x is not None, BOOL)


def get_element(x: Held) -> Held:
    if not isinstance(x, Maybe):
        return x
    if x.element is None:
        raise Unresolved("it reads an optional that is always empty")
    return x.element


# Each takes the builder, the operands and the attributes.
FORMULAS: Mapping[str, Callable[..., Held]] = {
    "ConcatFromSequence": _concat,
    "Identity": lambda b, x: x,
    "Optional": _optional,
    "OptionalGetElement": lambda b, x: get_element(x),
    "OptionalHasElement": _has_element,
    "SequenceAt": _at,
    "SequenceConstruct": _construct,
    "SequenceEmpty": _empty,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}


def static_place(sequence: Listed, position: Expr, beyond: int = 0) -> int | None:
    """Returns a position from the front, if it is constant and in range."""
    length, elements = len(sequence.tensors), position.elements
    if elements is None or elements.size != 1 or not -length <= elements.item() < length + beyond:
        return None
    return int(elements.item()) + (length if elements.item() < 0 else 0)


def _position(position: Expr) -> Expr:
    return scalar(position).cast(INT64)


def unmapped(b: NodeBuilder, node: ir.Node, length: int | None) -> list[ir.Value]:
    """Returns a SequenceMap's results from the other operators. A static length is written out."""
    body, copier = node.attributes["body"].as_graph(), Copier(b, is_alike=False)
    operands = [x for x in node.inputs if x is not None]

    def mapped(position: ir.Value) -> list[ir.Value]:
        arguments = [
            b.op("SequenceAt", x, position) if isinstance(x.type, ir.SequenceType) else x
            for x in operands
        ]
        return copier.inline(body, arguments)

    if length:
        rows = [mapped(b.constant(position, INT64)) for position in range(length)]
        return [b.op("SequenceConstruct", *column) for column in zip(*rows, strict=True)]
    empty = [b.op("SequenceEmpty", dtype=y.dtype) for y in body.outputs]
    if length == 0:
        return empty
    position, goes_on = (ir.Value(type=ir.TensorType(t), shape=ir.Shape([])) for t in (INT64, BOOL))
    done = [ir.Value(type=y.type) for y in empty]

    def step() -> list[ir.Value]:
        pairs = zip(done, mapped(position), strict=True)
        return [goes_on, *(b.op("SequenceInsert", *pair) for pair in pairs)]

    b.facts.promise(position, position.shape)
    inputs = [b.op("SequenceLength", operands[0]), b.constant(True, BOOL), *empty]
    graph = b.subgraph([position, goes_on, *done], step)
    found = b.ops("Loop", inputs, {"body": graph}, len(empty))
    for y, first in zip(found, empty, strict=True):
        y.type = first.type
    return [*found]
