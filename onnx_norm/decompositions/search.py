"""Choosing a decomposition for a standard node."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common import schemas
from lowering.common.dtypes import element_type
from onnx_norm.decompositions.registry import Decomposition, Uncovered, decompositions_of
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import Build, NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Rewrite
from onnx_norm.targets.guards import guards_of, mark_guarded

# In `node.meta`: the decompositions that led to this node. None is applied twice.
_CHAIN = "onnx_norm.decompositions"


def decompose(
    node: ir.Node,
    context: Context,
    code: Code,
    why: str,
    dtype: DataType | None = None,
    *,
    limits: Collection[str] = (),
    only: str = "",
    on_device: bool = False,
) -> Rewrite | None:
    """Returns the rewrite by the first decomposition that fits. `why` completes its reason.

    With `dtype`, the first operand counts as having that type. `limits` are the subjects of the
    limits that the node is past. With `only`, the decomposition must lift that one.
    """
    for found in _candidates(node, context, dtype, [only] if only else limits, on_device):
        if found.since <= context.opset and (found.lifts or not only):
            with contextlib.suppress(Uncovered):
                return rewrite_by(found, node, context, code, why)
    return None


def first_opset_with_decomposition(
    node: ir.Node, context: Context, limits: Collection[str]
) -> int | None:
    """Returns the first opset after the model's in which a decomposition serves this node."""
    candidates = _candidates(node, context, None, limits, False)
    return min((each.since for each in candidates if each.since > context.opset), default=None)


def _candidates(
    node: ir.Node,
    context: Context,
    dtype: DataType | None,
    limits: Collection[str],
    on_device: bool,
) -> Iterator[Decomposition]:
    """Yields the decompositions that would help this node, and that the target can finish."""
    if not node.inputs or not all(element_type(x) for x in node.inputs if x is not None):
        return
    dtype, chain = dtype or element_type(node.inputs[0]), node.meta.get(_CHAIN, frozenset())
    for found in decompositions_of("", node.op_type):
        if found.lifts:
            helps = any(subject in limits for subject in found.lifts)
        else:  # One that only changes the operator's types meets the same limits again.
            helps = not limits or node.op_type not in (use.split(":")[0] for use in found.uses)
        if helps and dtype in found.types and found not in chain:
            if _can_finish(found, context, chain | {found}, on_device):
                yield found


def rewrite_by(
    found: Decomposition, node: ir.Node, context: Context, code: Code, why: str
) -> Rewrite:
    build = _marking(found.bind(node, context), node, found)
    reason = f"decomposed by the rule '{found.name}', because {why}"
    return Rewrite(code, reason, build, grade=found.grade, opt_in=found.opt_in)


def _can_finish(
    found: Decomposition, context: Context, chain: frozenset[Decomposition], on_device: bool
) -> bool:
    """Returns whether the target has each operator that `found` uses, or can do without it."""
    target, opset = context.target, context.opset

    def is_available(use: str) -> bool:
        op_type, _, type_name = use.partition(":")
        rows = target.rows(op_type, opset)
        if on_device and rows and all(row.fallback for row in rows):
            return op_type in ("Shape", "Size")
        if type_name:
            return target.has_kernel(op_type, opset, {"T": DataType[type_name.upper()]})
        if rows != [] or schemas.has_body(op_type, opset):
            return True
        others = (d for d in decompositions_of("", op_type) if d not in chain and not d.lifts)
        return any(_can_finish(other, context, chain | {other}, on_device) for other in others)

    return all(map(is_available, found.uses))


def _marking(build: Build, old: ir.Node, found: Decomposition) -> Build:
    chain = old.meta.get(_CHAIN, frozenset()) | {found}
    guarded = guards_of(old).union(found.lifts if found.guards else ())

    def marked(b: NodeBuilder) -> ir.Value | Sequence[ir.Value | None]:
        results = build(b)
        for node in b.nodes:
            node.meta[_CHAIN] = chain
            if node.op_type == old.op_type:
                mark_guarded(node, guarded)
        return results

    return marked
