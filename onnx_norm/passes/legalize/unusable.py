"""Types that the target cannot hold at all, such as bfloat16 on onnx-mlir.

Each operator on one is computed in another type, between casts. What is left is to remove those
pairs of casts, and to keep the type off the edges of graphs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import (
    DOUBLE,
    FLOAT,
    FLOAT16,
    FLOATS_16,
    INT32,
    LOW_PRECISION,
    element_type,
    type_name,
)
from lowering.common.graphs import defined_values, subgraphs
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.passes.legalize.low_precision import carrier, pass_captured
from onnx_norm.passes.legalize.rounding import rounded
from onnx_norm.report import Change, Code, Grade, Refusal
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Retype, Rewrite, apply
from onnx_norm.rewriter.exact_casts import mark_exact
from onnx_norm.rewriter.expr import building
from onnx_norm.types.elements import holds
from onnx_norm.types.semantics import Semantics, compute_types


def replacement(dtype: DataType, context: Context) -> DataType | None:
    """A type that holds this one if the target has any, or else the nearest."""
    nearest = (FLOAT, FLOAT16) if dtype.is_floating_point() else (INT32,)
    usual = [carrier(dtype)] if dtype in LOW_PRECISION else []
    candidates = (*usual, *compute_types(Semantics.COMPARISON, dtype), *nearest)
    return next((t for t in candidates if t not in context.target.unusable_types), None)


def change_interface(context: Context) -> None:
    """Without --allow this is refused, and done all the same so that other refusals show too."""
    graph, report = context.model.graph, context.report
    for side, values in (("input", graph.inputs), ("output", graph.outputs)):
        for index, value in enumerate(list(values)):
            if (dtype := element_type(value)) is None or dtype not in context.target.unusable_types:
                continue
            new = replacement(dtype, context)
            problem = (
                f"{side} '{value.name}' is {type_name(dtype)}, which {context.target.name} lacks"
            )
            if new is None:
                refusal = Refusal(code=Code.INTERFACE, reason=problem)
                if refusal not in report.refusals:
                    report.refusals.append(refusal)
                continue
            if "interface" in context.options.allow:
                reason = f"{problem}; it is now {type_name(new)}"
                report.changes.append(Change(code=Code.INTERFACE, reason=reason, grade=Grade.LOSSY))
            else:
                remedy = f"Pass --allow interface to make it {type_name(new)}."
                report.refusals.append(Refusal(code=Code.INTERFACE, reason=problem, remedy=remedy))
            why = f"{Code.INTERFACE}: {problem}"
            if side == "input":
                context.editor.retype_input(value, new, why)
            else:
                context.editor.cast_output(graph, index, new, why)


def cross_subgraphs(node: ir.Node, context: Context) -> None:
    """Pass the values of If, Loop and Scan in a type that holds them."""
    if node.op_type not in ("If", "Loop", "Scan"):
        return

    def stand_in(value: ir.Value | None) -> DataType | None:
        if (dtype := element_type(value)) in LOW_PRECISION and context.target.held_wider(dtype):
            return carrier(dtype)
        if dtype is None or dtype not in context.target.unusable_types:
            return None
        return new if (new := replacement(dtype, context)) and holds(new, dtype) else None

    pass_captured(node, context)
    reason = f"its values are passed in a type that {context.target.name} has"
    pass_as(node, context, stand_in, Code.TARGET_TYPE, reason)


def pass_as(
    node: ir.Node,
    context: Context,
    stand_in: Callable[[ir.Value | None], DataType | None],
    code: Code,
    reason: str,
) -> None:
    """Change the types in which a node and its subgraphs pass values to each other."""

    def changes(values: Sequence[ir.Value | None]) -> dict[int, DataType]:
        return {index: new for index, value in enumerate(values) if (new := stand_in(value))}

    operands, results = changes(node.inputs), changes(node.outputs)
    if node.op_type == "Loop":  # Its count and its turn are int64, whatever else they are.
        operands.pop(0, None)
    if not operands and not results:
        return
    why, editor = f"{code}: {reason}", context.editor
    for _, graph in subgraphs(node):
        inputs, outputs = changes(graph.inputs), changes(graph.outputs)
        if node.op_type == "Loop":
            inputs.pop(0, None)
        for index, dtype in inputs.items():
            editor.retype_input(graph.inputs[index], dtype, why)
            _mark_restoring(graph.inputs[index])
        for index, dtype in outputs.items():
            if element_type(graph.outputs[index]) != dtype:
                editor.cast_output(graph, index, dtype, why)
    kept = {index: old for index in results if (old := element_type(node.outputs[index]))}
    for index, dtype in results.items():
        node.outputs[index].type = ir.TensorType(dtype)
    apply(Retype(code, reason, operands, kept), node, context)
    for index in kept:
        _mark_restoring(node.outputs[index])


def _mark_restoring(value: ir.Value) -> None:
    """Its only reader gives it its old type. The mark stays if the subgraph is copied."""
    for cast in value.consumers():
        if element_type(cast.outputs[0]) in LOW_PRECISION:
            mark_exact(cast)


def skip_unusable(cast: ir.Node, context: Context) -> Decision | None:
    """For a Cast from an unusable type: read what was cast to it, and round that by arithmetic."""
    middle, result = cast.inputs[0], element_type(cast.outputs[0])
    producer = middle.producer() if middle else None
    if producer is None or producer.op_type != "Cast" or producer.domain or result is None:
        return None
    x, via = producer.inputs[0], element_type(middle)
    if x is None or via is None or (source := element_type(x)) is None:
        return None
    why = f"{context.target.name} has no {type_name(via)}"
    if holds(via, source) or producer in context.editor.restores:
        return Rewrite(Code.TARGET_TYPE, f"skipped, because {why}", lambda b: b.cast(x, result))
    if via in FLOATS_16:
        reason = f"rounded by arithmetic, because {why}"
        return Rewrite(
            Code.TARGET_TYPE, reason, building(lambda y: rounded(y, via, DOUBLE).cast(result), x)
        )
    if via in LOW_PRECISION:
        return None  # The cast to it was refused.
    opt_in = "overflow" if via.is_integer() else "precision"
    return Rewrite(
        Code.TARGET_TYPE, f"skipped, because {why}", lambda b: b.cast(x, result), opt_in=opt_in
    )


def release_unusable(context: Context) -> None:
    """Let the sweep take what has such a type and no reader, even if it never had one."""
    for graph in context.graphs if context.target.unusable_types else ():
        for value in defined_values(graph):
            if element_type(value) in context.target.unusable_types:
                context.editor.release(value)


def refuse_leftovers(context: Context) -> None:
    """Only a stored weight may still have such a type."""
    explained = set(context.refused)
    for node in context.nodes() if context.target.unusable_types else ():
        is_nested = node.graph is not context.model.graph or any(subgraphs(node))
        if (explained and is_nested) or explained & {*node.predecessors(), *node.successors()}:
            continue  # It may have the type only because a refused node does.
        for value in node.outputs:
            if (
                element_type(value) in context.target.unusable_types
                and stored_tensor(value) is None
            ):
                reason = (
                    f"its result is {type_name(value.dtype)}, which {context.target.name} lacks"
                )
                context.refuse(node, Code.TARGET_TYPE, reason, "Export it in another type.")
                break
