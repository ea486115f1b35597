"""How a product is cut into blocks of rows and runs of panels, and shared out among threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lowering.codegen.kernels.deferred import Factors
from lowering.core import sizes
from lowering.core.sizes import Dim

# The tiles in a block of rows. The least suits weights that stay in the cache anyway.
_FEW_TILES, _MANY_TILES, _ENOUGH_TILES = 4, 32, 10
# The columns that are finished at a time.
_FINISHED_COLUMNS = 128
# Fewer multiplications are not worth another thread. Fewer rows take as long as so many.
_WORK_OF_A_THREAD, _FEW_ROWS = 1 << 18, 8
# With so many tasks, threads need not share the panels of one.
_MANY_TASKS = 16


class Schedule(NamedTuple):
    """A task is one block of rows of one matrix. Each part takes an equal run of the units."""

    rows: Dim
    block_rows: Dim
    # The rows that a part has room for.
    held_rows: Dim
    parts: Dim
    units: Dim
    # Whether a unit is one panel of a task. Otherwise it is a whole task.
    shares_panels: bool
    panels_at_once: int

    def with_sizes(self, changed: Callable[[Dim], Dim]) -> Schedule:
        own = self.rows, self.block_rows, self.held_rows, self.parts, self.units
        rows, block, held, parts, units = map(changed, own)
        return Schedule(rows, block, held, parts, units, self.shares_panels, self.panels_at_once)


def schedule(factors: Factors, first: Factors | None, threads: Dim) -> Schedule:
    """`first` is the product that the left factor reads, if the same kernel computes it."""
    block_rows, panels = _block_rows(factors, first), factors.panels
    tasks = factors.batch * sizes.ceil_divide(factors.rows, block_rows)
    at_once = max(_FINISHED_COLUMNS // factors.format.width, 1)
    shares_panels = not isinstance(panels, int) or (
        panels > at_once and sizes.less(tasks, _MANY_TASKS) != 0
    )
    units = tasks * panels if shares_panels else tasks
    work = factors.batch * sizes.maximum(factors.rows, _FEW_ROWS) * factors.columns * factors.depth
    worthwhile = sizes.minimum(work // _WORK_OF_A_THREAD, units)
    parts = sizes.maximum(sizes.minimum(worthwhile, threads), 1)
    held_rows = sizes.minimum(block_rows, factors.rows)
    return Schedule(factors.rows, block_rows, held_rows, parts, units, shares_panels, at_once)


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
    # The minimum changes nothing, but shows the bound that buffers are planned for.
    return sizes.minimum(_ceil(needed, _ceil(needed, tiles)), tiles) * height


def _ceil(count: Dim, divisor: Dim) -> Dim:
    """Divides two positive sizes, and rounds up."""
    return sizes.maximum((count - 1) // divisor, 0) + 1
