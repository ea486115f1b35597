"""Keeping a consumer from combining two nodes."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from lowering.common.dtypes import BOOL, element_type
from onnx_norm.passes.strategies import Problem
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.targets.patterns import Pattern
from onnx_norm.targets.patterns.combinations import miscombined_operands
from onnx_norm.targets.patterns.registry import PatternSite


def keep_apart(p: Problem) -> Decision | None:
    """Puts a node between them that only copies the operand."""
    if Pattern.MISCOMBINED not in p.limits:
        return None
    node = p.node
    positions = miscombined_operands(PatternSite(node, p.context.facts))

    def build(b: NodeBuilder) -> Sequence[ir.Value]:
        pairs = enumerate(node.inputs)
        return b.like(node, *(copied(x, b) if i in positions else x for i, x in pairs))

    return Rewrite(p.code, f"its operand is copied, because {p.why}", build)


def keep_unfused(p: Problem) -> Decision | None:
    """Puts `Max(y, y)` after it. A Gemm is decomposed first, since its own bias is fused too."""
    if Pattern.FUSED_ARITHMETIC not in p.limits or (node := p.node).op_type == "Gemm":
        return None
    return Rewrite(
        p.code,
        f"kept apart from its readers, because {p.why}",
        lambda b: b.op("Max", *[*b.like(node, *node.inputs)] * 2),
    )


def copied(x: ir.Value | None, b: NodeBuilder) -> ir.Value:
    if element_type(x) == BOOL:  # ONNX Runtime has no Where for it.
        return b.op("And", x, x)
    return b.op("Where", b.constant(True, BOOL), x, x)
