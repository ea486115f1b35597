"""The primitives that each dialect provides, and that all operator rules are written in."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx_ir import DataType

from lowering import folding, sizes
from lowering.dtypes import INT64
from lowering.errors import Unsupported
from lowering.sizes import Dim, Shape
from lowering.tensor import Tensor

# What a dialect keeps in `Tensor.handle`. Nothing else looks inside.
Handle: TypeAlias = object


class Window(NamedTuple):
    """How a kernel moves over the spatial axes of a tensor that is already padded."""

    kernel: Sequence[Dim]
    strides: Sequence[int]
    dilations: Sequence[int]
    positions: Sequence[Dim]


class Iteration(NamedTuple):
    """What one turn of a loop gives. `collected` are stacked along a new first axis."""

    carried: Sequence[Tensor]
    collected: Sequence[Tensor] = ()
    go_on: Tensor | None = None


LoopBody: TypeAlias = Callable[[Dim, Sequence[Tensor]], Iteration]
Branch: TypeAlias = Callable[[], Sequence[Tensor]]


class Builder(abc.ABC):
    """Builds one function.

    Rules call `Tensor`'s methods, which check operands, work out the result's shape and fold what
    is known. Only what is left reaches the abstract methods.
    """

    def constant(self, elements: npt.ArrayLike | Dim | Sequence[Dim], dtype: DataType) -> Tensor:
        """A tensor of numbers or of `Size`s."""
        array = np.asarray(elements)
        if array.dtype == object and dtype != INT64:
            return self.constant(array, INT64).cast(dtype)
        with np.errstate(over="ignore"):
            known = array if array.dtype == object else array.astype(dtype.numpy())
        return Tensor(self, dtype, array.shape, known=known)

    def stored(self, tensor: ir.TensorProtocol) -> Tensor:
        """A tensor from the model. One that is too large to fold is not read here."""
        self.check_type(tensor.dtype)
        shape = tensor.shape.numpy()
        if tensor.size > folding.MAX_ELEMENTS:
            return Tensor(self, tensor.dtype, shape, self.weight(tensor))
        known = np.array(tensor.numpy())
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()
        return Tensor(self, tensor.dtype, shape, known=known)

    def arange(self, count: Dim) -> Tensor:
        """0, 1, ... as int64."""
        if isinstance(count, int) and count <= folding.MAX_ELEMENTS:
            return self.constant(np.arange(count), INT64)
        return Tensor(self, INT64, (count,), self.iota(count))

    def require(self, condition: Dim, message: str) -> None:
        """Refuse now, or stop at run time, with `message` unless `condition` is 1."""
        if condition == 0:
            raise Unsupported(message)
        if isinstance(condition, sizes.Size) and sizes.bounds(condition)[0] < 1:
            self.assertion(condition, message)

    # The function

    @abc.abstractmethod
    def at(self, name: str) -> str:
        """Give the ops that follow this location. Returns the one before."""

    @abc.abstractmethod
    def check_type(self, dtype: DataType) -> None:
        """Raise `Unsupported` if the dialect has no place for this element type."""

    @abc.abstractmethod
    def begin(self, inputs: Sequence[ir.Value]) -> list[Tensor]:
        """Open `@main`, and return its arguments."""

    @abc.abstractmethod
    def finish(self, outputs: Sequence[ir.Value], results: Sequence[Tensor]) -> object:
        """Close `@main`, and return the MLIR module."""

    @abc.abstractmethod
    def commit(self, x: Tensor) -> None:
        """Emit now whatever was put off for `x`, which is a node's result."""

    # Sources

    @abc.abstractmethod
    def weight(self, tensor: ir.TensorProtocol) -> Handle: ...

    @abc.abstractmethod
    def iota(self, count: Dim) -> Handle: ...

    # Arithmetic

    @abc.abstractmethod
    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        """One of the operations that `Tensor.apply` lists. Operands broadcast to `shape`."""

    @abc.abstractmethod
    def reduce(self, combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Handle:
        """Combine with add, mul, max or min along `axes`, which the result lacks."""

    @abc.abstractmethod
    def matmul(self, a: Tensor, b: Tensor, shape: Shape) -> Handle:
        """Both have rank 2, or rank 3 and the same first dimension."""

    @abc.abstractmethod
    def convolve(self, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
        """Channels come first in both."""

    # Layout

    @abc.abstractmethod
    def broadcast(self, x: Tensor, shape: Shape) -> Handle: ...

    @abc.abstractmethod
    def reshape(self, x: Tensor, shape: Shape) -> Handle: ...

    @abc.abstractmethod
    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle: ...

    @abc.abstractmethod
    def slice(self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Handle:
        """Steps are positive, and the slice is within bounds."""

    @abc.abstractmethod
    def concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Handle: ...

    @abc.abstractmethod
    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle: ...

    @abc.abstractmethod
    def windows(self, x: Tensor, window: Window) -> Tensor:
        """`[N, C, *spatial]` as `[N, C, *positions, *kernel]`."""

    @abc.abstractmethod
    def gather(self, x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Handle:
        """See `Tensor.gather`."""

    @abc.abstractmethod
    def scatter(
        self, x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str
    ) -> Handle:
        """See `Tensor.scatter`."""

    # Run-time decisions

    @abc.abstractmethod
    def item(self, x: Tensor) -> Dim:
        """The element of an int64 or bool tensor of rank 0."""

    @abc.abstractmethod
    def assertion(self, condition: Dim, message: str) -> None: ...

    @abc.abstractmethod
    def branch(self, condition: Dim, then: Branch, otherwise: Branch) -> list[Tensor]: ...

    @abc.abstractmethod
    def loop(
        self, count: Dim, initial: Sequence[Tensor], body: LoopBody, go_on: Tensor | None = None
    ) -> list[Tensor]:
        """Run `body` `count` times or, with `go_on`, until that or an iteration's is false.

        An iteration has a `go_on` just if the loop has.
        Returns the carried tensors, then the collected ones.
        """
