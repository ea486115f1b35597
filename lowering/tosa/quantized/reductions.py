"""Sums and averages of codes, in int32."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lowering.common.dtypes import FLOAT, INT32
from lowering.core.tensor import Tensor
from lowering.ops import pooling
from lowering.ops.convolution import sliding
from lowering.ops.reductions import over_axes
from lowering.tosa import views
from lowering.tosa.native import native, reduced
from lowering.tosa.quantized.forms import Scaled, note, scaled
from lowering.tosa.quantized.registry import Call, after
from lowering.tosa.views import array_of

# Where windows differ in size, each sum is multiplied by this much over its size.
_WHOLE = 2**22


def _operand(call: Call) -> Scaled | None:
    x = call.operands[0]
    form = scaled(x) if x.dtype == FLOAT and array_of(x) is None else None
    return form if form is not None and form.scale.size == 1 and call.results.size else None


@after("GlobalAveragePool ReduceMean ReduceSum")
def total(call: Call) -> None:
    if (form := _operand(call)) is None:
        return
    x, y, given = call.operands[0], call.results, call.attributes
    axes = range(2, x.rank) if call.op_type == "GlobalAveragePool" else call.operand(1)
    axes = given.get("axes", axes)
    if not all(isinstance(axis, int) for axis in axes or ()):
        return

    def integers() -> Tensor:
        def add(whole: Tensor, listed: Any) -> Tensor:
            return reduced("sum", whole, listed)

        flags = given.get("keepdims", 1), given.get("noop_with_empty_axes", 0)
        return over_axes(add, form.times(1), axes, *flags)

    count = math.prod(views.static(x.shape)) // math.prod(views.static(y.shape))
    step = form.scale.item() / (1 if call.op_type == "ReduceSum" else count)
    scale, error = np.array(step, ndmin=y.rank), form.error * count
    note(y, Scaled(integers, scale, form.magnitude * count, error=error, cost=form.cost + 1))


@after("AveragePool")
def average_pool(call: Call) -> None:
    """A depthwise convolution of ones. AVG_POOL2D would round before the RESCALE does."""
    if (form := _operand(call)) is None or form.magnitude > 255 or form.error:
        return
    x, given = call.operands[0], call.attributes
    kernel, channels = given["kernel_shape"], views.static(x.shape)[1]
    steps = {name: given.get(name) for name in ("pads", "strides", "dilations")}
    way = sliding(x, kernel, given["auto_pad"], **steps, ceil_mode=given.get("ceil_mode", 0))
    counts = array_of(pooling.window_sizes(x, way, given.get("count_include_pad", 0)))
    if counts is None:
        return

    def window_sums() -> Tensor:
        ones = views.constant(x, np.ones([channels, 1, *kernel], INT32.numpy()))
        return way.pad(form.centered()).convolve(ones, way.window, channels)

    magnitude, cost = form.magnitude * int(counts.max()), form.cost + 1
    if counts.min() == counts.max():
        note(call.results, Scaled(window_sums, form.scale / counts.max(), magnitude, cost=cost))
        return
    shares = views.constant(x, np.rint(_WHOLE / counts).astype(np.int32))
    averages = Scaled(
        lambda: native("mul", window_sums(), shares),
        form.scale / _WHOLE,
        form.magnitude * _WHOLE + magnitude,
        error=magnitude / 2,
        cost=cost,
        grains=(_WHOLE / counts,),
    )
    note(call.results, averages)
