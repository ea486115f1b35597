"""The loops of one kernel, and recorded scalars at their places in them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lowering.core import sizes
from lowering.core.sizes import Dim, Size
from lowering.linalg.body import Scalar
from lowering.linalg.emitter import Emitter
from lowering.mlir.bindings import Operation, Value
from lowering.mlir.module import DYNAMIC, integer_array
from lowering.mlir.walk import KERNEL


@dataclass
class _Level:
    loop: Operation
    values: dict[Scalar, Value] = field(default_factory=dict)


class Nest:
    """Emits each scalar in the outermost loop that has all it needs."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter
        self._levels: list[_Level] = []
        # Every kernel has the same symbols, so that equal kernels have their ops in one order.
        self._numbers = itertools.count(-2, -1)
        self._parameters: dict[Size, Value] = {}

    def parameter(self, dim: Dim) -> Dim:
        """Computes a size here, before the kernel, and returns what stands for it inside."""
        if isinstance(dim, int):
            return dim
        value = self.emitter.index(dim)
        self._parameters[size := sizes.symbol(next(self._numbers))] = value
        return size

    @contextlib.contextmanager
    def kernel(self, parts: Dim) -> Iterator[Dim]:
        """Opens the kernel, whose parts may run at once. Gives the number of a part."""
        emitter = self.emitter
        region = emitter.create(KERNEL, attributes={"no_inline": "unit"}, regions=1)
        with emitter.inside(emitter.block(region)):
            for size, value in self._parameters.items():
                emitter.named(size, value)
            with contextlib.nullcontext(0) if parts == 1 else self._in_parallel(parts) as part:
                yield part
            emitter.create("scf.yield")

    def size_of(self, index: Value) -> Size:
        return self.emitter.named(sizes.symbol(next(self._numbers)), index)

    def settled(self, dim: Dim) -> Dim:
        """Computes a size here, and returns a plain symbol for it."""
        return dim if isinstance(dim, int) else self.size_of(self.emitter.index(dim))

    @contextlib.contextmanager
    def loop(self, start: Dim, end: Dim, step: int = 1) -> Iterator[Dim]:
        """Opens a loop, and gives its counter."""
        with self._opened(start, end, step, []) as (_, [counter]):
            yield self.size_of(counter)
            self.emitter.create("scf.yield")

    def fold(
        self, start: Dim, end: Dim, step: int, first: Value, body: Callable[[Dim, Value], Value]
    ) -> Value:
        """Emits a loop that carries one value."""
        with self._opened(start, end, step, [first]) as (op, [counter, carried]):
            self.emitter.create("scf.yield", operands=[body(self.size_of(counter), carried)])
        return op.result

    def bind(self, variable: Scalar, value: Value | Dim) -> None:
        """Gives a scalar its value, until the current loop ends."""
        is_size = isinstance(value, int | Size)
        self._levels[-1].values[variable] = self.emitter.index(value) if is_size else value

    def value(self, result: Scalar) -> Value:
        pending = [result]
        while pending:
            scalar = pending[-1]
            if self._find(scalar):
                pending.pop()
            elif missing := [each for each in scalar.operands if not self._find(each)]:
                pending += reversed(missing)
            else:
                self._emit(scalar)
        return self._found(result)[1]

    def _find(self, scalar: Scalar) -> tuple[int, Value] | None:
        for depth in reversed(range(len(self._levels))):
            if (value := self._levels[depth].values.get(scalar)) is not None:
                return depth, value
        return None if scalar.value is None else (0, scalar.value)

    def _found(self, scalar: Scalar) -> tuple[int, Value]:
        found = self._find(scalar)
        assert found
        return found

    def _emit(self, scalar: Scalar) -> None:
        assert scalar.op, "a variable is not bound"
        emitter, found = self.emitter, [*map(self._found, scalar.operands)]
        depth, operands = max(depth for depth, _ in found), [value for _, value in found]
        inner = self._levels[depth + 1 :]
        with emitter.before(inner[0].loop) if inner else contextlib.nullcontext():
            op = emitter.create(scalar.op, [scalar.type], operands, dict(scalar.attributes))
        self._levels[depth].values[scalar] = op.result

    @contextlib.contextmanager
    def _opened(
        self, start: Dim, end: Dim, step: int, carried: Sequence[Value]
    ) -> Iterator[tuple[Operation, list[Value]]]:
        emitter, kinds = self.emitter, [value.type for value in carried]
        bounds = [*map(emitter.index, (start, end, step))]
        op = emitter.create("scf.for", kinds, [*bounds, *carried], regions=1)
        block = emitter.block(op, [emitter.index_type, *kinds])
        self._levels.append(_Level(op))
        with emitter.inside(block):
            yield op, list(block.arguments)
        self._levels.pop()

    @contextlib.contextmanager
    def _in_parallel(self, count: Dim) -> Iterator[Dim]:
        emitter = self.emitter
        attributes = {
            "staticLowerBound": integer_array([0]),
            "staticUpperBound": integer_array([DYNAMIC]),
            "staticStep": integer_array([1]),
            "operandSegmentSizes": integer_array([0, 1, 0, 0], 32),
        }
        op = emitter.create("scf.forall", [], [emitter.index(count)], attributes, regions=1)
        with emitter.inside(block := emitter.block(op, [emitter.index_type])):
            yield self.size_of(block.arguments[0])
            emitter.block(emitter.create("scf.forall.in_parallel", regions=1))
