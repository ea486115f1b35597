"""What the native engine's code calls: an allocator that keeps its pages, and a team of threads.

It is in LLVM IR, and is compiled once in each process. Locks, threads and thread-local storage are
CPython's, which work alike on every system and need no GIL. An object file uses none of this.

A stored model holds code that an earlier release compiled, and is linked to today's runtime. So the
format of its file includes the names and the behavior of `symbols()`, the alignment of what the
allocator gives, `MAX_THREADS`, the ring of `heap.py`, and the descriptors of `abi.py`. Change none
of these. To add a symbol, raise `VERSION` in onnx_norm/files/container.py.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping

from lowering.codegen import heap, linker, pool, processors, team

COUNT, RUN = "threads.count", "threads.run"
# That one call of a model may use. Compiled code takes it for granted.
MAX_THREADS = 1024

# `Workspace` starts with the head of the heap's ring, so that compiled code can find it.
_TYPES = """
%Workspace = type { [2 x ptr], ptr, i64, [32 x ptr], [32 x ptr] }
%Block = type { ptr, i64, ptr, [3 x i64] }
%Worker = type { ptr, ptr, i64 }
%Team = type { i64, [7 x i64], i64, [7 x i64], i64, ptr, ptr, i64, i64, [3 x i64], [0 x %Worker] }

@heap.key = external global i8
declare ptr @heap.head(ptr)
declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @yield()
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
"""

# A few hundred microseconds, which covers the time from one call of a model to the next.
_IDLE_SPINS = 1 << 14
_PAUSES = {"x86_64": "call void @llvm.x86.sse2.pause()"}
_EXPORTED = "pool.allocate", "pool.release", "pool.age", "team.start", COUNT, RUN
_BLOCK_HEADER = 48
# The allocator keeps no block of this size.
_HUGE_BYTES = 1 << 28
_POINTER = ctypes.c_void_p

_starting = threading.Lock()
_teams: dict[int, int] = {}


@functools.cache
def _functions() -> Mapping[str, int]:
    pause = _PAUSES.get(processors.host().triple.split("-")[0], "")
    text = (
        _TYPES
        + pool.TEXT
        + team.TEXT.replace("PAUSE", pause).replace("IDLE_SPINS", str(_IDLE_SPINS))
    )
    give_way = (
        ctypes.CDLL("kernel32").SwitchToThread
        if sys.platform == "win32"
        else ctypes.CDLL(None).sched_yield
    )
    pythons = "allocate_lock", "acquire_lock", "release_lock", "start_new_thread"
    given = {f"PyThread_{name}": ctypes.pythonapi[f"PyThread_{name}"] for name in pythons}
    addresses = {
        name: ctypes.cast(x, _POINTER).value or 0
        for name, x in {**given, "yield": give_way, **heap.SYMBOLS}.items()
    }
    library = linker.link(linker.assembled(text), _EXPORTED, addresses)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # Workers run it until the process ends.
    return library.addresses


def symbols() -> dict[str, int]:
    """Returns the addresses that a model's code is linked to."""
    own = _functions()
    given = {name: address.value or 0 for name, address in heap.SYMBOLS.items()}
    pooled = {"malloc": own["pool.allocate"], "free": own["pool.release"]}
    return given | pooled | {name: own[name] for name in (COUNT, RUN)}


def _team(count: int) -> int | None:
    """Returns the process's team for this many threads, of which the caller is one."""
    if count > 1 and count not in _teams:
        with _starting:
            if count not in _teams:
                start = ctypes.CFUNCTYPE(_POINTER, ctypes.c_int64)(_functions()["team.start"])
                _teams[count] = start(count - 1)
    return _teams.get(count)


def _forget_teams() -> None:
    global _starting
    _starting = threading.Lock()
    _teams.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_teams)


class _Fields(ctypes.Structure):
    _fields_ = (
        ("ring", heap.Head),
        ("team", _POINTER),
        ("threads", ctypes.c_int64),
        ("lists", _POINTER * 64),
    )


class _Block:
    """One of the allocator's that is in no ring and no list. It is freed, unless it is given up."""

    # The module's names may be gone when the process ends.
    _free, _pointer_at, _header = heap.free, _POINTER.from_address, _BLOCK_HEADER

    def __init__(self, start: int) -> None:
        self._start: int | None = start

    def give_up(self) -> int | None:
        """None if it is freed, which the collector of cycles may do to one that then lives on."""
        start, self._start = self._start, None
        return start

    def __del__(self) -> None:
        if start := self.give_up():
            self._free(self._pointer_at(start - self._header).value)


class Workspace:
    """The memory that one call at a time works in, and that stays for the next."""

    def __init__(self, results: int) -> None:
        """`results` is how many one call has."""
        self._fields = _Fields()
        self._age = ctypes.CFUNCTYPE(None, _POINTER)(_functions()["pool.age"])
        self._release = ctypes.CFUNCTYPE(None, _POINTER)(_functions()["pool.release"])
        # Of results that the caller has dropped, on any thread. Fresh pages for a decoder's cache
        # would cost as much as its step.
        self._dropped = collections.deque[_Block](maxlen=2 * results)

    @contextlib.contextmanager
    def call(self, threads: int) -> Iterator[None]:
        self._fields.team, self._fields.threads = _team(threads), threads
        with heap.of_one_call(self._fields.ring, self._release):
            while self._dropped:
                if start := self._dropped.popleft().give_up():
                    self._release(start)
            yield
        self._age(ctypes.addressof(self._fields))

    def keep(self, allocation: int, address: int, size: int) -> object:
        """Takes a buffer out of the current call's heap, and returns an owner for its array."""
        return _Result(_Block(heap.take(allocation)), address, size, self._dropped)

    def __del__(self) -> None:
        for _ in range(2):
            self._age(ctypes.addressof(self._fields))


class _Result:
    """Hands its block back when no array needs it, if the workspace is still there."""

    def __init__(
        self, block: _Block, address: int, size: int, dropped: collections.deque[_Block]
    ) -> None:
        self._block, self._dropped = block, weakref.ref(dropped)
        self._is_reusable = size < _HUGE_BYTES
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }

    def __del__(self) -> None:
        if self._is_reusable and (dropped := self._dropped()) is not None:
            dropped.append(self._block)
