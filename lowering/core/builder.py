"""The primitives that each dialect provides, and that all operator rules are written in."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, INT64, LOW_PRECISION, STANDARD, finite_range
from lowering.common.errors import Invalid, Unsupported
from lowering.common.formulas.windows import reach
from lowering.core import folding, limits, sizes
from lowering.core.constant import Constant
from lowering.core.quantized import Quantized
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Operand, Tensor

# What a dialect keeps in `Tensor.handle`. Nothing else looks inside.
Handle: TypeAlias = object
# How many elements come before each spatial axis, and how many after.
Padding: TypeAlias = tuple[Sequence[Dim], Sequence[Dim]]


class Window(NamedTuple):
    """How a kernel moves over the spatial axes of a tensor that is already padded."""

    kernel: Sequence[Dim]
    strides: Sequence[int]
    dilations: Sequence[int]
    positions: Sequence[Dim]

    def pad(self, x: Tensor, padding: Padding, fill: Operand = 0) -> Tensor:
        """Returns the image that the kernel moves over."""
        before, after = padding
        x = x.builder.image(x).pad([0, 0, *before], [0, 0, *after], fill)
        for axis, (kernel, _, dilation, count) in enumerate(zip(*self, strict=True), 2):
            if count == 1:  # A lone window's loop may take its range from the axis.
                x = x.slice(axis, 0, reach(kernel, dilation))
        return x


class Iteration(NamedTuple):
    """What one iteration of a loop gives. `scan_outputs` are stacked along a new first axis."""

    carried: Sequence[Tensor]
    scan_outputs: Sequence[Tensor] = ()
    loop_condition: Tensor | None = None
    # Raise `ShapeVaries` unless this many of the first scan outputs provably keep their shapes.
    fixed_shapes: int = 0


LoopBody: TypeAlias = Callable[[Dim, Sequence[Tensor]], Iteration]
Branch: TypeAlias = Callable[[], Sequence[Tensor]]


class Builder(abc.ABC):
    """Builds one function.

    Rules call `Tensor`'s methods, which check operands, work out the result's shape and fold what
    is known. Only what is left reaches the abstract methods.
    """

    # Past the end of any axis, and with room to spare for index arithmetic.
    MAX_INDEX = 2**60
    # Whether `matmul` and `convolve` keep a sum of any depth accurate. If not, they get blocks.
    blocks_deep_products = False
    # Whether a few such blocks are written out and not looped over, so that each has weights of
    # its own, which a compiler can pack beforehand.
    unrolls_blocks = False
    # Whether an axis that may turn out to be broadcast is read by a gather.
    gathers_to_broadcast = False
    # Whether `matmul` copies its operands anyway, so that broadcasting one first costs nothing.
    packs_factors = False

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
            return Tensor(self, tensor.dtype, shape, self.weight(Constant(tensor)))
        known = np.array(tensor.numpy())
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()
        return Tensor(self, tensor.dtype, shape, known=known)

    def arange(self, count: Dim) -> Tensor:
        """0, 1, ... as int64."""
        if isinstance(count, int) and count <= folding.MAX_ELEMENTS:
            return self.constant(np.arange(count), INT64)
        limits.check_size((count,))
        return Tensor(self, INT64, (count,), self.iota(count))

    def require(self, condition: Dim, message: str) -> None:
        """Refuse now, or stop at run time, with `message` unless `condition` is 1."""
        if condition == 0:
            raise Invalid(message)
        if isinstance(condition, sizes.Size) and sizes.bounds(condition)[0] < 1:
            self.assertion(condition, message)

    def opaque(self, dim: int) -> Dim:
        """The same size, which is not taken for static if the dialect has dynamic ones."""
        return dim

    def check_type(self, dtype: DataType) -> None:
        if dtype not in STANDARD and dtype not in LOW_PRECISION:
            raise Unsupported(f"the element type {dtype.name.lower()} is not supported")

    def declared(self, value: ir.Value) -> tuple[DataType, list[int | None]]:
        """An input's type and static dimensions."""
        if not isinstance(value.type, ir.TensorType) or value.shape is None:
            raise Unsupported(f"input '{value.name}' is not a tensor of known rank")
        try:
            self.check_type(value.type.dtype)
        except Unsupported as error:
            remedy = "Have the caller convert it, and export the model from there on."
            raise type(error)(f"input '{value.name}': {error}. {remedy}") from error
        return value.type.dtype, [d if isinstance(d, int) and d >= 0 else None for d in value.shape]

    def declared_shape(self, output: ir.Value, x: Tensor) -> Shape:
        """The shape of `x`. Where that is dynamic, it is required to be as `output` declares."""
        if output.shape is None or len(output.shape) != x.rank:
            return x.shape
        pairs = zip(output.shape, x.shape, strict=True)
        shape = tuple(
            d if isinstance(d, int) and d >= 0 and not isinstance(own, int) else own
            for d, own in pairs
        )
        for declared, own in zip(shape, x.shape, strict=True):
            self.require(sizes.equal(declared, own), f"'{output.name}' is not as declared")
        return shape

    # For a dialect that tracks more than types and shapes

    def enter(self, node: ir.Node) -> None:  # noqa: B027
        """The ops that follow are this node's."""

    def bind(self, value: ir.Value, x: Tensor) -> Tensor:
        """`x` is a node's result. Returns what its readers get."""
        self.commit(x)
        return x

    def assume(self, x: Tensor, low: Dim, high: Dim, unchecked: str = "") -> Tensor:
        """Integers that lie within these bounds, unless the fault `unchecked` occurs."""
        return x

    def bounds(self, x: Tensor) -> tuple[int, int]:
        """No element of these integers is outside."""
        low, high = finite_range(x.dtype)
        return int(low), int(high)

    def unchecked(self) -> list[tuple[str, str]]:
        """Each location with a fault that the module cannot stop on, and that fault."""
        return []

    # The function

    @abc.abstractmethod
    def at(self, name: str) -> str:
        """Give the ops that follow this location. Returns the one before."""

    @abc.abstractmethod
    def begin(self, inputs: Sequence[ir.Value]) -> list[Tensor]:
        """Open `@main`, and return its arguments."""

    @abc.abstractmethod
    def finish(self, outputs: Sequence[ir.Value], results: Sequence[Tensor]) -> object:
        """Close `@main`, and return the MLIR module."""

    @abc.abstractmethod
    def commit(self, x: Tensor) -> None:
        """Emit now whatever was put off for `x`, which is about to be read many times."""

    # Sources

    def weight(self, constant: Constant) -> Handle:
        """By default, a stored tensor is not read until an op needs it."""
        return constant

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

    def sums_accurately(self, x: Tensor, axes: Sequence[int]) -> bool:
        """Whether `reduce` keeps this sum accurate at any length. If not, it gets blocks."""
        return False

    @abc.abstractmethod
    def matmul(self, a: Tensor, b: Tensor, shape: Shape) -> Handle:
        """Both have rank 2, or rank 3 and the same first dimension. Neither is a 16-bit float."""

    def dequantize(self, x: Quantized) -> Tensor:
        """Returns the numbers that `x` stands for. A builder may go back to the codes later."""
        return x.widened()

    def quantized_matmul(self, a: Tensor | Quantized, b: Quantized) -> Tensor:
        """NumPy's matmul of the numbers that the operands stand for.

        Of integers with no scale, the result is exact int32. Otherwise it is float.
        """
        left, right = a.widened(), b.widened()
        return left @ right if left.dtype == right.dtype else left.cast(FLOAT) @ right.cast(FLOAT)

    def image(self, x: Tensor) -> Tensor:
        """What a window is about to move over, held as suits the dialect."""
        return x

    def filters(self, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
        """A convolution's weights, held as suits the dialect."""
        return weights

    def convolve(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        """Channels come first in both. Rules use `Tensor.convolve`."""
        return self.convolve_by_windows(x, weights, window, groups, bias)

    def quantized_convolve(
        self,
        x: Quantized,
        weights: Quantized,
        window: Window,
        padding: Padding,
        groups: int,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Convolve the numbers that the operands stand for. The padding stands for zeros."""
        image, filters = x.widened(), weights.widened()
        return window.pad(image, padding).convolve(filters, window, groups, bias)

    def convolve_by_windows(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None
    ) -> Tensor:
        """This way serves for what a dialect has no op for."""
        (batch, *_), (filters, depth, *kernel) = x.shape, weights.shape
        patches = self.windows(x, window)
        patches = patches.reshape([batch, groups, 1, depth, *window.positions, *kernel])
        weights = weights.reshape([groups, filters // groups, depth, *[1] * len(kernel), *kernel])
        y = (patches * weights).reduce("add", [3, *range(-len(kernel), 0)])
        y = y.reshape([batch, filters, *window.positions])
        return y if bias is None else y + bias.along(1, y.rank)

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

    def blocks(self, x: Tensor, axis: int, size: Dim) -> Tensor:
        """With `axis` as two, of which the second has `size`. Zeros fill the last block."""
        count, after = sizes.ceil_divide(x.shape[axis], size), list[Dim]([0] * x.rank)
        after[axis] = count * size - x.shape[axis]
        padded = x.pad([0] * x.rank, after)
        return padded.reshape([*x.shape[:axis], count, size, *x.shape[axis + 1 :]])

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
        self,
        count: Dim,
        initial: Sequence[Tensor],
        body: LoopBody,
        loop_condition: Tensor | None = None,
    ) -> list[Tensor]:
        """Run `body` `count` times, or until a loop condition is false.

        An iteration has a `loop_condition` just if the loop has.
        Returns the carried tensors, then the scan outputs.
        """

    def accumulate(self, first: Tensor, count: Dim, term: Callable[[Dim], Tensor]) -> Tensor:
        """Returns `first + term(0) + term(1) + ...`, as a loop of `count` iterations."""
        return self.loop(
            count, [first], lambda iteration, own: Iteration([own[0] + term(iteration)])
        )[0]
