"""Resizes for which ONNX infers another size than a run gives, as for 10 scaled by 0.7."""

from __future__ import annotations

import onnx_ir as ir

from onnx_norm.analysis.inference import infer_as_onnx
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NeedsOpset, NodeBuilder
from onnx_norm.rewriter.context import Context

_OPSET_WITH_SCALES_AS_OPERAND = 9
_WHY = "ONNX infers another size from its scales than a run gives"


def hide_scales(context: Context) -> bool:
    """Puts such scales behind an Identity, where inference does not look. Returns if any were."""
    nodes = [node for node in context.nodes("Resize", "Upsample") if _is_miscounted(node, context)]
    for node in nodes:
        if "scales" in node.attributes:
            raise NeedsOpset(_OPSET_WITH_SCALES_AS_OPERAND, _WHY)
        index = 1 if len(node.inputs) == 2 else 2
        builder = NodeBuilder(context.editor, node, f"{Code.STALE_ANNOTATION}: {_WHY}")
        context.editor.set_operand(node, index, builder.op("Identity", node.inputs[index]))
        context.changed(node, Code.STALE_ANNOTATION, f"{_WHY}, so they pass through an Identity")
    return bool(nodes)


def _is_miscounted(node: ir.Node, context: Context) -> bool:
    facts, signature = context.facts, context.signature(node)
    if signature is None or any(node.inputs[3:]):
        return False
    shapes = [*map(facts.shape, node.inputs)]
    inferred = infer_as_onnx(node, signature, shapes, facts.shape_operands(node))[0].shape
    pairs = zip(inferred or (), facts.shape(node.outputs[0]) or (), strict=False)
    return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
