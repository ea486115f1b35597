"""The arguments and results of `@main`, read back from a module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import numpy.typing as npt
from onnx_ir import DataType

from lowering.bindings import Attribute, Module, Operation, Type
from lowering.dtypes import Array
from lowering.errors import RunError
from lowering.module import NAME_ATTRIBUTE, RANGE_ATTRIBUTE, TYPE_ATTRIBUTE


@dataclass(frozen=True)
class Port:
    """One argument or result. A dynamic dimension is None."""

    name: str
    dtype: DataType
    shape: tuple[int | None, ...]
    # What the module takes for granted of an integer input.
    bounds: tuple[int, ...] = ()

    def accept(self, feeds: Mapping[str, npt.ArrayLike]) -> Array:
        """This port's array, as a copy that compiled code may overwrite."""
        if self.name not in feeds:
            raise RunError(f"input '{self.name}' is missing")
        array = np.array(feeds[self.name], order="C")
        if array.dtype != self.dtype.numpy():
            raise RunError(f"input '{self.name}' is {array.dtype}, not {self.dtype.numpy()}")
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


class Compiled(Protocol):
    """A compiled `@main`. Call it, as often as you like, with arrays by input name."""

    inputs: list[Port]
    outputs: list[Port]

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]: ...


def main_function(module: Module) -> Operation:
    return next(op for op in module.body.operations if _symbol(op) == "main").operation


def ports(module: Module) -> tuple[list[Port], list[Port]]:
    """The arguments and the results."""
    attributes = main_function(module).attributes
    signature = attributes["function_type"].value

    def side(name: str, types: list[Type]) -> list[Port]:
        entries = attributes[name] if types else []
        return [_port(entry, kind) for entry, kind in zip(entries, types, strict=True)]

    return side("arg_attrs", signature.inputs), side("res_attrs", signature.results)


def _port(entry: Attribute, kind: Type) -> Port:
    shape = tuple(dim if dim >= 0 else None for dim in kind.shape)
    bounds = tuple(entry[RANGE_ATTRIBUTE]) if RANGE_ATTRIBUTE in entry else ()
    dtype = DataType[entry[TYPE_ATTRIBUTE].value.upper()]
    return Port(entry[NAME_ATTRIBUTE].value, dtype, shape, bounds)


def _symbol(op: Operation) -> str | None:
    return str(op.attributes["sym_name"].value) if "sym_name" in op.attributes else None
