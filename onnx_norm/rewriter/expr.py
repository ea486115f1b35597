"""Writing a rewrite as a formula: `1 / (1 + op.Exp(-x))` inserts four nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy.typing as npt
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOAT, FLOATS_16, INT64, Array, element_type
from onnx_norm.analysis.size_rules import rank_only
from onnx_norm.rewriter.builder import Build, NodeBuilder
from onnx_norm.targets.guards import mark_guarded
from onnx_norm.targets.patterns import Pattern

Operand: TypeAlias = "Expr | float"
# A dimension: a number if it is static, and else an int64 scalar.
Size: TypeAlias = "Expr | int"
Formula: TypeAlias = Callable[..., "Expr | Sequence[Expr | None]"]


class _Operators:
    """`op.Add(x, 1)` or `op["Add"](x, 1)` inserts a standard operator with one result.

    A number takes the type of the last operand that is an `Expr`. A keyword is an attribute or an
    operand, whichever the model's opset makes it.
    """

    def __getitem__(self, op_type: str) -> Callable[..., Expr]:
        return lambda *operands, **keywords: results(op_type, 1, *operands, **keywords)[0]

    def __getattr__(self, op_type: str) -> Callable[..., Expr]:
        return self[op_type]


op = _Operators()


def results(op_type: str, count: int, *operands: Operand | None, **keywords: Any) -> list[Expr]:
    """As `op`, for an operator with `count` results."""
    last = [x for x in operands if isinstance(x, Expr)][-1]
    inputs = [_plain(last.constant(x) if isinstance(x, int | float) else x) for x in operands]
    while inputs[-1] is None:  # OpenVINO does not load an empty name at the end.
        inputs.pop()
    arguments = {name: _plain(given) for name, given in keywords.items()}
    return [Expr(last.builder, y) for y in last.builder.ops(op_type, inputs, arguments, count)]


def _unary(op_type: str) -> Callable[[Expr], Expr]:
    return lambda x: op[op_type](x)


def _binary(op_type: str, *, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    return lambda x, y: op[op_type](y, x) if reflected else op[op_type](x, y)


@dataclass(frozen=True, eq=False)
class Expr:
    """A value, and the place where computing with it inserts nodes."""

    builder: NodeBuilder
    value: ir.Value

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    # Only for integers that are not negative.
    __floordiv__, __rfloordiv__ = _binary("Div"), _binary("Div", reflected=True)
    __matmul__ = _binary("MatMul")
    __lt__, __gt__ = _binary("Less"), _binary("Greater")
    __and__, __or__ = _binary("And"), _binary("Or")
    # With `where`, these are what the formulas in `lowering.common.formulas` call.
    eq, minimum, maximum = _binary("Equal"), _binary("Min"), _binary("Max")
    sqrt, exp, log, erf = _unary("Sqrt"), _unary("Exp"), _unary("Log"), _unary("Erf")

    def where(self, then: Operand, otherwise: Operand) -> Expr:
        """Chooses by this mask. At least one of the choices is an `Expr`."""
        return op.Where(self, then, otherwise)

    def __neg__(self) -> Expr:
        return op.Neg(self)

    def __abs__(self) -> Expr:
        return op.Abs(self)

    def __invert__(self) -> Expr:
        return op.Not(self)

    def __bool__(self) -> bool:
        raise TypeError("an Expr has no value until the model runs; use op.Where")

    @property
    def dtype(self) -> DataType:
        dtype = element_type(self.value)
        assert dtype is not None
        return dtype

    @property
    def dims(self) -> list[int | None] | None:
        return self.builder.facts.dims(self.value)

    @property
    def shape(self) -> ir.Shape | None:
        """As `dims`, with the names of dynamic sizes."""
        shape = self.builder.facts.shape(self.value)
        return rank_only(self.value.shape) if shape is None else shape

    def known_as(self, shape: ir.Shape | None) -> Expr:
        """States the shape of a new value, where inference cannot tell."""
        if shape is not None:
            self.value.shape = shape.copy()
        self.builder.facts.promise(self.value, shape)
        return self

    @property
    def rank(self) -> int:
        """-1 if it is not known."""
        return -1 if (dims := self.dims) is None else len(dims)

    @property
    def elements(self) -> Array | None:
        """If they are constant."""
        return self.builder.facts.constant(self.value)

    def sizes(self, axes: Sequence[int]) -> list[Expr]:
        """Some of its dimensions, as scalars."""
        dims = self.dims
        if dims is not None and all(dims[axis] is not None for axis in axes):
            return [self.constant(dims[axis] or 0, INT64) for axis in axes]
        shape = op.Shape(self)
        return [op.Gather(shape, axis) for axis in axes]

    def size(self, axis: int) -> Size:
        dims = self.dims
        known = None
        if dims is not None and -len(dims) <= axis < len(dims):
            # onnx-mlir crashes on a negative index into a shape.
            known, axis = dims[axis], axis % len(dims)
        return op.Gather(op.Shape(self), axis) if known is None else known

    def leading_sizes(self, count: int) -> list[Size]:
        """Its first dimensions. A negative count leaves out so many of the last."""
        return [self.size(axis) for axis in range(self.rank)[:count]]

    def index(self, size: Size) -> Expr:
        """A size as an `Expr`, even if it is static."""
        return size if isinstance(size, Expr) else self.constant(size, INT64)

    def arange(self, size: Size) -> Expr:
        return op.Range(0, self.index(size), 1)

    def vector(self, *sizes: Size) -> Expr:
        """The sizes as a shape."""
        if static := [size for size in sizes if isinstance(size, int)]:
            if len(static) == len(sizes):
                return self.constant(static, INT64)
        parts = [x.unsqueeze(0) if isinstance(x, Expr) else self.vector(x) for x in sizes]
        return op.Concat(*parts, axis=0) if parts else self.constant([], INT64)

    def reshape(self, *sizes: Size) -> Expr:
        """As in Reshape, a 0 keeps that dimension and a -1 takes the rest."""
        return op.Reshape(self, self.vector(*sizes))

    def reshape_to(self, *sizes: Size) -> Expr:
        """Here a 0 is a size."""
        may_be_empty = any(isinstance(size, Expr) or not size for size in sizes)
        return Expr(
            self.builder, self.builder.reshape(self.value, self.vector(*sizes).value, may_be_empty)
        )

    def unsqueeze(self, *axes: int) -> Expr:
        return op.Unsqueeze(self, axes=axes)

    def transpose(self, *order: int) -> Expr:
        return op.Transpose(self, perm=order)

    def slice(self, axis: int, start: Size, end: Size) -> Expr:
        return op.Slice(self, self.vector(start), self.vector(end), axes=[axis])

    def at(self, axis: int, index: Size) -> Expr:
        """One slice, without its axis."""
        return op.Gather(self, self.index(index), axis=axis)

    def zeros(self, *sizes: Size) -> Expr:
        return op.Expand(self.constant(0), self.vector(*sizes))

    def widened(self) -> Expr:
        """A 16-bit float as float, so that a chain of operations rounds only once."""
        return self.cast(FLOAT) if self.dtype in FLOATS_16 else self

    def constant(self, elements: npt.ArrayLike, dtype: DataType | None = None) -> Expr:
        """By default in this value's type."""
        return Expr(self.builder, self.builder.constant(elements, dtype or self.dtype))

    def cast(self, dtype: DataType) -> Expr:
        return Expr(self.builder, self.builder.cast(self.value, dtype))

    def reshape_like(self, other: Expr) -> Expr:
        return Expr(self.builder, self.builder.reshape_like(self.value, other.value))


