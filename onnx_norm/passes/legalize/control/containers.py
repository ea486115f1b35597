"""Sequences and optionals as plain tensors.

A sequence whose length and positions are static is a `Listed`, and costs nothing. Any other is a
`Padded`: an operator on it takes a few nodes for each axis, and its memory is its length times its
greatest size on each axis.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT64
from onnx_norm.decompositions.standard._axes import moved
from onnx_norm.passes.legalize.control._tensors import number, padded, zeros
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.expr import Expr, Size, op

# The sizes that all of a sequence's tensors share, and None for the others.
Dims: TypeAlias = list[int | None]


class Unresolved(Exception):
    """Tensors cannot stand for this. The message follows "and"."""


@dataclass(frozen=True, eq=False)
class Listed:
    dtype: DataType
    tensors: Sequence[Expr]

    def on(self, b: NodeBuilder) -> Listed:
        return Listed(self.dtype, [Expr(b, x.value) for x in self.tensors])

    def padded(self) -> Padded:
        if not self.tensors:
            raise Unresolved("it reads a sequence that is always empty")
        return joined([Padded(x.unsqueeze(0)) for x in map(ranked, self.tensors)])

    def concat(self, axis: int, new_axis: int) -> Expr:
        if not self.tensors:
            raise Unresolved("it joins a sequence that is always empty")
        return op.Concat(*(x.unsqueeze(axis) if new_axis else x for x in self.tensors), axis=axis)


@dataclass(frozen=True, eq=False)
class Padded:
    """The tensors along a new first axis, each in the corner of its row.

    `sizes` has, for each of their axes on which they may not fill the row, every tensor's size.
    """

    rows: Expr
    sizes: Mapping[int, Expr] = field(default_factory=dict)

    @property
    def dtype(self) -> DataType:
        return self.rows.dtype

    @property
    def length(self) -> Expr:
        return self.rows.index(self.rows.size(0))

    @property
    def dims(self) -> Dims:
        return [None if i in self.sizes else n for i, n in enumerate((self.rows.dims or [])[1:])]

    def on(self, b: NodeBuilder) -> Padded:
        return Padded(
            Expr(b, self.rows.value), {a: Expr(b, x.value) for a, x in self.sizes.items()}
        )

    def padded(self) -> Padded:
        return self

    def sizes_on(self, axis: int) -> Expr:
        if axis in self.sizes:
            return self.sizes[axis]
        return op.Expand(
            self.rows.index(self.rows.size(1 + axis)), self.rows.vector(self.rows.size(0))
        )

    def at(self, position: Expr) -> Expr:
        x = self.rows.at(0, position)
        for axis, sizes in self.sizes.items():
            x = x.slice(axis, 0, sizes.at(0, position))
        return x

    def inserted(self, x: Expr, position: Expr | None) -> Padded:
        longer = joined([self, Padded(ranked(x).unsqueeze(0))])
        if position is None:
            return longer
        place, new = self._from_front(position), x.arange(longer.rows.size(0))
        return longer._taken(new.eq(place).where(self.length, new - (new > place).cast(INT64)))

    def erased(self, position: Expr) -> Padded:
        new = position.arange(self.length - 1)
        return self._taken((new < self._from_front(position)).where(new, new + 1))

    def concat(self, axis: int, new_axis: int) -> Expr:
        rows, axis = self.rows, axis % (self.rows.rank - 1 + new_axis)
        for other, sizes in self.sizes.items():
            if new_axis or other != axis:  # The tensors must agree there.
                rows = rows.slice(1 + other, 0, sizes.at(0, 0))
        rows = moved(rows, 0, axis)
        if new_axis:
            return rows
        shape = rows.leading_sizes(rows.rank)
        count, width = shape[axis : axis + 2]
        whole = rows.reshape_to(*shape[:axis], count * width, *shape[axis + 2 :])
        dims = self.dims
        dims[axis] = total if isinstance(total := count * width, int) else None
        whole.known_as(ir.Shape(dims))
        if axis not in self.sizes:
            return whole
        is_filled = rows.arange(width) < self.sizes[axis].unsqueeze(1)
        return op.Compress(whole, is_filled.reshape(-1), axis=axis)

    def _from_front(self, position: Expr) -> Expr:
        return (position < 0).where(position + self.length, position)

    def _taken(self, positions: Expr) -> Padded:
        sizes = {axis: op.Gather(each, positions) for axis, each in self.sizes.items()}
        return Padded(op.Gather(self.rows, positions), sizes)


TensorList: TypeAlias = Listed | Padded


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional. `element` is None if it is always empty, and a stand-in whenever it is."""

    is_present: Expr
    element: Expr | TensorList | None


Held: TypeAlias = Expr | TensorList | Maybe


def on(b: NodeBuilder, held: Held) -> Held:
    """Returns the same, for computing with in another place."""
    if isinstance(held, Maybe):
        element = None if held.element is None else on(b, held.element)
        assert not isinstance(element, Maybe)
        return Maybe(Expr(b, held.is_present.value), element)
    return Expr(b, held.value) if isinstance(held, Expr) else held.on(b)


