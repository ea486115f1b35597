"""What stops ONNX's shape inference: false shapes, missing ones, and implicit defaults."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from lowering.common.dtypes import element_type
from lowering.common.graphs import all_graphs, defined_values
from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.size_rules import Dim, rank_only, without_negatives
from onnx_norm.analysis.symbolic import Sizes
from onnx_norm.report import Change, Code
from onnx_norm.rewriter.context import Context, StartAgain


def rank_defaults(context: Context) -> None:
    """An input with a default and no shape gets the default's rank. Its sizes stay open."""
    for value in context.model.graph.inputs:
        if value.shape is None and (default := value.const_value) is not None:
            shape = ir.Shape(default.shape.numpy())
            is_fixed = context.options.backend or context.editor.is_listed_weight(value)
            value.shape = shape if is_fixed else rank_only(shape)
            context.facts.declare(value)
            _note(f"'{value.name}' had no shape, and has the rank of its default", context)


def correct_output_sizes(context: Context) -> None:
    """The checker passes a static size where the inputs make it dynamic, as a batch left at 1.

    A module with dynamic shapes gets only the proved sizes, since it would stop at a false one.
    """
    backend, is_stale = context.options.backend, False
    is_derived = backend is not None and (backend.bounded_shapes or not backend.static_shapes)
    named = {dim for x in context.model.graph.inputs for dim in x.shape or () if _is_named(dim)}
    for value in _computed_outputs(context) if is_derived or named else ():
        declared, node = value.shape, value.producer()
        if declared is None or node is None or node in context.refused:
            continue
        if not any(map(_is_static, declared if is_derived else declared[:1])):
            continue  # Inference is slow, and the batch comes first.
        if (derived := context.facts.shape(value)) is not None:
            pairs = zip(declared, derived, strict=False)
            if _conflict(declared, derived) or any(_is_static(a) and b in named for a, b in pairs):
                _correct(node, value, derived, context)
                is_stale = True
        if is_derived:
            value.shape = _proved(value, context.facts)
    if is_stale:
        drop_inner_sizes(context)


def correct_shapes(context: Context) -> bool:
    """Returns whether anything changed. Slow, so only for models that the checker rejects."""
    changes, is_stale = len(context.report.changes), False
    _drop_negative_sizes(context)
    for value in (value for graph in context.graphs for value in graph.initializers.values()):
        if (stored := context.facts.shape(value)) is not None and not value.is_graph_input():
            if value.shape is None or _conflict(value.shape, stored):
                value.shape = stored
                _note(f"'{value.name}' is stored with another shape than annotated", context)
    for node in context.nodes():
        _spell_out_defaults(node, context)
        for value in node.outputs:
            derived = context.facts.shape(value)
            if derived is None or element_type(value) is None:
                continue
            if value.shape is not None and _conflict(value.shape, derived):
                _correct(node, value, derived, context)
                is_stale = True
            elif value.shape is None and _is_interface(value, context):
                context.changed(node, Code.STALE_ANNOTATION, f"output '{value.name}' got its shape")
                value.shape = derived
    if is_stale:  # ONNX Runtime plans its buffers by the other sizes, which are as old.
        drop_inner_sizes(context)
    return len(context.report.changes) > changes


def drop_inner_sizes(context: Context) -> bool:
    """For a false size that the facts cannot tell from the true ones, as in a function."""
    return _drop_sizes(_inner_values(context), context)


def drop_output_sizes(context: Context) -> bool:
    return _drop_sizes(_computed_outputs(context), context)


def distrust_ranks(context: Context) -> None:
    """Starts again with fewer declared ranks, if any are left. An edit may rest on a false one."""
    lessons = context.lessons
    if not lessons.false_output_ranks:
        lessons.false_output_ranks, lessons.false_inner_ranks = lessons.false_inner_ranks, True
        raise StartAgain


def drop_false_ranks(context: Context) -> None:
    suspects = {
        "inner values": _inner_values(context) if context.lessons.false_inner_ranks else [],
        "outputs": _computed_outputs(context) if context.lessons.false_output_ranks else [],
    }
    for kind, values in suspects.items():
        for value in (shaped := [value for value in values if value.shape is not None]):
            value.shape = None
        if shaped:
            _note(f"a declared rank is false, so the shapes of {kind} were dropped", context)


