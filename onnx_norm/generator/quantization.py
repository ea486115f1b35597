"""Quantizing, and products of quantized tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_norm.generator.draft import FLOAT, Draft, Operand
from onnx_norm.generator.products import right_factor
from onnx_norm.generator.registry import family
from onnx_norm.generator.windows import filters, image, slide

BYTES = (np.uint8, np.int8)


def codes(d: Draft, shape: Sequence[int], dtype: Any) -> Operand:
    """Returns bytes so small that ONNX Runtime's 16-bit sums of two products do not saturate."""
    return d.given(d.between(shape, 0 if dtype == np.uint8 else -60, 60, dtype))


def scale(d: Draft, shape: Sequence[int] = ()) -> Operand:
    return d.parameter(np.asarray(d.rng.choice([0.02, 0.1, 0.125, 0.5], shape), np.float32))


def zero_point(d: Draft, dtype: Any, shape: Sequence[int] = ()) -> Operand:
    return d.parameter(d.values(shape, dtype))


@family("QuantizeLinear DequantizeLinear", weight=4)
def linear_quantization(d: Draft, op: str) -> None:
    is_forward = op == "QuantizeLinear"
    x = d.data(range(1, 5), FLOAT if is_forward else BYTES, edges="finite", exact=True)
    axis = d.maybe(d.axis(x.rank)) if d.opset >= 13 else None
    block = d.maybe(1, 2, 3) if axis is not None and d.opset >= 21 else None
    shape = [] if axis is None else [x.shape[axis]]
    if block and axis is not None:
        shape = x.shape
        shape[axis] = -(-shape[axis] // block)
    dtype = d.pick(*BYTES) if is_forward else x.dtype
    zero = zero_point(d, dtype, shape) if d.chance(0.7) else None
    d.node(op, x, scale(d, shape), zero, axis=axis, block_size=block)


@family("DynamicQuantizeLinear", weight=2)
def dynamic_quantization(d: Draft, op: str) -> None:
    d.node(op, d.data(range(1, 4), FLOAT, least=1, exact=True), results=3)
    d.steps = 1


@family("MatMulInteger QLinearMatMul", exact=True)
def integer_mat_mul(d: Draft, op: str) -> None:
    a = d.data(range(1, 5), BYTES, least=1)
    b = codes(d, right_factor(d, a.shape), d.pick(*BYTES))
    columns = d.pick([], b.shape[-1:]) if b.rank == 2 else []
    d.node(op, *_factors(d, op, a, b, columns))


@family("ConvInteger QLinearConv", weight=4, exact=True)
def integer_conv(d: Draft, op: str) -> None:
    shape, attributes = filters(d, x := image(d, BYTES))
    operands = _factors(d, op, x, codes(d, shape, d.pick(*BYTES)), d.pick([], shape[:1]))
    if op == "QLinearConv" and d.chance(0.5):
        operands.append(d.tensor(shape[:1], np.int32))
    slide(d, op, operands, shape[2:], **attributes)


def _factors(
    d: Draft, op: str, a: Operand, b: Operand, channels: list[int]
) -> list[Operand | None]:
    """Returns the operands of a product. `channels` is the shape of the weights' scale."""
    zero_a, zero_b = zero_point(d, a.dtype), zero_point(d, b.dtype, channels)
    if not op.startswith("QLinear"):
        return [a, b, d.maybe(zero_a), d.maybe(zero_b)]
    d.steps = 1
    return [a, scale(d), zero_a, b, scale(d, channels), zero_b, scale(d), zero_point(d, a.dtype)]
