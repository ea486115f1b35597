"""Sequences and optionals. They exist only while lowering: the module has just their tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnx_ir import DataType

from lowering.common.dtypes import INT64
from lowering.common.errors import Unsupported
from lowering.core import limits, sizes
from lowering.core.builder import Builder
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor, concat


@dataclass(frozen=True, eq=False)
class Stack:
    """Tensors of one shape, along a new first axis."""

    rows: Tensor

    @property
    def count(self) -> Dim:
        return self.rows.shape[0]

    @property
    def rank(self) -> int:
        return self.rows.rank - 1

    def at(self, index: Dim) -> Tensor:
        return self.rows.at(0, index)

    def part(self, start: Dim, count: Dim) -> Stack:
        return Stack(self.rows.slice(0, start, count))

    def ragged(self) -> Ragged:
        if self.rank > limits.MAX_RAGGED_RANK:
            raise Unsupported(f"a sequence's tensors have a rank over {limits.MAX_RAGGED_RANK}")
        shape = [*self.rows.shape[1:], *[1] * (limits.MAX_RAGGED_RANK - self.rank)]
        dims = self.rows.builder.constant(shape, INT64).broadcast([self.count, len(shape)])
        return Ragged(self.rows.reshape([self.rows.size]), dims, self.rank)


@dataclass(frozen=True, eq=False)
class Ragged:
    """Tensors of any shapes: all their elements in a row, and the dimensions of each.

    The dimensions are filled up with ones, so that an empty sequence needs no rank.
    """

    elements: Tensor
    dims: Tensor
    rank: int | None

    @property
    def count(self) -> Dim:
        return self.dims.shape[0]

    def shape_at(self, index: Dim) -> list[Dim]:
        if self.rank is None:
            raise Unsupported("it reads a sequence that starts empty, before it shows any rank")
        return [
            sizes.maximum(dim, 0) for dim in self.dims.at(0, index).slice(0, 0, self.rank).sizes()
        ]

    def at(self, index: Dim) -> Tensor:
        shape = self.shape_at(index)
        return self.elements.slice(0, self._size(0, index), sizes.product(shape)).reshape(shape)

    def part(self, start: Dim, count: Dim) -> Ragged:
        elements = self.elements.slice(0, self._size(0, start), self._size(start, count))
        return Ragged(elements, self.dims.slice(0, start, count), self.rank)

    def ragged(self) -> Ragged:
        return self

    def _size(self, start: Dim, count: Dim) -> Dim:
        return (
            sizes.maximum(self.dims.slice(0, start, count).prod(1).sum().item(), 0)
            if count != 0
            else 0
        )


Run: TypeAlias = Stack | Ragged


@dataclass(frozen=True, eq=False)
class TensorList:
    """A sequence, as runs of neighbours."""

    dtype: DataType
    runs: tuple[Run, ...] = ()

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> TensorList:
        if not tensors:
            raise Unsupported("a sequence of no tensors has no type")
        return cls(tensors[0].dtype, tuple(Stack(x.unsqueeze([0])) for x in tensors))

    @property
    def length(self) -> Dim:
        return sizes.total(run.count for run in self.runs)

    @property
    def rank(self) -> int | None:
        ranks = {run.rank for run in self.runs} - {None}
        if len(ranks) > 1:
            raise Unsupported("a sequence's tensors differ in rank")
        return next(iter(ranks), None)

    def with_runs(self, *runs: Run) -> TensorList:
        return TensorList(self.dtype, tuple(run for run in runs if run.count != 0))

    def tensors(self) -> list[Tensor]:
        counts = [run.count for run in self.runs if isinstance(run.count, int)]
        if len(counts) < len(self.runs):
            raise Unsupported("the sequence's length is known only at run time")
        return [run.at(i) for run, n in zip(self.runs, counts, strict=True) for i in range(n)]

    def stacked(self) -> Tensor | None:
        """As one tensor, if the shapes are provably the same."""
        rows = [run.rows for run in self.runs if isinstance(run, Stack)]
        is_uniform = len(rows) == len(self.runs) and len({x.shape[1:] for x in rows}) == 1
        return concat(rows, 0) if is_uniform else None

    def ragged(self, builder: Builder) -> Ragged:
        nothing = builder.constant(0, self.dtype).broadcast([0, *[1] * limits.MAX_RAGGED_RANK])
        runs = [run.ragged() for run in self.runs or [Stack(nothing)]]
        elements, dims = zip(*((run.elements, run.dims) for run in runs), strict=True)
        return Ragged(concat(elements, 0), concat(dims, 0), self.rank)


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional. If it is empty, `element` is a stand-in, or None if no shape is declared."""

    is_present: Tensor
    element: Tensor | TensorList | None


Value: TypeAlias = Tensor | TensorList | Maybe


def flattened(values: Sequence[Value | None], builder: Builder) -> list[Tensor]:
    """The tensors in which these pass through a branch or a loop."""
    tensors = []
    for x in values:
        if x is None:
            raise Unsupported("an optional that may be empty declares no shape")
        if isinstance(x, Maybe):
            tensors += flattened([x.is_present, x.element], builder)
        elif isinstance(x, TensorList):
            tensors += [(whole := x.ragged(builder)).elements, whole.dims]
        else:
            tensors.append(x)
    return tensors


def rebuilt(paths: Sequence[Sequence[Value]], tensors: Iterator[Tensor]) -> list[Value]:
    """The inverse of `flattened`. `paths` has what was flattened on each way here."""

    def plain(ways: Sequence[Value | None]) -> Tensor | TensorList:
        if not (lists := [x for x in ways if isinstance(x, TensorList)]):
            return next(tensors)
        every = lists[0].with_runs(*(run for each in lists for run in each.runs))
        return TensorList(every.dtype, (Ragged(next(tensors), next(tensors), every.rank),))

    def one(*ways: Value) -> Value:
        elements = [x.element for x in ways if isinstance(x, Maybe)]
        return Maybe(next(tensors), plain(elements)) if elements else plain(ways)

    return [one(*ways) for ways in zip(*paths, strict=True)]
