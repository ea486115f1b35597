"""Attributes that the specification does not allow, in the form that ONNX Runtime reads them in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from lowering.common.dtypes import FLOATS
from onnx_norm.analysis.inference import OPSET_WITH_NEGATIVE_AXES, WITHOUT_NEGATIVE_AXES
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import ConvertOpset, apply

# Takes an attribute's value, and returns what it means. None is the same as leaving it out.
Reading = Callable[[Any, ir.Node, Context], Any]
# Inference fails on these, or gives a wrong shape, if an axis is negative.
_MISINFERRED = frozenset({"Flatten", "Slice", "Split", "Squeeze", "Unsqueeze"})
# How ONNX Runtime reads a flag that is neither 0 nor 1.
_TRUE_IF_ONE = """allowzero ceil_mode interleaved is_causal keepdims largest noop_with_empty_axes
    sorted"""
_TRUE_UNLESS_ZERO = """align_corners count_include_pad detect_negative detect_positive input_forget
    inverse linear_before_reset new_axis onesided periodic select_last_index transA transB upper"""


def mend_attributes(node: ir.Node, context: Context) -> None:
    for name, attribute in list(node.attributes.items()):
        is_private = name.startswith("__") and context.options.backend
        read = _private if is_private else _READINGS.get((name, attribute.type))
        if read is None or context.signature(node) is None:
            continue
        if (meant := read(attribute.value, node, context)) == attribute.value:
            continue
        if meant is None:
            del node.attributes[name]
        else:
            node.attributes[name] = ir.Attr(name, attribute.type, meant)
        outcome = "is dropped" if meant is None else f"is written as {_shown(meant)}"
        reason = f"{name} = {_shown(attribute.value)} {outcome}, which is how ONNX Runtime reads it"
        context.changed(node, Code.ATTRIBUTE, reason)
        context.editor.touch(node.graph)


def _shown(value: Any) -> str:
    return repr(list(value) if isinstance(value, tuple) else value)


def _private(note: Any, node: ir.Node, context: Context) -> None:
    """A tool may keep notes under names that start with `__`. No lowering rule takes them."""


def _mode(mode: str, node: ir.Node, context: Context) -> str | None:
    return mode or None


def _pooling_mode(mode: str, node: ir.Node, context: Context) -> str:
    return mode.lower() if node.op_type == "RoiAlign" else mode


def _reduction(mode: str, node: ir.Node, context: Context) -> str | None:
    """A Scatter takes any word that it does not know for none. Only these two can mean that."""
    is_none = node.op_type.startswith("Scatter") and mode in ("", "NONE")
    return None if is_none else mode


def _true_unless_zero(flag: int, node: ir.Node, context: Context) -> int:
    return flag if node.domain else int(flag != 0)


def _true_if_one(flag: int, node: ir.Node, context: Context) -> int:
    if node.domain or node.op_type == "SplitToSequence":
        return _true_unless_zero(flag, node, context)
    return int(flag == 1)


def _compute_type(dtype: int, node: ir.Node, context: Context) -> int | None:
    return dtype if dtype in FLOATS else None


def _axis(axis: int, node: ir.Node, context: Context) -> int:
    return _axes((axis,), node, context)[0]


def _axes(axes: tuple[int, ...], node: ir.Node, context: Context) -> tuple[int, ...]:
    """Before opset 11 an axis counts only from the front."""
    if context.opset >= OPSET_WITH_NEGATIVE_AXES or min(axes, default=0) >= 0:
        return axes
    if node.domain or node.op_type not in WITHOUT_NEGATIVE_AXES or not node.inputs:
        return axes
    if (shape := context.facts.shape(node.inputs[0])) is None:
        if node.op_type in _MISINFERRED:
            why = f"{node.op_type} has a negative axis and an operand of unknown rank"
            apply(ConvertOpset(OPSET_WITH_NEGATIVE_AXES, why), node, context)
        return axes
    rank = len(shape) + (len(axes) if node.op_type == "Unsqueeze" else 0)
    return tuple(axis + rank if -rank <= axis < 0 else axis for axis in axes)


_READINGS: Mapping[tuple[str, ir.AttributeType], Reading] = {
    ("auto_pad", ir.AttributeType.STRING): _mode,
    ("axes", ir.AttributeType.INTS): _axes,
    ("axis", ir.AttributeType.INT): _axis,
    ("mode", ir.AttributeType.STRING): _pooling_mode,
    ("reduction", ir.AttributeType.STRING): _reduction,
    ("softmax_precision", ir.AttributeType.INT): _compute_type,
    ("stash_type", ir.AttributeType.INT): _compute_type,
    **{(name, ir.AttributeType.INT): _true_if_one for name in _TRUE_IF_ONE.split()},
    **{(name, ir.AttributeType.INT): _true_unless_zero for name in _TRUE_UNLESS_ZERO.split()},
}
