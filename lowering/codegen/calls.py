"""The caller's side of the convention in `abi.py`."""

from __future__ import annotations

import ctypes
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lowering.common.errors import RunError
from lowering.common.ports import Port

if TYPE_CHECKING:
    from lowering.common.dtypes import Array

# A descriptor is two pointers, an offset, then sizes and strides: all 64-bit words.
_HEADER_WORDS = 3
# A smaller result is copied, which is quicker than keeping its buffer.
_KEPT_BYTES = 1 << 16
# One type for every length, since ctypes makes a class for each and keeps it.
_Bytes = ctypes.c_char * 2**56

# From a buffer's allocation, and the address and the number of its bytes, to an array's owner.
Keeper = Callable[[int, int, int], object]


class Descriptors:
    """The arguments of one call of a module that is not placed."""

    def __init__(self, inputs: Sequence[Array], outputs: Sequence[Port]) -> None:
        """The inputs are contiguous."""
        words, self._starts, self._outputs = list[int](), list[int](), outputs
        for array in inputs:
            self._starts.append(len(words))
            address = array.__array_interface__["data"][0]
            words += address, address, 0, *array.shape, *_strides(array.shape)
        for port in outputs:
            self._starts.append(len(words))
            words += [0] * (_HEADER_WORDS + 2 * len(port.shape))
        self._words = np.array(words, np.int64)

    def pointers(self) -> list[int]:
        address = self._words.ctypes.data
        return [address + 8 * start for start in self._starts]

    def results(self, keep: Keeper | None = None) -> list[Array]:
        """Each is a copy, unless `keep` takes its buffer."""
        words, results, seen = self._words.tolist(), [], set[int]()
        for port, start in zip(
            self._outputs, self._starts[len(self._starts) - len(self._outputs) :], strict=True
        ):
            rank, dtype = len(port.shape), port.numpy
            allocation, address, offset, *rest = words[start : start + _HEADER_WORDS + 2 * rank]
            shape, strides, address = rest[:rank], rest[rank:], address + offset * dtype.itemsize
            if 0 in shape:
                results.append(np.empty(shape, dtype))
                continue
            is_dense, size = strides == _strides(shape), math.prod(shape) * dtype.itemsize
            if keep and is_dense and size >= _KEPT_BYTES and allocation not in seen:
                seen.add(allocation)
                array = np.asarray(keep(allocation, address, size)).view(dtype).reshape(shape)
            else:
                span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
                memory = _Bytes.from_address(address)
                steps = [stride * dtype.itemsize for stride in strides]
                array = np.ndarray(
                    shape, dtype, memoryview(memory)[: span * dtype.itemsize], strides=steps
                ).copy()
            results.append(port.from_memory(array))
        return results


def _strides(shape: Sequence[int]) -> list[int]:
    return [*itertools.accumulate(shape[:0:-1], operator.mul, initial=1)][::-1] if shape else []


def invoke(function: Callable[..., None], pointers: Sequence[int], failures: Sequence[str]) -> None:
    """Calls an entry, and raises the check that failed."""
    function(pointers, code := ctypes.c_int32())
    if code.value:
        raise RunError(failures[code.value - 1])
