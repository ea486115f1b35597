"""The sizes of buffers, read back from the index ops that compute them.

They become polynomials again, so that `past + new - past` is bounded as tightly as `new`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

from lowering.common.errors import UNBOUNDED, Failure, NotLowered, Unbounded
from lowering.core import limits, sizes
from lowering.core.sizes import Dim, Shape
from lowering.memory import memrefs
from lowering.mlir.bindings import Operation, Value
from lowering.mlir.module import DYNAMIC


def _quotient(a: Dim, b: Dim) -> Dim | None:
    return None if b == 0 else a // b


def _truncated(a: Dim, b: Dim) -> Dim | None:
    return _quotient(a, b) if min(sizes.bounds(a)[0], sizes.bounds(b)[0]) >= 0 else None


_RULES: dict[str, Callable[..., Dim | None]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": sizes.minimum,
    "arith.maxsi": sizes.maximum,
    "arith.select": sizes.select,
    "arith.floordivsi": _quotient,
    "arith.divui": _quotient,  # Emitted only for operands that are not negative.
    "arith.divsi": _truncated,
}
# By the number of `arith.cmpi`'s predicate.
_COMPARISONS: dict[int, Callable[[Dim, Dim], Dim]] = {
    0: sizes.equal,
    1: lambda a, b: 1 - sizes.equal(a, b),
    2: sizes.less,
    3: lambda a, b: 1 - sizes.less(b, a),
    4: lambda a, b: sizes.less(b, a),
    5: lambda a, b: 1 - sizes.less(a, b),
}


class Extents:
    """Remembers values, so it is of no use once a pass has run or an op is erased."""

    def __init__(self) -> None:
        self._dims: dict[Value, Dim] = {}
        self._numbers = itertools.count()

    def greatest(self, buffer: Value) -> tuple[int, ...]:
        """Returns the bound of each axis, or raises `NotLowered`."""
        if buffer.type.has_static_shape:
            return tuple(buffer.type.shape)
        shape = tuple(max(sizes.bounds(dim)[1], 0) for dim in self.shape(buffer))
        if math.prod(size or 1 for size in shape) > limits.MAX_ELEMENTS:
            place = memrefs.name_of(buffer)
            raise NotLowered([Failure(None, place, UNBOUNDED, kind=Unbounded)])
        return shape

    def shape(self, buffer: Value) -> Shape:
        static = buffer.type.shape
        if DYNAMIC not in static:
            return tuple(static)
        op = memrefs.definition(buffer)
        found = self._result_shape(op) if op else None
        pairs = zip(static, found or [self._unknown() for _ in static], strict=True)
        return tuple(dim if size == DYNAMIC else size for size, dim in pairs)

    def dim(self, index: Value) -> Dim:
        pending = [index]
        while pending:  # A chain of sizes can be as long as the model.
            if (value := pending[-1]) in self._dims:
                pending.pop()
            elif missing := [each for each in _sources(value) if each not in self._dims]:
                pending += missing
            else:
                found = self._computed(value)
                self._dims[value] = self._unknown(_is_flag(value)) if found is None else found
        return self._dims[index]

    def _unknown(self, is_flag: bool = False) -> Dim:
        return sizes.symbol(next(self._numbers), *((0, 1) if is_flag else (sizes.INT64_MIN,)))

    def _computed(self, value: Value) -> Dim | None:
        if (op := memrefs.definition(value)) is None:
            return None
        if op.name == "arith.constant":
            return int(op.attributes["value"].value)
        if op.name == "memref.dim":
            axis = self.dim(op.operands[1])
            return self.shape(op.operands[0])[axis] if isinstance(axis, int) else None
        if op.name == "memref.load" and str(value.type) == "index":  # What a reshape's dim becomes.
            return self._listed(op.operands[0], self.dim(op.operands[1]))
        if not (operands := [self._dims[each] for each in _sources(value)]):
            return None
        if op.name == "arith.cmpi":
            compare = _COMPARISONS.get(op.attributes["predicate"].value)
            return compare(*operands) if compare else None
        return operands[0] if op.name == "arith.index_castui" else _RULES[op.name](*operands)

    def _result_shape(self, op: Operation) -> Sequence[Dim] | None:
        kind, operands = op.results[0].type, list(op.operands)
        match op.name:
            case "memref.alloc":
                return self._filled(kind.shape, operands)
            case "memref.cast":
                return self.shape(operands[0])
            case "memref.expand_shape":
                return self._filled(op.attributes["static_output_shape"], operands[1:])
            case "memref.collapse_shape":
                source, groups = self.shape(operands[0]), op.attributes["reassociation"]
                return [sizes.product(source[axis.value] for axis in group) for group in groups]
            case "memref.subview" | "memref.reinterpret_cast":
                _, offsets, count, _ = op.attributes["operandSegmentSizes"]
                dynamic = operands[1 + offsets :][:count]
                return self._filled(kind.shape, dynamic)
            case "memref.reshape":
                return [self._listed(operands[1], axis) for axis in range(kind.rank)]
        return None

    def _listed(self, shape: Value, axis: Dim) -> Dim:
        """Returns an entry of a reshape's list of sizes, which is written once."""
        stores = (op for use in shape.uses if (op := use.owner.operation).name == "memref.store")
        found = [op.operands[0] for op in stores if self.dim(op.operands[2]) == axis]
        return self.dim(found[0]) if len(found) == 1 else self._unknown()

    def _filled(self, static: Sequence[int], dynamic: Sequence[Value]) -> list[Dim]:
        given = map(self.dim, dynamic)
        return [next(given) if size == DYNAMIC else size for size in static]


def _is_flag(value: Value) -> bool:
    return getattr(value.type, "width", 0) == 1


def _sources(value: Value) -> Iterator[Value]:
    """The operands of an op on indices that there is a rule for."""
    if (op := memrefs.definition(value)) is None:
        return
    if op.name == "arith.index_castui":
        yield from filter(_is_flag, op.operands)
    elif (op.name in _RULES or op.name == "arith.cmpi") and str(op.operands[1].type) == "index":
        yield from op.operands
