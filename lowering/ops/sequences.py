"""Sequences and optionals inside a graph."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOAT, INT64
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.builder import Iteration
from lowering.core.containers import Maybe, Ragged, Run, Stack, TensorList, Value
from lowering.core.registry import Site, Subgraph, rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor, concat
from lowering.ops.layout import parts_of


@rule("SequenceEmpty")
def sequence_empty(*, dtype: int = FLOAT) -> TensorList:
    return TensorList(DataType(dtype))


@rule("SequenceConstruct")
def sequence_construct(*tensors: Tensor) -> TensorList:
    return TensorList.of(tensors)


@rule("SequenceLength")
def sequence_length(sequence: TensorList, *, site: Site) -> Tensor:
    return site.builder.constant(sequence.length, INT64)


@rule("SequenceInsert")
def sequence_insert(sequence: TensorList, x: Tensor, position: Tensor | None = None) -> TensorList:
    new = Stack(x.unsqueeze([0]))
    if position is None:
        return sequence.with_runs(*sequence.runs, new)
    before, after = _cut(sequence, _place(sequence, position, past_the_end=True))
    return sequence.with_runs(*before, new, *after)


@rule("SequenceErase")
def sequence_erase(
    sequence: TensorList, position: Tensor | None = None, *, site: Site
) -> TensorList:
    place = _place(sequence, site.builder.constant(-1, INT64) if position is None else position)
    return sequence.with_runs(*_cut(sequence, place)[0], *_cut(sequence, place + 1)[1])


@rule("SequenceAt")
def sequence_at(sequence: TensorList, position: Tensor) -> Tensor:
    builder = position.builder
    place = rest = _place(sequence, position)
    for run in sequence.runs:
        if sizes.less(-1, rest) == 1 and sizes.less(rest, run.count) == 1:
            return run.at(rest)
        rest -= run.count
    if (rows := sequence.stacked()) is None:
        return sequence.ragged(builder).at(place)
    return rows.take(0, builder.constant(place, INT64).within(0, sequence.length - 1))


@rule("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int
) -> TensorList:
    axis = x.axis(axis)
    size = x.shape[axis]
    if split is None:
        run = x.moveaxis(axis, 0)
        return TensorList(x.dtype, (Stack(run.unsqueeze([axis + 1]) if keepdims else run),))
    if split.rank:
        return TensorList.of(parts_of(x, axis, split.sizes()))
    if not keepdims:  # Repair has removed a size of 1.
        raise Unsupported("with keepdims = 0 and one size for all parts, runtimes differ")
    x.builder.require(sizes.less(0, each := split.item()), "the parts' size is not positive")
    whole, rest = size // sizes.maximum(each, 1), size % sizes.maximum(each, 1)

    def run_of(start: Dim, count: Dim, width: Dim) -> Tensor:
        part = x.slice(axis, start, count * width)
        return part.reshape([*x.shape[:axis], count, width, *x.shape[axis + 1 :]]).moveaxis(axis, 0)

    runs = (run_of(0, whole, each), run_of(size - rest, sizes.less(0, rest), rest))
    return TensorList(x.dtype).with_runs(*map(Stack, runs))


@rule("ConcatFromSequence")
def concat_from_sequence(sequence: TensorList, *, axis: int, new_axis: int, site: Site) -> Tensor:
    site.builder.require(sizes.less(0, sequence.length), "the sequence is empty")
    stacks = [run.rows for run in sequence.runs if isinstance(run, Stack)]
    if len(stacks) < len(sequence.runs):
        return _joined_ragged(sequence.ragged(site.builder), axis, new_axis)
    if new_axis:
        return concat(stacks, 0).moveaxis(0, axis)
    axis = stacks[0].axis(axis, extra=-1)

    def joined(rows: Tensor) -> Tensor:
        count, *dims = rows.shape
        dims[axis] *= count
        return rows.moveaxis(0, axis).reshape(dims)

    return concat([*map(joined, stacks)], axis)


def _joined_ragged(run: Ragged, axis: int, new_axis: int) -> Tensor:
    first = run.at(0)
    if new_axis:
        run.dims.eq(run.dims.at(0, 0)).require("the sequence's tensors differ in shape")
        return run.elements.reshape([run.count, *first.shape]).moveaxis(0, axis)

    def step(index: Dim, carried: Sequence[Tensor]) -> Iteration:
        return Iteration([concat([*carried, run.at(index + 1)], axis)])

    return first.builder.loop(sizes.maximum(run.count - 1, 0), [first], step)[0]


@rule("SequenceMap")
def sequence_map(first: TensorList, *others: Value, body: Subgraph, site: Site) -> list[TensorList]:
    count = len(first.tensors())
    columns = [x.tensors() if isinstance(x, TensorList) else [x] * count for x in (first, *others)]
    rows = [body.repeated(*arguments) for arguments in zip(*columns, strict=True)]
    return [TensorList.of([row[index] for row in rows]) for index in range(site.results)]


@rule("Optional")
def optional(
    x: Tensor | TensorList | None = None, *, site: Site, type: ir.TypeAndShape | None = None
) -> Maybe:
    is_present = site.builder.constant(x is not None, BOOL)
    if x is None and type and isinstance(type.type, ir.TensorType) and type.shape is not None:
        unknown = site.builder.opaque(0)
        dims = [dim if isinstance(dim, int) and dim >= 0 else unknown for dim in type.shape]
        x = site.builder.constant(0, type.type.dtype).broadcast(dims)
    return Maybe(is_present, x)


@rule("OptionalHasElement")
def optional_has_element(x: Value | None = None, *, site: Site) -> Tensor:
    return x.is_present if isinstance(x, Maybe) else site.builder.constant(x is not None, BOOL)


@rule("OptionalGetElement")
def optional_get_element(x: Value) -> Value:
    if not isinstance(x, Maybe):
        return x
    if x.element is None:
        raise Unsupported("the optional is empty")
    x.is_present.require("the optional is empty")
    return x.element


def _place(sequence: TensorList, position: Tensor, *, past_the_end: bool = False) -> Dim:
    length = sequence.length
    last = length if past_the_end else length - 1
    place = position.cast(INT64).checked(-length, last, "a position is out of range").item()
    return sizes.select(sizes.less(place, 0), place + length, place)


def _cut(sequence: TensorList, place: Dim) -> tuple[list[Run], list[Run]]:
    """Returns the runs before a place, and those from it on."""
    before, after = list[Run](), list[Run]()
    for run in sequence.runs:
        count = sizes.clamp(place, 0, run.count)
        before.append(run.part(0, count))
        after.append(run.part(count, run.count - count))
        place -= run.count
    return before, after
