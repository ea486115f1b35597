"""Branches and loops, in scf."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from lowering.common.errors import ShapeVaries, Unsupported
from lowering.core import limits, sizes
from lowering.core.builder import Branch, Builder, Iteration, LoopBody
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor, concat
from lowering.linalg.emitter import Emitter
from lowering.linalg.values import Values
from lowering.mlir.bindings import Operation, Type, Value
from lowering.mlir.module import Region

_ANY_SIZE = sizes.symbol(-1)


@dataclass(frozen=True)
class Slot:
    """What is known of a tensor on every path. A dimension that can differ is None."""

    dtype: DataType
    dims: tuple[Dim | None, ...]

    def admitting(self, x: Tensor) -> Slot:
        if x.dtype != self.dtype or x.rank != len(self.dims):
            raise Unsupported("a value's rank or type depends on the path taken")
        pairs = zip(self.dims, x.shape, strict=True)
        return Slot(self.dtype, tuple(dim if dim == other else None for dim, other in pairs))


class Control:
    def __init__(self, builder: Builder, emitter: Emitter, values: Values) -> None:
        self._builder = builder
        self._emitter = emitter
        self._values = values
        self._rebuilds = Counter[str]()

    def branch(self, condition: Dim, then: Branch, otherwise: Branch) -> list[Tensor]:
        emitter = self._emitter
        regions, results = [emitter.region(), emitter.region()], []
        for region, build in zip(regions, (then, otherwise), strict=True):
            with emitter.inside(region.block, region.scope):
                results.append(build())
        slots = [Slot(a.dtype, a.shape).admitting(b) for a, b in zip(*results, strict=True)]
        return self._joined(condition, regions, results, slots)

    def _joined(
        self,
        condition: Dim,
        regions: Sequence[Region],
        results: Sequence[Sequence[Tensor]],
        slots: Sequence[Slot],
    ) -> list[Tensor]:
        emitter = self._emitter
        for region, tensors in zip(regions, results, strict=True):
            with emitter.inside(region.block, region.scope):
                emitter.create("scf.yield", operands=self._pack(tensors, slots))
        op = emitter.create("scf.if", self._types(slots), [emitter.condition(condition)], regions=2)
        for index, region in enumerate(regions):
            region.move_to(op, index)
        return self._unpack(list(op.results), slots)

    def loop(
        self, count: Dim, initial: Sequence[Tensor], body: LoopBody, loop_condition: Tensor | None
    ) -> list[Tensor]:
        emitter = self._emitter
        region, iteration, outcome, slots = self._body(initial, body)
        conditions = [x for x in (loop_condition, outcome.loop_condition) if x is not None]
        is_counted = all(x.constant is not None and x.constant.all() for x in conditions)
        stacks = [self._stack(x, count, is_counted=is_counted) for x in outcome.scan_outputs]
        if any(None in slot.dims[1:] for slot in stacks[: outcome.fixed_shapes]):
            region.scaffold.erase()
            raise ShapeVaries("what it appends may change its shape")
        with emitter.inside(region.block, region.scope):
            self._require_stacks(stacks)
            results = list(outcome.carried)
            for x, slot in zip(outcome.scan_outputs, stacks, strict=True):
                argument = region.block.add_argument(self._types([slot])[0], emitter.location)
                results.append(self._push(self._unpack([argument], [slot])[0], x, iteration, slot))
            # Last of all, when nothing more reads the old values.
            homes = list(region.block.arguments)[1:]
            results[: len(slots)] = self._written_to(homes, outcome.carried, slots)
            yielded = self._pack(results, slots + stacks)
            if not is_counted:
                region.block.add_argument(emitter.type("i1"), emitter.location)
                yielded = [
                    emitter.index(iteration + 1),
                    *yielded,
                    self._values.element(conditions[-1]),
                ]
            emitter.create("scf.yield", operands=yielded)
        first = self._pack(initial, slots) + [self._empty(slot) for slot in stacks]
        if is_counted:
            limits = [emitter.index(0), emitter.index(count), emitter.index(1)]
            op = emitter.create("scf.for", self._types(slots + stacks), limits + first, regions=1)
        else:
            op = self._while(count, [emitter.index(0), *first, self._values.element(conditions[0])])
        region.move_to(op, len(op.regions) - 1)
        if is_counted:
            return self._unpack(list(op.results), slots + stacks)
        iterations, *values, _ = op.results
        tensors = self._unpack(values, slots + stacks)
        return tensors[: len(slots)] + [
            self._filled_rows(x, iterations) for x in tensors[len(slots) :]
        ]

    def nest(
        self, shape: Shape, tensor: Value, step: Callable[[list[Value], Value], Value]
    ) -> Value:
        """Update `tensor` once for each index of `shape`, in order."""
        if not shape:
            return step([], tensor)
        emitter = self._emitter
        limits = [emitter.index(0), emitter.index(shape[0]), emitter.index(1)]
        op = emitter.create("scf.for", [tensor.type], [*limits, tensor], regions=1)
        block = emitter.block(op, [emitter.index_type, tensor.type])
        index, current = block.arguments
        with emitter.inside(block):
            result = self.nest(shape[1:], current, lambda rest, t: step([index, *rest], t))
            emitter.create("scf.yield", operands=[result])
        return op.result

    def _body(
        self, initial: Sequence[Tensor], body: LoopBody
    ) -> tuple[Region, Dim, Iteration, list[Slot]]:
        """Assume that carried shapes stay, and build again wherever the body shows otherwise."""
        slots = [Slot(x.dtype, x.shape) for x in initial]
        while True:
            region = self._emitter.region([self._emitter.index_type, *self._types(slots)])
            arguments = list(region.block.arguments)
            with self._emitter.inside(region.block, region.scope):
                iteration = self._emitter.symbol(arguments[0], high=sizes.INT64_MAX - 1)
                outcome = body(iteration, self._unpack(arguments[1:], slots))
            needed = [slot.admitting(x) for slot, x in zip(slots, outcome.carried, strict=True)]
            if needed == slots:
                return region, iteration, outcome, slots
            region.scaffold.erase()
            slots = needed
            self._count_rebuild()

    def _count_rebuild(self) -> None:
        self._rebuilds[self._emitter.place] += 1
        if self._rebuilds[self._emitter.place] > limits.MAX_BODY_REBUILDS:
            raise Unsupported("too many loops that change a shape are nested here")

    def _written_to(
        self, homes: Sequence[Value], tensors: Sequence[Tensor], slots: Sequence[Slot]
    ) -> list[Tensor]:
        """By default, upstream's bufferization takes only a loop that yields the buffers it got."""
        values, written = [*map(self._values.value, tensors)], []
        for home, value, x, slot in zip(homes, values, tensors, slots, strict=False):
            if None not in slot.dims and value != home:
                value = self._emitter.structured("linalg.copy", [value], home, lambda new: new[0])
            written.append(Tensor(self._builder, x.dtype, x.shape, value))
        return written

    def _while(self, count: Dim, first: list[Value]) -> Operation:
        emitter, types = self._emitter, [value.type for value in first]
        op = emitter.create("scf.while", types, first, regions=2)
        block = emitter.block(op, types)
        with emitter.inside(block):
            iteration, *_, loop_condition = arguments = list(block.arguments)
            in_range = emitter.condition(sizes.less(emitter.symbol(iteration), count))
            both = emitter.op("arith.andi", loop_condition.type, loop_condition, in_range)
            emitter.create("scf.condition", operands=[both, *arguments])
        return op

    def _stack(self, x: Tensor, count: Dim, *, is_counted: bool) -> Slot:
        """Allocated whole if its shape is known before the loop, or else grown as it goes."""
        dims = tuple(dim if self._emitter.can_see(dim) else None for dim in x.shape)
        return Slot(x.dtype, (count if is_counted and None not in dims else None, *dims))

    def _require_stacks(self, stacks: Sequence[Slot]) -> None:
        """Refuses scan outputs that cannot be held. On the heap, all can."""

    def _filled_rows(self, stack: Tensor, iterations: Value) -> Tensor:
        """Returns a scan output of a loop that may have ended early."""
        return stack

    def _push(self, stack: Tensor, x: Tensor, iteration: Dim, slot: Slot) -> Tensor:
        row = x.unsqueeze([0])
        if slot.dims[0] is None:
            return concat([stack.reshape([iteration, *x.shape]), row], 0)
        starts = [iteration, *[0] * x.rank]
        value = self._emitter.insert(self._values.value(row), stack.handle, starts, row.shape)
        return Tensor(self._builder, x.dtype, stack.shape, value)

    def _empty(self, slot: Slot) -> Value:
        empty = self._emitter.empty(slot.dtype, tuple(dim or 0 for dim in slot.dims))
        return self._emitter.as_type(empty, *self._types([slot]))

    def _types(self, slots: Sequence[Slot]) -> list[Type]:
        return [
            self._emitter.tensor_type(
                s.dtype, [_ANY_SIZE if dim is None else dim for dim in s.dims]
            )
            for s in slots
        ]

    def _pack(self, tensors: Sequence[Tensor], slots: Sequence[Slot]) -> list[Value]:
        pairs = zip(tensors, self._types(slots), strict=True)
        return [self._emitter.as_type(self._values.value(x), wanted) for x, wanted in pairs]

    def _unpack(self, values: Sequence[Value], slots: Sequence[Slot]) -> list[Tensor]:
        return [
            Tensor(self._builder, slot.dtype, self._emitter.measured(value, slot.dims), value)
            for value, slot in zip(values, slots, strict=True)
        ]
