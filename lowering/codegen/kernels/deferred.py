"""Products and reductions that wait, so that the kernel that reads them can compute them too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lowering.codegen.tiles.format import Format
from lowering.core import sizes
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.linalg.values import Fused


@dataclass(frozen=True, eq=False)
class Factors:
    """A batch of matrix products."""

    format: Format
    # Has the shape `[batch, rows, *depth]`, since a convolution's depth has several axes.
    left: Tensor
    columns: Dim
    # Gives the streams of the format, each of rank 1.
    right: Callable[[], Sequence[Tensor]]
    # Whether they were packed ahead of time.
    has_weights: bool
    # Whether the result has the batch's matrices side by side, as a convolution has its groups.
    is_side_by_side: bool = False
    # 1 if the right factor is read where it is, and that factor, if so it may be.
    is_unpacked: Dim = 0
    plain_right: Tensor | None = None

    @property
    def batch(self) -> Dim:
        return self.left.shape[0]

    @property
    def rows(self) -> Dim:
        return self.left.shape[1]

    @property
    def depth(self) -> Dim:
        return sizes.product(self.left.shape[2:])

    @property
    def panels(self) -> Dim:
        return sizes.ceil_divide(self.columns, self.format.width)

    @property
    def shape(self) -> Shape:
        if self.is_side_by_side:
            return 1, self.rows, self.batch * self.columns
        return self.batch, self.rows, self.columns


@dataclass(eq=False, slots=True)
class Deferred(Fused):
    """`tensor` is the one whose handle this is."""

    tensor: Tensor = field(init=False)


@dataclass(eq=False, slots=True)
class Product(Deferred):
    factors: Factors
    is_computed: bool = field(default=False, init=False)


@dataclass(eq=False, slots=True)
class RowReduction(Deferred):
    """Of the last axis of something that is computed from a product."""
