"""The scalar body of a `linalg.generic`.

It is recorded first and emitted afterwards, since only then do we know which tensors it reads.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from lowering.core.sizes import Dim, Shape
from lowering.linalg.emitter import Emitter
from lowering.mlir.bindings import Type, Value
from lowering.mlir.module import element_name

_ORDERED_LESS = "4 : i64"
_TO_INTEGER = "arith.fptosi", "arith.fptoui"


@dataclass(eq=False, slots=True)
class Scalar:
    """The result of a recorded op or, with no `op`, a value that comes from outside.

    An index that an indexing map can express has that expression as `affine`.
    """

    type: Type
    op: str = ""
    operands: tuple[Scalar, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()
    value: Value = None
    affine: str = ""


class Body:
    """Records scalar ops, each distinct one once."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter
        self.reads: dict[object, Scalar] = {}
        self._recorded: dict[object, Scalar] = {}
        self._inputs: dict[tuple[Value, tuple[str, ...]], Scalar] = {}

    def op(
        self, name: str, result: str, *operands: Scalar, affine: str = "", **attributes: str
    ) -> Scalar:
        key = (name, result, operands, tuple(attributes.items()))
        if key not in self._recorded:
            self._recorded[key] = Scalar(self.emitter.type(result), name, *key[2:], affine=affine)
        return self._recorded[key]

    def outside(self, value: Value, affine: str = "") -> Scalar:
        if value not in self._recorded:
            self._recorded[value] = Scalar(value.type, value=value, affine=affine)
        return self._recorded[value]

    def literal(self, element: float, dtype: DataType) -> Scalar:
        return self.outside(self.emitter.literal(element, dtype))

    def index(self, dim: Dim) -> Scalar:
        return self.outside(self.emitter.index(dim), "0" if dim == 0 else "")

    def loops(self, count: int) -> list[Scalar]:
        return [
            self.op("linalg.index", "index", affine=f"d{i}", dim=f"{i} : i64") for i in range(count)
        ]

    def before_broadcast(self, index: Scalar, own: Dim, wanted: Dim) -> Scalar:
        """Where to read along an axis of size `own` that is broadcast to `wanted`."""
        if own == 1:
            return self.index(0)
        return index if own == wanted or isinstance(own, int) else self._unless_one(index, own)

    def _unless_one(self, index: Scalar, size: Dim) -> Scalar:
        """Returns 0 if the size turns out to be 1, and otherwise the index."""
        return self.op("arith.minui", "index", index, self.index(size - 1))

    def load(self, tensor: Value, dtype: DataType, indices: Sequence[Scalar]) -> Scalar:
        """One element: through an indexing map if there is one, or else with `tensor.extract`."""
        expressions = tuple(index.affine for index in indices)
        if not all(expressions):
            return self.extract(tensor, dtype, indices)
        element = Scalar(self.emitter.type(element_name(dtype)))
        return self._inputs.setdefault((tensor, expressions), element)

    def extract(self, tensor: Value, dtype: DataType, indices: Sequence[Scalar]) -> Scalar:
        return self.op("tensor.extract", element_name(dtype), self.outside(tensor), *indices)

    def generic(
        self,
        result: Scalar,
        loops: Shape,
        output: Value,
        reduced: Sequence[int] = (),
        accumulator: Scalar | None = None,
    ) -> Value:
        """Emit the op that yields `result` into `output`, which has the loops not `reduced`."""
        order = operands_first([result])
        inputs = {key: scalar for key, scalar in self._inputs.items() if scalar in order}
        bounded = {expression for _, expressions in inputs for expression in expressions}
        if unbounded := [i for i in reduced if f"d{i}" not in bounded]:
            # Only an operand's shape can give a loop its range.
            ruler = self.emitter.empty(DataType.FLOAT, tuple(loops[i] for i in unbounded))
            inputs[ruler, tuple(f"d{i}" for i in unbounded)] = Scalar(None)

        def fill(arguments: Sequence[Value]) -> Value:
            values = dict(zip([*inputs.values(), accumulator], arguments, strict=True))
            return self._emit(order, values)[result]

        return self.emitter.structured(
            "linalg.generic",
            [tensor for tensor, _ in inputs],
            output,
            fill,
            **_loop_attributes(len(loops), tuple(reduced), tuple(e for _, e in inputs)),
        )

    def truncates_a_double(self) -> bool:
        casts = (s for s in self._recorded.values() if s.op in _TO_INTEGER)
        return any(str(cast.operands[0].type) == "f64" for cast in casts)

    def inline(self, result: Scalar) -> Value:
        """Emit the ops behind `result` right here, outside any linalg op."""
        return self.inline_all([result])[0]

    def inline_all(self, results: Sequence[Scalar]) -> list[Value]:
        values: dict[Scalar | None, Value] = {}
        for scalar in operands_first([*results]):
            if scalar.op in _TO_INTEGER:  # Out here, IREE rounds to nearest.
                scalar.operands = (self._truncated(*scalar.operands),)
        order = operands_first([*results])
        for (tensor, expressions), scalar in self._inputs.items():
            if scalar in order:  # With no loops, every index in a map is 0.
                zeros = [self.emitter.index(0)] * len(expressions)
                values[scalar] = self.emitter.op("tensor.extract", scalar.type, tensor, *zeros)
        return [*map(self._emit(order, values).__getitem__, results)]

    def _truncated(self, x: Scalar) -> Scalar:
        kind = str(x.type)
        whole = self.op("math.floor", kind, self.op("math.absf", kind, x))
        is_negative = self.op("arith.cmpf", "i1", x, whole, predicate=_ORDERED_LESS)
        return self.op("arith.select", kind, is_negative, self.op("arith.negf", kind, whole), whole)

    def _emit(
        self, order: dict[Scalar, None], values: dict[Scalar | None, Value]
    ) -> dict[Scalar | None, Value]:
        for scalar in order:
            if scalar.op:
                operands = [values[operand] for operand in scalar.operands]
                op = self.emitter.create(
                    scalar.op, [scalar.type], operands, dict(scalar.attributes)
                )
                values[scalar] = op.result
            elif scalar.value is not None:
                values[scalar] = scalar.value
        return values


@functools.lru_cache(maxsize=1024)
def _loop_attributes(
    rank: int, reduced: tuple[int, ...], inputs: tuple[tuple[str, ...], ...]
) -> Mapping[str, str]:
    domain = ", ".join(f"d{i}" for i in range(rank))
    kept = tuple(f"d{i}" for i in range(rank) if i not in reduced)
    maps = [f"affine_map<({domain}) -> ({', '.join(each)})>" for each in (*inputs, kept)]
    kinds = ["reduction" if i in reduced else "parallel" for i in range(rank)]
    return {
        "indexing_maps": f"[{', '.join(maps)}]",
        "iterator_types": f"[{', '.join(f'#linalg.iterator_type<{kind}>' for kind in kinds)}]",
    }


def operands_first(pending: list[Scalar]) -> dict[Scalar, None]:
    order: dict[Scalar, None] = {}
    while pending:
        if missing := [operand for operand in pending[-1].operands if operand not in order]:
            pending += reversed(missing)
        else:
            order[pending.pop()] = None
    return order
