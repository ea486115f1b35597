"""Copies that need no runtime library."""

from __future__ import annotations

import math
from collections.abc import Iterable

from lowering.mlir.bindings import Operation, Type, mlir


def as_linalg(ops: Iterable[Operation], *, keep_plain: bool = False) -> None:
    """Turn each `memref.copy` of `ops` into a `linalg.copy`. Needs a current context.

    Upstream lowers a strided one to a call of `memrefCopy`, which users do not have.
    `keep_plain` leaves those that it lowers to `memcpy`.
    """
    for copy in [op for op in ops if op.name == "memref.copy"]:
        if keep_plain and all(_is_row_major(end.type) for end in copy.operands):
            continue
        with copy.location:
            loop = mlir.Operation.create(
                "linalg.copy",
                operands=list(copy.operands),
                attributes={"operandSegmentSizes": mlir.DenseI32ArrayAttr.get([1, 1])},
                regions=1,
                ip=mlir.InsertionPoint(copy),
            )
            block = loop.regions[0].blocks.append(*[copy.operands[0].type.element_type] * 2)
            mlir.Operation.create(
                "linalg.yield", operands=[block.arguments[0]], ip=mlir.InsertionPoint(block)
            )
        copy.erase()


def _is_row_major(kind: Type) -> bool:
    """As upstream tells it: sizes are static, and only leading axes of 1 may have any stride."""
    strides, _ = kind.get_strides_and_offset()
    return all(size > 0 for size in kind.shape) and all(
        stride == math.prod(kind.shape[axis + 1 :]) or math.prod(kind.shape[: axis + 1]) == 1
        for axis, stride in enumerate(strides)
    )
