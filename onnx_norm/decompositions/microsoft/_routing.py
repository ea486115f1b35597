"""Sending each token through its chosen experts, and through no others."""

from __future__ import annotations

from collections.abc import Callable

from lowering.common.dtypes import INT32, INT64
from onnx_norm.decompositions.registry import Site
from onnx_norm.rewriter.expr import Expr, Size, loop, op, results


def top(scores: Expr, k: int) -> list[Expr]:
    """Returns the last axis's greatest scores, and their places. The first of equals wins."""
    return results("TopK", 2, scores, scores.vector(k), axis=-1)


def marked(places: Expr, width: Size) -> Expr:
    """Returns int32 rows of this width, with ones at each row's `places` and zeros elsewhere."""
    zero, one = places.constant(0, INT32), places.constant(1, INT32)
    ones = op.Expand(one, op.Shape(places))
    return op.ScatterElements(zero.zeros(places.size(0), width), places, ones, axis=1)


def routed(
    site: Site, tokens: Expr, choices: Expr, experts: Size, run: Callable[[Expr, Expr], Expr]
) -> Expr:
    """Returns [token, choice, width]: each token after each expert that it chose.

    A route is one choice of one token. The routes are laid out by expert, in tiles of equal height,
    and a Loop calls `run(expert, columns)` for each tile, with its tokens as columns. The height is
    an expert's mean load. So padding at most doubles the rows, and there are at most two tiles for
    each expert on average.
    """
    count, k, width = tokens.size(0), choices.size(1), tokens.size(1)
    routes = count * k
    height = _at_least_one((routes + experts - 1) // experts)
    is_chosen = marked(choices, experts)
    loads = op.ReduceSum(is_chosen, axes=[0], keepdims=0)
    # Slots are counted in int32, which needs no proof on a consumer that lacks int64.
    rows = loads.constant(height) if isinstance(height, int) else height.cast(INT32)
    tiles = (loads + (rows - 1)) // rows
    first_slots = op.CumSum(tiles, tiles.index(0), exclusive=1) * rows
    earlier = op.CumSum(is_chosen, tiles.index(0), exclusive=1)
    ranks = op.GatherElements(earlier, choices, axis=1)
    slots = (op.Gather(first_slots, choices) + ranks).cast(INT64)

    if site.takes_sizes_from_data:
        used: Size = op.ReduceSum(tiles, keepdims=0).cast(INT64)
        room: Size = op.ReduceSum(tiles * rows, keepdims=0).cast(INT64)
    else:  # The most that there can be.
        used = (routes + _least(routes, experts) * (height - 1)) // height
        room = used * height
    # Padding repeats route 0. The first slot of a tile in use is never padding.
    held = op.ScatterElements(slots.zeros(room), slots.reshape(-1), slots.arange(routes))
    held = held.reshape_to(used, height)
    expert_of, tokens_of = op.Gather(choices.reshape(-1), held.at(1, 0)), held // k
    columns = tokens.transpose(1, 0)  # Out here, since onnx-mlir fails on a Transpose in a Loop.

    def step(tile: Expr) -> list[Expr]:
        y = run(expert_of.at(0, tile), op.Gather(columns, tokens_of.at(0, tile), axis=1))
        return [y.reshape_to(width, height)]

    [stacked] = loop(slots.index(used), [], step)
    return op.Gather(stacked.transpose(0, 2, 1).reshape(-1, width), slots)


def _at_least_one(size: Size) -> Size:
    return max(size, 1) if isinstance(size, int) else size.maximum(1)


def _least(a: Size, b: Size) -> Size:
    if isinstance(a, int):
        return min(a, b) if isinstance(b, int) else b.minimum(a)
    return a.minimum(b)
