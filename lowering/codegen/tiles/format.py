"""What every kind of register tile has."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from onnx_ir import DataType

from lowering.codegen.aligned import aligned_zeros
from lowering.codegen.machine import Simd
from lowering.codegen.text import Function, vector
from lowering.common.dtypes import Array
from lowering.core.sizes import Dim
from lowering.mlir.module import element_name

# More rows would need more pointers than a machine has registers for.
_MAX_HEIGHT, _MAX_VECTORS = 8, 4


class Stream(NamedTuple):
    """One array of a packed right factor, and how many elements it has for a column in a step."""

    dtype: DataType
    per_step: int


@dataclass(frozen=True, kw_only=True)
class Format(abc.ABC):
    """One way to multiply. A tile keeps the sums of `height` rows and `width` columns in registers.

    The left factor is packed as rows. The right one is packed as panels of `width` columns, each of
    which is contiguous. One step of a tile takes `step` elements along the depth.
    """

    simd: Simd
    # How many registers a tile is wide.
    vectors: int = 1

    # The steps in one iteration of a tile's loop.
    unroll: ClassVar[int] = 1

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """Tells it from other formats with as many vectors, for the same machine."""

    @property
    @abc.abstractmethod
    def left(self) -> DataType: ...

    @property
    @abc.abstractmethod
    def right(self) -> Sequence[Stream]: ...

    @property
    @abc.abstractmethod
    def accumulator(self) -> DataType: ...

    @property
    @abc.abstractmethod
    def step(self) -> int: ...

    @property
    @abc.abstractmethod
    def spare_registers(self) -> int:
        """What a step needs besides the sums and one row of the right factor."""

    @abc.abstractmethod
    def add_step(
        self, code: Function, rows: Sequence[str], step: str, place: str, sums: Sequence[str]
    ) -> list[str]:
        """Returns the sums, by row and then by vector, after one more step.

        `rows` are where the rows start in `%left`. `step` counts from there, and `place` counts the
        steps of all panels in `%right0` and the other streams.
        """

    def row_preparer(self) -> str | None:
        """Returns the name of a helper that each packed row of the left factor goes through."""
        return None

    def helpers(self) -> Mapping[str, str]:
        """Returns the text of other functions that it needs, by name."""
        return {}

    @property
    def lanes(self) -> int:
        return max(self.simd.register_bytes // self.accumulator.numpy().itemsize, 1)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def height(self) -> int:
        free = self.simd.registers - self.vectors - self.spare_registers
        return max(min(free // self.vectors, _MAX_HEIGHT), 1)

    @property
    def sum_type(self) -> str:
        return vector(self.lanes, element_name(self.accumulator))

    def for_columns(self, columns: Dim) -> Self:
        """Returns the same format with the tile that wastes least on this many columns."""

        def speed(each: Format) -> tuple[float, int]:
            sums, loads = each.height * each.vectors, each.height + each.vectors
            used = columns / (columns + -columns % each.width) if isinstance(columns, int) else 1
            # Two multiplications and two loads start in a cycle, and a sum takes five.
            return round(used * min(sums / loads, sums / 10, 1), 3), sums * 8 - loads

        widths = range(1, _MAX_VECTORS + 1)
        return max((dataclasses.replace(self, vectors=n) for n in widths), key=speed)

    def panels(self, matrices: Array, dtype: DataType, group: int) -> Array:
        """Packs `[batch, depth, columns]` as `[batch, panel, depth / group, width, group]`.

        Zeros fill the last panel and the last group.
        """
        batch, depth, columns = matrices.shape
        shape = batch, -(-columns // self.width), -(-depth // group), self.width, group
        packed = aligned_zeros(shape, dtype)
        whole, rest = divmod(columns, self.width)
        for member in range(group):
            rows = matrices[:, member::group]
            target = packed[:, :, : rows.shape[1], :, member]
            full = rows[..., : columns - rest].reshape(batch, rows.shape[1], whole, self.width)
            target[:, :whole] = full.swapaxes(1, 2)
            target[:, whole:, :, :rest] = rows[:, None, :, columns - rest :]
        return packed
