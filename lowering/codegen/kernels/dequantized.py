"""Tensors that stand for codes, which a product would rather read as they are stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowering.core.builder import Handle
from lowering.core.quantized import Quantized
from lowering.core.tensor import Tensor
from lowering.linalg.values import Fused


class Dequantized:
    """Remembers the codes behind a tensor, also through changes of its layout."""

    def __init__(self) -> None:
        self._codes: dict[Fused, Quantized] = {}

    def of(self, x: Tensor) -> Quantized | None:
        return self._codes.get(x.handle) if isinstance(x.handle, Fused) else None

    def remember(self, handle: Handle, codes: Quantized | None) -> None:
        if codes and isinstance(handle, Fused) and handle is not codes.codes.handle:
            self._codes[handle] = codes

    def widened(self, codes: Quantized) -> Tensor:
        y = codes.widened()
        self.remember(y.handle, codes)
        return y

    def moved(self, x: Tensor, move: Callable[[Tensor], Tensor]) -> Handle | None:
        """Returns `move(x)`, if the same parameters serve all its elements."""
        if (own := self.of(x)) is None or not is_uniform(own):
            return None
        return self._handle(own._replace(codes=move(own.codes), axis=None))

    def transposed(self, x: Tensor, order: Sequence[int]) -> Handle | None:
        if (own := self.of(x)) is None or own.axis is None or is_uniform(own):
            return self.moved(x, lambda codes: codes.transpose(order))
        zero, scale = (
            each.transpose(order) if each is not None and each.rank == x.rank else each
            for each in (own.zero, own.scale)
        )
        axis, codes = list(order).index(x.axis(own.axis)), own.codes.transpose(order)
        return self._handle(own._replace(codes=codes, zero=zero, scale=scale, axis=axis))

    def _handle(self, codes: Quantized) -> Handle:
        return self.widened(codes).handle


def is_uniform(x: Quantized) -> bool:
    return all(each is None or each.size == 1 for each in (x.zero, x.scale))


def varies_only_along(x: Quantized, axis: int) -> bool:
    """Whether each parameter has one element, or one for each place along this axis."""
    rank = x.codes.rank
    return is_uniform(x) or (x.axis in (axis % rank, axis % rank - rank) and x.block_size <= 0)
