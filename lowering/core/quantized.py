"""A quantized operand, before it is widened."""

from __future__ import annotations

from typing import NamedTuple

from lowering.common.dtypes import FLOAT, INT32
from lowering.core import sizes
from lowering.core.tensor import Tensor


class Quantized(NamedTuple):
    """Stands for `(codes - zero) * scale`, where either parameter may be absent.

    With an `axis`, the parameters have one element, one for each place along that axis, or one for
    each block of `block_size` along it. Without, they broadcast to the codes as they are.
    """

    codes: Tensor
    zero: Tensor | None = None
    scale: Tensor | None = None
    axis: int | None = None
    block_size: int = 0
    # Whether what is multiplied by it may first be rounded to 8 bits, in the same blocks.
    rounds_other: bool = False

    @property
    def bits(self) -> int:
        return self.codes.dtype.bitwidth

    def widened(self) -> Tensor:
        """Returns the numbers that it stands for: int32 for integers with no scale, else float."""
        y = self.codes.cast(INT32 if self.codes.dtype.is_integer() else FLOAT)
        if self.zero is not None:
            y = (y - self._spread(self.zero).cast(y.dtype)).broadcast(y.shape)
        if self.scale is not None:
            y = y.cast(FLOAT) * self._spread(self.scale.cast(FLOAT))
        return y

    def _spread(self, parameter: Tensor) -> Tensor:
        if self.axis is None:
            return parameter.reshape([]) if parameter.size == 1 else parameter
        return spread(parameter, self.codes, self.axis, self.block_size)


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Returns a scale or a zero point in a shape that broadcasts to that of `x`."""
    if parameter.size == 1 or not -x.rank <= axis < x.rank:
        return parameter.reshape([])
    axis = x.axis(axis)
    if block_size <= 0:
        return parameter.broadcast([x.shape[axis]]).along(axis, x.rank)
    blocks = list(x.shape)
    blocks[axis] = sizes.ceil_divide(x.shape[axis], block_size)
    return parameter.broadcast(blocks).take(axis, x.builder.arange(x.shape[axis]) / block_size)
