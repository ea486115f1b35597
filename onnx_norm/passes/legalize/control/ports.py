"""A sequence or an optional that is a model's input or output. `--allow interface` makes tensors.

The tensor of the same name has the element, or the sequence's tensors along a new first axis.
`NAME_present` has an optional's flag, and `NAME_sizes_AXIS` the tensors' sizes on a padded axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnx_norm.passes.legalize.control.carried import is_container, layout_of
from onnx_norm.passes.legalize.control.containers import (
    Held,
    Layout,
    Unresolved,
    common_dims,
    dims_in,
)
from onnx_norm.report import Change, Code, Grade, Refusal
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.expr import Expr


def may_change(found: Sequence[ir.Value], context: Context) -> bool:
    """Refuses these inputs and outputs, unless the user lets them change."""
    if "interface" in context.options.allow:
        return True
    for value in found:
        refuse(_problem(value, context), "Pass --allow interface to make it tensors.", context)
    return False


def refuse(reason: str, remedy: str, context: Context) -> None:
    refusal = Refusal(code=Code.INTERFACE, reason=reason, remedy=remedy)
    if refusal not in context.report.refusals:
        context.report.refusals.append(refusal)


def new_inputs(b: NodeBuilder, value: ir.Value, layout: Layout, context: Context) -> list[Expr]:
    """Returns the inputs that take the place of a graph's input."""
    found = []
    for suffix, dtype, shape in layout.ports():
        name = context.editor.value_names.fresh(f"{value.name}{suffix}") if suffix else value.name
        found.append(Expr(b, ir.Value(name=name, type=ir.TensorType(dtype))).known_as(shape))
    return found


def unpack_inputs(context: Context, why: str) -> dict[ir.Value, Held]:
    graph, held, inputs = context.model.graph, dict[ir.Value, Held](), list[ir.Value]()
    if not any(map(is_container, graph.inputs)):
        return held
    with context.editor.at_end(graph, why) as b:
        for value in graph.inputs:
            if not is_container(value):
                inputs.append(value)
                continue
            if (dims := context.facts.dims(value)) is None:
                raise Unresolved(f"input '{value.name}' does not declare its tensors' rank")
            new = new_inputs(b, value, layout := layout_of(value, dims), context)
            held[value] = layout.rebuilt(iter(new))
            inputs += (x.value for x in new)
            _note(value, [x.value.name for x in new], context)
    graph.inputs.clear()
    graph.inputs.extend(inputs)
    return held


def unpack_outputs(
    lookup: Callable[[NodeBuilder, ir.Value], Held], context: Context, why: str
) -> None:
    graph, outputs = context.model.graph, list[ir.Value]()
    if not any(map(is_container, graph.outputs)):
        return
    with context.editor.at_end(graph, why) as b:
        for value in graph.outputs:
            if not is_container(value):
                outputs.append(value)
                continue
            held = lookup(b, value)
            layout = layout_of(value, common_dims(dims_in(held) or [context.facts.dims(value)]))
            new = [b.op("Identity", x.value) for x in layout.flattened(b, held)]
            for y, (suffix, _, shape) in zip(new, layout.ports(), strict=True):
                is_free = not suffix and all(x.name != value.name for x in graph.inputs)
                stem = f"{value.name}{suffix}"
                y.name = stem if is_free else context.editor.value_names.fresh(stem)
                y.shape = shape
            outputs += new
            _note(value, [y.name for y in new], context)
    graph.outputs.clear()
    graph.outputs.extend(outputs)


def _problem(value: ir.Value, context: Context) -> str:
    side = "input" if value.is_graph_input() else "output"
    kind = "a sequence" if isinstance(value.type, ir.SequenceType) else "an optional"
    return f"{side} '{value.name}' is {kind}, which {context.target.name} lacks"


def _note(value: ir.Value, names: Sequence[str | None], context: Context) -> None:
    reason = f"{_problem(value, context)}; it is now {', '.join(map(repr, names))}"
    context.report.changes.append(Change(code=Code.INTERFACE, reason=reason, grade=Grade.LOSSY))
