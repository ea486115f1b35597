"""The heap of one call. It is freed as a whole, since a failed check leaves with buffers live.

Each allocation starts with the two links of a ring. The ring's head is the calling thread's, and
compiled code finds it in CPython's thread-local storage, which works alike on every system.
Stored models do so too, so the ring must not change: see `runtime.py`.
"""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import Any

_POINTER = ctypes.c_void_p
free = ctypes.CFUNCTYPE(None, _POINTER)(
    ("free", ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None))
)
_set_head = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, _POINTER)(
    ("PyThread_tss_set", ctypes.pythonapi)
)
_get_head = ctypes.PYFUNCTYPE(_POINTER, _POINTER)(("PyThread_tss_get", ctypes.pythonapi))
_KEY = _POINTER(ctypes.PYFUNCTYPE(_POINTER)(("PyThread_tss_alloc", ctypes.pythonapi))())
ctypes.pythonapi.PyThread_tss_create(_KEY)

# The addresses that the allocator needs when it is linked.
SYMBOLS = {"heap.key": _KEY, "heap.head": ctypes.cast(ctypes.pythonapi.PyThread_tss_get, _POINTER)}


Head = ctypes.c_size_t * 2
_LINKS = ctypes.sizeof(Head)


@contextlib.contextmanager
def of_one_call(head: Any, release: Callable[[int], None]) -> Iterator[None]:
    """Whatever compiled code allocates in the block, and does not free, is released at its end."""
    head[0] = head[1] = address = ctypes.addressof(head)
    outer = _get_head(_KEY)  # A signal handler or a finalizer may call a model meanwhile.
    _set_head(_KEY, address)
    try:
        yield
    finally:
        allocation = head[0]
        while allocation != address:
            following = ctypes.c_size_t.from_address(allocation).value
            release(allocation)
            allocation = following
        _set_head(_KEY, outer)


def take(allocation: int) -> int:
    """Takes a buffer out of the ring, so that it outlives the call. Returns what to release."""
    following, previous = Head.from_address(start := allocation - _LINKS)
    Head.from_address(previous)[0], Head.from_address(following)[1] = following, previous
    return start
