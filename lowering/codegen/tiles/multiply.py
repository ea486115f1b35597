"""The functions that multiply packed factors, tile by tile. All products of a format share them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from lowering.codegen.text import Function, memref
from lowering.codegen.tiles.format import Format
from lowering.common.dtypes import FLOATS
from lowering.core.sizes import Dim
from lowering.mlir.module import element_name

# A panel is taken in blocks of this depth, which stay in the first cache from tile to tile. Their
# sums are then added, so a deep product stays accurate. Past so many blocks, each grows.
_BLOCK_DEPTH, _MAX_BLOCKS = 256, 4096
# With fewer sums than this, a tile would wait for each addition to finish.
_SUMS_IN_FLIGHT = 8


def heights(format: Format, rows: Dim | None) -> tuple[int, ...]:
    """Returns the heights of the tiles that it takes to cover this many rows, from the tallest."""
    if isinstance(rows, int):
        return tuple(
            n for n in (format.height * (rows >= format.height), rows % format.height) if n
        )
    return (format.height, *(n for n in (4, 2, 1) if n < format.height))


@functools.cache
def functions(format: Format, tall: tuple[int, ...]) -> tuple[str, Mapping[str, str]]:
    """Returns the name of the function that multiplies, and the text of all that it needs.

    It takes the left factor, the streams of the right one, and room for the sums. Then it takes
    where each of the three starts, the strides of the rows of the first and the last, and the
    numbers of rows, panels and steps. The right factor's start is counted in steps.
    """
    tiles = {_tile_name(format, height): _tile(format, height) for height in tall}
    name = f"multiply.{format.name}.{'_'.join(map(str, tall))}x{format.width}"
    return name, {**format.helpers(), **tiles, name: _multiply(name, format, tall)}


def _parameters(format: Format, *indices: str) -> dict[str, str]:
    rights = {f"%right{n}": stream.dtype for n, stream in enumerate(format.right)}
    buffers = {"%left": format.left, **rights, "%sums": format.accumulator}
    places = "%left_at", "%right_at", "%sums_at", "%left_stride", "%sums_stride", *indices
    return {n: memref(element_name(t)) for n, t in buffers.items()} | dict.fromkeys(places, "index")


def _tile_parameters(format: Format) -> dict[str, str]:
    return _parameters(format, "%first", "%end", "%ahead", "%pace")


def _tile_name(format: Format, height: int) -> str:
    return f"tile.{format.name}.{height}x{format.width}"


def _multiply(name: str, format: Format, tall: Sequence[int]) -> str:
    code = Function(name, _parameters(format, "%rows", "%panels", "%steps"))
    least = max(_BLOCK_DEPTH // format.step, 1) * (4 // format.left.numpy().itemsize or 1)
    block = code.on_indices("maxui", least, code.on_indices("divui", "%steps", _MAX_BLOCKS))
    # While they work on a block, its tiles fetch the next one between them.
    size = format.width * format.right[0].per_step
    count = code.on_indices("maxui", code.on_indices("divui", "%rows", tall[0]), 1)
    pace = code.on_indices("divui", code.index(size - 1, count), count)

    def multiply_panel(panel: str, _: list[str]) -> None:
        right_at = code.index("%right_at", (panel, "%steps"))

        def multiply_block(first: str, _: list[str]) -> None:
            end = code.on_indices("minui", code.index(first, block), "%steps")
            share = code.index((code.on_indices("subi", end, first), pace))
            following, done = code.index((code.index(right_at, end), size)), code.index(0)
            for height in tall:

                def multiply_tile(row: str, _: list[str], height: int = height) -> None:
                    given = {
                        "%left_at": code.index("%left_at", (row, "%left_stride")),
                        "%right_at": right_at,
                        "%sums_at": code.index(
                            "%sums_at", (row, "%sums_stride"), (panel, format.width)
                        ),
                        "%first": first,
                        "%end": end,
                        "%ahead": code.index(
                            following, (code.on_indices("divui", row, tall[0]), share)
                        ),
                        "%pace": pace,
                    }
                    code.call(_tile_name(format, height), _tile_parameters(format), given)

                rest = code.on_indices("remui", code.on_indices("subi", "%rows", done), height)
                code.loop(
                    (done, done := code.on_indices("subi", "%rows", rest), height), multiply_tile
                )

        code.loop((0, code.on_indices("maxui", "%steps", 1), block), multiply_block)

    code.loop((0, "%panels", 1), multiply_panel)
    return code.text()


def _tile(format: Format, height: int) -> str:
    """Adds the steps from `%first` to `%end` to the sums. The first block sets them."""
    code = Function(_tile_name(format, height), _tile_parameters(format))
    kind, count = format.sum_type, height * format.vectors
    add = functools.partial(
        code.apply, "arith.addf" if format.accumulator in FLOATS else "arith.addi", kind
    )
    rows = [code.index("%left_at", (row, "%left_stride")) for row in range(height)]
    # A low tile has several sets of sums, which take the steps in turn.
    sets = min(-(-_SUMS_IN_FLIGHT // count), format.unroll)

    def add_steps(unroll: int, first: str, sums: list[str]) -> list[str]:
        ahead = code.index("%ahead", (code.on_indices("subi", first, "%first"), "%pace"))
        stream = memref(element_name(format.right[0].dtype))
        code.effect(f"memref.prefetch %right0[{ahead}], read, locality<2>, data : {stream}")
        sums = list(sums)
        for n in range(unroll):
            step, own = code.index(first, n), slice(n % sets * count, (n % sets + 1) * count)
            sums[own] = format.add_step(code, rows, step, code.index("%right_at", step), sums[own])
        return sums

    rest = code.on_indices("remui", code.on_indices("subi", "%end", "%first"), format.unroll)
    middle, zeros = code.on_indices("subi", "%end", rest), [code.constant(0, kind)] * count * sets
    sums = code.loop(
        ("%first", middle, format.unroll), functools.partial(add_steps, format.unroll), zeros, kind
    )
    sums = [functools.reduce(add, sums[n::count]) for n in range(count)]
    if format.unroll > 1:
        sums = code.loop((middle, "%end", 1), functools.partial(add_steps, 1), sums, kind)

    columns, element = range(0, format.width, format.lanes), element_name(format.accumulator)
    places = [
        code.index("%sums_at", (r, "%sums_stride"), c) for r in range(height) for c in columns
    ]
    code.effect(f"scf.if {code.compare('eq', 'index', '%first', code.index(0))} {{")
    for total, at in zip(sums, places, strict=True):
        code.store(total, "%sums", at, format.lanes, element)
    code.effect("} else {")
    for total, at in zip(sums, places, strict=True):
        earlier = code.load("%sums", at, format.lanes, element)
        code.store(add(earlier, total), "%sums", at, format.lanes, element)
    code.effect("}")
    return code.text()
