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
from onnx_norm.analysis.terms import Symbol, Term, parts_of
from onnx_norm.passes.legalize.control._tensors import FIRST_OPSET, number
from onnx_norm.passes.legalize.sizes.formulas import broadcast_size
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.copies import Copier
from onnx_norm.rewriter.decisions import ConvertOpset, Rewrite, apply
from onnx_norm.rewriter.expr import Expr, Size, op
from onnx_norm.targets.patterns import Pattern

# By the kind of term.
_FORMULAS: Mapping[str, Callable[..., Size]] = {
    "broadcast": lambda *sizes: functools.reduce(broadcast_size, sizes),
    "choice": lambda condition, a, b: (condition > 0).where(a, b),
    "difference": operator.sub,
    "equal": lambda a, b: a.eq(b).cast(INT64),
    "less": lambda a, b: (a < b).cast(INT64),
    "prefix": lambda size, end: (end < 0).where(size + end, end).minimum(size).maximum(0),
    "product": lambda *sizes: functools.reduce(operator.mul, sizes),
    "quotient": operator.floordiv,
    "raised": lambda size: size.maximum(1),
    "sum": operator.add,
}


def result_sizes(b: NodeBuilder, graph: ir.Graph) -> list[list[Size]]:
    """Inserts a copy of a subgraph in which each size comes from earlier sizes.

    One that has no formula is measured. Whatever no size needs is then dead, and is removed.
    """
    measures = _Measures(b)
    measures.copier.store_weights(graph)
    for node in graph:
        measures.visit(node)
    return [[*map(measures.size, measures.shape(y))] for y in graph.outputs]


class _Measures:
    def __init__(self, b: NodeBuilder) -> None:
        self.copier, self._builder, self._terms = Copier(b), b, Sizes(b.facts)
        # For each term, the first axis that has it.
        self._places: dict[Term, tuple[ir.Value, int]] = {}
        self._sizes: dict[Term, Size] = {}

    def visit(self, node: ir.Node) -> None:
        self.copier.insert(node)
        for value in filter(None, (*node.inputs, *node.outputs)):
            self.shape(value)
        if node.op_type == "Shape" and (terms := self._terms.elements(y := node.outputs[0])):
            self.copier.values[y] = self._copy(y).vector(*map(self.size, terms)).value
        elif node.op_type == "Reshape" and not node.domain:
            self._find_rest(node)

    def shape(self, value: ir.Value) -> list[Term]:
        """Computes each size at once, so that no later one has far to recurse."""
        for axis, term in enumerate(shape := self._terms.shape(value) or []):
            self._places.setdefault(term, (value, axis))
            self.size(term)
        return shape

    def size(self, term: Term) -> Size:
        if isinstance(term, int):
            return term
        if term not in self._sizes:
            self._sizes[term] = self._computed(term)
        return self._sizes[term]

    def _computed(self, term: Symbol) -> Size:
        if term.kind == "element":
            return self._copy(term.parts[0]).reshape(-1).at(0, term.parts[1]).cast(INT64)
        if term.kind in _FORMULAS:
            return _FORMULAS[term.kind](*map(self._scalar, term.parts))
        value, axis = term.parts if term.kind == "size" else self._places[term]
        return self._copy(value).size(axis)

    def _find_rest(self, reshape: ir.Node) -> None:
        """A -1 that has no term in other sizes is what they leave."""
        x, listed, y = reshape.inputs[0], reshape.inputs[-1], reshape.outputs[0]
        old, new = self._terms.shape(x), self.shape(y)
        own = [term for term in new if parts_of(term, "size")[:1] == (y,)]
        if old is not None and len(own) == 1 and -1 in (self._terms.elements(listed) or ()):
            others = self._terms.terms.product(*(term for term in new if term != own[0]))
            whole, part = self._scalar(self._terms.terms.product(*old)), self._scalar(others)
            self._sizes[own[0]] = whole // part.maximum(1)

    def _scalar(self, term: Term) -> Expr:
        return number(self._builder, 0).index(self.size(term))

    def _copy(self, value: ir.Value) -> Expr:
        return Expr(self._builder, self.copier.values.get(value, value))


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
