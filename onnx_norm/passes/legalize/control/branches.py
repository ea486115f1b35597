"""An If whose branches give results of different shapes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from lowering.common.dtypes import INT64, element_type
from lowering.common.graphs import nested_graphs, read_by, subgraphs
from onnx_norm.analysis.facts import Facts
from onnx_norm.passes.legalize.control._tensors import scalar, zeros
from onnx_norm.passes.legalize.control.measures import result_sizes
from onnx_norm.passes.repair.invalid_branches import fails_at_these_sizes
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import Build, NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.copies import Copier
from onnx_norm.rewriter.decisions import Rewrite, apply
from onnx_norm.rewriter.expr import Expr, Size, loop, op, typed_results

_NAMES = ("then_branch", "else_branch")
# Of the nodes that one If takes into its branches, and of Ifs that take each other in.
MAX_SUNK_NODES, MAX_SUNK_DEPTH = 2000, 6


def decided_branch(node: ir.Node, context: Context) -> Build | None:
    """Returns what writes out the branch that an If always takes, if it does."""
    if node.op_identifier() != ("", "If", "") or (condition := node.inputs[0]) is None:
        return None
    taken = context.facts.constant(condition, 1)
    return None if taken is None else _only(node, int(not taken.any()))


def _only(node: ir.Node, number: int) -> Build:
    return lambda b: Copier(b).inline(_graph(node, number))


def as_loops(b: NodeBuilder, node: ir.Node) -> list[Expr]:
    """Makes each branch a Loop of one iteration or none, which carries the results.

    Their dynamic sizes are found first, in two more such Loops. Those hold what the sizes depend
    on: some scalar arithmetic as a rule, and at worst the branch again. Each result is copied
    five times.
    """
    [condition] = (scalar(Expr(b, x)) for x in node.inputs if x is not None)
    taken = condition.cast(INT64)
    ways = [(taken, _graph(node, 0)), (1 - taken, _graph(node, 1))]
    every = [b.facts.dims(y) or [] for y in node.outputs]
    places = [(i, axis) for i, dims in enumerate(every) for axis, n in enumerate(dims) if n is None]

    def measure(graph: ir.Graph, *_: Expr) -> list[Expr]:
        found = result_sizes(b, graph)
        return [taken.vector(*(found[i][axis] for i, axis in places))]

    vector = taken.vector(*[0] * len(places))
    for count, graph in ways if places else ():
        [vector] = loop(count, [vector], functools.partial(measure, graph))
    measured = (vector.at(0, place) for place in range(len(places)))
    shapes = [[next(measured) if n is None else n for n in dims] for dims in every]

    def fill(graph: ir.Graph, _: Expr, *blanks: Expr) -> list[Expr]:
        found = [Expr(b, y) for y in Copier(b).inline(graph)]
        return [*map(_as_dynamic, found, blanks, shapes)]

    results = [
        zeros(b, Expr(b, y).dtype, sizes) for y, sizes in zip(node.outputs, shapes, strict=True)
    ]
    for count, graph in ways:
        results = loop(count, results, functools.partial(fill, graph))
    return results


def _graph(node: ir.Node, number: int) -> ir.Graph:
    return node.attributes[_NAMES[number]].as_graph()


def _as_dynamic(y: Expr, blank: Expr, sizes: Sequence[Size]) -> Expr:
    """Hides the static sizes that only one branch has, by a Slice of the whole."""
    if 0 in (y.dims or ()):
        return blank
    if not (ends := {axis: size for axis, size in enumerate(sizes) if isinstance(size, Expr)}):
        return y
    whole = op.Slice(y, y.vector(*[0] * len(ends)), y.vector(*ends.values()), axes=[*ends])
    return whole.known_as(blank.shape)


def sink_readers(node: ir.Node, context: Context) -> None:
    """Moves the nodes after an If into both branches, up to where the ranks agree again.

    If one of them is invalid in one branch, no run that succeeds takes that branch.
    """
    graph, editor, facts = node.graph, context.editor, context.facts
    assert graph is not None
    if context.scopes.path(node).count("_branch > ") > MAX_SUNK_DEPTH:
        return
    because = f"because {context.target.name} needs branches of equal ranks"
    reason = f"the nodes that read its results are moved into its branches, {because}"
    why, graphs = f"{Code.TARGET_FORM}: {reason}", [_graph(node, 0), _graph(node, 1)]
    with editor.at_end(graphs[0], why) as then, editor.at_end(graphs[1], why) as otherwise:
        copiers = [Copier(b, is_alike=False) for b in (then, otherwise)]
        for copier, each in zip(copiers, graphs, strict=True):
            copier.values.update(zip(node.outputs, each.outputs, strict=True))
        sunk, live, fails = _sink(node, copiers, context)
    if fails is not None:
        reason = f"replaced by the only branch whose ranks the nodes after it take, {because}"
        apply(Rewrite(Code.TARGET_FORM, reason, _only(node, 1 - fails)), node, context)
    elif len(sunk) > 1 and live and not any(_differ(y, copiers, facts) is True for y in live):
        for copier, each in zip(copiers, graphs, strict=True):
            with editor.new_outputs(each, why) as (_, outputs):
                outputs += (copier.values[y] for y in live)
        context.changed(node, Code.TARGET_FORM, reason)
        found = context.reissue(node, node.inputs, len(live), NodeBuilder(editor, sunk[-1], why))
        new = dict(zip(live, typed_results(found, graphs[0].outputs), strict=True))
        for old in reversed(sunk):
            editor.rewrite(old, functools.partial(_standing_for, old, new), why)
            context.forget_subgraphs(old, [])
    facts.forget_shapes()


def _standing_for(
    node: ir.Node, new: Mapping[ir.Value, ir.Value], b: NodeBuilder
) -> list[ir.Value | None]:
    return [*map(new.get, node.outputs)]


def _sink(
    node: ir.Node, copiers: Sequence[Copier], context: Context
) -> tuple[list[ir.Node], list[ir.Value], int | None]:
    """Returns the If and the nodes that were copied, their results that others need, and the
    number of a branch in which one fails."""
    assert node.graph is not None
    nodes = [*node.graph]
    later = nodes[nodes.index(node) + 1 :]
    last_read = {x: place for place, each in enumerate(later) for x in read_by(each)}
    last_read |= dict.fromkeys(node.graph.outputs, len(later))
    sunk, live, size = [node], [y for y in node.outputs if y in last_read], 0
    for place, each in enumerate(later):
        if size > MAX_SUNK_NODES or all(_differ(y, copiers, context.facts) is False for y in live):
            break
        if {*live}.isdisjoint(read_by(each)):
            continue
        sunk.append(each)
        size += 1 + sum(len(g) for _, inner in subgraphs(each) for g in nested_graphs(inner))
        copies = [copier.insert(each) for copier in copiers]
        context.adopt_subgraphs(filter(None, copies))
        invalid = [copy is not None and fails_at_these_sizes(copy, context) for copy in copies]
        if invalid.count(True) == 1:
            return sunk, live, invalid.index(True)
        live = [y for y in (*live, *each.outputs) if last_read.get(y, -1) > place]
    return sunk, live, None


def _differ(value: ir.Value, copiers: Sequence[Copier], facts: Facts) -> bool | None:
    """None if it cannot be told, or if it may be a shape whose length becomes a rank."""
    then, otherwise = (facts.dims(copier.values[value]) for copier in copiers)
    if then is None or otherwise is None:
        return None
    if len(then) != len(otherwise):
        return True
    return None if element_type(value) == INT64 and len(then) == 1 and then != otherwise else False
