"""Patterns in branches, loops and recurrent layers."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from lowering.common.dtypes import element_type
from lowering.common.graphs import nested_graphs, read_by, subgraphs
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.control_shapes import LoopParts
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.facts import Facts, stored_tensor
from onnx_norm.analysis.symbolic import BROADCASTS
from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern
from onnx_norm.targets.patterns.values import is_a_size

# A consumer may drop these where the other operands are constant, as in x + 0 or Concat(x).
_MAY_VANISH = """Add And Cast Clip Concat Div Dropout Max Mean Min Mul Neg Not Or Pad Pow ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Resize Split Sub Sum Tile Xor"""

# Beside those that broadcast, reduce or lay out. Each is one nest of loops.
_SIMPLE = frozenset(
    """Abs ArgMax ArgMin Cast Ceil Clip Concat Constant ConstantOfShape Cos Elu Erf Exp Floor Gather
    GatherElements Gemm HardSigmoid If IsNaN LeakyRelu Log Loop Neg Not Range Reciprocal Relu Round
    Shape Sigmoid Sign Sin Size Softsign Split Sqrt Tanh""".split()  # noqa: SIM905
)


def _loop_pattern(
    name: Pattern, limit: str
) -> Callable[[Callable[[LoopParts, Facts], bool]], object]:
    return lambda test: pattern(name, "Loop", limit)(
        lambda site: (loop := LoopParts.of(site.node)) is not None and test(loop, site.facts)
    )


@_loop_pattern(Pattern.CHANGING_RANK, "if what it carries keeps its rank")
def _changing_rank(loop: LoopParts, facts: Facts) -> bool:
    if None not in map(facts.shape, loop.carried):
        return False
    triples = zip(loop.following, loop.carried, facts.first_turn(loop), strict=True)
    return any(
        len(
            {
                len(shape)
                for shape in (first, y.shape if second is None else second)
                if shape is not None
            }
        )
        > 1
        for y, x, (first, second) in triples
        if element_type(x)
    )


@_loop_pattern(Pattern.COMPLEX_BODY, "with simple operators, if only its count ends it")
def _complex_body(loop: LoopParts, facts: Facts) -> bool:
    def is_simple(node: ir.Node) -> bool:
        if node.op_type == "MatMul":
            return all(x and facts.rank(x) == 2 for x in node.inputs)
        is_listed = node.op_type in _SIMPLE or node.op_type in BROADCASTS
        return is_listed or node.op_type.startswith("Reduce") or has_trait(node, Trait.LAYOUT)

    nodes = (node for graph in nested_graphs(loop.body) for node in graph)
    return loop.passes_condition and not all(map(is_simple, nodes))


@_loop_pattern(Pattern.DYNAMIC_ROWS, "with scan outputs whose rows have static shapes")
def _dynamic_rows(loop: LoopParts, facts: Facts) -> bool:
    return any(dims is None or None in dims for dims in map(facts.dims, loop.rows))


@_loop_pattern(Pattern.EARLY_EXIT, "with a body that passes its condition on")
def _early_exit(loop: LoopParts, facts: Facts) -> bool:
    return not loop.passes_condition


@_loop_pattern(Pattern.GROWING_STATE, "if what it carries keeps its shape")
def _growing_state(loop: LoopParts, facts: Facts) -> bool:
    shapes = map(facts.proved_shape, loop.carried)
    if all(shape is not None and ir.SymbolicDim(None) not in list(shape) for shape in shapes):
        return False
    return any(first is None or first != second for first, second in facts.first_turn(loop))


@_loop_pattern(Pattern.IDLE_LOOP, "with at least one iteration")
def _idle_loop(loop: LoopParts, facts: Facts) -> bool:
    known = None if (count := loop.node.inputs[0]) is None else facts.constant(count)
    is_positive = count is None or (known is not None and bool((known > 0).all()))
    return not (is_positive and loop.starts(facts.constant))


@pattern(Pattern.OPEN_BOUNDS, "Loop", "with a count and conditions that are scalars")
def _open_bounds(site: PatternSite) -> bool:
    body = site.node.attributes["body"].as_graph()
    bounds = (site.operand(0), site.operand(1), *body.inputs[:2], *body.outputs[:1])
    return any(x is None or site.facts.rank(x) for x in bounds)


@pattern(Pattern.OUTER_VALUES, "Scan", "with a body that reads only its inputs and constants")
def _outer_values(site: PatternSite) -> bool:
    read = [*read_by(site.node)][len([*filter(None, site.node.inputs)]) :]
    return any(stored_tensor(value) is None for value in read)


@_loop_pattern(Pattern.SHIFTED_STATE, "if no carried value takes a later one's place")
def _shifted_state(loop: LoopParts, facts: Facts) -> bool:
    return bool(shifted_state(loop, facts))


def shifted_state(loop: LoopParts, facts: Facts) -> list[int]:
    """Returns the places whose next value may be, unchanged, what an earlier place holds now."""

    def may_pass(node: ir.Node) -> bool:
        if has_trait(node, Trait.LAYOUT) or node.op_type in ("If", "Where"):
            return True
        varying = [x for x in node.inputs if x and not facts.is_constant(x)]
        return node.op_type in _MAY_VANISH.split() and len({*varying}) == 1

    return [
        place
        for place, y in enumerate(loop.following)
        if not {*loop.body.inputs[1 : 2 + place]}.isdisjoint(behind([y], may_pass))
    ]


@_loop_pattern(Pattern.STACKING_WHILE_LOOP, "with a fixed count if it has scan outputs")
def _stacking_while_loop(loop: LoopParts, facts: Facts) -> bool:
    if not loop.rows:
        return False
    is_counted = loop.starts(facts.constant) and loop.passes_condition
    return not (is_counted and _is_not_negative(loop.node.inputs[0], facts))


@_loop_pattern(Pattern.STATIC_STACK, "with a Reshape after each scan output of a static length")
def _static_stack(loop: LoopParts, facts: Facts) -> bool:
    def is_stated(y: ir.Value) -> bool:
        if y.is_graph_output() and facts.is_nested(loop.node):
            return False
        shapes = (x.inputs[1] if x.op_type == "Reshape" else None for x in y.consumers())
        return all(shape and facts.is_constant(shape) for shape in shapes)

    stacks = loop.node.outputs[len(loop.carried) :]
    return any((facts.dims(y) or [None])[0] and not is_stated(y) for y in stacks)


def _is_not_negative(count: ir.Value | None, facts: Facts) -> bool:
    node = count and count.producer()
    floors = node.inputs if node and node.op_type == "Max" else [count]
    known = (facts.constant(x) for x in floors if x is not None)
    return any(x is not None and (x >= 0).all() for x in known) or is_a_size(count)


@_loop_pattern(Pattern.RETURNED_INPUT, "with a body that returns none of its inputs")
def _returned_input(loop: LoopParts, facts: Facts) -> bool:
    return not {*loop.body.inputs}.isdisjoint(loop.body.outputs)


@pattern(Pattern.CONSTANT_CONDITION, "If", "with a condition that is not constant")
def _constant_condition(site: PatternSite) -> bool:
    return site.constant(0) is not None


@pattern(Pattern.UNEVEN_BRANCHES, "If", "with branches of equal ranks")
def _uneven_branches(site: PatternSite) -> bool:
    ranks = [map(site.facts.rank, branch.outputs) for _, branch in subgraphs(site.node)]
    return any(len({*each} - {None}) > 1 for each in zip(*ranks, strict=False))


@pattern(Pattern.DYNAMIC_BRANCHES, "If", "on static shapes that are not empty, with no loop in it")
def _dynamic_branches(site: PatternSite) -> bool:
    graphs = (inner for _, graph in subgraphs(site.node) for inner in nested_graphs(graph))
    nodes = [site.node, *(node for graph in graphs for node in graph)]
    shapes = (site.facts.dims(y) for node in nodes for y in node.outputs if y.name)
    has_loop = any(node.op_type in ("Loop", "Scan") for node in nodes)
    return has_loop or any(dims is None or not all(dims) for dims in shapes)


@pattern(
    Pattern.NESTED_TRANSPOSE,
    "ConvTranspose DepthToSpace Einsum GRU LSTM RNN SpaceToDepth Transpose",
    "outside a subgraph, if it moves a last axis",
)
def _nested_transpose(site: PatternSite) -> bool:
    """A Transpose that only moves axes of size 1 does not count, nor do stored weights."""
    if not site.facts.is_nested(site.node) or not site.computed:
        return False
    if site.node.op_type in ("ConvTranspose", "GRU", "LSTM", "RNN"):
        weights = site.node.inputs[1 : 2 if site.node.op_type == "ConvTranspose" else 3]
        return any(x in site.computed for x in weights)
    if site.node.op_type != "Transpose":
        return True
    dims = site.dims(0)
    order = site.node.attributes.get_ints("perm") or range(len(dims))[::-1]
    moved = [axis for axis in order if not dims or dims[axis] != 1]
    return moved != sorted(moved) and order[-1] != len(order) - 1


@pattern(Pattern.MIXED_ACTIVATIONS, "GRU LSTM RNN", "with the same activations in both directions")
def _mixed_activations(site: PatternSite) -> bool:
    names = site.node.attributes.get_strings("activations", ())
    is_two_way = site.node.attributes.get_string("direction", "") == "bidirectional"
    return is_two_way and names[: len(names) // 2] != names[len(names) // 2 :]
