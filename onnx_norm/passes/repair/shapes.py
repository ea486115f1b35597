"""What stops ONNX's shape inference: stale shapes, outputs with none, implicit defaults."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from lowering.common.dtypes import element_type
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context


def correct_shapes(context: Context) -> bool:
    """Returns whether anything changed. Slow, so only for models that the checker rejects."""
    changes = len(context.report.changes)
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


def correct_shapes_after(sources: Iterable[ir.Node], context: Context) -> None:
    """Correct the annotations that follow from these nodes' results, those of outputs included."""
    reached = {value for node in sources for value in node.outputs}
    for node in context.nodes():
        if reached.isdisjoint((*node.inputs, *node.outputs)):
            continue
        reached.update(node.outputs)
        for value in node.outputs:
            derived = context.facts.shape(value)
            if derived is not None and value.shape is not None and _conflict(value.shape, derived):
                _correct(node, value, derived, context)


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
