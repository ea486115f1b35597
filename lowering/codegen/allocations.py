"""Checks that the heap had room, so that a call that asks for too much fails like any other."""

from __future__ import annotations

import math

from lowering.core.limits import MAX_ELEMENTS
from lowering.memory import memrefs
from lowering.mlir import walk
from lowering.mlir.bindings import Block, Operation, Value, mlir

# A process that cannot get fewer elements than this has no room to report it either.
_MANY_ELEMENTS = 1 << 22
_NOT_EQUAL, _ORDERED_LESS = "1 : i64", "4 : i64"


def check(body: Block) -> None:
    """Needs a current context."""
    for op in [op for op in walk.nested(body) if op.name == "memref.alloc"]:
        if op.operands or math.prod(op.result.type.shape) >= _MANY_ELEMENTS:
            with op.location:
                _check(op)


def _check(allocation: Operation) -> None:
    """The check goes before a copy of the op, since ops are created before another."""
    buffer = allocation.clone(ip=mlir.InsertionPoint(allocation)).result
    flag, null = mlir.IntegerType.get_signless(1), memrefs.index(0, allocation)
    address = memrefs.create(
        "memref.extract_aligned_pointer_as_index", allocation, [buffer], null.type
    )
    unequal = mlir.Attribute.parse(_NOT_EQUAL)
    is_there = memrefs.create("arith.cmpi", allocation, [address, null], flag, predicate=unequal)
    if allocation.operands:
        is_there = memrefs.create(
            "arith.andi", allocation, [is_there, _is_countable(allocation)], flag
        )
    message = mlir.StringAttr.get("there is not enough memory for these inputs")
    memrefs.create("cf.assert", allocation, [is_there], msg=message)
    allocation.result.replace_all_uses_with(buffer)
    allocation.erase()


def _is_countable(allocation: Operation) -> Value:
    """Whether its size did not wrap around, which a product of doubles cannot do."""
    double, word = mlir.F64Type.get(), mlir.IntegerType.get_signless(64)

    def number(x: float) -> Value:
        value = mlir.FloatAttr.get(double, x)
        return memrefs.create("arith.constant", allocation, [], double, value=value)

    count = number(math.prod(n for n in allocation.result.type.shape if n >= 0))
    for size in allocation.operands:
        whole = memrefs.create("arith.index_cast", allocation, [size], word)
        factor = memrefs.create("arith.uitofp", allocation, [whole], double)
        count = memrefs.create("arith.mulf", allocation, [count, factor], double)
    flag, less = mlir.IntegerType.get_signless(1), mlir.Attribute.parse(_ORDERED_LESS)
    return memrefs.create(
        "arith.cmpf", allocation, [count, number(MAX_ELEMENTS)], flag, predicate=less
    )
