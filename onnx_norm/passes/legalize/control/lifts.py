"""Choosing the rewrite for an If, a Loop or a Scan that the target does not run as it is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import onnx_ir as ir

from lowering.common.dtypes import element_type
from lowering.common.graphs import nested_graphs, subgraphs
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.control_shapes import LoopParts
from onnx_norm.passes.legalize.control import branches, constants, growth, loops, scans, stacking
from onnx_norm.passes.legalize.control._tensors import FIRST_OPSET
from onnx_norm.passes.legalize.control.unpack import unpack_containers
from onnx_norm.passes.strategies import Problem
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.copies import inherit_shape
from onnx_norm.rewriter.decisions import ConvertOpset, Decision, Refuse, Rewrite, apply
from onnx_norm.rewriter.expr import Expr
from onnx_norm.targets.patterns import Pattern, shows

_Lift: TypeAlias = Callable[[loops.OldLoop], list[Expr]]
# In order: each may leave those below it to be done.
_LOOP_LIFTS: Mapping[Pattern, tuple[_Lift, str]] = {
    Pattern.GROWING_STATE: (
        growth.with_room,
        "what it carries is padded to a size that trials find",
    ),
    Pattern.STACKING_WHILE_LOOP: (stacking.with_known_count, "its iterations are counted first"),
    Pattern.DYNAMIC_ROWS: (stacking.with_carried_rows, "its scan outputs are carried"),
    Pattern.OPEN_BOUNDS: (loops.with_bounds, "its count and its condition are stated as scalars"),
    Pattern.RETURNED_INPUT: (loops.with_bounds, "what its body returns is copied"),
    Pattern.SHIFTED_STATE: (loops.with_copied_state, "what it moves to another place is copied"),
    Pattern.IDLE_LOOP: (loops.only_if_it_runs, "it is skipped if it has no iteration"),
    Pattern.EARLY_EXIT: (loops.with_guarded_exit, "its exit is guarded"),
    Pattern.COMPLEX_BODY: (loops.with_guarded_exit, "its body decides when it ends"),
}


def prepare_control_flow(context: Context) -> None:
    """The rewrites that span several nodes."""
    unpack_containers(context)
    for node in context.nodes("Loop"):
        _peel(node, context)
    for node in context.nodes("If"):
        limits = _limits(node, context)
        if limits and (taken := branches.decided_branch(node, context)) is not None:
            reason = "replaced by the branch that it always takes"
            apply(Rewrite(Code.TARGET_FORM, reason, taken), node, context)
            context.facts.forget_shapes()  # More now follows from it.
        elif Pattern.UNEVEN_BRANCHES in limits:
            branches.sink_readers(node, context)
    for node in context.nodes("If", "Loop", "Scan"):
        if Pattern.EMPTY_WEIGHTS in context.target.avoid:
            constants.read_empty_weights(node, context)
        if Pattern.SHARED_CONSTANTS in context.target.avoid:
            constants.copy_shared_constants(node, context)


def _limits(node: ir.Node, context: Context) -> set[str]:
    return {limit.subject for limit in context.target.check(context.use_of(node)).limits}


def _peel(node: ir.Node, context: Context) -> None:
    """This comes first, since it can leave an If whose branches differ in rank."""
    loop = LoopParts.of(node)
    if _limits(node, context).isdisjoint([Pattern.CHANGING_RANK, Pattern.GROWING_STATE]):
        return
    if not loop or loop.rows or growth.PEELED in node.meta or not _is_of_tensors(node):
        return
    if shows(Pattern.CHANGING_RANK, node, context.facts):
        why = f"{context.target.name} cannot carry a value whose rank changes"
        reason = f"its first iteration is taken out of it, because {why}"

        def build(b: NodeBuilder) -> list[ir.Value]:
            return [y.value for y in growth.with_first_turn_apart(loops.OldLoop(b, loop))]

        if context.opset < FIRST_OPSET:
            apply(ConvertOpset(FIRST_OPSET, why), node, context)
        else:
            apply(Rewrite(Code.TARGET_FORM, reason, build), node, context)
        context.facts.forget_shapes()  # Those in the body were asked for before it had a Loop.


def _is_of_tensors(node: ir.Node) -> bool:
    """Strings do not count, since they cannot be padded with zeros."""
    types = {element_type(x) for x in (*node.inputs, *node.outputs) if x and x.name}
    return all(types) and ir.DataType.STRING not in types


def lift_control_flow(p: Problem) -> Decision | None:
    lift = {"If": _branches, "Loop": _loop, "Scan": _scan}.get(p.node.op_type)
    return lift(p) if lift and _is_of_tensors(p.node) else None


def _branches(p: Problem) -> Decision | None:
    if (taken := branches.decided_branch(p.node, p.context)) is not None:
        return Rewrite(p.code, f"replaced by the branch that it takes, because {p.why}", taken)
    if Pattern.UNEVEN_BRANCHES in p.limits:
        reason = f"{p.why}, and a result's rank depends on the branch that is taken"
        return Refuse(p.code, reason, "Pin the dimension that it tests, with --dim.")
    graphs, facts = [graph for _, graph in subgraphs(p.node)], p.context.facts
    ends = (*p.node.outputs, *(y for graph in graphs for y in graph.outputs))
    if Pattern.DYNAMIC_BRANCHES not in p.limits or None in map(facts.dims, ends):
        return None
    if any(None in (facts.dims(y) or ()) for y in p.node.outputs) and any(map(_may_draw, graphs)):
        return None
    return _rewrite(p, "its branches are Loops", lambda b: branches.as_loops(b, p.node))


def _scan(p: Problem) -> Decision | None:
    node, is_batched = p.node, p.signature.schema.since_version < 9
    if p.context.target.rows("Loop", p.context.opset) == [] or (is_batched and node.inputs[0]):
        return None
    return _rewrite(
        p, "replaced by a Loop", lambda b: scans.as_loop(b, node), in_any_opset=is_batched
    )


def _loop(p: Problem) -> Decision | None:
    limit = next((pattern for pattern in _LOOP_LIFTS if pattern in p.limits), None)
    if (parts := LoopParts.of(p.node)) is None:
        return None
    if limit is None:
        stated = functools.partial(stacking.with_stated_sizes, parts)
        change = "a Reshape states the sizes of its scan outputs"
        return (
            _rewrite(p, change, stated, in_any_opset=True)
            if Pattern.STATIC_STACK in p.limits
            else None
        )
    facts = p.context.facts
    if limit == Pattern.COMPLEX_BODY and parts.rows:
        limit = Pattern.DYNAMIC_ROWS
    if limit == Pattern.DYNAMIC_ROWS and parts.may_end_early(facts.constant):
        limit = Pattern.STACKING_WHILE_LOOP
    if limit == Pattern.EARLY_EXIT and not parts.may_end_early(facts.constant):
        limit = Pattern.OPEN_BOUNDS
    lift, change = _LOOP_LIFTS[limit]
    if limit == Pattern.GROWING_STATE:
        if shows(Pattern.CHANGING_RANK, p.node, facts) or None in map(facts.dims, parts.carried):
            return None
    elif limit == Pattern.DYNAMIC_ROWS and None in map(facts.dims, parts.rows):
        return None
    is_repeated = limit == Pattern.GROWING_STATE or (
        limit == Pattern.STACKING_WHILE_LOOP and parts.may_end_early(facts.constant)
    )
    if is_repeated and _may_draw(parts.body):
        return None
    return _rewrite(p, change, lambda b: lift(loops.OldLoop(b, parts)))


def _may_draw(body: ir.Graph) -> bool:
    """Whether a second run of the body may differ from the first."""
    return any(
        node.domain
        or has_trait(node, Trait.RANDOM)
        or (node.op_type == "Dropout" and node.inputs[2:])
        for graph in nested_graphs(body)
        for node in graph
    )


def _rewrite(
    p: Problem,
    change: str,
    formula: Callable[[NodeBuilder], Sequence[Expr]],
    *,
    in_any_opset: bool = False,
) -> Decision:
    """The new results are known to have the shapes of the old."""
    if p.context.opset < FIRST_OPSET and not in_any_opset:
        return ConvertOpset(FIRST_OPSET, p.why)

    def build(b: NodeBuilder) -> list[ir.Value]:
        found = formula(b)
        for y, old in zip(found, p.node.outputs, strict=False):
            if y.value.producer() in b.nodes:
                inherit_shape(y, old)
        return [y.value for y in found]

    return Rewrite(p.code, f"{change}, because {p.why}", build)
