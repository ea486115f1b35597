"""Convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from onnx_norm.generator.draft import FLOAT, Draft, Misfit, Operand
from onnx_norm.generator.registry import family

_AUTO_PADS = (None, None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def image(d: Draft, types: tuple[Any, ...] = FLOAT) -> Operand:
    return d.data((3, 4, 4, 4, 5), types, least=1, most=6)


def window(d: Draft, sizes: list[int]) -> dict[str, Any]:
    """Returns the attributes of a window over these spatial sizes."""
    rank, auto_pad = len(sizes), d.pick(*_AUTO_PADS)
    kernel = [d.integer(1, min(size, 3)) for size in sizes]
    has_pads = d.chance(0.6 if auto_pad in (None, "NOTSET") else 0.1)
    return {
        "kernel_shape": kernel,
        "auto_pad": auto_pad,
        "pads": [d.integer(0, k - 1) for k in kernel * 2] if has_pads else None,
        "strides": d.maybe(d.integers(rank, 1, d.pick(2, 3, 5))),
        "dilations": d.maybe(
            [d.integer(1, 2) if 2 * k - 1 <= n else 1 for k, n in zip(kernel, sizes, strict=True)]
        ),
    }


def slide(
    d: Draft,
    op: str,
    operands: Sequence[Any],
    kernel: Sequence[int],
    results: int = 1,
    **given: Any,
) -> list[Operand]:
    """Adds a pool or a convolution. ONNX Runtime's SAME padding can break the specification."""
    if not (given["auto_pad"] or "").startswith("SAME"):
        return d.node(op, *operands, results=results, **given)
    given = {k: v for k, v in given.items() if k in onnx.defs.get_schema(op, d.opset).attributes}
    sizes, strides = np.array(operands[0].shape[2:]), np.array(given["strides"] or 1)
    reach = (np.array(kernel) - 1) * (given.get("dilations") or 1) + 1
    total = np.maximum((-(-sizes // strides) - 1) * strides + reach - sizes, 0)
    before = total // 2 if given["auto_pad"] == "SAME_UPPER" else total - total // 2
    explicit: dict[str, Any] = {
        "auto_pad": None,
        "ceil_mode": None,
        "pads": np.concatenate([before, total - before]),
    }
    found = d.node(op, *operands, results=results, **given | explicit)
    d.stands_in_for(op, *operands, **given)
    return found


def filters(d: Draft, x: Operand) -> tuple[list[int], dict[str, Any]]:
    """Returns the shape of a convolution's weights, and its attributes."""
    attributes, channels = window(d, x.shape[2:]), x.shape[1]
    group = d.pick(1, *(n for n in range(1, channels + 1) if channels % n == 0))
    shape = [group * d.integer(1, 2), channels // group, *attributes["kernel_shape"]]
    attributes["kernel_shape"] = d.maybe(attributes["kernel_shape"])
    return shape, attributes | {"group": d.maybe(1) if group == 1 else group}


@family("Conv", weight=6)
def conv(d: Draft, op: str) -> None:
    shape, attributes = filters(d, x := image(d))
    operands = [x, d.tensor(shape), *([d.tensor(shape[:1])] if d.chance(0.5) else [])]
    slide(d, op, operands, shape[2:], **attributes)


@family("ConvTranspose", weight=8)
def conv_transpose(d: Draft, op: str) -> None:
    shape, attributes = filters(d, x := d.data((3, 4, 4, 5), FLOAT, least=1, most=4))
    group, strides = attributes["group"] or 1, attributes["strides"] or [1] * (x.rank - 2)
    weights = d.tensor([x.shape[1], shape[0] // group, *shape[2:]])
    if d.chance(0.25):
        attributes["output_shape"] = [
            size * stride + d.integer(-1, 1) * (size > 1)
            for size, stride in zip(x.shape[2:], strides, strict=True)
        ]
    attributes["output_padding"] = d.maybe([d.integer(0, stride - 1) for stride in strides])
    d.node(op, x, weights, d.tensor(shape[:1]) if d.chance(0.5) else None, **attributes)


@family("DeformConv", weight=2)
def deform_conv(d: Draft, op: str) -> None:
    shape, attributes = filters(d, x := d.data([4], FLOAT, least=1, most=4))
    attributes["auto_pad"] = None
    [plain] = d.node("Conv", x, weights := d.tensor(shape), **attributes)
    groups = d.pick(1, x.shape[1])
    taps, places = groups * math.prod(shape[2:]), plain.shape[2:]
    offsets = d.tensor([x.shape[0], 2 * taps, *places])
    mask = d.tensor([x.shape[0], taps, *places]) if d.chance(0.5) else None
    bias = d.tensor(shape[:1]) if d.chance(0.5) else None
    d.node(op, x, weights, offsets, bias, mask, offset_group=groups, **attributes)


@family("AveragePool MaxPool", weight=8)
@family("LpPool", weight=4)
def pool(d: Draft, op: str) -> None:
    x = image(d)
    has_indices = op == "MaxPool" and d.opset >= 8 and d.is_exact and d.chance(0.3)
    attributes: dict[str, Any] = window(d, x.shape[2:]) | {
        "ceil_mode": d.flag(),
        "count_include_pad": d.flag(),
        "p": d.maybe(1, 2, 3),
        "storage_order": d.flag() if has_indices else None,
    }
    [y, *_] = slide(d, op, [x], attributes["kernel_shape"], results=1 + has_indices, **attributes)
    if not (abs(y.array) < 1e30).all():
        raise Misfit("a window that holds only padding has no defined result")


@family("GlobalAveragePool GlobalLpPool GlobalMaxPool", weight=1)
def global_pool(d: Draft, op: str) -> None:
    d.node(op, image(d), p=d.maybe(1, 2, 3))


@family("MaxUnpool", weight=2, exact=True)
def max_unpool(d: Draft, op: str) -> None:
    x = d.data((3, 4), FLOAT, least=2, exact=True)
    kernel = d.integers(x.rank - 2, 1, 2)
    pooled, indices = d.node("MaxPool", x, kernel_shape=kernel, strides=kernel, results=2)
    is_whole = all(size % k == 0 for size, k in zip(x.shape[2:], kernel, strict=True))
    shape = d.maybe(x.shape) if is_whole else x.shape
    d.node(op, pooled, indices, shape, kernel_shape=kernel, strides=kernel)


@family("Col2Im", weight=2)
def col2im(d: Draft, op: str) -> None:
    sizes = d.integers(d.integer(1, 3), 1, 5)
    attributes = window(d, sizes)
    kernel, rank = attributes["kernel_shape"], len(sizes)
    if rank != 2:  # ONNX Runtime misplaces the elements of such dilated blocks.
        attributes["dilations"] = None
    pads = np.reshape(attributes["pads"] or [0] * 2 * rank, (2, rank)).sum(0)
    spans = (np.array(kernel) - 1) * (attributes["dilations"] or 1) + 1
    count = math.prod((sizes + pads - spans) // (attributes["strides"] or 1) + 1)
    shape = [d.integer(1, 2), d.integer(1, 2) * math.prod(kernel), int(count)]
    d.node(op, d.input(d.values(shape, np.float32)), sizes, kernel, **attributes)
