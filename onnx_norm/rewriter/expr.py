"""Writing a rewrite as a formula: `1 / (1 + op.Exp(-x))` inserts four nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy.typing as npt
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import INT64, Array, element_type
from onnx_norm.rewriter.builder import Build, Builder

Operand: TypeAlias = "Expr | float"
Formula: TypeAlias = Callable[..., "Expr | Sequence[Expr]"]


class _Operators:
    """`op.Add(x, 1)` or `op["Add"](x, 1)` inserts a standard operator with one result.

    A number takes the type of the last operand that is an `Expr`. A keyword is an attribute or an
    operand, whichever the model's opset makes it.
    """

    def __getitem__(self, op_type: str) -> Callable[..., Expr]:
        def insert(*operands: Operand | None, **keywords: Any) -> Expr:
            last = [x for x in operands if isinstance(x, Expr)][-1]
            inputs = [last.constant(x) if isinstance(x, int | float) else x for x in operands]
            arguments = {name: _plain(given) for name, given in keywords.items()}
            return Expr(last.builder, last.builder.op(op_type, *map(_plain, inputs), **arguments))

        return insert

    def __getattr__(self, op_type: str) -> Callable[..., Expr]:
        return self[op_type]


op = _Operators()


def _binary(op_type: str, *, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    return lambda x, y: op[op_type](y, x) if reflected else op[op_type](x, y)


@dataclass(frozen=True, eq=False)
class Expr:
    """A value, and the place where computing with it inserts nodes."""

    builder: Builder
    value: ir.Value

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __matmul__ = _binary("MatMul")
    __lt__, __gt__ = _binary("Less"), _binary("Greater")
    __and__, __or__ = _binary("And"), _binary("Or")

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

    def constant(self, elements: npt.ArrayLike, dtype: DataType | None = None) -> Expr:
        """By default in this value's type."""
        return Expr(self.builder, self.builder.constant(elements, dtype or self.dtype))

    def cast(self, dtype: DataType) -> Expr:
        return Expr(self.builder, self.builder.cast(self.value, dtype))

    def reshape_like(self, other: Expr) -> Expr:
        return Expr(self.builder, self.builder.reshape_like(self.value, other.value))


def expressions(b: Builder, values: Sequence[ir.Value | None]) -> list[Expr | None]:
    return [None if value is None else Expr(b, value) for value in values]


def building(formula: Formula, *operands: ir.Value | None, **keywords: Any) -> Build:
    """The formula, on these operands, as what a `Rewrite` takes."""

    def build(b: Builder) -> list[ir.Value]:
        results = formula(*expressions(b, operands), **keywords)
        return [result.value for result in ([results] if isinstance(results, Expr) else results)]

    return build


def _plain(given: Any) -> Any:
    return given.value if isinstance(given, Expr) else given
