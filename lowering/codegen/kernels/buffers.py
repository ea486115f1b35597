"""The ops on buffers that a product's kernel is made of."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from lowering.codegen.aligned import ALIGNMENT
from lowering.core.sizes import Dim
from lowering.linalg.emitter import Emitter
from lowering.mlir.bindings import Value
from lowering.mlir.module import integer_array


def allocate(emitter: Emitter, dtype: DataType, shape: Sequence[Dim]) -> Value:
    dynamic = emitter.mixed(shape)[1]
    return emitter.op(
        "memref.alloc",
        emitter.buffer_type(dtype, shape),
        *dynamic,
        operandSegmentSizes=integer_array([len(dynamic), 0], 32),
    )


def store(emitter: Emitter, element: Value, buffer: Value, place: Dim) -> None:
    emitter.create("memref.store", operands=[element, buffer, emitter.index(place)])


def call(emitter: Emitter, name: str, buffers: Sequence[Value], indices: Sequence[Dim]) -> None:
    """The function takes buffers of rank 1 and of any length."""
    kinds = (emitter.type(f"memref<?x{buffer.type.element_type}>") for buffer in buffers)
    operands = [
        buffer if buffer.type == kind else emitter.op("memref.cast", kind, buffer)
        for buffer, kind in zip(buffers, kinds, strict=True)
    ]
    emitter.create(
        "func.call", [], [*operands, *map(emitter.index, indices)], {"callee": f"@{name}"}
    )


def row_stride(length: Dim, dtype: DataType) -> Dim:
    """Rows that are a large power of two apart would compete for the same lines of the cache."""
    line = ALIGNMENT // dtype.numpy().itemsize
    return length if isinstance(length, int) and length % (8 * line) else length + line
