"""Dynamic dimensions. Each must follow from the inputs' shapes, so that refinement can fold it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeGuard

from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.sizes import Dim, Shape, Size

DEPENDS_ON_DATA = "a shape depends on data, and StableHLO's must follow from the inputs' shapes"


def is_static(dims: Iterable[Dim]) -> TypeGuard[tuple[int, ...]]:
    return all(isinstance(dim, int) for dim in dims)


class Dimensions:
    """Knows which sizes follow from the inputs' shapes, and collects the checks on those."""

    def __init__(self) -> None:
        self._follows: dict[Dim, bool] = {}
        # For each open region, 1 if the shapes are such that it does not run.
        self._skipped: list[Dim] = []
        # Each condition, with the place that first needs it and the fault if it does not hold.
        self.checks: dict[Dim, tuple[str, str]] = {}

    def add(self, size: Size) -> None:
        """Takes the symbol for a dimension of an input."""
        self._follows[size] = True

    def follows(self, dim: Dim) -> bool:
        if isinstance(dim, int):
            return True
        if dim not in self._follows:
            self._follows[dim] = all(self._follows.get(each) for each in sizes.symbols(dim))
        return self._follows[dim]

    def checked(self, dims: Iterable[Dim]) -> Shape:
        """Returns the sizes, or refuses if one depends on data."""
        if not all(map(self.follows, shape := tuple(dims))):
            raise Unsupported(DEPENDS_ON_DATA)
        return shape

    def may_be_skipped(self) -> bool:
        """Whether a region is open, whose ops must be valid even for shapes that skip it."""
        return bool(self._skipped)

    def require(self, condition: Dim, place: str, message: str) -> None:
        self.checks.setdefault(sizes.either(condition, *self._skipped), (place, message))

    @contextlib.contextmanager
    def unless(self, is_skipped: Dim) -> Iterator[None]:
        """For a region. Checks come before the run, so they apply to any that data may choose."""
        self._skipped.append(is_skipped if self.follows(is_skipped) else 0)
        before = len(self.checks)
        try:
            yield
        except BaseException:  # The region is abandoned.
            self.checks = dict(itertools.islice(self.checks.items(), before))
            raise
        finally:
            self._skipped.pop()
