"""Windows, and the filters of a mel spectrogram."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import DOUBLE, FLOAT, Array
from lowering.common.formulas import signals
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import size_given_by
from onnx_norm.limits import MAX_FOLDED_ELEMENTS
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

_filter = functools.partial(decomposition, since=17, grade=Grade.ROUNDING)


@_filter("BlackmanWindow HammingWindow HannWindow", uses="Add Cos Div Mul Range Reshape Sub")
def window(
    size: Expr,
    *,
    op_type: str,
    periodic: int,
    output_datatype: int,
    alpha: float = signals.HAMMING_ALPHA,
    beta: float = signals.HAMMING_BETA,
) -> Expr:
    """Stores a window of a constant size. ONNX's function body computes even a double in float."""
    others = {"BlackmanWindow": signals.BLACKMAN, "HannWindow": signals.HANN}
    weights, dtype = others.get(op_type, (alpha, -beta)), DataType(output_datatype)
    count = size_given_by(size)
    period = count if periodic else count - 1
    if isinstance(count, int) and 1 < count <= MAX_FOLDED_ELEMENTS:
        numbers: Any = (np.arange(count), period, np.cos)
        return size.constant(signals.cosine_sum(weights, *numbers), dtype)
    real = DOUBLE if dtype == DOUBLE else FLOAT
    places = size.arange(count).cast(real)
    return signals.cosine_sum(weights, places, size.index(period).cast(real), op.Cos).cast(dtype)


@_filter(
    "MelWeightMatrix",
    uses="Add Div Equal Floor Greater Less Log Mul Pow Range Reshape Slice Sub Unsqueeze Where",
)
def mel_weight_matrix(*operands: Expr, output_datatype: int) -> Expr:
    """Finds the filters' corners in double, since each is rounded down to a bin.

    If the operands are constant, the corners are stored, and the model needs no double.
    """
    like, dtype = operands[0], DataType(output_datatype)
    bands, length = map(size_given_by, operands[:2])
    real = DOUBLE if dtype == DOUBLE else FLOAT
    known = [float(each.elements.item()) for each in operands if each.elements is not None]
    if len(known) == len(operands):
        corners = like.constant(_stored_corners(*known), real)
    else:
        corners = _computed_corners(*(each.reshape().cast(DOUBLE) for each in operands)).cast(real)
    bins = like.arange(length // 2 + 1).cast(real).unsqueeze(1)
    left, peak, right = (corners.slice(0, start, bands + start) for start in range(3))
    return signals.triangles(bins, left, peak, right).cast(dtype)


def _stored_corners(bands: float, length: float, rate: float, *edges: Any) -> Array:
    """Takes C's logarithm and power, as ONNX Runtime does. NumPy's can differ in the last bit."""
    steps: Any = np.arange(bands + 2)
    log10: Any = math.log10
    hertz = signals.mel_corners(steps, bands + 2, edges, log10, np.vectorize(lambda x: 10.0**x))
    return np.asarray(np.floor(hertz * (length + 1) / rate))


def _computed_corners(bands: Expr, length: Expr, rate: Expr, *edges: Expr) -> Expr:
    hertz = signals.mel_corners(
        op.Range(0, bands + 2, 1),
        bands + 2,
        edges,
        lambda x: x.log() / math.log(10),
        lambda x: op.Pow(10, x),
    )
    return op.Floor(hertz * (length + 1) / rate)
