"""What stops ONNX's shape inference: stale shapes, outputs with none, implicit defaults."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from lowering.common.dtypes import element_type
from lowering.common.graphs import defined_values
from onnx_norm.analysis.size_rules import Dim, without_negatives
from onnx_norm.report import Change, Code
from onnx_norm.rewriter.context import Context


def correct_shapes(context: Context) -> bool:
    """Returns whether anything changed. Slow, so only for models that the checker rejects."""
    changes = len(context.report.changes)
    _drop_negative_sizes(context)
    for node in context.nodes():
        _spell_out_defaults(node, context)
        for value in node.outputs:
            derived = context.facts.shape(value)
            if derived is None or element_type(value) is None:
                continue
            is_interface = value.is_graph_output() and node.graph is context.model.graph
            if is_interface and value.shape is None:
                context.changed(node, Code.STALE_ANNOTATION, f"output '{value.name}' got its shape")
                value.shape = derived
            elif not is_interface and value.shape is not None and _conflict(value.shape, derived):
                _correct(node, value, derived, context)
    return len(context.report.changes) > changes


def drop_subgraph_shapes(context: Context) -> bool:
    """A loop's results follow from no facts, so a stale shape there cannot be told from others."""
    inner = [node for node in context.nodes() if node.graph is not context.model.graph]
    shaped = [value for node in inner for value in node.outputs if value.shape is not None]
    for value in shaped:
        value.shape = None
    if shaped:
        reason = "the shapes annotated in subgraphs contradicted inference, and were dropped"
        context.report.changes.append(Change(code=Code.STALE_ANNOTATION, reason=reason))
    return bool(shaped)


def has_other_consumer(context: Context) -> bool:
    """Whether the result is for a measured consumer of ONNX other than ONNX Runtime's CPU."""
    target = context.target
    return target.has_limits and not target.is_reference and not context.options.backend


def drop_unproved_sizes(context: Context) -> None:
    """A consumer may build a declared size in. ONNX Runtime's own results are the original's."""
    if not has_other_consumer(context):
        return
    count = 0
    for graph in context.graphs:
        formals = () if graph is context.model.graph else graph.inputs
        for value in (*formals, *(y for node in graph for y in node.outputs)):
            if value.shape is None or not any(isinstance(dim, int) for dim in value.shape):
                continue
            proved: Sequence[Dim] = context.facts.dims(value) or []
            if len(proved) == len(value.shape):
                pairs = zip(value.shape, proved, strict=True)
                proved = [true if isinstance(dim, int) else dim for dim, true in pairs]
            if (shape := ir.Shape(proved)) != value.shape:
                value.shape, count = shape, count + 1
    if count:
        reason = f"{count} values declared sizes that the inputs do not prove, and no longer do"
        context.report.changes.append(Change(code=Code.UNPROVED_SIZE, reason=reason))


def correct_shapes_after(
    sources: Iterable[ir.Node], context: Context, *, any_batch: bool = False
) -> None:
    """Correct the annotations that follow from these nodes' results, those of outputs included.

    With `any_batch`, a first dimension of 1 is wrong too where the inputs do not make it so.
    """
    reached = {value for node in sources for value in node.outputs}
    for node in context.nodes():
        if reached.isdisjoint((*node.inputs, *node.outputs)):
            continue
        reached.update(node.outputs)
        for value in node.outputs:
            derived = context.facts.shape(value)
            if derived is None or value.shape is None:
                continue
            is_one_row = any_batch and value.shape.dims[:1] == (1,) and derived.dims[:1] != (1,)
            if is_one_row or _conflict(value.shape, derived):
                _correct(node, value, derived, context)


def _drop_negative_sizes(context: Context) -> None:
    """Some exporters write -1 for a dynamic size, and the checker computes with it."""
    values = (value for graph in context.graphs for value in defined_values(graph))
    shapes = {value: without_negatives(value.shape) for value in values}
    if changed := [value for value, shape in shapes.items() if shape != value.shape]:
        for value in changed:
            value.shape = shapes[value]
        reason = f"{len(changed)} values declared negative sizes, which became dynamic ones"
        context.report.changes.append(Change(code=Code.STALE_ANNOTATION, reason=reason))


def _correct(node: ir.Node, value: ir.Value, shape: ir.Shape, context: Context) -> None:
    context.changed(node, Code.STALE_ANNOTATION, "its result's annotated shape was wrong")
    value.shape = shape


def _spell_out_defaults(node: ir.Node, context: Context) -> None:
    """The checker infers some operators through their bodies, and forgets their defaults there."""
    signature = context.signature(node)
    if signature is not None and not signature.schema.has_type_and_shape_inference_function:
        for name, value in signature.defaults.items():
            if name not in node.attributes:
                node.attributes[name] = ir.convenience.convert_attribute(name, value)
                context.changed(
                    node, Code.STALE_ANNOTATION, f"the default of '{name}' is spelled out"
                )


def _conflict(a: ir.Shape, b: ir.Shape) -> bool:
    pairs = zip(a, b, strict=False)
    return len(a) != len(b) or any(
        isinstance(m, int) and isinstance(n, int) and m != n for m, n in pairs
    )
