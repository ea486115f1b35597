"""A product of few rows, which reads its right factor where it is.

Packing that factor would be most of the work, as when one token attends to a long cache.
"""

from __future__ import annotations

from collections.abc import Callable

from lowering.codegen.kernels import buffers
from lowering.codegen.kernels.body import RowBody
from lowering.codegen.kernels.nest import Nest
from lowering.core import sizes
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.linalg import scalar
from lowering.linalg.body import Scalar, operands_first
from lowering.linalg.values import Values
from lowering.mlir.bindings import Value

# A deeper sum is taken in blocks, which the tiles do.
_MAX_ROWS, _MAX_DEPTH = 4, 1 << 15

# A buffer, and what gives the place there of a row's element.
Rows = tuple[Value, Callable[[Dim, Dim], Dim]]


def pays(left: Tensor) -> Dim:
    """Returns 1 if this left factor has so few rows, and otherwise 0."""
    _, rows, depth = left.shape
    return sizes.less(rows, _MAX_ROWS + 1) * sizes.less(depth, _MAX_DEPTH + 1)


class Unpacked:
    """Make it before the kernel opens. The right factor is `[batch, depth, columns]`."""

    def __init__(self, nest: Nest, values: Values, right: Tensor) -> None:
        self._nest, self._dtype = nest, right.dtype
        self._body = body = RowBody(nest.emitter, None, None)
        at = map(body.unless_unit, (body.batch, body.row, body.column), right.shape)
        element = values.read(body, right, [*at])
        self._left, self._total = Scalar(element.type), Scalar(element.type)
        product = scalar.apply(body, "mul", right.dtype, [self._left, element])
        self._sum = body.combined("add", right.dtype, self._total, product)
        self._has_contiguous_depth = any(
            body.row in (last := operands_first([load.operands[-1]])) and body.column not in last
            for load in operands_first([element])
            if load.op == "tensor.extract" and body.column in operands_first([load])
        )

    def multiply(
        self, batch: Dim, rows: Dim, depth: Dim, start: Dim, width: Dim, left: Rows, sums: Rows
    ) -> None:
        """Sets the sums for `width` columns from `start` on. The inner loop follows the memory."""
        nest, body, emitter = self._nest, self._body, self._nest.emitter
        zero = emitter.literal(0, self._dtype)

        def load(source: Rows, row: Dim, column: Dim) -> Value:
            place = emitter.index(source[1](row, column))
            return emitter.op("memref.load", zero.type, source[0], place)

        def added(total: Value, row: Dim, k: Dim) -> Value:
            nest.bind(self._total, total)
            nest.bind(self._left, load(left, row, k))
            return nest.value(self._sum)

        def add_step(row: Dim, k: Dim, total: Value) -> Value:
            nest.bind(body.row, k)
            return added(total, row, k)

        nest.bind(body.batch, batch)
        if self._has_contiguous_depth:
            with nest.loop(0, width) as n:
                nest.bind(body.column, start + n)
                with nest.loop(0, rows) as row:
                    total = nest.fold(0, depth, 1, zero, lambda k, x: add_step(row, k, x))
                    buffers.store(emitter, total, sums[0], sums[1](row, n))
            return
        with nest.loop(0, rows) as row:
            with nest.loop(0, width) as n:
                buffers.store(emitter, zero, sums[0], sums[1](row, n))
            with nest.loop(0, depth) as k:
                nest.bind(body.row, k)
                with nest.loop(0, width) as n:
                    nest.bind(body.column, start + n)
                    total = added(load(sums, row, n), row, k)
                    buffers.store(emitter, total, sums[0], sums[1](row, n))
