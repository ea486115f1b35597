"""TOSA's own elementwise ops and reductions, on tensors of types that they take."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from lowering.common.dtypes import INT8
from lowering.common.intervals import Interval
from lowering.core.orders import inverse
from lowering.core.scopes import Table
from lowering.core.tensor import Tensor, broadcast_shape
from lowering.mlir.bindings import Value
from lowering.tosa import views
from lowering.tosa.emitter import MAX_RANK
from lowering.tosa.views import Static, View

# For a role and an op's result: the value in that role, its type, and a detail.
_REMEMBERED = Table[tuple[str, Value], tuple[Value, DataType, Any]]()


def native(
    name: str,
    *operands: Tensor,
    dtype: DataType | None = None,
    bounds: Interval | None = None,
    parameters: Sequence[Value] = (),
    **attributes: str,
) -> Tensor:
    """Computed once for each distinct element, in the order in which the operands are stored.

    `parameters` are the op's further operands, which do not broadcast.
    """
    like, shape = operands[-1], broadcast_shape(operands)
    emitter, dtype = views.emitter_of(like), dtype or like.dtype
    spread = [views.compact(x.broadcast(shape)) for x in operands]
    order = views.stored_order(*spread)
    stored = [x.transpose(order) for x in spread]
    extents = views.static(broadcast_shape(stored))
    fitted, *shapes = _within_rank([extents, *(views.static(x.shape) for x in stored)])
    values = [*map(views.value, stored, shapes), *parameters]
    if name == "mul" and not parameters:
        values.append(emitter.zero_point(INT8))  # Its shift.
    elif name == "negate":
        values += [emitter.zero_point(dtype)] * 2
    source = emitter.tosa(name, dtype, fitted, *values, **attributes)
    y = views.result(like, source, dtype, extents, bounds)
    return y.transpose(inverse(order)).broadcast(shape)


def _within_rank(shapes: list[Static]) -> list[Static]:
    """With neighbouring axes merged where all broadcast alike, if there are too many."""
    if len(shapes[0]) <= MAX_RANK:
        return shapes
    columns = [sizes for sizes in zip(*shapes, strict=True) if sizes[0] > 1]
    runs = [[*run] for _, run in itertools.groupby(columns, lambda c: [n > 1 for n in c])]
    return [tuple(math.prod(c[i] for c in run) for run in runs) for i in range(len(shapes))]


def reduced(name: str, x: Tensor, axes: Sequence[int], bounds: Interval | None = None) -> Tensor:
    """The axes stay, with size 1."""
    emitter, order = views.emitter_of(x), views.stored_order(x)
    y = x.transpose(order)
    for axis in map(order.index, axes):
        shape = views.static(y.shape)
        fitted, at = views.around(shape, axis)
        source = emitter.tosa(
            f"reduce_{name}",
            x.dtype,
            (*fitted[:at], 1, *fitted[at + 1 :]),
            views.value(y, fitted),
            axis=f"{at} : i32",
        )
        y = views.result(x, source, x.dtype, (*shape[:axis], 1, *shape[axis + 1 :]), bounds)
    return y.transpose(inverse(order))


def remember(y: Tensor, role: str, x: Tensor, detail: Any = None) -> Tensor:
    """Note that `x`, from which `y` was computed element by element, is its `role`. Returns `y`."""
    if isinstance(x.handle, View) and isinstance(y.handle, View):
        if x.handle.strides == y.handle.strides:
            remembered = _REMEMBERED.of(views.emitter_of(y).scopes)
            remembered[role, y.handle.source] = x.handle.source, x.dtype, detail
    return y


def recall(y: Tensor, role: str) -> tuple[Tensor, Any] | None:
    """What `remember` noted, laid out as `y` is now."""
    if not isinstance(y.handle, View):
        return None
    if (found := _REMEMBERED.of(views.emitter_of(y).scopes).get((role, y.handle.source))) is None:
        return None
    source, dtype, detail = found
    return Tensor(y.builder, dtype, y.shape, View(source, y.handle.strides)), detail