def loop(
    count: Expr,
    state: Sequence[Expr],
    step: Callable[..., Sequence[Expr]],
    *,
    is_done: Callable[..., Expr] | None = None,
) -> list[Expr]:
    """A Loop, which ends after `count` iterations or once `is_done(*state)`.

    `step(iteration, *state)` gives the next state, of the same shapes, and then any results that
    are to be stacked.
    """
    true = count.constant(True, BOOL)

    def turn(iteration: Expr, condition: Expr, *carried: Expr) -> list[Expr]:
        following = step(iteration, *carried)
        return [condition if is_done is None else ~is_done(*following[: len(state)]), *following]

    return while_loop(count, true, state, turn)


def while_loop(
    count: Expr,
    starts: Expr,
    state: Sequence[Expr],
    turn: Callable[..., Sequence[Expr]],
    shapes: Sequence[ir.Shape | None] | None = None,
) -> list[Expr]:
    """A Loop whose body has the inputs and the outputs of `turn`.

    The state keeps its shapes, unless `shapes` says what holds of it in every iteration.
    """
    b, carried = count.builder, [x.shape for x in state] if shapes is None else shapes
    formals = [Expr(b, ir.Value(type=ir.TensorType(x.dtype))) for x in (count, starts, *state)]
    for x, shape in zip(formals, [count.shape, starts.shape, *carried], strict=True):
        x.known_as(shape)
    graph = b.subgraph([x.value for x in formals], lambda: [y.value for y in turn(*formals)])
    found = results("Loop", len(graph.outputs) - 1, count, starts, *state, body=graph)
    if shapes is None:
        mark_guarded(b.nodes[-1], [Pattern.GROWING_STATE])
    for index, (y, inner) in enumerate(zip(found, graph.outputs[1:], strict=True)):
        y.value.type = inner.type
        if index < len(state):
            y.value.shape = formals[2 + index].value.shape
        elif inner.shape is not None:
            y.value.shape = ir.Shape([None, *inner.shape])
    return found


def branch(
    condition: Expr, then: Callable[[], Sequence[Expr]], otherwise: Callable[[], Sequence[Expr]]
) -> list[Expr]:
    """An If, which computes only one of the two."""
    b = condition.builder
    first = b.subgraph([], lambda: [y.value for y in then()])
    second = b.subgraph([], lambda: [y.value for y in otherwise()])
    found = results("If", len(first.outputs), condition, then_branch=first, else_branch=second)
    for y, inner in zip(found, first.outputs, strict=True):
        y.value.type, y.value.shape = inner.type, y.shape
    return found


def typed_results(found: Sequence[ir.Value], ends: Sequence[ir.Value]) -> Sequence[ir.Value]:
    """Gives the results of an If or a Loop the types of its subgraph's outputs."""
    for y, inner in zip(found, ends, strict=True):
        y.type = inner.type
    return found


def expressions(b: NodeBuilder, values: Sequence[ir.Value | None]) -> list[Expr | None]:
    return [None if value is None else Expr(b, value) for value in values]


def building(formula: Formula, *operands: ir.Value | None, **keywords: Any) -> Build:
    """The formula, on these operands, as what a `Rewrite` takes."""

    def build(b: NodeBuilder) -> list[ir.Value | None]:
        built = formula(*expressions(b, operands), **keywords)
        return [*map(_plain, [built] if isinstance(built, Expr) else built)]

    return build


def restated(node: ir.Node, **changed: Any) -> Build:
    """The node with other attributes, as what a `Rewrite` takes. None removes one."""
    return lambda b: b.ops(
        node.op_type, node.inputs, {**node.attributes, **changed}, len(node.outputs)
    )


def _plain(given: Any) -> Any:
    return given.value if isinstance(given, Expr) else given
