"""How far each output may be from its baseline."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from lowering.common.dtypes import DOUBLE, Array, element_type
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.types.semantics import Semantics, semantics

# By the width of the narrowest float that takes part.
TOLERANCES = {16: 2e-2, 32: 1e-4, 64: 1e-9}


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `absolute + relative * |expected|`, and any number by `step` besides.

    Without `absolute`, it is `relative` times the largest magnitude, but at most `relative`: a
    fixed term would accept anything for an output that is small throughout.
    """

    relative: float
    absolute: float | None = None
    # For each element, if that is an array.
    step: float | Array = 0
    # Whether `absolute` is meant for values of about 1, and grows with larger ones.
    is_scaled: bool = False


def tolerance(
    output: ir.Value, *, is_rescaled: bool = False, narrowest: ir.DataType = DOUBLE
) -> Tolerance:
    """For a value of a typed model, whose floats the result computes in at most `narrowest`."""
    types = {element_type(value) for value in behind([output])}
    widths = [dtype.bitwidth for dtype in types if dtype and dtype.is_floating_point()]
    width = min(min(widths, default=32), narrowest.bitwidth)
    relative = TOLERANCES[max(width, min(TOLERANCES))]
    return Tolerance(relative, step=_quantization_step(output) if is_rescaled else 0)


def _quantization_step(value: ir.Value) -> float:
    """TOSA's RESCALE rounds a tie upwards, and ONNX to even."""
    while (node := value.producer()) and semantics(node) in (
        Semantics.DATA_MOVEMENT,
        Semantics.COMPARISON,
    ):
        if not node.inputs or node.inputs[0] is None or node.inputs[0].type != value.type:
            break
        value = node.inputs[0]
    if node and node.op_type == "DequantizeLinear" and node.inputs[1]:
        scale = stored_tensor(node.inputs[1])
        return 0 if scale is None else float(abs(scale.numpy()).max(initial=0))
    return int(node is not None and node.op_type == "QuantizeLinear")
