"""A constant integer CumSum is folded.

OpenVINO releases up to 2026.4 get one wrong from the second inference on.
"""

from __future__ import annotations

from onnx_ir import DataType

from lowering.common.dtypes import INTEGERS, Array, element_type
from onnx_norm.limits import MAX_FOLDED_ELEMENTS, MAX_FOLDED_IN_ALL
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Rewrite, apply


def fold_cumulative_sums(context: Context) -> None:
    for node in context.nodes("CumSum"):
        [result] = node.outputs
        dtype = element_type(result)
        if dtype is None or dtype not in INTEGERS or not context.facts.is_constant(result):
            continue
        if (array := context.facts.constant(result)) is not None:
            context.note_if_it_runs(node)
            apply(_fold(array, dtype, f"{result.name}_folded"), node, context)
        else:
            context.warn(
                node,
                Code.CONSTANT_CUMSUM,
                f"constant, but not folded: that would take over {MAX_FOLDED_ELEMENTS:,} elements "
                f"or {MAX_FOLDED_IN_ALL:,} in the whole model, expand a compressed weight, or fail",
                "OpenVINO up to 2026.4 gets it wrong from the second inference on.",
            )


def _fold(array: Array, dtype: DataType, name: str) -> Rewrite:
    reason = "folded, because OpenVINO gets a constant one wrong"
    return Rewrite(Code.CONSTANT_CUMSUM, reason, lambda b: b.constant(array, dtype, name))
