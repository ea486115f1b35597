"""Moving a model to another opset. Repair does it on its way, as it learns each node's types."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from lowering.common.dtypes import LOW_PRECISION, element_type
from lowering.common.graphs import all_graphs, subgraphs
from lowering.common.schemas import FIRST_OPSET
from onnx_norm.decompositions.function_body import expansion, inlined_body
from onnx_norm.decompositions.search import decompose
from onnx_norm.files.preserve import preserved
from onnx_norm.passes.repair.declared import is_from_torch
from onnx_norm.report import Change, Code, Refusal
from onnx_norm.rewriter.builder import NeedsOpset
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Rewrite, apply
from onnx_norm.rewriter.opsets.call import Call, Untranslatable
from onnx_norm.rewriter.opsets.translate import translate
from onnx_norm.types.signature import signature_at


def declare_opset(context: Context) -> None:
    """Relabel the model with the context's opset, and with an IR version that the target reads."""
    model, changes = context.model, context.report.changes
    if context.opset != context.source_opset:
        if preserved(model).training_info:
            problem = f"it needs opset {context.opset}, and its training_info cannot be converted"
            remedy = "Export it at that opset, or without training_info."
            context.report.refusals.append(Refusal(code=Code.OPSET, reason=problem, remedy=remedy))
        _refuse_passed_graphs(context)
        model.opset_imports[""] = context.opset
        for function in model.functions.values():
            function.opset_imports[""] = context.opset
        needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", context.opset)])
        model.ir_version = max(model.ir_version, needed)
        was = f"opset {context.source_opset} became" if context.source_opset else "it imports opset"
        reason = f"{was} {context.opset}, because {context.opset_reason}"
        changes.append(Change(code=Code.OPSET, reason=reason))
    if model.ir_version > (newest := context.target.max_ir_version):
        reason = f"IR version {model.ir_version} became {newest}, the newest that the target reads"
        model.ir_version = newest
        changes.append(Change(code=Code.OPSET, reason=reason))


def _refuse_passed_graphs(context: Context) -> None:
    """Repair does not enter a function that is given a graph, so it would only be relabelled."""
    for node in (node for graph in all_graphs(context.model) for node in graph):
        if node.op_identifier() in context.model.functions and any(subgraphs(node)):
            reason = f"a function that takes a graph cannot be converted to opset {context.opset}"
            context.refuse(node, Code.OPSET, reason, "Inline it with onnx.inliner.")


def leave_early_opsets(context: Context) -> None:
    """Few consumers read the opsets before 7. A model whose operators are the same there stays."""
    graphs = all_graphs(context.model) if 0 < context.opset < FIRST_OPSET else ()
    for node in (node for graph in graphs for node in graph if not node.domain):
        signature = signature_at(node.op_type, FIRST_OPSET)
        if signature is not None and signature.schema.since_version > context.opset:
            raise NeedsOpset(FIRST_OPSET, f"consumers lack the {node.op_type} of that opset")


def inline_newer_operator(node: ir.Node, context: Context) -> list[ir.Node] | None:
    """Replaces an operator that the new opset lacks with a body that repair has yet to see."""
    if node.domain or context.opset >= context.source_opset or context.signature(node):
        return None
    if node.graph is None or (found := inlined_body(node, context)) is None:
        return None
    nodes, results = found
    node.graph.insert_before(node, nodes)
    why = f"opset {context.opset} has no {node.op_type}"
    decision = Rewrite(
        Code.OPSET, f"replaced by its ONNX function body, because {why}", lambda _: results
    )
    added = apply(decision, node, context)
    for value in (value for each in nodes for value in each.outputs):
        context.editor.release(value)  # A body computes more than each use of it needs.
    return [*nodes, *added]


def is_left_to_legalize(node: ir.Node, context: Context) -> bool:
    """Whether this only makes or casts a low-precision type that the target lacks.

    No such node is left in the end, so it need not suit the opset, which may lack the type too.
    """
    if node.op_type not in ("Cast", "CastLike", "Constant"):
        return False
    stored = node.attributes.get_tensor("value")
    types = {*map(element_type, node.inputs), stored.dtype if stored else None}
    lacking = context.target.unusable_types.intersection(LOW_PRECISION)
    to = node.attributes.get("to")  # At opset 1 it is a name.
    return not lacking.isdisjoint({*types, to.value if to else None})


def convert_node(node: ir.Node, context: Context) -> Decision | None:
    """A node of the original, converted to the new opset."""
    source, opset = context.source_opset, context.opset
    remedy = f"Export the model at opset {opset}."
    if opset < source and is_from_torch(node):  # Its exporter writes no old opset itself.
        remedy = f"Use an opset later than {opset}, if the target reads one."
    if node.domain:
        reason = "its subgraphs cannot be converted to another opset"
        return Refuse(Code.OPSET, reason, remedy) if any(subgraphs(node)) else None
    if is_left_to_legalize(node, context):
        return None
    try:
        plan = translate(Call.of(node), source, opset, context.facts)
    except Untranslatable as error:
        if found := decompose(node, context, Code.OPSET, str(error), only="opset"):
            return found
        if opset < source and (body := expansion(node, context, source)) is not None:
            return Rewrite(Code.OPSET, f"replaced by its ONNX function body, because {error}", body)
        if signature_at(node.op_type, opset) is None:
            if found := decompose(node, context, Code.OPSET, str(error)):
                return found
        return Refuse(Code.OPSET, str(error), remedy)
    return plan and Rewrite(Code.OPSET, f"converted to opset {opset}", plan)
