"""Sequences and optionals. They exist only while lowering: the module has just their tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lowering import sizes
from lowering.errors import Unsupported
from lowering.sizes import Dim
from lowering.tensor import Tensor, concat


@dataclass(frozen=True, eq=False)
class TensorList:
    """A sequence, as runs. A run stacks neighbours of one shape along a new first axis."""

    runs: tuple[Tensor, ...] = ()

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> TensorList:
        return cls(tuple(x.unsqueeze([0]) for x in tensors))

    @property
    def length(self) -> Dim:
        return sizes.total(run.shape[0] for run in self.runs)

    def tensors(self) -> list[Tensor]:
        counts = [run.shape[0] for run in self.runs if isinstance(run.shape[0], int)]
        if len(counts) < len(self.runs):
            raise Unsupported("the sequence's length is known only at run time")
        return [run.at(0, i) for run, n in zip(self.runs, counts, strict=True) for i in range(n)]

    def stacked(self) -> Tensor:
        """As one run, for which the tensors must have one shape."""
        if not self.runs:
            raise Unsupported("the shape of an empty sequence's tensors is not known")
        return concat(self.runs, 0)


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional. If it is empty, `element` is a stand-in, or None if no shape is declared."""

    is_present: Tensor
    element: Tensor | TensorList | None


Value: TypeAlias = Tensor | TensorList | Maybe


def flattened(values: Sequence[Value | None]) -> list[Tensor]:
    """The tensors in which these pass through a branch or a loop."""
    tensors = []
    for x in values:
        if x is None:
            raise Unsupported("an optional that may be empty declares no shape")
        if isinstance(x, Maybe):
            tensors += flattened([x.is_present, x.element])
        else:
            tensors.append(x.stacked() if isinstance(x, TensorList) else x)
    return tensors


def rebuilt(like: Sequence[Value], tensors: Iterator[Tensor]) -> list[Value]:
    """The inverse of `flattened`."""

    def plain(x: Value | None) -> Tensor | TensorList:
        return TensorList((next(tensors),)) if isinstance(x, TensorList) else next(tensors)

    return [
        Maybe(next(tensors), plain(x.element)) if isinstance(x, Maybe) else plain(x) for x in like
    ]
