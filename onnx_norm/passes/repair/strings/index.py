"""The pass that replaces each group of strings by indices, where strings cannot stay."""

from __future__ import annotations

import contextlib
import json
from typing import Any

import onnx_ir as ir

from lowering.common.dtypes import INT64
from onnx_norm.analysis.ranges import NAMES
from onnx_norm.errors import InputError
from onnx_norm.passes.repair.strings import lists
from onnx_norm.passes.repair.strings.groups import CLASSIFIERS, ENCODERS, Group, string_groups
from onnx_norm.report import Change, Code, Refusal, Vocabulary
from onnx_norm.rewriter.context import Context
from onnx_norm.types.domains import ML

# From this version of ai.onnx.ml on, LabelEncoder maps integers to integers. Nothing else changed.
_ML_WITH_KEYS = 2


def index_strings(context: Context) -> None:
    """Without --allow a change of ports is refused, and made so that other refusals show too."""
    options = context.options
    if not options.backend and not options.expand_domains and options.target.domains is None:
        return
    graph, vocabularies = context.model.graph, dict[str | None, list[str]]()
    for group in [each for each in string_groups(graph) if _cannot_stay(each, context)]:
        outside = [v.name for v in group.values if v.is_graph_input() or v.is_graph_output()]
        vocabularies |= dict.fromkeys(outside, _numbered(group, context))
    for side, ports in (("input", graph.inputs), ("output", graph.outputs)):
        for value in dict.fromkeys(ports):
            if value.name in vocabularies and not context.editor.is_listed_weight(value):
                value.metadata_props[NAMES] = json.dumps(vocabularies[value.name])
                _report(Vocabulary(str(value.name), side, vocabularies[value.name]), context)


def names_of_ports(graph: ir.Graph) -> dict[str, list[str]]:
    """Returns the strings that this run or an earlier one has left in the ports' metadata."""
    ports = (*graph.inputs, *graph.outputs)
    return {str(port.name): _names_of(port) for port in ports if NAMES in port.metadata_props}


def _names_of(port: ir.Value) -> list[str]:
    with contextlib.suppress(ValueError):
        names = json.loads(port.metadata_props[NAMES])
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return names
    raise InputError(f"the metadata {NAMES} of '{port.name}' is not a JSON list of strings")


def _cannot_stay(group: Group, context: Context) -> bool:
    options = context.options
    if foreign := [node for node in group.nodes if node.domain]:
        return not all(map(options.keeps, foreign))
    # No target file says which standard operators a consumer runs on strings.
    is_asked = options.target.domains is not None and "interface" in options.allow
    return options.backend is not None or is_asked


def _numbered(group: Group, context: Context) -> list[str]:
    """Classes come first, so that a label's index is the column of its probability."""
    names, members = lists.Names(), set(group.values)
    for node in sorted(group.nodes, key=lambda node: node.op_type not in CLASSIFIERS):
        if node.op_type in CLASSIFIERS:
            _note(node, "its labels are indices in place of strings", context)
            _renumber(node, lists.number_classes(node, names), context)
        elif node.op_type in (*ENCODERS, "OneHotEncoder", "Constant"):
            if node.domain:
                _note(node, "it lists indices in place of strings", context)
            if members.intersection(node.inputs):
                lists.number_keys(node, names)
            if members.intersection(node.outputs):
                lists.number_values(node, names)
            if node.op_type == "LabelEncoder":
                _allow_integer_keys(context)
        elif node.op_type == "Cast":
            node.attributes.add(ir.AttrInt64("to", INT64))
    for value in group.values:
        value.type = ir.TensorType(INT64)
        if value.is_initializer() and value.const_value is not None:
            value.const_value = names.numbered(value.const_value)
        else:
            value.const_value = None
    return list(names.indices)


def _note(node: ir.Node, reason: str, context: Context) -> None:
    """Leaves out the operands' types, which are not inferred yet."""
    place: dict[str, Any] = context.place_of(node) | {"types": ()}
    context.report.changes.append(Change(code=Code.TARGET_TYPE, reason=reason, **place))


def _renumber(node: ir.Node, indices: list[int], context: Context) -> None:
    """Has a LabelEncoder give the label, if the classes' positions are not their indices."""
    positions, old = list(range(len(indices))), node.outputs[0]
    if indices == positions or not old.name:
        return
    new = ir.Value(name=old.name, type=ir.TensorType(INT64), shape=old.shape)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    old.name = context.editor.value_names.fresh(f"{old.name}_position")
    table = {"keys_int64s": positions, "values_int64s": indices}
    node.append(ir.node("LabelEncoder", [old], table, domain=ML, outputs=[new]))
    _allow_integer_keys(context)


def _allow_integer_keys(context: Context) -> None:
    context.model.opset_imports[ML] = max(context.opset_of(ML), _ML_WITH_KEYS)


def _report(port: Vocabulary, context: Context) -> None:
    report, what = context.report, f"{port.side} '{port.name}'"
    if "interface" not in context.options.allow:
        reason = f"{what} has strings, which the result cannot hold"
        remedy = "Pass --allow interface to use int64 indices, whose names the report lists."
        report.refusals.append(Refusal(code=Code.INTERFACE, reason=reason, remedy=remedy))
        return
    reason = f"{what} is now int64, with an index for each string"
    if port.side == "input":
        reason += ", and -1 for any that is not listed"
    report.changes.append(Change(code=Code.INTERFACE, reason=reason))
    report.vocabularies.append(port)
