"""The functions with which compiled code keeps its buffers in the ring of `heap.py`."""

from __future__ import annotations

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


def define(module: Module) -> None:
    """Gives a module in the LLVM dialect the functions that it allocates with, if it does."""
    symbols = mlir.SymbolTable(module.operation)
    if declared := [symbols[name] for name in (_ALLOCATE, _FREE) if name in symbols]:
        for function in declared:
            function.operation.erase()
        definitions = mlir.Module.parse(_ALLOCATOR)
        for op in walk.operations(definitions.body):
            op.clone(ip=mlir.InsertionPoint(module.body))
