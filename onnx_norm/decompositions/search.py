"""Choosing a decomposition for a standard node."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common import schemas
from lowering.common.dtypes import element_type
from onnx_norm.decompositions.registry import Decomposition, Uncovered, decompositions_of
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import Build, Builder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Rewrite
from onnx_norm.targets.target import Pattern

# In `node.meta`: the decompositions that led to this node. None is applied twice.
_CHAIN = "onnx_norm.decompositions"


def decompose(
    node: ir.Node,
    context: Context,
    code: Code,
    why: str,
    dtype: DataType | None = None,
    *,
    pattern: Pattern | None = None,
) -> Rewrite | None:
    """`why` completes the reason. With `dtype`, as if the first operand had that type."""
    if not node.inputs or not all(element_type(x) for x in node.inputs if x is not None):
        return None
    dtype, chain = dtype or element_type(node.inputs[0]), node.meta.get(_CHAIN, frozenset())
    for found in decompositions_of("", node.op_type):
        if dtype not in found.types or found.since > context.opset:
            continue
        if (
            found.pattern != pattern
            or found in chain
            or not _can_finish(found, context, chain | {found})
        ):
            continue
        with contextlib.suppress(Uncovered):
            return rewrite_by(found, node, context, code, why)
    return None


def rewrite_by(
    found: Decomposition, node: ir.Node, context: Context, code: Code, why: str
) -> Rewrite:
    build = _marking(found.bind(node, context), node.meta.get(_CHAIN, frozenset()) | {found})
    reason = f"decomposed by the rule '{found.name}', because {why}"
    return Rewrite(code, reason, build, grade=found.grade)


def _can_finish(found: Decomposition, context: Context, chain: frozenset[Decomposition]) -> bool:
    """Whether the target has each operator that it uses, or can do without it as well."""
    target, opset = context.target, context.opset

    def is_available(use: str) -> bool:
        op_type, _, type_name = use.partition(":")
        if type_name:
            return target.has_kernel(op_type, opset, {"T": DataType[type_name.upper()]})
        if target.rows(op_type, opset) != []:
            return True
        if schemas.has_body(op_type, opset):
            return True
        others = (
            other
            for other in decompositions_of("", op_type)
            if other not in chain and not other.pattern
        )
        return any(_can_finish(other, context, chain | {other}) for other in others)

    return all(map(is_available, found.uses))


def _marking(build: Build, chain: frozenset[Decomposition]) -> Build:
    def marked(b: Builder) -> ir.Value | Sequence[ir.Value | None]:
        results = build(b)
        for node in b.nodes:
            node.meta[_CHAIN] = chain
        return results

    return marked
