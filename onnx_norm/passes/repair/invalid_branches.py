"""A branch that is invalid for the pinned sizes, in a model that stays ONNX.

The checker and ONNX Runtime would reject the whole model, though the branch may never be taken.
So the branch gets its operands with dynamic sizes again, and fails only in a run that takes it.
"""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.graphs import subgraphs
from onnx_norm.analysis.inference import infer
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context


def hide_pinned_sizes(context: Context) -> None:
    for node in list(context.nodes("If")):
        for name, branch in subgraphs(node):
            if any(fails_at_these_sizes(inner, context) for inner in branch):
                reason = f"its {name} fails at these sizes, and gets them only at run time"
                _hide_sizes(node, branch, f"{Code.PINNED_DIMENSION}: {reason}", context)
                context.changed(node, Code.PINNED_DIMENSION, reason)


def fails_at_these_sizes(node: ir.Node, context: Context) -> bool:
    if (signature := context.signature(node)) is None or any(subgraphs(node)):
        return False
    shapes = [*map(context.facts.shape, node.inputs)]
    if infer(node, signature, shapes, context.facts.shape_operands(node))[0].type:
        return False
    return infer(node, signature, [None] * len(shapes))[0].type is not None


def _hide_sizes(owner: ir.Node, branch: ir.Graph, why: str, context: Context) -> None:
    """Reshapes what the branch reads to its own shape, which inference cannot see through."""
    facts, hidden = context.facts, dict[ir.Value, ir.Value]()
    for node in list(branch):
        for index, x in enumerate(node.inputs):
            if x is None or x.graph is branch or not facts.shape(x) or facts.is_constant(x):
                continue
            if x not in hidden:
                b = NodeBuilder(context.editor, node, why)
                shape, condition = b.op("Shape", x), b.op("Reshape", owner.inputs[0], shape=[1])
                hidden[x] = b.op("Reshape", x, b.op("Where", condition, shape, shape))
            context.editor.set_operand(node, index, hidden[x])
    facts.forget_shapes()
