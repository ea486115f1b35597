"""Reading and editing a function on buffers. Editing needs a current context."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lowering.linalg.marks import MARK
from lowering.mlir.bindings import Operation, Type, Value, mlir
from lowering.mlir.module import DYNAMIC, NAME_ATTRIBUTE, ROLE_ATTRIBUTE
from lowering.mlir.walk import with_bodies

# Their result is another view of their first operand.
VIEWS = frozenset(
    f"memref.{name}"
    for name in ("cast", "collapse_shape", "expand_shape", "reinterpret_cast", "reshape", "subview")
)
_READ_NO_ELEMENT = VIEWS | {MARK, "memref.dim"}


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, mlir.MemRefType)


def space_of(value: Value) -> int:
    return 0 if value.type.memory_space is None else int(value.type.memory_space.value)


def element_bytes(kind: Type) -> int:
    return -(-int(getattr(kind.element_type, "width", 64)) // 8)


def size_in_bytes(kind: Type) -> int:
    """For a static shape."""
    return int(math.prod(kind.shape) * element_bytes(kind))


def is_contiguous(kind: Type) -> bool:
    """For a static shape."""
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
    steps = (each for each in with_bodies(op) if each.name not in _READ_NO_ELEMENT)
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


def allocate(like: Value, space: int, before: Operation) -> Value:
    """A contiguous buffer of the same shape."""
    shape, element = like.type.shape, like.type.element_type
    kind = mlir.MemRefType.get(shape, element, None, space_attribute(space))
    return allocate_as(kind, dynamic_sizes(like, before), before)


def allocate_as(kind: Type, dynamic: Sequence[Value], before: Operation) -> Value:
    segments = mlir.DenseI32ArrayAttr.get([len(dynamic), 0])
    return create("memref.alloc", before, dynamic, kind, operandSegmentSizes=segments)


def dynamic_sizes(buffer: Value, before: Operation) -> list[Value]:
    return [
        create("memref.dim", before, [buffer, index(axis, before)], mlir.IndexType.get())
        for axis, size in enumerate(buffer.type.shape)
        if size == DYNAMIC
    ]


def reshaped(buffer: Value, kind: Type, dynamic: Sequence[Value], before: Operation) -> Value:
    """The start of a contiguous buffer, as one of this type, with these dynamic sizes."""
    if buffer.type == kind:
        return buffer
    static_strides, strides = kind.get_strides_and_offset()[0], list[Value]()
    if DYNAMIC in static_strides:
        given, stride = iter(dynamic), index(1, before)
        dims = [next(given) if size == DYNAMIC else index(size, before) for size in kind.shape]
        for dim, static in zip(dims[:0:-1], static_strides[-2::-1], strict=True):
            stride = create("arith.muli", before, [stride, dim], stride.type)
            strides = [stride, *strides] if static == DYNAMIC else strides
    return create(
        "memref.reinterpret_cast",
        before,
        [buffer, *dynamic, *strides],
        kind,
        operandSegmentSizes=mlir.DenseI32ArrayAttr.get([1, 0, len(dynamic), len(strides)]),
        static_offsets=mlir.DenseI64ArrayAttr.get([0]),
        static_sizes=mlir.DenseI64ArrayAttr.get(kind.shape),
        static_strides=mlir.DenseI64ArrayAttr.get(static_strides),
    )


def index(number: int, before: Operation) -> Value:
    kind = mlir.IndexType.get()
    return create("arith.constant", before, (), kind, value=mlir.IntegerAttr.get(kind, number))


def space_attribute(space: int) -> Any:
    return mlir.IntegerAttr.get(mlir.IntegerType.get_signless(64), space) if space else None


def with_entry(dictionary: object, name: str, value: object) -> object:
    entries = {each.name: each.attr for each in mlir.DictAttr(dictionary)}
    return mlir.DictAttr.get({**entries, name: value})


def add_arguments(
    function: Operation, kinds: Sequence[Type], ports: Sequence[object], role: str
) -> list[Value]:
    ports = [with_entry(port, ROLE_ATTRIBUTE, mlir.StringAttr.get(role)) for port in ports]
    attributes, block = function.attributes, function.regions[0].blocks[0]
    attributes["arg_attrs"] = mlir.ArrayAttr.get([*attributes["arg_attrs"], *ports])
    arguments = [block.add_argument(kind, function.location) for kind in kinds]
    update_type(function)
    return arguments


def update_type(function: Operation) -> None:
    """To that of its arguments, with no result."""
    kinds = [each.type for each in function.regions[0].blocks[0].arguments]
    function.attributes["function_type"] = mlir.TypeAttr.get(mlir.FunctionType.get(kinds, []))
