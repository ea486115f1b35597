"""Operators of a domain that the consumer lacks become standard ones."""

from __future__ import annotations

import onnx_ir as ir

from onnx_norm.decompositions.search import decompose
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse


def expand_domain(node: ir.Node, context: Context) -> Decision | None:
    options = context.options
    if options.keeps_domain(node.domain):
        return None
    why = f"{(options.backend or options.target).name} does not take the domain {node.domain}"
    if found := decompose(node, context, Code.TARGET_FORM, why):
        return found
    if options.backend:  # It refuses the node itself, along with all else that it lacks.
        return None
    remedy = "Export it as standard operators."
    return Refuse(Code.UNSUPPORTED_OPERATOR, f"{why}, and there is no decomposition", remedy)
