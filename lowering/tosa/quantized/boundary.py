"""Where forms start, and where they are taken up."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, INT8, INT32, UINT8, Array
from lowering.common.intervals import Interval
from lowering.core.quantized import Quantized, spread
from lowering.core.tensor import Tensor
from lowering.tosa import views
from lowering.tosa.quantized import int8
from lowering.tosa.quantized.forms import Form, Grid, Scaled, Tabulated, form_of, note, quantized
from lowering.tosa.quantized.registry import Call, after
from lowering.tosa.views import array_of

BYTES = (INT8, UINT8)


@after("DequantizeLinear")
def dequantize_linear(call: Call) -> None:
    x, scale, zero = map(call.operand, range(3))
    if call.results.dtype == FLOAT and not call.attributes.get("block_size"):
        note(call.results, dequantized(x, scale, zero, call.attributes.get("axis", 1)))


def dequantized(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int) -> Form | None:
    if x.dtype not in (*BYTES, INT32) or scale.dtype != FLOAT:
        return None
    steps = array_of(spread(scale, x, axis))
    zeros = np.zeros((), int) if zero is None else array_of(spread(zero, x, axis))
    if steps is None or zeros is None or not (np.isfinite(steps) & (steps > 0)).all():
        return None
    if x.dtype in BYTES and steps.size == zeros.size == 1 and array_of(x) is None:
        whole = int8.CODES + int8.offset_of(x.dtype) - int(zeros.item())
        with np.errstate(over="ignore"):
            return Tabulated(int8.to_codes(x), whole.astype(np.float32) * steps.reshape(()))
    return _scaled(x, np.array(steps, float, ndmin=x.rank), zeros.astype(int))


def _scaled(x: Tensor, scale: Array, zeros: Array) -> Scaled:
    def integers() -> Tensor:
        if (array := array_of(x)) is not None:
            return views.constant(x, np.asarray(array.astype(np.int32) - zeros, np.int32))
        is_uniform = zeros.min() == zeros.max()
        zero = views.constant(x, np.asarray(zeros.min() if is_uniform else zeros))
        return Quantized(x, zero).widened()

    low, high = Interval.of_type(x.dtype) if x.dtype in BYTES else views.bounds_of(x)
    return Scaled(integers, scale, max(high - int(zeros.min()), int(zeros.max()) - low))


@after("Cast")
def cast(call: Call) -> None:
    """As after MatMulInteger or ConvInteger."""
    if call.operands[0].dtype == INT32 and call.results.dtype == FLOAT:
        note(call.results, form_of(call.operands[0]))


@after("QuantizeLinear")
def quantize_linear(call: Call) -> Tensor | None:
    (x, scale, zero), y = map(call.operand, range(3)), call.results
    is_in_float = x.dtype == FLOAT and call.attributes.get("precision") in (None, 0, FLOAT)
    if not is_in_float or array_of(y) is not None or not (grid := grid_of(scale, zero, y.dtype)):
        return None
    return None if (codes := quantized(x, grid)) is None else int8.from_codes(codes, y.dtype)


def grid_of(scale: Tensor, zero: Tensor | None, dtype: DataType) -> Grid | None:
    step, offset = array_of(scale), np.zeros(1) if zero is None else array_of(zero)
    if dtype not in BYTES or scale.dtype != FLOAT or step is None or offset is None:
        return None
    if (step.size, offset.size) != (1, 1) or not 0 < step.item() < np.inf:
        return None
    return Grid(float(step.item()), int(offset.item()) - int8.offset_of(dtype))
