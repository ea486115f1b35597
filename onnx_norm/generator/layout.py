"""Operators that move elements by their positions."""

from __future__ import annotations

import math

import numpy as np

from onnx_norm.generator.draft import ANY, NUMBERS, Draft, Operand
from onnx_norm.generator.registry import family

_FAR = (2**31 - 1, 2**63 - 1, -(2**31), -(2**63), 1000, -1000)


def _any(d: Draft, least_rank: int = 0, least: int = 0) -> Operand:
    return d.data(range(least_rank, 5), ANY, edges="all", least=least)


@family("Reshape", exact=True)
def reshape(d: Draft, op: str) -> None:
    x = _any(d)
    shape = [int(size) for size in d.rng.permutation(x.shape)] if d.chance(0.5) else x.shape
    if (cut := d.integer(0, len(shape))) and d.chance(0.5):
        shape = [math.prod(shape[:cut]), *shape[cut:]]
    if d.chance(0.3):
        shape.insert(d.integer(0, len(shape)), 1)
    allowzero = d.maybe(0, 1) if d.opset >= 14 else None
    for axis, size in enumerate(x.shape[: len(shape)]):
        if not allowzero and shape[axis] == size and d.chance(0.3):
            shape[axis] = 0
    if shape and d.chance(0.5):
        shape[d.integer(0, len(shape) - 1)] = -1
    d.node(op, x, shape, allowzero=allowzero)


@family("Flatten", weight=2, exact=True)
def flatten(d: Draft, op: str) -> None:
    x = _any(d)
    d.node(op, x, axis=d.maybe(x.rank, d.axis(x.rank)))


@family("Squeeze", exact=True)
def squeeze(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), ANY, most=2, edges="all")
    axes = [axis for axis in d.axes(x.rank) if x.shape[axis] == 1]
    d.node(op, x, axes=d.pick(axes, axes, None))


@family("Unsqueeze", weight=2, exact=True)
def unsqueeze(d: Draft, op: str) -> None:
    x, count = _any(d), d.integer(1, 2)
    d.node(op, x, axes=d.axes(x.rank + count, count)[:count])


@family("Transpose", weight=2, exact=True)
def transpose(d: Draft, op: str) -> None:
    x = _any(d, 1)
    d.node(op, x, perm=d.maybe(d.rng.permutation(x.rank)))


@family("Expand", exact=True)
def expand(d: Draft, op: str) -> None:
    x = d.data(range(4), ANY, most=3, edges="all")
    shape = [d.integer(0, 3) if size == 1 else d.pick(1, size) for size in x.shape]
    d.node(op, x, d.pick(shape, shape[1:], [d.integer(1, 3), *shape]))


@family("Tile", weight=2, exact=True)
def tile(d: Draft, op: str) -> None:
    x = _any(d, 1)
    d.node(op, x, d.integers(x.rank, d.pick(0, 1, 1), 3))


@family("Concat", exact=True)
def concat(d: Draft, op: str) -> None:
    x = _any(d, 1)
    axis, parts = d.axis(x.rank), [x]
    for _ in range(d.integer(0, 2)):
        shape = x.shape
        shape[axis] = d.integer(0, 3)
        parts.insert(d.integer(0, len(parts)), d.tensor(shape, x.dtype, "all"))
    d.node(op, *parts, axis=axis)


@family("Split", exact=True)
def split(d: Draft, op: str) -> None:
    x = _any(d, 1)
    axis, count = d.axis(x.rank), d.integer(1, 3)
    if d.chance(0.5):
        d.node(op, x, axis=axis, num_outputs=count, results=count)
    else:
        cuts = [0, *sorted(d.integers(count - 1, 0, x.shape[axis])), x.shape[axis]]
        d.node(op, x, axis=axis, split=np.diff(cuts), results=count)


@family("Slice", weight=8, exact=True)
def slice_(d: Draft, op: str) -> None:
    x = _any(d, 1)
    axes = d.maybe(d.axes(x.rank))
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    starts, ends = (
        [d.pick(*_FAR) if d.chance(0.3) else d.integer(-n - 1, n + 1) for n in sizes]
        for _ in range(2)
    )
    steps = d.maybe([d.pick(1, 1, 2, 3, -1, -1, -2) for _ in sizes])
    d.node(op, x, starts=starts, ends=ends, axes=axes, steps=steps)


@family("Pad", weight=8, exact=True)
def pad(d: Draft, op: str) -> None:
    modes = [None, "constant", "edge", "reflect", *["wrap"] * (d.opset >= 19)]
    is_constant = (mode := d.pick(*modes)) in (None, "constant")
    x = _any(d, 1, least=0 if is_constant else 2)
    axes = d.maybe(d.axes(x.rank)) if d.opset >= 18 else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    least = d.pick(0, 0, -1)
    pads = [d.integer(least if size > 2 else 0, 3) for size in sizes * 2]
    fill = d.maybe(d.values([], x.dtype, "all"))
    d.node(op, x, pads=pads, mode=mode, constant_value=fill, value=d.maybe(1.5), axes=axes)


@family("CenterCropPad", weight=2, exact=True)
def center_crop_pad(d: Draft, op: str) -> None:
    x = _any(d, 1, least=1)
    axes = d.maybe(d.axes(x.rank))
    d.node(op, x, d.integers(len(axes or x.shape), 1, 6), axes=axes)


@family("DepthToSpace SpaceToDepth", weight=2, exact=True)
def blocks(d: Draft, op: str) -> None:
    block = d.integer(1, 3)
    factors = [1, block**2, 1, 1] if op == "DepthToSpace" else [1, 1, block, block]
    x = d.input(d.values([d.integer(1, 2) * n for n in factors], d.pick(*NUMBERS), "all"))
    d.node(op, x, blocksize=block, mode=d.maybe("DCR", "CRD"))


@family("Trilu", weight=2, exact=True)
def trilu(d: Draft, op: str) -> None:
    d.node(op, _any(d, 2), d.maybe(d.integer(-6, 6)), upper=d.flag())


@family("ReverseSequence", weight=2, exact=True)
def reverse_sequence(d: Draft, op: str) -> None:
    x, batch = _any(d, 2, least=1), d.integer(0, 1)
    lengths = d.between([x.shape[batch]], 1, x.shape[1 - batch], np.int64)
    d.node(op, x, d.given(lengths), batch_axis=batch, time_axis=1 - batch)


@family("Shape Size", weight=2, exact=True)
def measure(d: Draft, op: str) -> None:
    d.node(op, _any(d), start=d.maybe(d.integer(-6, 6)), end=d.maybe(d.integer(-6, 6)))
