"""The kernel of a product: it packs rows, multiplies them by panels, and finishes the sums.

Packing computes whatever fused expression the left factor is, such as a convolution's windows.
Finishing computes whatever is fused onto the product, such as a bias and an activation. The left
factor may itself come from a product and reductions of its rows. That is attention, whose scores
then exist for only one block of rows at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from lowering.codegen.aligned import ALIGNMENT
from lowering.codegen.kernels.body import Reduction, RowBody, TileBody
from lowering.codegen.kernels.deferred import Factors, Product
from lowering.codegen.kernels.nest import Nest
from lowering.codegen.tiles import multiply
from lowering.codegen.tiles.format import Format
from lowering.common.dtypes import FLOATS, neutral
from lowering.core import sizes, sums
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.linalg import scalar
from lowering.linalg.body import Scalar
from lowering.linalg.emitter import Emitter
from lowering.linalg.values import Values
from lowering.mlir.bindings import Value
from lowering.mlir.module import integer_array

# The tiles in a block of rows. The least suits weights that stay in the cache anyway.
_FEW_TILES, _MANY_TILES, _ENOUGH_TILES = 4, 32, 10
# The columns that are finished at a time.
_FINISHED_COLUMNS = 128
# Fewer multiplications are not worth another thread.
_WORK_OF_A_THREAD = 1 << 18


@dataclass
class _Left:
    """A left factor as it was recorded, and the right factor that it is multiplied by."""

    factors: Factors
    body: RowBody
    # The variables of the depth's axes. The last is the body's column.
    depths: Sequence[Scalar]
    element: Scalar
    right: Sequence[Value]


@dataclass
class _Stage:
    """One product inside the kernel: its sizes there, and this part's share of its buffers."""

    left: _Left
    heights: tuple[int, ...]
    depth: Shape
    columns: Dim
    steps: Dim
    panels: Dim
    packed: Value
    packed_stride: Dim
    sums: Value
    sums_stride: Dim

    @property
    def format(self) -> Format:
        return self.left.factors.format


