"""The kernel of a product: it packs rows, multiplies them by panels, and finishes the sums.

Packing computes whatever fused expression the left factor is, such as a convolution's windows.
Finishing computes whatever is fused onto the product, such as a bias and an activation. The left
factor may itself come from a product and reductions of its rows. That is attention, whose scores
then exist for only one block of rows at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowering.codegen.kernels import buffers
from lowering.codegen.kernels.body import RowBody, TileBody
from lowering.codegen.kernels.deferred import Factors, Product
from lowering.codegen.kernels.nest import Nest
from lowering.codegen.kernels.schedule import Schedule, schedule
from lowering.codegen.kernels.stage import Recorded, Stage
from lowering.codegen.kernels.unpacked import Unpacked
from lowering.core import sizes
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.linalg import scalar
from lowering.linalg.body import Scalar
from lowering.linalg.emitter import Emitter
from lowering.linalg.values import Values
from lowering.mlir.bindings import Value


class _Epilogue(NamedTuple):
    body: TileBody
    # The operands of the store: the element, the buffer and the indices.
    stored: Sequence[Scalar]
    is_side_by_side: bool


class _Block(NamedTuple):
    """The rows of one task."""

    batch: Dim
    top: Dim
    rows: Dim
    # The part that works on them, and the row of each buffer at which its share starts.
    part: Dim
    home: Dim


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
        body.place = [
            body.index(0)
            if factors.is_side_by_side
            else body.unless_unit(body.batch, factors.batch),
            body.unless_unit(body.row, factors.rows),
            body.unless_unit(body.column, factors.shape[-1]),
        ]
        at = body.indices.regrouped(body.place, factors.shape, x.shape)
        result = self._values.read(body, x, at)
        if body.held is None:
            return None
        product.is_computed = True
        left, first = self._recorded(factors, inner), None
        if inner and left.body.held:
            inner.is_computed, first = True, self._recorded(inner.factors, None)
        output = buffers.allocate(self._emitter, x.dtype, x.shape)
        stored = [result, body.outside(output), *at]
        self._emit(left, first, _Epilogue(body, stored, factors.is_side_by_side))
        kind = self._emitter.tensor_type(x.dtype, x.shape)
        return self._emitter.op(
            "bufferization.to_tensor", kind, output, restrict="unit", writable="unit"
        )

    def _recorded(self, factors: Factors, inner: Product | None) -> Recorded:
        left = factors.left
        body = RowBody(self._emitter, left.shape[-1] if inner else None, inner)
        depths = [*(body.variable() for _ in left.shape[3:]), body.column]
        at = [
            body.unless_unit(*each)
            for each in zip([body.batch, body.row, *depths], left.shape, strict=True)
        ]
        element = scalar.cast(
            body, self._values.read(body, left, at), left.dtype, factors.format.left
        )
        streams = () if factors.is_unpacked == 1 else factors.right()
        unpacked = (
            None
            if factors.plain_right is None
            else Unpacked(self._nest, self._values, factors.plain_right)
        )
        return Recorded(factors, body, depths, element, [*map(self._buffer_of, streams)], unpacked)

    def _buffer_of(self, x: Tensor) -> Value:
        kind = self._emitter.buffer_type(x.dtype, x.shape)
        return self._emitter.op(
            "bufferization.to_buffer", kind, self._values.value(x), read_only="unit"
        )

    # The loops

    def _emit(self, left: Recorded, first: Recorded | None, epilogue: _Epilogue) -> None:
        nest, factors = self._nest, left.factors
        plan = schedule(factors, first.factors if first else None, self._threads)
        stage = Stage(nest, left, factors, plan, sizes.minimum(factors.panels, plan.panels_at_once))
        scores = Stage(nest, first, factors, plan, first.factors.panels) if first else None
        for each in filter(None, (scores, stage)):
            self._functions.update(each.functions)
        plan = plan.with_sizes(nest.parameter)

        with nest.kernel(plan.parts) as part:
            blocks = nest.settled(sizes.ceil_divide(plan.rows, plan.block_rows))
            per_task = sizes.maximum(stage.panels, 1) if plan.shares_panels else 1
            begin, end = (
                nest.settled(plan.units * n // sizes.maximum(plan.parts, 1))
                for n in (part, part + 1)
            )
            with nest.loop(begin // per_task, sizes.ceil_divide(end, per_task)) as task:
                batch = 0 if factors.batch == 1 else nest.settled(task // blocks)
                block = self._block(
                    plan, part, batch, None if blocks == 1 else task - batch * blocks
                )
                nest.bind(stage.body.batch, batch)
                if scores:
                    self._multiply_scores(scores, stage.body, block)
                self._pack(stage, scores, block)
                low, high = self._own_panels(
                    stage, plan, begin - task * per_task, end - task * per_task
                )
                with nest.loop(low, high, plan.panels_at_once) as panel:
                    panels = nest.settled(sizes.minimum(high - panel, plan.panels_at_once))
                    stage.multiply(batch, block.home, block.rows, panel, panels)
                    self._finish(stage, epilogue, block, panel, panels)

    def _block(self, plan: Schedule, part: Dim, batch: Dim, number: Dim | None) -> _Block:
        """Returns the block with this number in its matrix, or else the matrix's only one."""
        settled = self._nest.settled
        home = settled(part * plan.held_rows)
        if number is None:
            return _Block(batch, 0, plan.rows, part, home)
        top = settled(number * plan.block_rows)
        count = settled(sizes.minimum(plan.rows - top, plan.block_rows))
        return _Block(batch, top, count, part, home)

    def _own_panels(self, stage: Stage, plan: Schedule, begin: Dim, end: Dim) -> tuple[Dim, Dim]:
        """Returns the range of a task's panels that lie among a part's units, counted from it."""
        if not plan.shares_panels or plan.parts == 1:
            return 0, stage.panels
        return sizes.maximum(begin, 0), self._nest.settled(sizes.minimum(end, stage.panels))

    def _multiply_scores(self, scores: Stage, reader: RowBody, block: _Block) -> None:
        """Computes the whole rows of the product that this block of the left factor reads."""
        nest, held = self._nest, reader.held
        assert held
        nest.bind(held.buffer, scores.sums)
        nest.bind(scores.body.batch, batch := nest.value(held.batch))
        with nest.loop(0, block.rows) as n:
            nest.bind(reader.row, block.top + n)
            nest.bind(scores.body.row, nest.value(held.row))
            scores.pack_row(block.part, block.home + n)
        scores.multiply(nest.size_of(batch), block.home, block.rows, 0, scores.panels)

    def _pack(self, stage: Stage, scores: Stage | None, block: _Block) -> None:
        nest, body = self._nest, stage.body
        with nest.loop(0, block.rows) as n:
            nest.bind(body.row, block.top + n)
            if scores and body.held:
                nest.bind(body.held.start, (block.home + n) * scores.sums_stride)
            stage.pack_row(block.part, block.home + n)

    def _finish(
        self, stage: Stage, epilogue: _Epilogue, block: _Block, panel: Dim, panels: Dim
    ) -> None:
        """Computes and stores the results for these panels, whose sums the stage holds."""
        nest, body = self._nest, epilogue.body
        start = nest.settled(panel * stage.format.width)
        width = nest.settled(sizes.minimum(panels * stage.format.width, stage.columns - start))
        if epilogue.is_side_by_side:
            start = nest.settled(block.batch * stage.columns + start)
        assert body.held
        nest.bind(body.batch, block.batch)
        nest.bind(body.held.buffer, stage.sums)
        with nest.loop(0, block.rows) as n:
            nest.bind(body.row, block.top + n)
            nest.bind(body.held.start, (block.home + n) * stage.sums_stride - start)
            with nest.loop(0, width) as column:
                nest.bind(body.column, start + column)
                self._emitter.create("memref.store", operands=[*map(nest.value, epilogue.stored)])
