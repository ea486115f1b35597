"""Arrays that start where vectors load fastest."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import Array

# A line of the cache, and the widest register.
ALIGNMENT = 64


class _Spare(np.ndarray):
    """The memory behind an array from here."""


def aligned_bytes(count: int, alignment: int = ALIGNMENT) -> Array:
    spare = _Spare(count + alignment, np.uint8)
    return np.ndarray(count, np.uint8, spare, -spare.ctypes.data % alignment)


def aligned_zeros(shape: Sequence[int], dtype: DataType) -> Array:
    memory = aligned_bytes(math.prod(shape) * dtype.numpy().itemsize)
    memory[:] = 0
    return memory.view(dtype.numpy()).reshape(shape)


def is_ours(array: Array) -> bool:
    """Whether it was allocated here, so that nobody else holds it."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return isinstance(array, _Spare)
