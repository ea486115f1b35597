"""ONNX Runtime takes a vector of one element for a Range's scalar, and the checker does not."""

from __future__ import annotations

import onnx_ir as ir

from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.rewriter.expr import Expr, building, op


def vector_bounds(node: ir.Node, context: Context) -> Decision | None:
    if node.op_type != "Range" or not any(x and context.facts.dims(x) == [1] for x in node.inputs):
        return None

    def formula(*bounds: Expr) -> Expr:
        return op.Range(*(x.at(0, 0) if x.dims == [1] else x for x in bounds), **node.attributes)

    return Rewrite(Code.STRUCTURE, "its operands are made scalars", building(formula, *node.inputs))
