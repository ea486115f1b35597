"""Sizes that vary in a placed module: the arguments that carry them, and the checks on them.

A tensor is dense in its real shape, at the start of a buffer of its greatest shape.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.ports import Axis
from lowering.memory import memrefs
from lowering.memory.extents import Extents
from lowering.memory.memrefs import create, index
from lowering.mlir import walk
from lowering.mlir.bindings import Block, Operation, Value, mlir
from lowering.mlir.module import (
    AXES_ATTRIBUTE,
    DYNAMIC,
    NAME_ATTRIBUTE,
    RESULT_SIZES_ROLE,
    SIZES_ROLE,
)
from lowering.mlir.signature import axes_of, axes_text

OVER_ITS_BOUND = "a size is over the bound that its buffer was planned for"
_AT_MOST_UNSIGNED = 7


def take_sizes(function: Operation) -> None:
    """Gives each input its greatest shape, and adds the argument that has the real sizes."""
    [block] = walk.blocks(function)
    ports = [*zip(block.arguments, map(axes_of, function.attributes["arg_attrs"]), strict=True)]
    distinct = {axis.entry: axis for _, axes in ports for axis in axes}
    if not distinct:
        return
    first, listed = walk.operations(block)[0], _add_list(function, len(distinct), SIZES_ROLE)
    given = {entry: _checked_size(listed, distinct[entry], first) for entry in sorted(distinct)}
    for argument, axes in ports:
        if not axes:
            continue
        kind, highs = argument.type, {axis.number: axis.high for axis in axes}
        uses = [(use.owner.operation, use.operand_number) for use in argument.uses]
        shape = [highs.get(number, size) for number, size in enumerate(kind.shape)]
        argument.set_type(mlir.MemRefType.get(shape, kind.element_type))
        view = memrefs.reshaped(argument, kind, [given[axis.entry] for axis in axes], first)
        for op, number in uses:
            op.operands[number] = view
    memrefs.update_type(function)


def _checked_size(listed: Value, axis: Axis, before: Operation) -> Value:
    word, kind = listed.type.element_type, mlir.IndexType.get()
    size = create("memref.load", before, [listed, index(axis.entry, before)], word)
    # Compared as 64 bits, since an index may have fewer.
    low, span = (
        create("arith.constant", before, (), word, value=mlir.IntegerAttr.get(word, number))
        for number in (axis.low, axis.high - axis.low)
    )
    above = create("arith.subi", before, [size, low], word)
    message = f"the size '{axis.name}' is not within {axis.low}:{axis.high}"
    _require_at_most(above, span, message, before)
    # Clamping changes nothing now. It shows the bounds to the planner, and to LLVM.
    size = create("arith.index_cast", before, [size], kind)
    size = create("arith.maxsi", before, [size, index(axis.low, before)], kind)
    return create("arith.minsi", before, [size, index(axis.high, before)], kind)


def describe_outputs(
    results: Sequence[Value], ports: Sequence[object]
) -> tuple[list[tuple[int, ...]], list[object]]:
    """Returns the greatest shape of each result, and its attributes with the axes that vary."""
    extents, shapes, described, count = Extents(), [], [], 0
    for result, port in zip(results, ports, strict=True):
        shapes.append(shape := extents.greatest(result))
        numbers = [number for number, size in enumerate(result.type.shape) if size == DYNAMIC]
        axes = [Axis(n, entry, 0, shape[n]) for entry, n in enumerate(numbers, count)]
        count += len(axes)
        listed = mlir.Attribute.parse(axes_text(axes))
        described.append(memrefs.with_entry(port, AXES_ATTRIBUTE, listed) if axes else port)
    return shapes, described


def give_sizes(function: Operation, results: Sequence[Value], end: Operation) -> None:
    """Adds the argument that gets the real sizes of the results."""
    if found := [size for result in results for size in memrefs.dynamic_sizes(result, end)]:
        listed = _add_list(function, len(found), RESULT_SIZES_ROLE)
        for entry, size in enumerate(found):
            word = create("arith.index_cast", end, [size], listed.type.element_type)
            create("memref.store", end, [word, listed, index(entry, end)])


def guard(
    block: Block, extents: Extents, outer: frozenset[tuple[Value, int]] = frozenset()
) -> None:
    """Checks the sizes of each buffer against their bounds, so that no wrong bound can do harm."""
    checked = set(outer)
    for op in walk.operations(block):
        for inner in walk.blocks(op) if op.name in walk.CONTROL else ():
            guard(inner, extents, frozenset(checked))
        if op.name not in ("memref.alloc", "memref.reinterpret_cast"):
            continue
        pairs = zip(extents.greatest(op.result), op.result.type.shape, strict=True)
        bounds = [bound for bound, size in pairs if size == DYNAMIC]
        own = list(op.operands)[op.name != "memref.alloc" :]
        for size, bound in zip(own, bounds, strict=False):  # A cast's strides follow its sizes.
            if (size, bound) not in checked:
                checked.add((size, bound))
                _require_at_most(size, index(bound, op), OVER_ITS_BOUND, op)


def _require_at_most(value: Value, bound: Value, message: str, before: Operation) -> None:
    """A negative value fails too."""
    predicate = mlir.Attribute.parse(f"{_AT_MOST_UNSIGNED} : i64")
    flag = mlir.IntegerType.get_signless(1)
    holds = create("arith.cmpi", before, [value, bound], flag, predicate=predicate)
    create("cf.assert", before, [holds], msg=mlir.StringAttr.get(message))


def _add_list(function: Operation, count: int, role: str) -> Value:
    kind = mlir.MemRefType.get([count], mlir.IntegerType.get_signless(64))
    port = mlir.DictAttr.get({NAME_ATTRIBUTE: mlir.StringAttr.get(role)})
    return memrefs.add_arguments(function, [kind], [port], role)[0]
