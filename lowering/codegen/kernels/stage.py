"""One product inside a kernel: packing the rows of its left factor, and multiplying them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lowering.codegen.kernels import buffers
from lowering.codegen.kernels.body import Reduction, RowBody
from lowering.codegen.kernels.deferred import Factors
from lowering.codegen.kernels.nest import Nest
from lowering.codegen.kernels.schedule import Schedule
from lowering.codegen.kernels.unpacked import Unpacked
from lowering.codegen.tiles import multiply
from lowering.common.dtypes import FLOATS, neutral
from lowering.core import sizes, sums
from lowering.core.sizes import Dim
from lowering.linalg.body import Scalar
from lowering.mlir.bindings import Value


class Recorded(NamedTuple):
    """An element of a left factor, and the buffers of the right factor."""

    factors: Factors
    body: RowBody
    # The variables of the depth's axes. The last is the body's column.
    depths: Sequence[Scalar]
    element: Scalar
    right: Sequence[Value]
    unpacked: Unpacked | None


class Stage:
    """Make it before the kernel opens. It allocates buffers, of which each part has its share."""

    def __init__(
        self, nest: Nest, left: Recorded, last: Factors, plan: Schedule, held_panels: Dim
    ) -> None:
        """The blocks of rows are those of the kernel's `last` product."""
        factors, format, emitter = left.factors, left.factors.format, nest.emitter
        self.body, self.format = left.body, format
        self._nest, self._left = nest, left
        heights = multiply.heights(
            format, last.rows if last.format.height == format.height else None
        )
        # `functions` has the text of all that it calls.
        self._multiply, self.functions = (
            multiply.functions(format, heights) if left.right else ("", {})
        )
        self._is_unpacked = nest.parameter(factors.is_unpacked)

        rows, steps = plan.parts * plan.held_rows, sizes.ceil_divide(factors.depth, format.step)
        packed_stride = buffers.row_stride(steps * format.step, format.left)
        sums_stride = buffers.row_stride(held_panels * format.width, format.accumulator)
        self._depth = tuple(map(nest.parameter, factors.left.shape[2:]))
        self.columns, self._steps, self.panels, self._packed_stride, self.sums_stride = map(
            nest.parameter, (factors.columns, steps, factors.panels, packed_stride, sums_stride)
        )
        self._packed = buffers.allocate(emitter, format.left, [rows * packed_stride])
        self.sums = buffers.allocate(emitter, format.accumulator, [rows * sums_stride])
        # The terms of a row's sum are mostly read again: softmax divides them by it.
        self._rooms = {
            each: buffers.allocate(emitter, each.dtype, [plan.parts * factors.depth])
            for each in left.body.reductions
            if each.combine == "add" and each.dtype == format.left
        }

    def pack_row(self, part: Dim, row: Dim) -> None:
        """Computes the body's current row, as this row of the buffer."""
        nest, emitter, format = self._nest, self._nest.emitter, self.format
        start, stored = nest.settled(row * self._packed_stride), dict[Scalar, Value]()
        for reduction in self.body.reductions:
            self._reduce_row(reduction, stored, part)
            if reduction in self._rooms:
                stored[reduction.term] = self._rooms[reduction]

        def pack(axis: int, place: Dim) -> None:
            with nest.loop(0, self._depth[axis]) as n:
                nest.bind(self._left.depths[axis], n)
                place = nest.settled(place + n * sizes.product(self._depth[axis + 1 :]))
                if axis + 1 < len(self._depth):
                    pack(axis + 1, place)
                else:
                    self._bind_stored(stored, part, n)
                    buffers.store(emitter, nest.value(self._left.element), self._packed, place)

        pack(0, start)
        if (depth := sizes.product(self._depth)) != self._steps * format.step:
            with nest.loop(depth, self._steps * format.step) as n:
                buffers.store(emitter, emitter.literal(0, format.left), self._packed, start + n)
        if preparer := format.row_preparer():
            buffers.call(emitter, preparer, [self._packed], [start, self._steps])

    def multiply(self, batch: Dim, row: Dim, rows: Dim, panel: Dim, panels: Dim) -> None:
        """Sets the sums of `rows` packed rows from `row` on, for `panels` from `panel` on."""
        nest, unpacked = self._nest, self._left.unpacked
        if unpacked:
            start = nest.settled(panel * self.format.width)
            width = nest.settled(sizes.minimum(panels * self.format.width, self.columns - start))
            left = self._packed, lambda n, k: (row + n) * self._packed_stride + k
            totals = self.sums, lambda n, column: (row + n) * self.sums_stride + column
            with nest.loop(0, self._is_unpacked):
                unpacked.multiply(batch, rows, self._depth[0], start, width, left, totals)
        if self._left.right:
            self._multiply_tiles(
                batch, row, rows, panel, sizes.select(self._is_unpacked, 0, panels)
            )

    def _multiply_tiles(self, batch: Dim, row: Dim, rows: Dim, panel: Dim, panels: Dim) -> None:
        starts = (
            row * self._packed_stride,
            (batch * self.panels + panel) * self._steps,
            row * self.sums_stride,
        )
        counts = self._packed_stride, self.sums_stride, rows, panels, self._steps
        operands = [self._packed, *self._left.right, self.sums]
        buffers.call(self._nest.emitter, self._multiply, operands, [*starts, *counts])

    def _reduce_row(self, reduction: Reduction, stored: Mapping[Scalar, Value], part: Dim) -> None:
        """Binds its result. `stored` has the terms of the earlier ones."""
        nest, body, length = self._nest, self.body, self._depth[-1]
        combine, dtype, term, result = reduction
        first = nest.emitter.literal(neutral(combine, dtype), dtype)

        def combined(total: Value, element: Value) -> Value:
            operands = [Scalar(total.type), Scalar(total.type)]
            for variable, value in zip(operands, (total, element), strict=True):
                nest.bind(variable, value)
            return nest.value(body.combined(combine, dtype, *operands))

        def add_term(column: Dim, total: Value) -> Value:
            nest.bind(body.column, column)
            self._bind_stored(stored, part, column)
            if reduction in self._rooms:
                place = part * length + column
                buffers.store(nest.emitter, nest.value(term), self._rooms[reduction], place)
            return combined(total, nest.value(term))

        def add_block(start: Dim, total: Value) -> Value:
            end = sizes.minimum(start + sums.SHORT_SUM, length)
            return combined(total, nest.fold(start, end, 1, first, add_term))

        if dtype in FLOATS and sizes.less(sums.SHORT_SUM, length) != 0:
            nest.bind(result, nest.fold(0, length, sums.SHORT_SUM, first, add_block))
        else:
            nest.bind(result, nest.fold(0, length, 1, first, add_term))

    def _bind_stored(self, stored: Mapping[Scalar, Value], part: Dim, column: Dim) -> None:
        emitter = self._nest.emitter
        for term, room in stored.items():
            place = emitter.index(part * self._depth[-1] + column)
            self._nest.bind(term, emitter.op("memref.load", term.type, room, place))
