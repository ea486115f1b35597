"""Operands that are left out by an empty name."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.graphs import subgraphs
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.targets.patterns import Pattern


def drop_trailing_gaps(node: ir.Node, context: Context) -> Decision | None:
    if Pattern.TRAILING_GAPS not in context.target.avoid or any(subgraphs(node)):
        return None
    count = max((index for index, x in enumerate(node.inputs, 1) if x is not None), default=0)
    if count == len(node.inputs):
        return None
    reason = f"its last, empty name is dropped, because {context.target.name} may not load one"
    return Rewrite(Code.TARGET_FORM, reason, lambda b: b.like(node, *node.inputs[:count]))
