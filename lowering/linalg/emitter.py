"""The tensor and index ops that the rest of the linalg back end is made of."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOATS, Array
from lowering.core import sizes
from lowering.core.scopes import Scoped
from lowering.core.sizes import Atom, Dim, Shape, Size
from lowering.core.weights import Weights
from lowering.mlir.bindings import Block, Operation, Type, Value
from lowering.mlir.module import DYNAMIC, ModuleBuilder, element_name, integer_array

_COMPARISONS = {"equal": 0, "less": 2}
_ATOM_OPS = {"min": "arith.minsi", "max": "arith.maxsi"}


class Emitter(ModuleBuilder):
    """Adds run-time sizes, and the ops that take them."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.index_type = self.type("index")
        self._symbols = itertools.count()
        self._indices = Scoped[Dim, Value](self.scopes)
        self._conditions = Scoped[Dim, Value](self.scopes)
        self._assertions = Scoped[Dim, Operation](self.scopes)

    # Scalars

    def literal(self, element: Array | float, dtype: DataType) -> Value:
        array = np.asarray(element, dtype.numpy()).reshape(())
        bits = int(array.view(f"u{array.itemsize}"))
        # By bit pattern, which also spells infinities and NaN.
        text = f"{bits:#x}" if dtype in FLOATS else str(int(array.view(f"i{array.itemsize}")))
        return self._parsed(
            str(bool(bits)).lower() if dtype == BOOL else f"{text} : {element_name(dtype)}"
        )

    def symbol(self, index: Value, low: int = 0, high: int = sizes.INT64_MAX) -> Size:
        """A `Size` that stands for this value, in this scope."""
        return self.named(sizes.symbol(next(self._symbols), low, high), index)

    def named(self, size: Size, index: Value) -> Size:
        """Lets this symbol stand for the value, in this scope."""
        self._indices[size] = index
        return size

    def flag(self, condition: Value) -> Size:
        """Returns a `Size` that is 1 or 0 as this i1 is."""
        size = self.symbol(self.op("arith.index_castui", self.index_type, condition), 0, 1)
        self._conditions[size] = condition
        return size

    def can_see(self, dim: Dim) -> bool:
        return all(symbol in self._indices for symbol in sizes.symbols(dim))

    def index(self, dim: Dim) -> Value:
        """The size as a value of type index."""
        if isinstance(dim, int):
            return self._parsed(f"{(dim + 2**63) % 2**64 - 2**63} : index")
        if dim not in self._indices:
            terms = [self._term(atoms, coefficient) for atoms, coefficient in dim.terms]
            self._indices[dim] = self._fold("arith.addi", terms)
        return self._indices[dim]

    def condition(self, dim: Dim) -> Value:
        """Whether the size is not 0, as an i1."""
        return self._conditions.once(dim, lambda: self._is_nonzero(dim))

    def assertion(self, condition: Dim, message: str) -> None:
        """Stop the run unless `condition` holds. A region checks each condition once."""
        if condition not in self._assertions:
            text = {"msg": self.string(f"{self.place}: {message}")}
            self._assertions[condition] = self.create(
                "cf.assert", [], [self.condition(condition)], text
            )

    def measured(self, tensor: Value, shape: Sequence[Dim | None]) -> Shape:
        """The shape, with a new symbol for each dimension given as None."""
        return tuple(
            self.symbol(self.op("tensor.dim", self.index_type, tensor, self.index(axis)))
            if dim is None
            else dim
            for axis, dim in enumerate(shape)
        )

    def _parsed(self, text: str) -> Value:
        return self.constant(text, lambda: self.attribute(text))

    def _fold(self, name: str, values: Sequence[Value]) -> Value:
        return functools.reduce(lambda a, b: self.op(name, a.type, a, b), values)

    def _is_nonzero(self, dim: Dim) -> Value:
        atom = sizes.as_atom(dim)
        if atom and atom.op in _COMPARISONS:
            return self._compare(_COMPARISONS[atom.op], *atom.operands)
        if atom and atom.op == "max" and all(sizes.bounds(o)[0] >= 0 for o in atom.operands):
            return self._fold("arith.ori", [*map(self.condition, atom.operands)])
        return self._compare(1, dim, 0)

    def _compare(self, predicate: int, a: Dim, b: Dim) -> Value:
        operands = self.index(a), self.index(b)
        return self.op("arith.cmpi", self.type("i1"), *operands, predicate=f"{predicate} : i64")

    def _term(self, atoms: Sequence[Atom], coefficient: int) -> Value:
        factors = [self._atom(atom) for atom in atoms]
        if coefficient != 1 or not atoms:
            factors.append(self.index(coefficient))
        return self._fold("arith.muli", factors)

    def _atom(self, atom: Atom) -> Value:
        size = sizes.of_atom(atom)
        return self._indices.once(size, lambda: self._evaluate(size, atom.op, atom.operands))

    def _evaluate(self, size: Size, op: str, operands: Sequence[Dim]) -> Value:
        if op in _ATOM_OPS:
            return self._fold(_ATOM_OPS[op], [*map(self.index, operands)])
        if op in _COMPARISONS:
            return self.op("arith.index_castui", self.index_type, self.condition(size))
        if op == "select":
            choices = map(self.index, operands[1:])
            return self.op("arith.select", self.index_type, self.condition(operands[0]), *choices)
        if op == "broadcast":
            first, *rest = operands
            return self.index(sizes.select(sizes.equal(first, 1), sizes.broadcast(rest), first))
        assert op == "floordiv", f"{size} is out of scope"
        dividend, divisor = operands
        # A zero divisor would trap before the assertion that explains it.
        safe = sizes.select(sizes.equal(divisor, 0), 1, divisor)
        is_plain = min(sizes.bounds(dividend)[0], sizes.bounds(divisor)[0]) >= 0
        name = "arith.divui" if is_plain else "arith.floordivsi"
        return self._fold(name, [self.index(dividend), self.index(safe)])

    # Tensors

    def empty(self, dtype: DataType, shape: Shape) -> Value:
        return self.op("tensor.empty", self.tensor_type(dtype, shape), *self.mixed(shape)[1])

    def filled(self, element: Value, dtype: DataType, shape: Shape) -> Value:
        output = self.empty(dtype, shape)
        return self.structured("linalg.fill", [element], output, lambda given: given[0])

    def structured(
        self,
        name: str,
        inputs: Sequence[Value],
        output: Value,
        body: Callable[[Sequence[Value]], Value],
        **attributes: str,
    ) -> Value:
        """A linalg op. `body` maps one scalar of each operand to the output's new one."""
        if name != "linalg.transpose":
            attributes["operandSegmentSizes"] = integer_array([len(inputs), 1], 32)
        operands = [*inputs, output]
        op = self.create(name, [output.type], operands, attributes, regions=1)
        block: Block = self.block(op, [getattr(v.type, "element_type", v.type) for v in operands])
        with self.inside(block):
            self.create("linalg.yield", operands=[body(list(block.arguments))])
        return op.result

    def mixed(self, dims: Sequence[Dim]) -> tuple[str, list[Value]]:
        """Sizes as tensor ops take them: an attribute with gaps, and values for the gaps."""
        static = [dim if isinstance(dim, int) else DYNAMIC for dim in dims]
        return integer_array(static), [self.index(dim) for dim in dims if isinstance(dim, Size)]

    def slicing(
        self,
        name: str,
        result: Type,
        tensors: Sequence[Value],
        starts: Sequence[Dim],
        shape: Shape,
        steps: Sequence[int] | None = None,
    ) -> Value:
        """`tensor.extract_slice` or `tensor.insert_slice`."""
        (offsets, at), (extents, counts) = self.mixed(starts), self.mixed(shape)
        return self.op(
            name,
            result,
            *tensors,
            *at,
            *counts,
            static_offsets=offsets,
            static_sizes=extents,
            static_strides=integer_array(steps or [1] * len(shape)),
            operandSegmentSizes=integer_array([*[1] * len(tensors), len(at), len(counts), 0], 32),
        )

    def insert(self, part: Value, whole: Value, starts: Sequence[Dim], shape: Shape) -> Value:
        return self.slicing("tensor.insert_slice", whole.type, [part, whole], starts, shape)

    def as_type(self, tensor: Value, wanted: Type) -> Value:
        """The same tensor, with more or fewer of its dimensions static."""
        return tensor if tensor.type == wanted else self.op("tensor.cast", wanted, tensor)
