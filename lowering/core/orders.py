"""Orders of axes."""

from __future__ import annotations

from collections.abc import Sequence


def inverse(order: Sequence[int]) -> list[int]:
    """Returns the order that undoes a transpose by `order`."""
    return sorted(range(len(order)), key=order.__getitem__)
