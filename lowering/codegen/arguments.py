"""Calling a placed module with arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.common.ports import Port, Signature

# Gives that many bytes, with that alignment.
Allocator = Callable[[int, int], Array]


class PlacedArguments:
    """The arguments of one call. `allocate` provides all that the module writes to."""

    def __init__(self, signature: Signature, inputs: Sequence[Array], allocate: Allocator) -> None:
        self._ports = signature.outputs
        given = dict(zip((port.name for port in signature.inputs), inputs, strict=True))
        self._outputs = [_room_for(port, given, allocate) for port in signature.outputs]
        self._result_sizes = allocate(8 * len(signature.result_sizes), 8).view(np.int64)
        sizes = _sizes(signature.inputs, inputs)
        self._arguments = [*given.values(), *([sizes] if sizes.size else []), *self._outputs]
        self._arguments += [self._result_sizes] if self._result_sizes.size else []
        self._arguments += [allocate(arena.size, arena.alignment) for arena in signature.arenas]

    def pointers(self) -> list[int]:
        return [array.ctypes.data for array in self._arguments]

    def results(self) -> list[Array]:
        results = []
        for port, room in zip(self._ports, self._outputs, strict=True):
            shape = list(port.greatest_shape)
            for axis in port.axes:
                shape[axis.number] = int(self._result_sizes[axis.entry])
            results.append(port.from_memory(room[: math.prod(shape)].reshape(shape)))
        return results


def _room_for(port: Port, inputs: dict[str, Array], allocate: Allocator) -> Array:
    """An output that may be in the place of an input is, so that input moves there."""
    dtype, count = port.numpy, math.prod(port.greatest_shape)
    if port.in_place_of is None:
        return allocate(count * dtype.itemsize, dtype.itemsize).view(dtype)
    given = inputs[port.in_place_of].ravel()
    room = allocate(max(count, given.size) * dtype.itemsize, dtype.itemsize).view(dtype)
    room[: given.size], inputs[port.in_place_of] = given, room
    return room


def _sizes(ports: Sequence[Port], inputs: Sequence[Array]) -> Array:
    """The module itself checks their ranges."""
    found: dict[int, tuple[int, str]] = {}
    for port, array in zip(ports, inputs, strict=True):
        for axis in port.axes:
            own = array.shape[axis.number]
            size, source = found.setdefault(axis.entry, (own, port.name))
            if size != own:
                raise RunError(f"'{axis.name}' is {size} in '{source}', but {own} in '{port.name}'")
    return np.array([found[entry][0] for entry in range(len(found))], np.int64)
