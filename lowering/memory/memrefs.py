"""Reading and editing a function on buffers. Editing needs a current context."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lowering.linalg.marks import MARK
from lowering.mlir.bindings import Operation, Type, Value, mlir
from lowering.mlir.module import NAME_ATTRIBUTE
from lowering.mlir.walk import with_bodies

# Their result is another view of their first operand.
VIEWS = frozenset(
    f"memref.{name}"
    for name in ("cast", "collapse_shape", "expand_shape", "reinterpret_cast", "reshape", "subview")
)


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, mlir.MemRefType)


def space_of(value: Value) -> int:
    return 0 if value.type.memory_space is None else int(value.type.memory_space.value)


def element_bytes(kind: Type) -> int:
    return -(-int(getattr(kind.element_type, "width", 64)) // 8)


def size_in_bytes(kind: Type) -> int:
    return int(math.prod(kind.shape) * element_bytes(kind))


def is_contiguous(kind: Type) -> bool:
    strides, _ = kind.get_strides_and_offset()
    return all(
        size == 1 or stride == math.prod(kind.shape[axis + 1 :])
        for axis, (size, stride) in enumerate(zip(kind.shape, strides, strict=True))
    )


def place_of(op: Operation) -> str:
    """The ONNX node that an op came from."""
    return str(getattr(op.location, "name_str", ""))


def definition(value: Value) -> Operation | None:
    return None if isinstance(value.owner, mlir.Block) else value.owner.operation


def root_of(value: Value) -> Value:
    """The buffer that this is a view of."""
    while (op := definition(value)) is not None and op.name in VIEWS:
        value = op.operands[0]
    return value


def name_of(buffer: Value) -> str:
    """For a report: the input, the output or the node that its root comes from."""
    root = root_of(buffer)
    if (op := definition(root)) is not None:
        return "a weight" if op.name == "memref.get_global" else place_of(op)
    port = root.owner.owner.attributes["arg_attrs"][mlir.BlockArgument(root).arg_number]
    return str(port[NAME_ATTRIBUTE].value)


def accessed(op: Operation) -> list[Value]:
    """The buffers whose elements an op reads or writes, inside its regions too."""
    steps = (each for each in with_bodies(op) if each.name not in VIEWS and each.name != MARK)
    return [*{value: None for each in steps for value in each.operands if is_buffer(value)}]


def create(
    name: str,
    before: Operation,
    operands: Sequence[Value] = (),
    result: Type = None,
    **attributes: Any,
) -> Any:
    """Returns the result, if there is one. The op takes its location from the context."""
    results, point = [] if result is None else [result], mlir.InsertionPoint(before)
    op = mlir.Operation.create(name, results, operands, attributes, ip=point).operation
    return op if result is None else op.result


def allocate(like: Type, space: int, before: Operation) -> Value:
    """A contiguous buffer of this shape."""
    kind = mlir.MemRefType.get(like.shape, like.element_type, None, space_attribute(space))
    segments = mlir.DenseI32ArrayAttr.get([0, 0])
    return create("memref.alloc", before, (), kind, operandSegmentSizes=segments)


def index(number: int, before: Operation) -> Value:
    kind = mlir.IndexType.get()
    return create("arith.constant", before, (), kind, value=mlir.IntegerAttr.get(kind, number))


def space_attribute(space: int) -> Any:
    return mlir.IntegerAttr.get(mlir.IntegerType.get_signless(64), space) if space else None
