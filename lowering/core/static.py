"""The refusals of a dialect whose shapes are all static."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lowering.common.errors import ShapesDiffer, Unsupported
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor

UNCOUNTED = "it stacks a result of each iteration, and their number depends on data"


@dataclass(frozen=True)
class StaticShapes:
    """`owner` is named in a refusal as the one who needs static shapes."""

    owner: str

    def numbers(self, dims: Iterable[Dim]) -> tuple[int, ...]:
        listed = tuple(dims)
        numbers = tuple(dim for dim in listed if isinstance(dim, int))
        if len(numbers) != len(listed):
            raise Unsupported(self._reason("data"))
        return numbers

    def require_alike(self, some: Sequence[Tensor], others: Sequence[Tensor]) -> None:
        """Refuse unless two paths through a branch or a loop give the same types and shapes."""
        if [(x.dtype, x.shape) for x in some] != [(x.dtype, x.shape) for x in others]:
            raise ShapesDiffer(self._reason("the path taken"))

    def _reason(self, cause: str) -> str:
        return f"a shape depends on {cause}, and {self.owner}'s shapes are static"
