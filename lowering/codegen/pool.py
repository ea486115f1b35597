"""The allocator of `runtime.py`, in LLVM IR."""

# The system gives a large block fresh pages each time, and touching those costs more than most
# kernels. So freed blocks wait in a list for each power of two: first in those of this call, then
# in those of the last one. A block that a whole call did without goes back to the system.
# It starts on a line of the cache, which its header and the ring's links fill.
TEXT = """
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
