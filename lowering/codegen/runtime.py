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

from lowering.codegen import heap, linker, processors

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

# The system gives a large block fresh pages each time, and touching those costs more than most
# kernels. So freed blocks wait in a list for each power of two: first in those of this call, then
# in those of the last one. A block that a whole call did without goes back to the system.
# It starts on a line of the cache, which its header and the ring's links fill.
_ALLOCATOR = """
define ptr @pool.allocate(i64 %size) {
  %last = add i64 %size, 95
  %zeros = call i64 @llvm.ctlz.i64(i64 %last, i1 false)
  %class = sub i64 64, %zeros
  %is_huge = icmp ugt i64 %class, 28
  br i1 %is_huge, label %huge, label %recent
huge:
  %exact = add i64 %size, 96
  br label %new
recent:
  %space = call ptr @heap.head(ptr @heap.key)
  %recent.list = getelementptr %Workspace, ptr %space, i64 0, i32 3, i64 %class
  %recent.block = load ptr, ptr %recent.list
  %has_recent = icmp ne ptr %recent.block, null
  %older.list = getelementptr %Workspace, ptr %space, i64 0, i32 4, i64 %class
  %list = select i1 %has_recent, ptr %recent.list, ptr %older.list
  %kept = load ptr, ptr %list
  %rounded = shl i64 1, %class
  %has_kept = icmp ne ptr %kept, null
  br i1 %has_kept, label %reuse, label %new
reuse:
  %link = getelementptr %Block, ptr %kept, i64 0, i32 2
  %next = load ptr, ptr %link
  store ptr %next, ptr %list
  %reused = getelementptr %Block, ptr %kept, i64 1
  ret ptr %reused
new:
  %bytes = phi i64 [%exact, %huge], [%rounded, %recent]
  %origin = call ptr @malloc(i64 %bytes)
  %has_failed = icmp eq ptr %origin, null
  br i1 %has_failed, label %failed, label %align
failed:
  ret ptr null
align:
  %beyond = getelementptr i8, ptr %origin, i64 48
  %block = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  store ptr %origin, ptr %block
  %class.field = getelementptr %Block, ptr %block, i64 0, i32 1
  store i64 %class, ptr %class.field
  %fresh = getelementptr %Block, ptr %block, i64 1
  ret ptr %fresh
}

define void @pool.release(ptr %bytes) {
  %block = getelementptr %Block, ptr %bytes, i64 -1
  %class.field = getelementptr %Block, ptr %block, i64 0, i32 1
  %class = load i64, ptr %class.field
  %is_huge = icmp ugt i64 %class, 28
  br i1 %is_huge, label %huge, label %keep
huge:
  %origin = load ptr, ptr %block
  call void @free(ptr %origin)
  ret void
keep:
  %space = call ptr @heap.head(ptr @heap.key)
  %list = getelementptr %Workspace, ptr %space, i64 0, i32 3, i64 %class
  %next = load ptr, ptr %list
  %link = getelementptr %Block, ptr %block, i64 0, i32 2
  store ptr %next, ptr %link
  store ptr %block, ptr %list
  ret void
}

define void @pool.age(ptr %space) {
entry:
  br label %lists
lists:
  %class = phi i64 [0, %entry], [%following, %emptied]
  %recent = getelementptr %Workspace, ptr %space, i64 0, i32 3, i64 %class
  %older = getelementptr %Workspace, ptr %space, i64 0, i32 4, i64 %class
  %first = load ptr, ptr %older
  br label %blocks
blocks:
  %block = phi ptr [%first, %lists], [%next, %drop]
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %emptied, label %drop
drop:
  %link = getelementptr %Block, ptr %block, i64 0, i32 2
  %next = load ptr, ptr %link
  %origin = load ptr, ptr %block
  call void @free(ptr %origin)
  br label %blocks
emptied:
  %kept = load ptr, ptr %recent
  store ptr %kept, ptr %older
  store ptr null, ptr %recent
  %following = add i64 %class, 1
  %is_last = icmp eq i64 %following, 32
  br i1 %is_last, label %done, label %lists
done:
  ret void
}
"""

