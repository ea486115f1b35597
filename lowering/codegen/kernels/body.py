"""A scalar body that may read what its kernel holds: a product's sums, and reductions of a row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_ir import DataType

from lowering.codegen.kernels.indices import Indices
from lowering.common.dtypes import FLOATS
from lowering.core import sizes
from lowering.core.sizes import Dim
from lowering.linalg import scalar
from lowering.linalg.body import Body, Scalar, operands_first
from lowering.linalg.emitter import Emitter
from lowering.mlir.bindings import Value
from lowering.mlir.module import element_name


class KernelBody(Body):
    """The body of a `linalg.generic`, which holds neither."""

    def __init__(self, emitter: Emitter) -> None:
        super().__init__(emitter)
        self.indices = Indices(self)

    def sum_of(self, product: object, dtype: DataType, at: Sequence[Scalar]) -> Scalar | None:
        """Returns this element of a product, if the kernel can compute it as it goes."""
        return None

    def reduction(
        self,
        combine: str,
        dtype: DataType,
        at: Sequence[Scalar],
        length: Dim,
        term: Callable[[Scalar], Scalar],
    ) -> Scalar | None:
        """Returns the terms of the row `at` combined, if the kernel can compute that as it goes."""
        return None

    def unmapped(self, index: int) -> Scalar:
        """Returns an index that stays out of indexing maps.

        A map for a window's first tap would give a loop the range of the image, not of the result.
        """
        return self.index(index) if index else self._unmapped_zero

    @functools.cached_property
    def _unmapped_zero(self) -> Scalar:
        return Scalar(self.emitter.index_type, value=self.emitter.index(0))

    def combined(self, combine: str, dtype: DataType, total: Scalar, term: Scalar) -> Scalar:
        if combine != "add" or dtype not in FLOATS:
            return scalar.apply(self, combine, dtype, [total, term])
        # Only this addition may be reordered, which lets LLVM sum in vectors.
        flags = "#arith.fastmath<reassoc>"
        return self.op("arith.addf", element_name(dtype), total, term, fastmath=flags)

    def _unless_one(self, index: Scalar, size: Dim) -> Scalar:
        """By a stride, since LLVM vectorizes a loop for the case that its strides are 1."""
        return self.op("arith.muli", "index", index, self.index(sizes.less(1, size)))


class Reduction(NamedTuple):
    combine: str
    dtype: DataType
    term: Scalar
    result: Scalar


@dataclass
class HeldSums:
    """Where a body reads the product that its kernel computes."""

    batch: Scalar
    row: Scalar
    # The kernel binds these: its buffer of sums, and where the current row starts there.
    buffer: Scalar
    start: Scalar


class RowBody(KernelBody):
    """One element of a row, in loops that the kernel writes itself.

    It may read one product, at a matrix that depends only on `batch`, and a row of it that does
    not depend on `column`.
    """

    def __init__(self, emitter: Emitter, length: Dim | None, product: object) -> None:
        super().__init__(emitter)
        self.batch, self.row, self.column = self.variable(), self.variable(), self.variable()
        self.held: HeldSums | None = None
        # In an order in which they can be computed.
        self.reductions: list[Reduction] = []
        self._length, self._product = length, product

    def variable(self) -> Scalar:
        """Returns an index that the kernel will bind."""
        return Scalar(self.emitter.index_type)

    def unless_unit(self, index: Scalar, extent: Dim) -> Scalar:
        return self.index(0) if extent == 1 else index

    def load(self, tensor: Value, dtype: DataType, indices: Sequence[Scalar]) -> Scalar:
        return self.extract(tensor, dtype, indices)

    def sum_of(self, product: object, dtype: DataType, at: Sequence[Scalar]) -> Scalar | None:
        batch, row, column = at
        if product is not self._product or not self._holds(batch, row, column):
            return None
        held = self.held = self.held or HeldSums(batch, row, Scalar(None), self.variable())
        if (held.batch, held.row) != (batch, row):
            return None
        place = self.op("arith.addi", "index", held.start, column)
        return self.op("memref.load", element_name(dtype), held.buffer, place)

    def reduction(
        self,
        combine: str,
        dtype: DataType,
        at: Sequence[Scalar],
        length: Dim,
        term: Callable[[Scalar], Scalar],
    ) -> Scalar | None:
        if length != self._length or self.column in operands_first([*at]):
            return None
        element = term(self.column)
        self.reductions.append(Reduction(combine, dtype, element, Scalar(element.type)))
        return self.reductions[-1].result

    def _holds(self, batch: Scalar, row: Scalar, column: Scalar) -> bool:
        return self._depends_only_on(batch, self.batch) and self._depends_only_on(
            row, self.batch, self.row
        )

    def _depends_only_on(self, index: Scalar, *variables: Scalar) -> bool:
        leaves = (x for x in operands_first([index]) if not x.op and x.value is None)
        return all(leaf in variables for leaf in leaves)


class TileBody(RowBody):
    """One element of a tile: it reads the product only at `place`."""

    place: Sequence[Scalar] = ()

    def _holds(self, batch: Scalar, row: Scalar, column: Scalar) -> bool:
        return [batch, row, column] == self.place
