"""What compiled code takes and gives. A stored model loads this, so it imports only NumPy."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from lowering.common.errors import RunError

if TYPE_CHECKING:
    from onnx_ir import DataType

    from lowering.common.dtypes import Array

# The element types that NumPy has itself. The others need ml_dtypes, which is slow to import.
_NUMPY_NAMES = {"float": "float32", "double": "float64", "float16": "float16", "bool": "bool"} | {
    f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


class Axis(NamedTuple):
    """An axis of a placed module's port, whose size varies within bounds."""

    number: int
    # Where its size is: in `sizes` for an input, and in `result_sizes` for an output.
    entry: int
    low: int
    high: int
    # Of an input's dimension.
    name: str = ""


@dataclass(frozen=True)
class Port:
    """One argument or result. A dynamic dimension is None."""

    name: str
    # As ONNX's text format names it.
    element_type: str
    shape: tuple[int | None, ...]
    # What the module takes for granted of an integer input.
    bounds: tuple[int, ...] = ()
    # The random state, which the model does not have.
    is_state: bool = False
    # In a placed module, one for each dynamic dimension.
    axes: tuple[Axis, ...] = ()
    # For an output of a placed module, the input whose buffer it may have.
    in_place_of: str | None = None

    @property
    def greatest_shape(self) -> tuple[int, ...]:
        """For a port of a placed module."""
        highs = {axis.number: axis.high for axis in self.axes}
        return tuple(highs.get(number, size or 0) for number, size in enumerate(self.shape))

    @functools.cached_property
    def dtype(self) -> DataType:
        from onnx_ir import DataType

        return DataType[self.element_type.upper()]

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        name = _NUMPY_NAMES.get(self.element_type)
        return np.dtype(name) if name else self.dtype.numpy()

    def accept(self, feeds: Mapping[str, npt.ArrayLike]) -> Array:
        """This port's array, contiguous and aligned. Only a state is a copy, to be overwritten."""
        if self.name not in feeds:
            raise RunError(f"input '{self.name}' is missing")
        array = np.array(feeds[self.name], order="C", copy=self.is_state or None)
        array = array if array.flags.aligned else array.copy()
        if array.dtype != self.numpy:
            raise RunError(f"input '{self.name}' is {array.dtype}, not {self.numpy}")
        pairs = zip(self.shape, array.shape, strict=False)
        if array.ndim != len(self.shape) or any(want not in (None, got) for want, got in pairs):
            raise RunError(f"input '{self.name}' has shape {array.shape}, not {self.shape}")
        if self.bounds and array.size:
            low, high = self.bounds
            if outside := [n for n in (int(array.min()), int(array.max())) if not low <= n <= high]:
                raise RunError(
                    f"input '{self.name}' holds {outside[0]}, but must be within {low}:{high}"
                )
        return array

    def from_memory(self, array: Array) -> Array:
        """What compiled code stored for this port. LLVM defines only the low bit of an i1."""
        if self.element_type == "bool":
            return np.asarray(array.view(np.uint8) & 1, bool)
        return array.view(self.numpy)


class ArenaPort(NamedTuple):
    """The argument that a placed module has for one memory space."""

    space: str
    size: int
    alignment: int


class Signature(NamedTuple):
    """All that a module's function takes and gives. Only a placed module has arenas."""

    inputs: list[Port]
    outputs: list[Port]
    arenas: list[ArenaPort]

    @property
    def sizes(self) -> list[Axis]:
        """An axis for each entry of the argument that follows the inputs, if there is any."""
        return [*{axis.entry: axis for port in self.inputs for axis in port.axes}.values()]

    @property
    def result_sizes(self) -> list[Axis]:
        """The axis of each entry of the argument that follows the outputs, if there is any."""
        return [axis for port in self.outputs for axis in port.axes]

    @property
    def argument_count(self) -> int:
        lists = bool(self.sizes) + bool(self.result_sizes)
        return len(self.inputs) + len(self.outputs) + len(self.arenas) + lists


class Compiled(Protocol):
    """A compiled `@main`. Call it, as often as you like, with arrays by input name."""

    inputs: list[Port]
    outputs: list[Port]

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]: ...
