"""Arrays whose elements are in a mapped file."""

from __future__ import annotations

import mmap

import numpy as np


def map_of(array: object) -> mmap.mmap | None:
    """Returns the mapped file that holds an array's elements, if one does."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return array if isinstance(array, mmap.mmap) else None


def release_pages_of(array: object) -> None:
    """Only for a map that cannot be written, since another would lose its changes."""
    mapped = map_of(array)
    if mapped is not None and hasattr(mmap, "MADV_DONTNEED") and memoryview(mapped).readonly:
        mapped.madvise(mmap.MADV_DONTNEED)
