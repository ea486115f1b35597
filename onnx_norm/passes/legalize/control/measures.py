"""Computing sizes in a subgraph, from the terms that `Sizes` has for them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping

import onnx_ir as ir

from lowering.common.dtypes import FLOAT, INT64, element_type
from lowering.common.graphs import nested_graphs, subgraphs
from onnx_norm.analysis.symbolic import Sizes
from onnx_norm.analysis.terms import Symbol, Term
from onnx_norm.passes.legalize.control._tensors import FIRST_OPSET, number, scalar
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.copies import Copier
from onnx_norm.rewriter.decisions import ConvertOpset, Rewrite, apply
from onnx_norm.rewriter.expr import Expr, Size, op
from onnx_norm.targets.patterns import Pattern

_FOLDS: Mapping[str, Callable[[Expr, Expr], Expr]] = {
    "broadcast": lambda a, b: a.eq(1).where(b, a),
    "difference": operator.sub,
    "product": operator.mul,
    "quotient": operator.floordiv,
    "sum": operator.add,
}


def result_sizes(b: NodeBuilder, graph: ir.Graph) -> list[list[Size]]:
    """Inserts a copy of a subgraph in which each size comes from earlier sizes.

    One that has no formula is measured. Whatever no size needs is then dead, and is removed.
    """
    sizes, copier = Sizes(b.facts), Copier(b)
    # For each term, the first axis that has it.
    places: dict[Term, tuple[ir.Value, int]] = {}

    def copy(value: ir.Value) -> Expr:
        return Expr(b, copier.values.get(value, value))

    def is_computed(term: Term) -> bool:
        if isinstance(term, int) or term in places or term.kind in ("size", "element"):
            return True
        return term.kind in _FOLDS and all(map(is_computed, term.parts))

    @functools.cache
    def size(term: Term) -> Size:
        if isinstance(term, int):
            return term
        if term.kind == "element":
            return scalar(copy(term.parts[0]).reshape(-1).at(0, term.parts[1])).cast(INT64)
        if term.kind in _FOLDS and all(map(is_computed, term.parts)):
            parts = (number(b, 0).index(size(part)) for part in term.parts)
            return functools.reduce(_FOLDS[term.kind], parts)
        value, axis = term.parts if term.kind == "size" else places[term]
        return copy(value).size(axis)

    def note(value: ir.Value) -> list[Term]:
        for axis, term in enumerate(shape := sizes.shape(value) or []):
            places.setdefault(term, (value, axis))
        return shape

    copier.store_weights(graph)
    for node in graph:
        copier.insert(node)
        for value in filter(None, (*node.inputs, *node.outputs)):
            note(value)
        if node.op_type == "Shape" and (terms := sizes.elements(y := node.outputs[0])):
            copier.values[y] = copy(y).vector(*map(size, terms)).value
    return [[*map(size, note(y))] for y in graph.outputs]


def hide_nested_shapes(context: Context) -> None:
    """Leaves no Shape of a dynamic size in a subgraph.

    A size of the main graph is measured there. Any other is the Size of one line of the tensor.
    """
    if Pattern.NESTED_SHAPES not in context.target.avoid or context.refused:
        return
    main, sizes = context.model.graph, Sizes(context.facts, context.options.ranges)
    earlier = set(main.inputs)
    for owner in list(main):
        for graph in [inner for _, each in subgraphs(owner) for inner in nested_graphs(each)]:
            _hide_shapes(graph, owner, earlier, sizes, context)
        earlier.update(owner.outputs)


def _hide_shapes(
    graph: ir.Graph, owner: ir.Node, outer: set[ir.Value], sizes: Sizes, context: Context
) -> None:
    why = f"{context.target.name} may take a size in one subgraph from another"
    reason = f"its sizes are found without it, because {why}"
    outside = NodeBuilder(context.editor, owner, f"{Code.TARGET_FORM}: {reason}")
    found: dict[Term, ir.Value] = {}

    def size(x: Expr, axis: int, term: Term) -> Size:
        if isinstance(term, int):
            return term
        if term not in found:
            value, place = term.parts if _is_outer(term, outer) else (x.value, axis)
            measured = Expr(outside, value).size(place) if value in outer else _by_size(x, axis)
            found[term] = x.index(measured).value
        return Expr(x.builder, found[term])

    def build(node: ir.Node, b: NodeBuilder) -> ir.Value:
        [x] = (Expr(b, value) for value in node.inputs if value is not None)
        terms = [*enumerate(sizes.shape(x.value) or ())]
        part = terms[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
        return x.vector(*(size(x, *each) for each in part)).value

    for node in [node for node in graph if node.op_identifier() == ("", "Shape", "")]:
        x = node.inputs[0]
        if element_type(x) and sizes.shape(x) and not context.facts.is_constant(node.outputs[0]):
            rewrite = Rewrite(Code.TARGET_FORM, reason, functools.partial(build, node))
            is_old = context.opset < FIRST_OPSET
            apply(ConvertOpset(FIRST_OPSET, why) if is_old else rewrite, node, context)


def _is_outer(term: Symbol, outer: set[ir.Value]) -> bool:
    return term.kind == "size" and term.parts[0] in outer


def _by_size(x: Expr, axis: int) -> Expr:
    """The sum leaves the line even if another axis is empty."""
    others = [i for i in range(x.rank) if i != axis]
    if rest := math.prod((x.dims or [])[i] or 0 for i in others):
        return op.Size(x) if rest == 1 else op.Size(x) // rest
    line = op.Slice(x, starts=[0] * len(others), ends=[1] * len(others), axes=others)
    return op.Size(op.ReduceSum(line.cast(FLOAT), axes=others, keepdims=0))