def _is_interface(value: ir.Value, context: Context) -> bool:
    is_port = value.is_graph_input() or value.is_graph_output()
    return is_port and value.graph is context.model.graph


def _inner_values(context: Context) -> list[ir.Value]:
    values = (value for graph in all_graphs(context.model) for value in defined_values(graph))
    return [v for v in values if v.const_value is None and not _is_interface(v, context)]


def _computed_outputs(context: Context) -> list[ir.Value]:
    return [value for value in context.model.graph.outputs if value.producer()]


def has_other_consumer(context: Context) -> bool:
    """Whether the result is for a measured consumer of ONNX other than ONNX Runtime's CPU."""
    target = context.target
    return target.has_limits and not target.is_reference and not context.options.backend


def drop_unproved_sizes(context: Context) -> None:
    """A consumer may build a declared size in.

    ONNX Runtime shares buffers by them, so an edit can make a false one fatal.
    """
    if has_other_consumer(context):
        inner = [graph for graph in context.graphs if graph is not context.model.graph]
        formals = [value for graph in inner for value in graph.inputs]
        results = [y for graph in context.graphs for node in graph for y in node.outputs]
        # Without what the rewrites promised, which a second run could not prove.
        facts = Facts(context.model.graph, context.signature)
        sizes = Sizes(facts)
        doubted = (x for x in (*formals, *results) if _proved(x, facts) != x.shape)
        _drop_sizes((x for x in doubted if not _follows_from_arithmetic(x, sizes)), context, facts)
    elif context.target.is_reference and context.editor.count and not context.options.backend:
        # A trace at one size leaves these. Its fusions need the sizes in shapes that have names.
        static = (x for x in _inner_values(context) if x.shape is not None and x.shape.is_static())
        _drop_sizes(static, context)


def _drop_sizes(values: Iterable[ir.Value], context: Context, facts: Facts | None = None) -> bool:
    """Keeps only the static sizes that the inputs prove. Returns whether any other was declared."""
    count = 0
    for value in values:
        if (shape := _proved(value, facts or context.facts)) != value.shape:
            value.shape, count = shape, count + 1
    if count:
        reason = f"sizes that the inputs do not prove became dynamic, in {count} of the values"
        context.report.changes.append(Change(code=Code.UNPROVED_SIZE, reason=reason))
    return bool(count)


def _follows_from_arithmetic(value: ir.Value, sizes: Sizes) -> bool:
    """ONNX's inference loses the static sizes that pass through a computed shape."""
    declared, found = value.shape or (), sizes.dims(value)
    return len(found) == len(declared) and all(
        dim == true for dim, true in zip(declared, found, strict=True) if isinstance(dim, int)
    )


def _proved(value: ir.Value, facts: Facts) -> ir.Shape | None:
    """The declared shape, with what the inputs prove in place of each static size."""
    if value.shape is None or not any(isinstance(dim, int) for dim in value.shape):
        return value.shape
    proved: Sequence[Dim] = facts.dims(value) or []
    if len(proved) == len(value.shape):
        pairs = zip(value.shape, proved, strict=True)
        proved = [true if isinstance(dim, int) else dim for dim, true in pairs]
    return ir.Shape(proved)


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
        _note(f"negative sizes became dynamic, in {len(changed)} of the values", context)


def _correct(node: ir.Node, value: ir.Value, shape: ir.Shape, context: Context) -> None:
    """A dimension that is still dynamic keeps its name."""
    declared, reason = value.shape, "its result's annotated shape was wrong"
    if declared is not None and len(declared) == len(shape):
        pairs = zip(declared, shape, strict=True)
        shape = ir.Shape([a if _is_named(a) and not isinstance(b, int) else b for a, b in pairs])
    if _is_interface(value, context):
        reason = f"output '{value.name}' has the shape {shape}, and was declared as {declared}"
    context.changed(node, Code.STALE_ANNOTATION, reason)
    value.shape = shape


def _is_static(dim: Dim) -> bool:
    return isinstance(dim, int) and dim >= 0


def _is_named(dim: Dim) -> bool:
    return isinstance(dim, ir.SymbolicDim) and dim.value is not None


def _note(reason: str, context: Context) -> None:
    context.report.changes.append(Change(code=Code.STALE_ANNOTATION, reason=reason))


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
    return len(a) != len(b) or any(_is_static(m) and _is_static(n) and m != n for m, n in pairs)
