"""The value that rules compute with."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOAT, FLOATS_16, INT64, Array, neutral
from lowering.common.errors import Invalid, Unsupported
from lowering.core import folding, limits, low_precision, sizes, sums
from lowering.core.sizes import Dim, Shape, Size

if TYPE_CHECKING:
    from lowering.core.builder import Builder, Window

Operand: TypeAlias = "Tensor | float | Size"
Axes: TypeAlias = int | Iterable[int] | None

_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "div": 1, "and": 1, "or": 0}
COMPARISONS = frozenset({"eq", "ne", "lt", "le"})


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.apply(name)


def _binary(name: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda x, other: x.apply(name, other)


def _swapped(name: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda x, other: x.lift(other).apply(name, x)


def _reduction(combine: str) -> Callable[..., Tensor]:
    return lambda x, axes=None, keepdims=False: x.reduce(combine, axes, keepdims)


class Tensor:
    """An ONNX element type, a shape, and either the elements or the dialect's handle to them.

    The ONNX type is kept because MLIR's integers have no sign. A Python number or a `Size` that
    meets a tensor takes its type; two tensors must have the same.
    """

    __slots__ = ("builder", "dtype", "handle", "known", "shape")

    def __init__(
        self,
        builder: Builder,
        dtype: DataType,
        shape: Iterable[Dim],
        handle: Any = None,
        *,
        known: Array | None = None,
    ) -> None:
        self.builder = builder
        self.dtype = dtype
        self.shape: Shape = tuple(shape)
        limits.check_size(self.shape)
        self.handle = handle
        self.known = None if known is None else folding.settled(np.asarray(known), dtype)

    # What is known while lowering

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return sizes.product(self.shape)

    @property
    def constant(self) -> Array | None:
        """The elements, if they are few and all are numbers."""
        return None if self.known is None or self.known.dtype == object else self.known

    def axis(self, axis: int, extra: int = 0) -> int:
        """Count `axis` from the front, in a tensor with `extra` more axes."""
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise Invalid(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, axes: Axes) -> list[int]:
        """Sorted and counted from the front. None means all."""
        listed = range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes
        return sorted({self.axis(axis) for axis in listed})

    def sizes(self) -> list[Dim]:
        """The elements as scalars. Only their number must be known now."""
        flat = (self if self.dtype == BOOL else self.cast(INT64)).reshape([self.size])
        if flat.known is not None:
            return list(folding.symbolic(flat.known))
        if not isinstance(self.size, int):
            raise Unsupported("the length of an operand that decides a rank is not static")
        if self.size > limits.MAX_LISTED_SIZES:
            raise Unsupported(
                f"{self.size:,} sizes are over the limit of {limits.MAX_LISTED_SIZES:,}"
            )
        return [self.builder.item(flat.at(0, i)) for i in range(self.size)]

    def item(self) -> Dim:
        return self.reshape([]).sizes()[0]

    def require(self, message: str) -> None:
        """Refuse now, or stop at run time, unless every element of this mask is true."""
        self.builder.require(self.min().item(), message)

    def within(self, low: Dim, high: Dim) -> Tensor:
        """The same integers, which the rule knows to lie within these bounds."""
        return self.builder.assume(self, low, high)

    def checked(self, low: Dim, high: Dim, message: str) -> Tensor:
        """The same integers, which are required to lie within these bounds."""
        x = self.builder.assume(self, low, high, message)
        ((x >= low) & (x <= high)).require(message)
        return x

    # Arithmetic

    def lift(self, operand: Operand) -> Tensor:
        """A number as a tensor of this type."""
        return (
            operand if isinstance(operand, Tensor) else self.builder.constant(operand, self.dtype)
        )

    def apply(self, name: str, *others: Operand) -> Tensor:
        """An elementwise operation, with broadcasting.

        Any number: add sub mul div rem min max neg abs eq ne lt le. Integer div and rem truncate.
        Integers and bools: and or xor not; integers: shl shr, by less than the width.
        Floats: floor ceil round sqrt exp expm1 log log1p erf, the circular and hyperbolic
        functions and their inverses, and pow of a base that is not negative.
        """
        operands = [self, *map(self.lift, others)]
        _require_one_type(operands)
        if (unchanged := _unchanged_operand(name, operands)) is not None:
            return unchanged.broadcast(broadcast_shape(operands))
        return self._elementwise(name, operands, BOOL if name in COMPARISONS else self.dtype)

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("add", "sub", "mul", "div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(_swapped, ("add", "sub", "mul", "div"))
    __and__, __or__, __xor__ = map(_binary, ("and", "or", "xor"))
    __lshift__, __rshift__ = map(_binary, ("shl", "shr"))
    __lt__, __le__, eq, ne = map(_binary, ("lt", "le", "eq", "ne"))
    __gt__, __ge__ = map(_swapped, ("lt", "le"))
    minimum, maximum = map(_binary, ("min", "max"))
    __neg__, __invert__, abs, floor, ceil = map(_unary, ("neg", "not", "abs", "floor", "ceil"))
    sqrt, exp, log, tanh, erf = map(_unary, ("sqrt", "exp", "log", "tanh", "erf"))

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no truth value while lowering")

    def where(self, then: Operand, otherwise: Operand) -> Tensor:
        """Choose by this mask. At least one of the choices is a tensor."""
        typed = then if isinstance(then, Tensor) else otherwise
        assert isinstance(typed, Tensor)
        choices = [typed.lift(then), typed.lift(otherwise)]
        _require_one_type(choices)
        if (mask := self.constant) is not None and (mask.all() or not mask.any()):
            return choices[not mask.all()].broadcast(broadcast_shape([self, *choices]))
        return self._elementwise("select", [self, *choices], typed.dtype)

    def cast(self, dtype: DataType) -> Tensor:
        self.builder.check_type(dtype)
        if low_precision.converts(self.dtype, dtype):
            return low_precision.cast(self, dtype)
        return self if dtype == self.dtype else self._elementwise("cast", [self], dtype)

    def bitcast(self, dtype: DataType) -> Tensor:
        """The same bytes as another type of that many bytes. Neither is bool."""
        self.builder.check_type(dtype)
        assert BOOL not in (self.dtype, dtype)
        assert self.dtype.numpy().itemsize == dtype.numpy().itemsize
        return self if dtype == self.dtype else self._elementwise("bitcast", [self], dtype)

    def widened(self) -> Tensor:
        """A 16-bit float as float, so that a chain of operations rounds only once."""
        return self.cast(FLOAT) if self.dtype in FLOATS_16 else self

    def reduce(self, combine: str, axes: Axes = None, keepdims: bool = False) -> Tensor:
        """Combine along `axes` with add, mul, max or min."""
        listed = self.axes(axes)
        if not listed:
            return self
        if units := [axis for axis in listed if self.shape[axis] == 1]:
            result = self.reduce(combine, set(listed) - set(units), keepdims=True)
            return result if keepdims else result.squeeze(listed)
        x = self.widened() if combine in ("add", "mul") else self
        shape = tuple(dim for axis, dim in enumerate(x.shape) if axis not in listed)
        if x.known is not None and x.dtype in (INT64, BOOL):
            rows = np.moveaxis(x.known, listed, range(len(listed))).reshape(
                -1 if x.size else 0, *shape
            )
            terms = deque([x.lift(neutral(combine, x.dtype)).broadcast(shape)])
            terms.extend(x._known(rows[row, ...]) for row in range(len(rows)))
            while len(terms) > 1:  # In pairs, or run-time sizes would nest past Python's stack.
                terms.append(terms.popleft().apply(combine, terms.popleft()))
            [result] = terms
        else:
            result = sums.total(x, listed) if combine == "add" else x.reduced(combine, listed)
            result = result.cast(self.dtype)
        return result.unsqueeze(listed) if keepdims else result

    def reduced(self, combine: str, axes: Sequence[int]) -> Tensor:
        """One reduction of the dialect, however long. Rules use `reduce`."""
        if not axes:
            return self
        shape = tuple(dim for axis, dim in enumerate(self.shape) if axis not in axes)
        return self._like(shape, self.builder.reduce(combine, self, axes, shape))

    sum, prod, max, min = map(_reduction, ("add", "mul", "max", "min"))

    def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        count = sizes.product(self.shape[axis] for axis in self.axes(axes))
        return self.reduce("add", axes, keepdims) / count

    def __matmul__(self, other: Tensor) -> Tensor:
        """As NumPy's matmul."""
        return self.dot(other).cast(self.dtype)

    def dot(self, other: Tensor) -> Tensor:
        """Returns `self @ other` in its accumulator's type, which for 16-bit floats is float."""
        _require_one_type([self, other])
        return batched(self.widened(), other.widened(), sums.matmul)

    def multiplied(self, other: Tensor) -> Tensor:
        """One matrix product of the dialect, however deep. Rules use `@`."""
        shape = (*self.shape[:-1], other.shape[-1])
        return self._like(shape, self.builder.matmul(self, other, shape))

    def convolve(
        self, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        """Convolve an image that is already padded. Channels come first in both operands."""
        return sums.convolve(self, weights, window, groups, bias)

    # Layout

    def broadcast(self, shape: Iterable[Dim]) -> Tensor:
        """Repeat along new leading axes and along axes of size 1."""
        shape = tuple(shape)
        if shape == self.shape:
            return self
        limits.check_size(shape)
        if len(shape) < self.rank:
            raise Invalid(f"rank {self.rank} does not broadcast to rank {len(shape)}")
        for own, wanted in zip(reversed(self.shape), reversed(shape), strict=False):
            _require_broadcast(self.builder, own, wanted)
        if self.known is not None and (static := _foldable(shape)) is not None:
            return self._known(np.broadcast_to(self.known, static))
        return self._like(shape, self.builder.broadcast(self, shape))

    def reshape(self, shape: Iterable[Dim]) -> Tensor:
        shape = tuple(shape)
        if shape == self.shape:
            return self
        fits = sizes.equal(self.size, sizes.product(shape))
        self.builder.require(fits, "the new shape has another number of elements")
        if self.known is not None and (static := _foldable(shape)) is not None:
            return self._known(self.known.reshape(static))
        return self._like(shape, self.builder.reshape(self, shape))

    def unsqueeze(self, axes: Iterable[int]) -> Tensor:
        """Add axes of size 1, at these places in the result."""
        listed, shape = list(axes), list(self.shape)
        for axis in sorted(self.axis(axis, len(listed)) for axis in listed):
            shape.insert(axis, 1)
        return self.reshape(shape)

    def squeeze(self, axes: Axes) -> Tensor:
        listed = self.axes(axes)
        for axis in listed:
            self.builder.require(sizes.equal(self.shape[axis], 1), "a squeezed axis is not 1")
        return self.reshape(dim for axis, dim in enumerate(self.shape) if axis not in listed)

    def along(self, axis: int, rank: int) -> Tensor:
        """With axes of size 1 around it, so that its first axis is `axis` of `rank`."""
        return self.reshape([*[1] * axis, *self.shape, *[1] * (rank - axis - self.rank)])

    def positions(self, axis: int) -> Tensor:
        """Each element's index along `axis`, in a shape that broadcasts to this one's."""
        axis = self.axis(axis)
        return self.builder.arange(self.shape[axis]).along(axis, self.rank)

    def transpose(self, order: Iterable[int]) -> Tensor:
        order = [self.axis(axis) for axis in order]
        if sorted(order) != list(range(self.rank)):
            raise Invalid(f"{order} is not an order of {self.rank} axes")
        if self.known is not None:
            return self._known(self.known.transpose(order))
        shape = tuple(self.shape[axis] for axis in order)
        moved = [axis for axis in order if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(shape)
        return self._like(shape, self.builder.transpose(self, order, shape))

    def moveaxis(self, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), source)
        return self.transpose(order)

    def slice(self, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Tensor:
        """`count` elements along `axis`, all within bounds."""
        axis = self.axis(axis)
        if (start, count, step) == (0, self.shape[axis], 1):
            return self
        if self.shape[axis] == 0 and isinstance(count, int):
            # Only the body of a loop that never runs reads an element of nothing.
            return self.lift(0).broadcast(_replaced(self.shape, axis, count))
        if self.known is not None or not isinstance(step, int) or step < 0:
            return self.take(axis, self.builder.arange(count) * step + start)
        starts, steps = _replaced((0,) * self.rank, axis, start), [1] * self.rank
        steps[axis] = 1 if count in (0, 1) else step
        shape = _replaced(self.shape, axis, count)
        return self._like(shape, self.builder.slice(self, starts, steps, shape))

    def at(self, axis: int, index: Dim) -> Tensor:
        """One slice, without its axis."""
        return self.slice(axis, index, 1).squeeze(axis)

    def flip(self, axis: int) -> Tensor:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def pad(self, before: Iterable[Dim], after: Iterable[Dim], fill: Operand = 0) -> Tensor:
        """Add elements at both ends of each axis. No amount is negative."""
        low, high = tuple(before), tuple(after)
        shape = tuple(a + dim + b for a, dim, b in zip(low, self.shape, high, strict=True))
        if shape == self.shape:
            return self
        limits.check_size(shape)
        return self._like(shape, self.builder.pad(self, low, high, self.lift(fill), shape))

    def gather(self, indices: Mapping[int, Tensor]) -> Tensor:
        """NumPy's take_along_axis, on several axes at once.

        Each index tensor is int64, within bounds, and of this rank. They broadcast with each
        other, and with this tensor's other axes.
        """
        kept = tuple(1 if axis in indices else dim for axis, dim in enumerate(self.shape))
        shape = broadcast_dims(self.builder, [kept, *(i.shape for i in indices.values())])
        if self.known is not None and _foldable(shape) is not None:
            grid = [
                (indices[axis] if axis in indices else self.positions(axis)).constant
                for axis in range(self.rank)
            ]
            if all(index is not None for index in grid):
                return self._known(self.known[tuple(grid)])
        return self._like(shape, self.builder.gather(self, indices, shape))

    def take(self, axis: int, indices: Tensor) -> Tensor:
        """NumPy's take. The indices are int64 and within bounds."""
        axis = self.axis(axis)
        if indices.rank == 0:
            return self.take(axis, indices.unsqueeze([0])).squeeze(axis)
        spread = self.unsqueeze(range(axis + 1, axis + indices.rank))
        return spread.gather({axis: indices.along(axis, spread.rank)})

    def scatter(self, indices: Sequence[Tensor], updates: Tensor, combine: str = "none") -> Tensor:
        """A copy with each update, in order, put or combined at its place.

        There is one index tensor for each axis: int64, within bounds, and broadcasting to the
        shape of `updates`.
        """
        _require_one_type([self, updates])
        spread = [index.broadcast(updates.shape) for index in indices]
        return self._like(self.shape, self.builder.scatter(self, spread, updates, combine))

    def _elementwise(self, name: str, operands: Sequence[Tensor], dtype: DataType) -> Tensor:
        shape = broadcast_shape(operands)
        known = [operand.known for operand in operands if operand.known is not None]
        if len(known) == len(operands) and _foldable(shape) is not None:
            if (folded := folding.elementwise(name, known, dtype)) is not None:
                return Tensor(self.builder, dtype, shape, known=folded)
        handle = self.builder.elementwise(name, operands, dtype, shape)
        return Tensor(self.builder, dtype, shape, handle)

    def _like(self, shape: Shape, handle: object) -> Tensor:
        return Tensor(self.builder, self.dtype, shape, handle)

    def _known(self, array: Array) -> Tensor:
        return Tensor(self.builder, self.dtype, np.shape(array), known=array)


Multiply: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def batched(a: Tensor, b: Tensor, multiply: Multiply) -> Tensor:
    """NumPy's matmul. `multiply` gets two matrices, or two batches of as many."""
    if not (a.rank and b.rank):
        raise Invalid("a matrix product of a scalar")
    if a.rank == 1:
        return batched(a.unsqueeze([0]), b, multiply).squeeze([-2 if b.rank > 1 else -1])
    if b.rank == 1:
        return batched(a, b.unsqueeze([1]), multiply).squeeze([-1])
    (*left, rows, inner), (*right, depth, columns) = a.shape, b.shape
    a.builder.require(sizes.equal(inner, depth), "the inner dimensions differ")
    batch = broadcast_dims(a.builder, [tuple(left), tuple(right)])
    may_share = len(left) == len(right) > 0 and batch[0] not in (left[0], right[0])
    if sizes.product(right) == 1:  # One large product, not a copy of the weights for each row.
        a, b = a.reshape([sizes.product(left) * rows, inner]), b.reshape([depth, columns])
    elif may_share and not a.builder.packs_factors:
        return _shared_by_rows(a.broadcast([*batch, rows, inner]), b, multiply)
    else:
        a = a.broadcast([*batch, rows, inner]).reshape([sizes.product(batch), rows, inner])
        b = b.broadcast([*batch, depth, columns]).reshape([sizes.product(batch), depth, columns])
    return multiply(a, b).reshape([*batch, rows, columns])


def _shared_by_rows(a: Tensor, b: Tensor, multiply: Multiply) -> Tensor:
    """Returns the product, where the first axis of `b` is that of `a`, or turns out to be 1.

    A broadcast would copy `b`, which may be a large cache, in either case. Here the matrices of `a`
    that meet one of `b` become the rows of one matrix.
    """
    (batch, *middle, rows, inner), (own, *_, columns) = a.shape, b.shape
    sharing = sizes.select(sizes.equal(own, 1), batch, 1)
    grouped = a.reshape([own, sharing, *middle, rows, inner]).moveaxis(1, -3)
    y = batched(grouped.reshape([own, *middle, sharing * rows, inner]), b, multiply)
    y = y.reshape([own, *middle, sharing, rows, columns]).moveaxis(-3, 1)
    return y.reshape([batch, *middle, rows, columns])


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    axis = first.axis(axis)
    _require_one_type(parts)
    if any(part.rank != first.rank for part in parts):
        raise Invalid("the operands differ in rank")
    # ONNX Runtime lets an empty operand have any shape.
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    first = parts[0]
    if len(parts) == 1:
        return first
    columns = enumerate(zip(*(part.shape for part in parts), strict=True))
    shape = tuple((sizes.total if i == axis else sizes.plainest)(dims) for i, dims in columns)
    widened = [tuple(_replaced(part.shape, axis, shape[axis])) for part in parts]
    # An operand that is never empty settles the shape, so that another may be empty at run time.
    is_settled = any(
        own == shape and sizes.bounds(part.shape[axis])[0] > 0
        for part, own in zip(parts, widened, strict=True)
    )
    for part, own in zip(parts, widened, strict=True):
        for fits in map(sizes.equal, own, shape):
            if is_settled and fits != 1:
                fits = sizes.either(fits, sizes.equal(part.shape[axis], 0))
            first.builder.require(fits, "the operands differ in shape")
    known = [part.known for part in parts if part.known is not None]
    if len(known) == len(parts) and _foldable(shape) is not None:
        is_symbolic = any(array.dtype == object for array in known)
        return first._known(
            np.concatenate([*map(folding.symbolic, known)] if is_symbolic else known, axis)
        )
    return first._like(shape, first.builder.concat(parts, axis, shape))


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([part.unsqueeze([axis]) for part in parts], axis)


def broadcast_shape(tensors: Sequence[Tensor]) -> Shape:
    """The shape that all broadcast to."""
    return broadcast_dims(tensors[0].builder, [tensor.shape for tensor in tensors])


def broadcast_dims(builder: Builder, shapes: Sequence[Shape]) -> Shape:
    """The shape that all of these shapes broadcast to."""
    if len(distinct := {shape: None for shape in shapes if shape}) <= 1:
        return next(iter(distinct), ())
    rank = max(map(len, distinct))
    result = []
    for dims in zip(*((1,) * (rank - len(shape)) + shape for shape in distinct), strict=True):
        result.append(sizes.broadcast(dims))
        for dim in dims:
            _require_broadcast(builder, dim, result[-1])
    limits.check_size(tuple(result))
    return tuple(result)


def _require_broadcast(builder: Builder, own: Dim, wanted: Dim) -> None:
    if own not in (1, wanted):
        fits = sizes.either(sizes.equal(own, 1), sizes.equal(own, wanted))
        builder.require(fits, "the shapes do not broadcast")


def _unchanged_operand(name: str, operands: Sequence[Tensor]) -> Tensor | None:
    """The x of x * 1, x + 0 and the like. For floats, -0.0 + 0 is not x."""
    dtype = operands[0].dtype
    identity = _IDENTITIES.get(name) if dtype == BOOL or name not in ("and", "or") else None
    if identity is None or (identity == 0 and dtype.is_floating_point()):
        return None
    for x, other in (operands, operands[::-1])[: 1 if name in ("sub", "div") else 2]:
        if other.constant is not None and other.size == 1 and other.constant.item() == identity:
            return x
    return None


def _require_one_type(operands: Sequence[Tensor]) -> None:
    if any(operand.dtype != operands[0].dtype for operand in operands):
        names = " and ".join(dict.fromkeys(operand.dtype.name.lower() for operand in operands))
        raise Unsupported(f"operands are {names}, and lowering never promotes")


def _foldable(shape: Shape) -> tuple[int, ...] | None:
    """The shape, if it is static and small."""
    static = tuple(dim for dim in shape if isinstance(dim, int))
    is_small = len(static) == len(shape) and math.prod(static) <= folding.MAX_ELEMENTS
    return static if is_small else None


def _replaced(shape: Shape, axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])
