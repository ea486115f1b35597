"""Decide, then edit: a rule returns a decision about one node, and `apply` carries it out."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.graphs import label
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.builder import Build, NeedsOpset
from onnx_norm.rewriter.context import Context

# In `node.meta`: the user has accepted that this node is not exact.
OPTED_IN = "onnx_norm.opted_in"
# No chain of rules is nearly this long; a longer one is going in circles.
MAX_STEPS = 32
TRACE = logging.getLogger("onnx_norm.trace")


@dataclass(frozen=True)
class Edit:
    """A change to one node. With `opt_in`, it is lossy and needs that value of `--allow`."""

    code: Code
    reason: str
    grade: Grade = field(default=Grade.EXACT, kw_only=True)
    opt_in: str = field(default="", kw_only=True)


@dataclass(frozen=True)
class Retype(Edit):
    """Cast these operands, by position, and then these results.

    With `continues`, an operand that was just computed wider is taken before its rounding.
    With `stores`, a constant of any size is stored in its new type.
    """

    operands: Mapping[int, DataType]
    results: Mapping[int, DataType] = field(default_factory=dict)
    continues: bool = field(default=False, kw_only=True)
    stores: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Rewrite(Edit):
    """Replace the node's results with what `build` returns."""

    build: Build


@dataclass(frozen=True)
class Refuse:
    """No edit is known to keep the results."""

    code: Code
    reason: str
    remedy: str


@dataclass(frozen=True)
class ConvertOpset:
    """Only another opset will do. The whole run starts again with it."""

    opset: int
    reason: str


Decision: TypeAlias = Retype | Rewrite | Refuse | ConvertOpset
# A rule changes nothing. It returns None for a node that it has no objection to.
Rule: TypeAlias = Callable[[ir.Node, Context], Decision | None]


def decide(node: ir.Node, context: Context, rules: Sequence[Rule]) -> Decision | None:
    """The decision of the first rule that has one."""
    for rule in rules if context.signature(node) else ():
        if (decision := rule(node, context)) is not None:
            TRACE.debug("%s: rule %s", label(node), rule.__name__.lstrip("_"))
            return decision
    return None


def apply(decision: Decision, node: ir.Node, context: Context) -> list[ir.Node]:
    """Report the decision and make its edit. Returns the nodes now in the node's place."""
    TRACE.debug(
        "%s: %s %s: %s", label(node), type(decision).__name__, node.op_type, decision.reason
    )
    changes = len(context.report.changes)
    try:
        return _carry_out(decision, node, context)
    except NeedsOpset as need:
        if context.can_move_to(need.opset):
            raise
        del context.report.changes[changes:]
        context.refuse(node, Code.OPSET, str(need))
        return []


def _carry_out(decision: Decision, node: ir.Node, context: Context) -> list[ir.Node]:
    if isinstance(decision, ConvertOpset):
        raise NeedsOpset(decision.opset, decision.reason)
    if isinstance(decision, Refuse):
        context.refuse(node, decision.code, decision.reason, decision.remedy)
        return []
    if decision.opt_in and decision.opt_in not in context.options.allow:
        remedy = f"Pass --allow {decision.opt_in} to accept that."
        context.refuse(
            node, decision.code, f"results can change if it is {decision.reason}", remedy
        )
        return []
    if decision.opt_in:
        node.meta[OPTED_IN] = True
    grade = Grade.LOSSY if decision.opt_in else decision.grade
    context.changed(node, decision.code, decision.reason, grade)
    successors = _edit(decision, node, context)
    if node in context.right_as_is:
        context.right_as_is.update(successors)
    return successors


def _edit(decision: Retype | Rewrite, node: ir.Node, context: Context) -> list[ir.Node]:
    why = f"{decision.code}: {decision.reason}"
    if isinstance(decision, Retype):
        return context.editor.retype(
            node,
            decision.operands,
            decision.results,
            why,
            continues=decision.continues,
            stores=decision.stores,
        )
    successors = context.editor.rewrite(node, decision.build, why)
    context.forget_subgraphs(node, successors)
    context.adopt_subgraphs(successors)
    return successors


def rewrite_to_fixed_point(
    node: ir.Node, context: Context, rules: Sequence[Rule], steps: int = 0
) -> None:
    """Apply rules to the node, and to the nodes that they make, until none objects."""
    if (decision := decide(node, context, rules)) is None:
        return
    if steps == MAX_STEPS and isinstance(decision, Edit):
        decision = Refuse(decision.code, "no rewrite leads to types that can be used", "")
    for successor in apply(decision, node, context):
        context.editor.infer(successor)
        rewrite_to_fixed_point(successor, context, rules, steps + 1)