# A team's fields are the tasks that nobody has claimed, those that are not finished, whether a job
# holds the team, the job's function and closure, the tasks of one claim, and the workers. A caller
# works on its own job, and alone if another holds the team. So it never waits for a thread to wake.
_TEAM = """
define ptr @team.start(i64 %count) {
entry:
  %end = getelementptr %Team, ptr null, i64 0, i32 10, i64 %count
  %size = ptrtoint ptr %end to i64
  %team = call ptr @calloc(i64 %size, i64 1)
  %workers = getelementptr %Team, ptr %team, i64 0, i32 8
  store i64 %count, ptr %workers
  br label %each
each:
  %n = phi i64 [0, %entry], [%following, %each]
  %worker = getelementptr %Team, ptr %team, i64 0, i32 10, i64 %n
  store ptr %team, ptr %worker
  %lock = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %lock.field = getelementptr %Worker, ptr %worker, i64 0, i32 1
  store ptr %lock, ptr %lock.field
  call i64 @PyThread_start_new_thread(ptr @serve, ptr %worker)
  %following = add i64 %n, 1
  %is_last = icmp eq i64 %following, %count
  br i1 %is_last, label %done, label %each
done:
  ret ptr %team
}

define internal void @serve(ptr %worker) {
entry:
  %team = load ptr, ptr %worker
  %lock.field = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %lock = load ptr, ptr %lock.field
  %asleep = getelementptr %Worker, ptr %worker, i64 0, i32 2
  br label %sleep
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
look:
  %idle = phi i64 [0, %sleep], [0, %look], [%longer, %wait]
  %has_worked = call i1 @work(ptr %team)
  br i1 %has_worked, label %look, label %wait
wait:
  %longer = call i64 @relax(i64 %idle)
  %is_tired = icmp ugt i64 %longer, IDLE_SPINS
  br i1 %is_tired, label %sleep, label %look
}

define internal i64 @relax(i64 %spins) {
  %more = add i64 %spins, 1
  %rest = and i64 %more, 255
  %is_due = icmp eq i64 %rest, 0
  br i1 %is_due, label %give_way, label %pause
give_way:
  call i32 @yield()
  ret i64 %more
pause:
  PAUSE
  ret i64 %more
}

; Runs one claim, if any task is left. The job is read only afterwards, when it cannot change.
define internal i1 @work(ptr %team) {
entry:
  %unfinished = getelementptr %Team, ptr %team, i64 0, i32 2
  %function.field = getelementptr %Team, ptr %team, i64 0, i32 5
  %closure.field = getelementptr %Team, ptr %team, i64 0, i32 6
  %claim.field = getelementptr %Team, ptr %team, i64 0, i32 7
  br label %look
look:
  %end = load atomic i64, ptr %team acquire, align 8
  %is_none = icmp eq i64 %end, 0
  br i1 %is_none, label %none, label %try
none:
  ret i1 false
try:
  %claim = load atomic i64, ptr %claim.field monotonic, align 8
  %begin = call i64 @llvm.usub.sat.i64(i64 %end, i64 %claim)
  %outcome = cmpxchg ptr %team, i64 %end, i64 %begin acq_rel acquire
  %is_mine = extractvalue { i64, i1 } %outcome, 1
  br i1 %is_mine, label %run, label %look
run:
  %function = load ptr, ptr %function.field
  %closure = load ptr, ptr %closure.field
  call i64 %function(ptr %closure, i64 %begin, i64 %end)
  %count = sub i64 %end, %begin
  atomicrmw sub ptr %unfinished, i64 %count release
  ret i1 true
}

define i64 @threads.count() {
  %space = call ptr @heap.head(ptr @heap.key)
  %field = getelementptr %Workspace, ptr %space, i64 0, i32 2
  %count = load i64, ptr %field
  ret i64 %count
}

define void @threads.run(ptr %function, ptr %closure) {
entry:
  %tasks = call i64 %function(ptr %closure, i64 0, i64 0)
  %is_several = icmp ugt i64 %tasks, 1
  br i1 %is_several, label %several, label %alone
several:
  %space = call ptr @heap.head(ptr @heap.key)
  %team.field = getelementptr %Workspace, ptr %space, i64 0, i32 1
  %team = load ptr, ptr %team.field
  %has_team = icmp ne ptr %team, null
  br i1 %has_team, label %hold, label %alone
alone:
  call i64 %function(ptr %closure, i64 0, i64 %tasks)
  ret void
hold:
  %held = getelementptr %Team, ptr %team, i64 0, i32 4
  %was_held = atomicrmw xchg ptr %held, i64 1 acquire
  %is_free = icmp eq i64 %was_held, 0
  br i1 %is_free, label %publish, label %alone
publish:
  %unfinished = getelementptr %Team, ptr %team, i64 0, i32 2
  %function.field = getelementptr %Team, ptr %team, i64 0, i32 5
  %closure.field = getelementptr %Team, ptr %team, i64 0, i32 6
  %claim.field = getelementptr %Team, ptr %team, i64 0, i32 7
  %workers.field = getelementptr %Team, ptr %team, i64 0, i32 8
  %workers = load i64, ptr %workers.field
  %everyone = add i64 %workers, 1
  %claims = shl i64 %everyone, 2
  %share = udiv i64 %tasks, %claims
  %claim = call i64 @llvm.umax.i64(i64 %share, i64 1)
  store ptr %function, ptr %function.field
  store ptr %closure, ptr %closure.field
  store atomic i64 %claim, ptr %claim.field monotonic, align 8
  store atomic i64 %tasks, ptr %unfinished monotonic, align 8
  store atomic i64 %tasks, ptr %team release, align 8
  %others = sub i64 %tasks, 1
  %wanted = call i64 @llvm.umin.i64(i64 %workers, i64 %others)
  br label %each
each:
  %n = phi i64 [0, %publish], [%following, %awake]
  %asleep = getelementptr %Team, ptr %team, i64 0, i32 10, i64 %n, i32 2
  %state = load atomic i64, ptr %asleep acquire, align 8
  %is_asleep = icmp ne i64 %state, 0
  br i1 %is_asleep, label %wake, label %awake
wake:
  store atomic i64 0, ptr %asleep monotonic, align 8
  %lock.field = getelementptr %Team, ptr %team, i64 0, i32 10, i64 %n, i32 1
  %lock = load ptr, ptr %lock.field
  call void @PyThread_release_lock(ptr %lock)
  br label %awake
awake:
  %following = add i64 %n, 1
  %is_last = icmp eq i64 %following, %wanted
  br i1 %is_last, label %join, label %each
join:
  %has_worked = call i1 @work(ptr %team)
  br i1 %has_worked, label %join, label %look
look:
  %idle = phi i64 [0, %join], [%longer, %wait]
  %left = load atomic i64, ptr %unfinished acquire, align 8
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %done, label %wait
wait:
  %longer = call i64 @relax(i64 %idle)
  br label %look
done:
  store atomic i64 0, ptr %held release, align 8
  ret void
}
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
        _TYPES + _ALLOCATOR + _TEAM.replace("PAUSE", pause).replace("IDLE_SPINS", str(_IDLE_SPINS))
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
    pool = {"malloc": own["pool.allocate"], "free": own["pool.release"]}
    return given | pool | {name: own[name] for name in (COUNT, RUN)}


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