class ProductKernel:
    """Emits one kernel. `functions` collects the text of those that it calls."""

    def __init__(
        self, emitter: Emitter, values: Values, threads: Dim, functions: dict[str, str]
    ) -> None:
        self._emitter, self._values = emitter, values
        self._threads, self._functions = threads, functions
        self._nest = Nest(emitter)

    def emit(self, product: Product, x: Tensor, inner: Product | None) -> Value | None:
        """Returns `x`, or None if it does not read each element of the product in its own place.

        `inner` is the product that the left factor may read.
        """
        factors, body = product.factors, TileBody(self._emitter, None, product)
        batch, row = (
            _unless_unit(body, *each)
            for each in zip((body.batch, body.row), factors.left.shape, strict=False)
        )
        body.place = [
            body.index(0) if factors.is_side_by_side else batch,
            row,
            _unless_unit(body, body.column, factors.shape[-1]),
        ]
        at = body.indices.regrouped(body.place, factors.shape, x.shape)
        result = self._values.read(body, x, at)
        if body.held is None:
            return None
        product.is_computed = True
        left, first = self._recorded(factors, inner), None
        if inner and left.body.held:
            inner.is_computed, first = True, self._recorded(inner.factors, None)
        output = self._allocate(x.dtype, x.shape)
        self._emit(left, first, body, result, [body.outside(output), *at])
        kind = self._emitter.tensor_type(x.dtype, x.shape)
        return self._emitter.op(
            "bufferization.to_tensor", kind, output, restrict="unit", writable="unit"
        )

    def _recorded(self, factors: Factors, inner: Product | None) -> _Left:
        left = factors.left
        body = RowBody(self._emitter, left.shape[-1] if inner else None, inner)
        depths = [*(body.variable() for _ in left.shape[3:]), body.column]
        at = [
            _unless_unit(body, *each)
            for each in zip([body.batch, body.row, *depths], left.shape, strict=True)
        ]
        element = scalar.cast(
            body, self._values.read(body, left, at), left.dtype, factors.format.left
        )
        return _Left(factors, body, depths, element, [*map(self._buffer_of, factors.right())])

    # The loops

    def _emit(
        self,
        left: _Left,
        first: _Left | None,
        body: TileBody,
        result: Scalar,
        target: Sequence[Scalar],
    ) -> None:
        nest, factors = self._nest, left.factors
        format, block = factors.format, _block_rows(factors, first.factors if first else None)
        tasks = factors.batch * sizes.ceil_divide(factors.rows, block)
        work = factors.batch * sizes.maximum(factors.rows, 8) * factors.columns * factors.depth
        panels = sizes.ceil_divide(factors.columns, format.width)
        at_once = max(_FINISHED_COLUMNS // format.width, 1)
        # Threads share out single panels, unless there are enough blocks of rows.
        is_whole = isinstance(panels, int) and (panels <= at_once or sizes.less(15, tasks) == 1)
        units = tasks if is_whole else tasks * panels
        parts = sizes.maximum(
            sizes.minimum(sizes.minimum(work // _WORK_OF_A_THREAD, units), self._threads), 1
        )
        held = sizes.minimum(block, factors.rows)
        stage = self._stage(left, factors, parts * held, sizes.minimum(panels, at_once))
        before = first and self._stage(first, factors, parts * held, None)
        spare = [
            self._allocate(format.left, [parts * factors.depth])
            for each in left.body.reductions
            if each.combine == "add"
        ]
        rows, block, held, parts, units = map(
            nest.parameter, (factors.rows, block, held, parts, units)
        )

        with nest.kernel(parts) as part:
            blocks, share = (
                nest.settled(sizes.ceil_divide(rows, block)),
                1 if is_whole else sizes.maximum(stage.panels, 1),
            )
            begin, end = (
                nest.settled(units * n // sizes.maximum(parts, 1)) for n in (part, part + 1)
            )
            own = nest.settled(part * held)
            with nest.loop(begin // share, sizes.ceil_divide(end, share)) as task:
                batch = 0 if factors.batch == 1 else nest.settled(task // blocks)
                top = 0 if blocks == 1 else nest.settled((task - batch * blocks) * block)
                count = rows if blocks == 1 else nest.settled(sizes.minimum(rows - top, block))
                nest.bind(left.body.batch, batch)
                if before:
                    self._multiply_first(before, left.body, top, count, own)
                with nest.loop(0, count) as n:
                    nest.bind(left.body.row, top + n)
                    if before and (scores := left.body.held):
                        nest.bind(scores.start, (own + n) * before.sums_stride)
                    self._pack_row(
                        stage, own + n, [(each, part * stage.depth[-1]) for each in spare]
                    )
                low: Dim = 0
                high = stage.panels
                if not is_whole and parts != 1:
                    low = sizes.maximum(begin - task * share, 0)
                    high = nest.settled(sizes.minimum(end - task * share, high))
                with nest.loop(low, high, at_once) as panel:
                    some = nest.settled(sizes.minimum(high - panel, at_once))
                    self._multiply(stage, batch, own, count, panel, some)
                    start = nest.settled(panel * format.width)
                    width = nest.settled(sizes.minimum(some * format.width, stage.columns - start))
                    offset = batch * stage.columns if factors.is_side_by_side else 0
                    assert body.held
                    nest.bind(body.batch, batch)
                    nest.bind(body.held.buffer, stage.sums)
                    with nest.loop(0, count) as n:
                        nest.bind(body.row, top + n)
                        nest.bind(body.held.start, (own + n) * stage.sums_stride - start - offset)
                        with nest.loop(0, width) as column:
                            nest.bind(body.column, nest.settled(offset + start) + column)
                            self._emitter.create(
                                "memref.store", operands=[*map(nest.value, [result, *target])]
                            )

    def _multiply_first(
        self, stage: _Stage, reader: RowBody, top: Dim, count: Dim, own: Dim
    ) -> None:
        """Computes the whole rows of the product that this block of the left factor reads."""
        nest, held, body = self._nest, reader.held, stage.left.body
        assert held
        nest.bind(held.buffer, stage.sums)
        nest.bind(body.batch, batch := nest.value(held.batch))
        with nest.loop(0, count) as n:
            nest.bind(reader.row, top + n)
            nest.bind(body.row, nest.value(held.row))
            self._pack_row(stage, own + n, [])
        self._multiply(stage, nest.size_of(batch), own, count, 0, stage.panels)

    def _pack_row(self, stage: _Stage, row: Dim, spare: Sequence[tuple[Value, Dim]]) -> None:
        nest, emitter, left, format = self._nest, self._emitter, stage.left, stage.format
        start, stored, unused = (
            nest.settled(row * stage.packed_stride),
            dict[Scalar, tuple[Value, Dim]](),
            [*spare],
        )
        for reduction in left.body.reductions:
            self._reduce_row(stage, reduction, stored, unused)

        def pack(axis: int, place: Dim) -> None:
            with nest.loop(0, stage.depth[axis]) as n:
                nest.bind(left.depths[axis], n)
                place = nest.settled(place + n * sizes.product(stage.depth[axis + 1 :]))
                if axis + 1 < len(stage.depth):
                    return pack(axis + 1, place)
                self._bind_stored(stored, n)
                return self._store(nest.value(left.element), stage.packed, place)

        pack(0, start)
        if (depth := sizes.product(stage.depth)) != stage.steps * format.step:
            with nest.loop(depth, stage.steps * format.step) as n:
                self._store(emitter.literal(0, format.left), stage.packed, start + n)
        if preparer := format.row_preparer():
            self._call(preparer, [stage.packed], [start, stage.steps])

    def _reduce_row(
        self,
        stage: _Stage,
        reduction: Reduction,
        stored: dict[Scalar, tuple[Value, Dim]],
        unused: list[tuple[Value, Dim]],
    ) -> None:
        """A sum's terms are stored, as they are mostly read again: softmax divides them by it."""
        nest, body, length = self._nest, stage.left.body, stage.depth[-1]
        combine, dtype, term, result = reduction
        room = unused.pop() if combine == "add" and dtype == stage.format.left else None
        first = self._emitter.literal(neutral(combine, dtype), dtype)

        def combined(total: Value, element: Value) -> Value:
            operands = [Scalar(total.type), Scalar(total.type)]
            for variable, value in zip(operands, (total, element), strict=True):
                nest.bind(variable, value)
            return nest.value(body.combined(combine, dtype, *operands))

        def add_term(column: Dim, total: Value) -> Value:
            nest.bind(body.column, column)
            self._bind_stored(stored, column)
            if room:
                self._store(nest.value(term), room[0], room[1] + column)
            return combined(total, nest.value(term))

        def add_block(start: Dim, total: Value) -> Value:
            end = sizes.minimum(start + sums.SHORT_SUM, length)
            return combined(total, nest.fold(start, end, 1, first, add_term))

        if dtype in FLOATS and sizes.less(sums.SHORT_SUM, length) != 0:
            nest.bind(result, nest.fold(0, length, sums.SHORT_SUM, first, add_block))
        else:
            nest.bind(result, nest.fold(0, length, 1, first, add_term))
        if room:
            stored[term] = room

    def _bind_stored(self, stored: dict[Scalar, tuple[Value, Dim]], column: Dim) -> None:
        for term, (buffer, start) in stored.items():
            place = self._emitter.index(start + column)
            self._nest.bind(term, self._emitter.op("memref.load", term.type, buffer, place))

    def _multiply(
        self, stage: _Stage, batch: Dim, own: Dim, rows: Dim, panel: Dim, panels: Dim
    ) -> None:
        name, functions = multiply.functions(stage.format, stage.heights)
        self._functions.update(functions)
        starts = (
            own * stage.packed_stride,
            (batch * stage.panels + panel) * stage.steps,
            own * stage.sums_stride,
        )
        counts = stage.packed_stride, stage.sums_stride, rows, panels, stage.steps
        self._call(name, [stage.packed, *stage.left.right, stage.sums], [*starts, *counts])

    # Buffers

    def _stage(self, left: _Left, last: Factors, rows: Dim, panels_held: Dim | None) -> _Stage:
        """The blocks of rows are those of the `last` product."""
        factors, format = left.factors, left.factors.format
        steps = sizes.ceil_divide(factors.depth, format.step)
        panels = sizes.ceil_divide(factors.columns, format.width)
        packed_stride = _row_stride(steps * format.step, format.left)
        sums_stride = _row_stride(
            (panels if panels_held is None else panels_held) * format.width, format.accumulator
        )
        local = self._nest.parameter
        return _Stage(
            left,
            multiply.heights(format, last.rows if last.format.height == format.height else None),
            tuple(map(local, factors.left.shape[2:])),
            local(factors.columns),
            local(steps),
            local(panels),
            self._allocate(format.left, [rows * packed_stride]),
            local(packed_stride),
            self._allocate(format.accumulator, [rows * sums_stride]),
            local(sums_stride),
        )

    def _allocate(self, dtype: DataType, shape: Sequence[Dim]) -> Value:
        emitter = self._emitter
        dynamic = emitter.mixed(shape)[1]
        return emitter.op(
            "memref.alloc",
            emitter.buffer_type(dtype, shape),
            *dynamic,
            operandSegmentSizes=integer_array([len(dynamic), 0], 32),
        )

    def _buffer_of(self, x: Tensor) -> Value:
        kind = self._emitter.buffer_type(x.dtype, x.shape)
        return self._emitter.op(
            "bufferization.to_buffer", kind, self._values.value(x), read_only="unit"
        )

    def _store(self, element: Value, buffer: Value, place: Dim) -> None:
        self._emitter.create("memref.store", operands=[element, buffer, self._emitter.index(place)])

    def _call(self, name: str, buffers: Sequence[Value], indices: Sequence[Dim]) -> None:
        emitter = self._emitter
        kinds = (emitter.type(f"memref<?x{buffer.type.element_type}>") for buffer in buffers)
        operands = [
            buffer if buffer.type == kind else emitter.op("memref.cast", kind, buffer)
            for buffer, kind in zip(buffers, kinds, strict=True)
        ]
        emitter.create(
            "func.call", [], [*operands, *map(emitter.index, indices)], {"callee": f"@{name}"}
        )


def _unless_unit(body: RowBody, index: Scalar, extent: Dim) -> Scalar:
    return body.index(0) if extent == 1 else index


def _block_rows(factors: Factors, first: Factors | None) -> Dim:
    """Returns how many rows are packed at a time. The blocks are of nearly one size.

    The right factor is read once for each block, so a large one wants as many as the cache holds.
    """
    format, height = factors.format, factors.format.height
    row_bytes = factors.depth * format.left.numpy().itemsize * (2 if first else 1)
    tiles = format.simd.cache_bytes // sizes.maximum(row_bytes * height, 1)
    is_small = sizes.less(row_bytes * factors.columns, format.simd.cache_bytes // 4) == 1
    least = (
        _ENOUGH_TILES if format.simd.lanes > 1 and not first else min(_FEW_TILES, format.simd.lanes)
    )
    tiles = _FEW_TILES if is_small else sizes.clamp(tiles, least, _MANY_TILES)
    needed = sizes.maximum(sizes.ceil_divide(factors.rows, height), 1)
    return _ceil(needed, _ceil(needed, tiles)) * height


def _ceil(count: Dim, divisor: Dim) -> Dim:
    """Divides two positive sizes, and rounds up."""
    return sizes.maximum((count - 1) // divisor, 0) + 1


def _row_stride(length: Dim, dtype: DataType) -> Dim:
    """Rows that are a large power of two apart would compete for the same lines of the cache."""
    line = ALIGNMENT // dtype.numpy().itemsize
    return length if isinstance(length, int) and length % (8 * line) else length + line