def ranked(x: Expr) -> Expr:
    if x.rank < 0:
        x.builder.facts.forget_shapes()  # It may come from a sequence that has since gone.
    if x.rank < 0:
        raise Unresolved("the rank of a tensor in a sequence is not known")
    return x


def common_dims(every: Iterable[Sequence[int | None] | None]) -> Dims:
    known = [dims for dims in every if dims is not None]
    if not known:
        raise Unresolved("the rank of a sequence's tensors is not known")
    if len({*map(len, known)}) > 1:
        raise Unresolved("tensors of different ranks share a place that is chosen at run time")
    return [sizes[0] if len({*sizes}) == 1 else None for sizes in zip(*known, strict=True)]


def joined(parts: Sequence[Padded]) -> Padded:
    """Returns the tensors of them all, in order."""
    if len(parts) == 1:
        return parts[0]
    _refuse_strings(parts[0].dtype)
    sizes, most = dict[int, Expr](), dict[int, Size]()
    for axis, size in enumerate(common_dims(part.dims for part in parts)):
        if size is None and not _have_one_name(parts, axis):
            sizes[axis] = op.Concat(*(part.sizes_on(axis) for part in parts), axis=0)
            most[1 + axis] = functools.reduce(_greater, (x.rows.size(1 + axis) for x in parts))
    return Padded(op.Concat(*(padded(part.rows, most) for part in parts), axis=0), sizes)


def cut(x: Expr, axis: int, sizes: Expr, width: Size) -> Padded:
    """Returns consecutive parts of an axis, none of which is larger than `width`."""
    starts = op.CumSum(sizes, x.index(0), exclusive=1)
    places = (starts.unsqueeze(1) + x.arange(width)).minimum(x.index(x.size(axis) - 1))
    return Padded(moved(op.Gather(x, places, axis=axis), axis, 0), {axis: sizes})


def _refuse_strings(dtype: DataType) -> None:
    if dtype == DataType.STRING:
        raise Unresolved("strings cannot be padded with zeros")


def _have_one_name(parts: Sequence[Padded], axis: int) -> bool:
    shapes = [part.rows.builder.facts.shape_apart(part.rows.value) for part in parts]
    names = {shape[1 + axis] if shape else ir.SymbolicDim(None) for shape in shapes}
    is_filled = not any(axis in part.sizes for part in parts)
    return is_filled and len(names) == 1 and ir.SymbolicDim(None) not in names


def _greater(a: Size, b: Size) -> Size:
    if isinstance(a, int):
        return max(a, b) if isinstance(b, int) else b.maximum(a)
    return a.maximum(b)


class Layout(NamedTuple):
    """The tensors in which a value crosses the edge of a subgraph, on every way there."""

    dtype: DataType
    # Of a tensor, or of a sequence's tensors. A `Listed` has none.
    dims: Dims | None
    is_sequence: bool
    is_optional: bool = False
    # Of a sequence that stays a `Listed`.
    length: int = 0

    def flattened(self, b: NodeBuilder, held: Held) -> list[Expr]:
        """An optional and its element can stand for each other."""
        maybe = held if isinstance(held, Maybe) else Maybe(number(b, 1, BOOL), held)
        flag, x = [maybe.is_present] * self.is_optional, maybe.element
        if isinstance(x, Expr):
            return [*flag, x]
        if self.dims is None:
            return [*flag, *(x.tensors if isinstance(x, Listed) else ())]
        _refuse_strings(self.dtype)
        if not self.is_sequence:
            return [*flag, zeros(b, self.dtype, [1 if n is None else n for n in self.dims])]
        if x is None or (isinstance(x, Listed) and not x.tensors):
            x = Padded(zeros(b, self.dtype, [0, *(n or 0 for n in self.dims)]))
        rows = x.padded()
        common_dims([self.dims, rows.dims])
        return [*flag, rows.rows, *map(rows.sizes_on, self._open_axes)]

    def rebuilt(self, tensors: Iterator[Expr]) -> Held:
        if self.is_optional:
            is_present, element = next(tensors), self._replace(is_optional=False).rebuilt(tensors)
            assert not isinstance(element, Maybe)
            return Maybe(is_present, element)
        if not self.is_sequence:
            return next(tensors)
        if self.dims is None:
            return Listed(self.dtype, [next(tensors) for _ in range(self.length)])
        return Padded(next(tensors), {axis: next(tensors) for axis in self._open_axes})

    def ports(self) -> list[tuple[str, DataType, ir.Shape]]:
        """Returns a suffix, a type and a shape for each tensor, if it is no `Listed`."""
        assert self.dims is not None
        flag = [("_present", BOOL, ir.Shape([]))] * self.is_optional
        if not self.is_sequence:
            return [*flag, ("", self.dtype, ir.Shape(self.dims))]
        sizes = [(f"_sizes_{axis}", INT64, ir.Shape([None])) for axis in self._open_axes]
        return [*flag, ("", self.dtype, ir.Shape([None, *self.dims])), *sizes]

    @property
    def _open_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.dims or ()) if size is None]


def dims_in(held: Held | None) -> list[Dims | None]:
    """Returns the sizes of the tensors that a value may hold."""
    if isinstance(held, Maybe):
        return dims_in(held.element)
    if isinstance(held, Listed):
        return [x.dims for x in held.tensors]
    return [] if held is None else [held.dims]
