"""Small formulas that the rewrites of control flow share. All take empty tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import INT64
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.expr import Expr, Size, op

# From here on, Slice and Squeeze take operands, and Min and Max take integers.
FIRST_OPSET = 13


def number(b: NodeBuilder, value: int, dtype: DataType = INT64) -> Expr:
    return Expr(b, b.constant(value, dtype))


def scalar(x: Expr) -> Expr:
    """Returns the one element of a tensor of any rank."""
    if x.rank == 0:
        return x
    return x.at(0, 0) if x.rank == 1 else x.reshape(1).at(0, 0)


def zeros(b: NodeBuilder, dtype: DataType, sizes: Sequence[Size]) -> Expr:
    if not sizes:
        return number(b, 0, dtype)
    sizes = [_folded(size) for size in sizes]
    zero = ir.tensor(np.zeros(1, dtype.numpy()))
    y = op.ConstantOfShape(number(b, 0).vector(*sizes), value=zero)
    return y.known_as(ir.Shape([size if isinstance(size, int) else None for size in sizes]))


def _folded(size: Size) -> Size:
    known = size.elements if isinstance(size, Expr) else None
    return size if known is None else int(known)


def padded(x: Expr, wanted: Mapping[int, Size]) -> Expr:
    """Returns `x` with zeros at the ends of some axes, up to sizes that it does not exceed."""
    sizes = x.leading_sizes(x.rank)
    for axis, size in wanted.items():
        missing = size - sizes[axis]
        # A consumer that bounds sizes by intervals must see that it is not negative.
        sizes[axis] = missing if isinstance(missing, int) else missing.maximum(0)
        if isinstance(missing, Expr) or missing:
            x = op.Concat(x, zeros(x.builder, x.dtype, sizes), axis=axis)
        sizes[axis] = size
    return x
