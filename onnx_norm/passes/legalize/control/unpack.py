"""The walk that puts tensors in the place of every sequence and optional."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import onnx_ir as ir

from lowering.common.graphs import defined_values, nested_graphs, subgraphs
from onnx_norm.analysis.control_shapes import LoopParts, without_identities
from onnx_norm.passes.legalize.control import containers, ports
from onnx_norm.passes.legalize.control._tensors import FIRST_OPSET
from onnx_norm.passes.legalize.control.branches import decided_branch
from onnx_norm.passes.legalize.control.carried import (
    carried_layout,
    is_container,
    layout_of,
    stacks_rows,
)
from onnx_norm.passes.legalize.control.containers import (
    Held,
    Layout,
    Listed,
    Maybe,
    Padded,
    Unresolved,
    common_dims,
    dims_in,
)
from onnx_norm.passes.legalize.control.sequences import (
    FORMULAS,
    get_element,
    static_place,
    unmapped,
)
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import Build, NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import ConvertOpset, Rewrite, apply
from onnx_norm.rewriter.expr import Expr, typed_results

_OPERATORS = {*FORMULAS, "SequenceMap"} - {"Identity"}
_REMEDY = "Export it with tensors in its place."


def unpack_containers(context: Context) -> None:
    """Does nothing for a target that has what the model uses."""
    lacking = {name for name in _OPERATORS if context.target.rows(name, context.opset) == []}
    nodes = [node for node in context.nodes() if _has_container(node)] if lacking else []
    graph = context.model.graph
    found = [x for x in (*graph.inputs, *graph.outputs) if is_container(x)]
    types = {type(x.type) for x in (*found, *(y for node in nodes for y in node.outputs))}
    kinds = {"SequenceAt": ir.SequenceType, "OptionalGetElement": ir.OptionalType}
    used = {node.op_type for node in nodes} | {name for name in kinds if kinds[name] in types}
    if lacking.isdisjoint(used):
        return
    walk = _Walk(context)
    if found and not ports.may_change(found, context):
        context.refused.update(nodes)
    elif nodes and context.opset < FIRST_OPSET:
        apply(ConvertOpset(FIRST_OPSET, walk.lack), nodes[0], context)
        context.refused.update(nodes)
    else:
        walk.model()


def _has_container(node: ir.Node) -> bool:
    is_about = node.op_type in _OPERATORS and not node.domain
    return is_about or any(map(is_container, (*node.inputs, *node.outputs)))


class _Walk:
    def __init__(self, context: Context) -> None:
        self.context, self.facts = context, context.facts
        self.lack = f"{context.target.name} lacks sequences or optionals"
        self._why = f"{Code.TARGET_FORM}: computed on tensors, because {self.lack}"
        # What stands for each of them, and the graph that has it.
        self._held: dict[ir.Value, tuple[Held, ir.Graph]] = {}
        self._padded: dict[ir.Value, Padded] = {}
        self._node: ir.Node | None = None

    def model(self) -> None:
        context, main = self.context, self.context.model.graph
        try:
            for value, held in ports.unpack_inputs(context, self._why).items():
                self._define(value, held, main)
            for root in [graph for graph in context.graphs if context.scopes.root(graph) is graph]:
                self._nodes([*root])
            self._node = None
            ports.unpack_outputs(self._lookup, context, self._why)
        except Unresolved as error:
            reason = f"{self.lack}, and {error}"
            if self._node is None:
                ports.refuse(reason, _REMEDY, context)
            else:
                context.refuse(self._node, Code.TARGET_FORM, reason, _REMEDY)
            context.refused.update([*filter(_has_container, context.nodes())])
        self.facts.forget_shapes()

    def _nodes(self, nodes: Sequence[ir.Node]) -> None:
        for node in nodes:
            self._node = node
            if any(subgraphs(node)):
                self._control_flow(node)
            elif _has_container(node):
                self._operator(node)

    def _control_flow(self, node: ir.Node) -> None:
        graphs = [inner for _, graph in subgraphs(node) for inner in nested_graphs(graph)]
        is_within = any(is_container(x) for graph in graphs for x in defined_values(graph))
        if not (
            is_within or _has_container(node) or any(_has_container(n) for g in graphs for n in g)
        ):
            return
        self.facts.forget_shapes()
        if node.op_type == "SequenceMap" and not node.domain:
            first = node.inputs[0] and self._held.get(node.inputs[0])
            length = len(first[0].tensors) if first and isinstance(first[0], Listed) else None
            self._nodes(self._replace(node, lambda b: unmapped(b, node, length)))
        elif (taken := decided_branch(node, self.context)) is not None:
            self._nodes(self._replace(node, taken))  # The other may read what is not there.
        elif not _has_container(node):
            for _, graph in subgraphs(node):
                self._nodes([*graph])
        elif node.op_type == "If" and not node.domain:
            self._branches(node)
        elif node.op_type == "Loop" and (loop := LoopParts.of(node)):
            self._loop(loop)
        else:
            raise Unresolved(f"{node.op_type} takes or gives one")

    def _operator(self, node: ir.Node) -> None:
        if node.domain or node.op_type not in FORMULAS or node in self.context.refused:
            raise Unresolved(f"{node.op_type} takes or gives one")
        b = NodeBuilder(self.context.editor, node, self._why)
        operands = [x and self._lookup(b, x) for x in node.inputs]
        match operands:
            case [Listed(tensors=[_, _, *_]) as listed, Expr() as position] if (
                node.op_type == "SequenceAt" and static_place(listed, position) is None
            ):
                operands[0] = self._padded_once(node).on(b)
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        self._succeed(node, [FORMULAS[node.op_type](b, *operands, **attributes)])

    def _padded_once(self, reader: ir.Node) -> Padded:
        """Returns a `Listed` operand as padded where it is made, and not in each iteration."""
        value, anchor = reader.inputs[0], reader
        assert value is not None
        if value not in self._padded:
            held, home = self._held[value]
            while anchor.graph is not None and anchor.graph is not home:
                anchor = self.context.scopes.owner(anchor.graph) or anchor
            assert isinstance(held, Listed)
            self._padded[value] = held.on(
                NodeBuilder(self.context.editor, anchor, self._why)
            ).padded()
        return self._padded[value]

    def _branches(self, node: ir.Node) -> None:
        graphs = [graph for _, graph in subgraphs(node)]
        for graph in graphs:
            self._nodes([*graph])
        self._node, b = node, NodeBuilder(self.context.editor, node, self._why)
        self.facts.forget_shapes()
        ways = [[self._lookup(b, y) for y in graph.outputs] for graph in graphs]
        layouts = [*map(_joint_layout, node.outputs, *ways)]
        for graph in graphs:
            with self.context.editor.new_outputs(graph, self._why) as (end, outputs):
                for y, layout in zip(graph.outputs, layouts, strict=True):
                    outputs += (x.value for x in layout.flattened(end, self._lookup(end, y)))
        found = iter(self._again(b, node, node.inputs, graphs[0].outputs))
        self._succeed(node, [layout.rebuilt(found) for layout in layouts])

    def _loop(self, loop: LoopParts) -> None:
        node, body, editor = loop.node, loop.body, self.context.editor
        b, count = NodeBuilder(editor, node, self._why), len(loop.carried)
        firsts = [self._lookup(b, x) for x in loop.initial if x is not None]
        kept, stacked, layouts = self._plan(loop, firsts)
        formals = {i: self._formals(b, loop.carried[i], each) for i, each in layouts.items()}
        for i, formal in enumerate(loop.carried):
            if is_container(formal):
                held = layouts[i].rebuilt(iter(formals[i])) if i in layouts else firsts[i]
                home = node.graph if i in kept and node.graph else body
                self._define(
                    formal,
                    Listed(layout_of(formal, None).dtype, []) if i in stacked else held,
                    home,
                )
        self._nodes([*body])
        self._node = node
        with editor.new_outputs(body, self._why) as (end, outputs):
            ends = [self._lookup(end, y) for y in loop.following]
            following = [x for i, each in layouts.items() for x in each.flattened(end, ends[i])]
            rows = [each.tensors[0] for i in stacked if isinstance(each := ends[i], Listed)]
            outputs += (body.outputs[0], *(x.value for x in (*following, *rows)))
            outputs += body.outputs[1 + count :]
        inputs = [*body.inputs[:2], *(x.value for each in formals.values() for x in each)]
        body.inputs.clear()
        body.inputs.extend(inputs)
        starts = [x.value for i, each in layouts.items() for x in each.flattened(b, firsts[i])]
        found = iter(self._again(b, node, [*node.inputs[:2], *starts], body.outputs[1:]))
        finals = dict(enumerate(firsts)) | {i: each.rebuilt(found) for i, each in layouts.items()}
        for i, row in zip(stacked, rows, strict=True):
            finals[i] = _extended(firsts[i], next(found), row)
        self._succeed(node, [*finals.values(), *found])

    def _plan(
        self, loop: LoopParts, firsts: Sequence[Held]
    ) -> tuple[list[int], list[int], dict[int, Layout]]:
        """Sorts the carried values: those that stay, that become scan outputs, and the rest."""
        kept, stacked, layouts = list[int](), list[int](), dict[int, Layout]()
        for i, (formal, first) in enumerate(zip(loop.carried, firsts, strict=True)):
            if not is_container(formal):
                layouts[i] = layout_of(formal, None)
            elif without_identities(loop.following[i]) is formal:
                kept.append(i)
            elif not isinstance(first, Maybe) and stacks_rows(loop, i, self.facts):
                stacked.append(i)
            else:
                layouts[i] = carried_layout(loop, i, first, self.facts)
        return kept, stacked, layouts

    def _formals(self, b: NodeBuilder, formal: ir.Value, layout: Layout) -> list[Expr]:
        if not is_container(formal):
            return [Expr(b, formal)]
        return ports.new_inputs(b, formal, layout, self.context)

    def _again(
        self,
        b: NodeBuilder,
        node: ir.Node,
        inputs: Sequence[ir.Value | None],
        ends: Sequence[ir.Value],
    ) -> list[Expr]:
        """Returns the results of a new If or Loop, which takes over this one's subgraphs."""
        found = self.context.reissue(node, inputs, len(ends), b) if ends else []
        return [Expr(b, y) for y in typed_results(found, ends)]

    def _succeed(self, node: ir.Node, results: Sequence[Held]) -> None:
        assert node.graph is not None
        tensors: list[ir.Value | None] = []
        for value, held in zip(node.outputs, results, strict=False):
            if isinstance(held, Maybe) and not isinstance(value.type, ir.OptionalType):
                held = get_element(held)
            if is_container(value):
                self._define(value, held, node.graph)
            tensors.append(
                held.value if isinstance(held, Expr) and not is_container(value) else None
            )
        self._replace(node, lambda _: tensors)

    def _replace(self, node: ir.Node, build: Build) -> list[ir.Node]:
        reason = f"computed on tensors, because {self.lack}"
        return apply(Rewrite(Code.TARGET_FORM, reason, build), node, self.context)

    def _define(self, value: ir.Value, held: Held, home: ir.Graph) -> None:
        self._held[value], shape = (held, home), None
        with contextlib.suppress(Unresolved):
            every = dims_in(held)
            shape = None if None in every else ir.Shape(common_dims(every))
        self.facts.promise(value, shape)  # For its readers, once its node is gone.

    def _lookup(self, b: NodeBuilder, value: ir.Value) -> Held:
        if not is_container(value):
            return Expr(b, value)
        if value not in self._held:
            raise Unresolved(f"'{value.name}' is one that a function is given")
        return containers.on(b, self._held[value][0])


def _joint_layout(result: ir.Value, *ways: Held) -> Layout:
    if not is_container(result):
        return layout_of(result, None)
    elements = [way.element if isinstance(way, Maybe) else way for way in ways]
    lengths = {len(x.tensors) if isinstance(x, Listed) else None for x in elements}
    if len(lengths) == 1 and (length := lengths.pop()) is not None:
        return layout_of(result, None, length)
    every = [dims for way in ways for dims in dims_in(way)]
    dims = common_dims(every or [[]])
    return layout_of(result, [None] * len(dims) if None in every else dims)


def _extended(first: Held, rows: Expr, row: Expr) -> Padded:
    """After no iteration, the rows have only the static sizes that the body declares."""
    assert isinstance(first, Listed | Padded)
    count = (rows.dims or [None])[0]
    more = Padded(rows if count else rows.known_as(ir.Shape([None, *common_dims([row.dims])])))
    is_empty = isinstance(first, Listed) and not first.tensors
    return more if is_empty else containers.joined([first.padded(), more])
