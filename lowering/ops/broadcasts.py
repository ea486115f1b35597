"""Broadcasts along the last axis that may turn out to repeat nothing.

Two dynamic sizes are mostly equal, but either may be 1. A loop that allows for that on its last
axis gathers each element, and is not vectorized. So equal shapes get a plain loop of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from lowering.core import sizes
from lowering.core.containers import Value
from lowering.core.sizes import Shape, Size
from lowering.core.tensor import Tensor, broadcast_shape

# Those by which a mask meets attention's scores.
_MASKING = ("Add", "Mul", "Sub", "Where")


def with_plain_path(
    node: ir.Node,
    operands: Sequence[Value | None],
    lower: Callable[[Sequence[Value | None]], Sequence[Value | None]],
) -> Sequence[Value | None]:
    """Returns `lower(operands)`, with a branch for equal sizes if that pays."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if node.domain or node.op_type not in _MASKING or not _gathers_rows(tensors):
        return lower(operands)
    builder, shape = tensors[0].builder, broadcast_shape(tensors)
    shapes = [_unbroadcast(x, shape) for x in tensors]
    dims = (
        pair
        for x, own in zip(tensors, shapes, strict=True)
        for pair in zip(x.shape, own, strict=True)
    )
    differ = sizes.either(*(1 - sizes.equal(*pair) for pair in dims))
    if isinstance(differ, int):
        return lower(operands)

    def path(given: Sequence[Tensor]) -> list[Tensor]:
        return [y for y in lower(given) if isinstance(y, Tensor)]

    return builder.branch(
        differ, lambda: path(tensors), lambda: path([*map(Tensor.reshape, tensors, shapes)])
    )


def _gathers_rows(tensors: Sequence[Tensor]) -> bool:
    lengths = {x.shape[-1] for x in tensors if x.rank and x.shape[-1] != 1}
    if len(lengths) < 2 or not all(isinstance(length, Size) for length in lengths):
        return False
    return tensors[0].builder.gathers_to_broadcast and max(x.rank for x in tensors) > 2


def _unbroadcast(x: Tensor, shape: Shape) -> Shape:
    """Returns the shape of `x` if none of its dynamic axes is broadcast to `shape`."""
    pairs = zip(x.shape, shape[len(shape) - x.rank :], strict=True)
    return tuple(wanted if isinstance(own, Size) else own for own, wanted in pairs)
