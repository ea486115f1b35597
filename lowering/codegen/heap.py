"""The heap of one call. It is freed as a whole, since a failed check leaves with buffers live.

Each allocation starts with the two links of a ring. The ring's head is the calling thread's, and
compiled code finds it in CPython's thread-local storage, which works alike on every system.
"""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import Any

from lowering.mlir import walk
from lowering.mlir.bindings import Module, mlir

_ALLOCATE, _FREE = "_mlir_memref_to_llvm_alloc", "_mlir_memref_to_llvm_free"
# What upstream's `finalize-memref-to-llvm{use-generic-functions}` calls.
_ALLOCATOR = f"""
llvm.func @malloc(i64) -> !llvm.ptr
llvm.func @free(!llvm.ptr)
llvm.func @heap.head(!llvm.ptr) -> !llvm.ptr
llvm.mlir.global external @heap.key() : i8

llvm.func @{_ALLOCATE}(%size: i64) -> !llvm.ptr {{
  %links = llvm.mlir.constant(16 : i64) : i64
  %most = llvm.mlir.constant({1 << 62} : i64) : i64
  %bounded = llvm.intr.umin(%size, %most) : (i64, i64) -> i64
  %total = llvm.add %bounded, %links : i64
  %new = llvm.call @malloc(%total) : (i64) -> !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %has_failed = llvm.icmp "eq" %new, %null : !llvm.ptr
  llvm.cond_br %has_failed, ^failed, ^link
^failed:
  llvm.return %null : !llvm.ptr
^link:
  %key = llvm.mlir.addressof @heap.key : !llvm.ptr
  %head = llvm.call @heap.head(%key) : (!llvm.ptr) -> !llvm.ptr
  %next = llvm.load %head : !llvm.ptr -> !llvm.ptr
  %new.back = llvm.getelementptr %new[8] : (!llvm.ptr) -> !llvm.ptr, i8
  %next.back = llvm.getelementptr %next[8] : (!llvm.ptr) -> !llvm.ptr, i8
  llvm.store %next, %new : !llvm.ptr, !llvm.ptr
  llvm.store %head, %new.back : !llvm.ptr, !llvm.ptr
  llvm.store %new, %head : !llvm.ptr, !llvm.ptr
  llvm.store %new, %next.back : !llvm.ptr, !llvm.ptr
  %bytes = llvm.getelementptr %new[16] : (!llvm.ptr) -> !llvm.ptr, i8
  llvm.return %bytes : !llvm.ptr
}}

llvm.func @{_FREE}(%bytes: !llvm.ptr) {{
  %old = llvm.getelementptr %bytes[-16] : (!llvm.ptr) -> !llvm.ptr, i8
  %old.back = llvm.getelementptr %old[8] : (!llvm.ptr) -> !llvm.ptr, i8
  %next = llvm.load %old : !llvm.ptr -> !llvm.ptr
  %previous = llvm.load %old.back : !llvm.ptr -> !llvm.ptr
  %next.back = llvm.getelementptr %next[8] : (!llvm.ptr) -> !llvm.ptr, i8
  llvm.store %next, %previous : !llvm.ptr, !llvm.ptr
  llvm.store %previous, %next.back : !llvm.ptr, !llvm.ptr
  llvm.call @free(%old) : (!llvm.ptr) -> ()
  llvm.return
}}
"""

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


def define_allocator(module: Module) -> None:
    """Gives a module in the LLVM dialect the functions that it allocates with, if it does."""
    symbols = mlir.SymbolTable(module.operation)
    if declared := [symbols[name] for name in (_ALLOCATE, _FREE) if name in symbols]:
        for function in declared:
            function.operation.erase()
        definitions = mlir.Module.parse(_ALLOCATOR)
        for op in walk.operations(definitions.body):
            op.clone(ip=mlir.InsertionPoint(module.body))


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
