"""Products of dequantized operands, which a consumer may take back to inexact 8-bit kernels.

OpenVINO does so in two ways. With VNNI, it quantizes the float operand of a matrix product whose
weights are codes. Without, its products of two 8-bit operands saturate in 16 bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import onnx_ir as ir

from lowering.common.dtypes import FLOATS, element_type
from onnx_norm.analysis.dataflow import behind, reads_elements
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.targets.patterns import Pattern
from onnx_norm.targets.patterns.values import data_values
from onnx_norm.types.semantics import Semantics, semantics

_MATRIX_PRODUCTS = ("Gemm", "MatMul")
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_SCALING = ("Cast", "Mul", "Sub")


def keep_product_in_float(node: ir.Node, context: Context) -> Decision | None:
    """Hides the codes behind `Max(w, w)`. The consumer folds that, and so holds float weights."""
    is_product = node.op_type in (*_MATRIX_PRODUCTS, *_CONVOLUTIONS)
    if not is_product or Pattern.DEQUANTIZED_PRODUCTS not in context.target.avoid:
        return None
    x, w, *others = node.inputs
    if x is None or w is None or not any(map(_dequantizes, _sources(w, _keeps_codes))):
        return None
    is_compressed = node.op_type in _MATRIX_PRODUCTS and w not in data_values(context.facts)
    if not is_compressed and not any(n.op_type == "DequantizeLinear" for n in _sources(x)):
        return None
    why = f"{context.target.name} may compute it in 8 bits, which rounds or saturates"
    if "precision" in context.options.allow:
        context.warn(node, Code.ASSUMED, why)
        return None
    return Rewrite(
        Code.TARGET_FORM,
        f"kept in float, because {why}",
        lambda b: b.like(node, x, b.op("Max", w, w), *others),
    )


def _sources(
    value: ir.Value, through: Callable[[ir.Node], bool] = reads_elements
) -> Iterator[ir.Node]:
    return filter(None, (each.producer() for each in behind([value], through)))


def _keeps_codes(node: ir.Node) -> bool:
    """Whether a consumer may still see its result as codes, a zero point and a scale."""
    is_moved = semantics(node) is Semantics.DATA_MOVEMENT
    return element_type(node.outputs[0]) in FLOATS and (is_moved or node.op_type in _SCALING)


def _dequantizes(node: ir.Node) -> bool:
    if node.op_type not in ("Cast", "DequantizeLinear"):
        return False
    codes, result = element_type(node.inputs[0]), element_type(node.outputs[0])
    return codes is not None and codes.is_integer() and codes.bitwidth <= 8 and result in FLOATS
