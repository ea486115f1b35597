"""What a builder must know for buffers to be placed, when sizes vary: each one's bounds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from lowering.common.errors import UNBOUNDED, Unbounded, Unsupported
from lowering.common.ports import Axis
from lowering.core import limits, sizes
from lowering.core.sizes import Dim, Shape
from lowering.linalg.emitter import Emitter
from lowering.mlir.bindings import Value
from lowering.mlir.module import AXES_ATTRIBUTE
from lowering.mlir.signature import axes_text


class SizeRange(NamedTuple):
    """Axes with the same name have the same size."""

    name: str
    low: int
    high: int


# By an input's name and an axis.
SizeRanges: TypeAlias = Mapping[tuple[str, int], SizeRange]


def input_shapes(
    emitter: Emitter, inputs: Sequence[ir.Value], arguments: Sequence[Value], ranges: SizeRanges
) -> list[Shape]:
    """Returns the shapes, and notes on each argument which sizes placement must check."""
    symbols: dict[SizeRange, Dim] = {}
    shapes = []
    for place, (value, argument) in enumerate(zip(inputs, arguments, strict=True)):
        shape: list[Dim] = [*argument.type.shape]
        axes = []
        for number in [number for number, size in enumerate(argument.type.shape) if size < 0]:
            if (stated := ranges.get((str(value.name), number))) is None:
                raise Unsupported(f"axis {number} of input '{value.name}' has no range")
            if stated not in symbols:
                size = emitter.op("tensor.dim", emitter.index_type, argument, emitter.index(number))
                symbols[stated] = emitter.symbol(size, stated.low, stated.high)
            shape[number] = symbols[stated]
            axes.append(
                Axis(number, [*symbols].index(stated), stated.low, stated.high, stated.name)
            )
        if axes:
            if not is_bounded(shape):
                raise Unsupported(f"input '{value.name}' may be over the limit of 2^48 elements")
            emitter.annotate(place, AXES_ATTRIBUTE, axes_text(axes))
        shapes.append(tuple(shape))
    return shapes


def greatest(dim: Dim) -> int:
    return max(sizes.bounds(dim)[1], 0)


def is_bounded(shape: Sequence[Dim]) -> bool:
    return math.prod(greatest(dim) or 1 for dim in shape) <= limits.MAX_ELEMENTS


def require_bounded(shape: Sequence[Dim]) -> None:
    if not is_bounded(shape):
        raise Unbounded(UNBOUNDED)
