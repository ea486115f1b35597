"""Types across the edge of a subgraph: If's branches, and the carried values of Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.analysis.scopes import subgraphs
from onnx_norm.passes.context import Context
from onnx_norm.passes.decisions import Retype, apply
from onnx_norm.report import Code
from onnx_norm.types.elements import BOOL, INT64, element_type, type_name
from onnx_norm.types.promotion import is_wider, join, promote

Types: TypeAlias = Mapping[int, DataType]
# Repairs a subgraph so that the outputs at these positions have these types.
RepairGraph: TypeAlias = Callable[[ir.Graph, Types], None]


def repair(node: ir.Node, context: Context, repair_graph: RepairGraph, meant: Types) -> None:
    """Repair a node's subgraphs, and type its results. `meant` has their declared types."""
    graphs = dict(subgraphs(node))
    for name, graph in graphs.items():
        context.scopes.enter(graph, node, name)
    if node.op_type == "If":
        _branches(node, context, repair_graph, meant, list(graphs.values()))
    elif node.op_type in ("Loop", "Scan") and "body" in graphs:
        _iteration(node, context, repair_graph, meant, graphs["body"])
    else:
        for graph in graphs.values():
            repair_graph(graph, {})
        if node.op_type == "SequenceMap" and "body" in graphs:
            for value, element in zip(node.outputs, graphs["body"].outputs, strict=False):
                value.type = ir.SequenceType(element.type) if element.type else value.type


def _branches(
    node: ir.Node,
    context: Context,
    repair_graph: RepairGraph,
    meant: Types,
    branches: list[ir.Graph],
) -> None:
    _cast_operands(node, context, {0: BOOL})
    count = min(len(node.outputs), *(len(branch.outputs) for branch in branches))

    def common_types() -> dict[int, DataType]:
        common = {}
        for index in range(count):
            types = [element_type(branch.outputs[index]) for branch in branches]
            annotated = element_type(node.outputs[index])
            known = [dtype for dtype in types if dtype is not None]
            dtype = meant.get(index)
            if dtype is None and len(known) == len(types):
                dtype = annotated if annotated in known else _join(node, context, known)
            if dtype is not None:
                common[index] = dtype
                if set(known) - {dtype}:
                    _report(node, context, f"both branches give {type_name(dtype)}")
        return common

    wanted = common_types()
    for branch in branches:
        repair_graph(branch, wanted)
    # A branch need not declare its types, and then they are known only now.
    if node not in context.refused and (found := common_types()) != wanted:
        for branch in branches:
            repair_graph(branch, found)
    for index in range(count):
        results = [branch.outputs[index].type for branch in branches]
        node.outputs[index].type = next(filter(None, results), node.outputs[index].type)


def _iteration(
    node: ir.Node, context: Context, repair_graph: RepairGraph, meant: Types, body: ir.Graph
) -> None:
    is_loop = node.op_type == "Loop"
    # Where the carried values start among the operands, the body's inputs and its outputs.
    operand, formal, result = (2, 2, 1) if is_loop else (int(context.opset < 9), 0, 0)
    carried = len(node.inputs) - operand - node.attributes.get_int("num_scan_inputs", 0)
    carried = min(carried, len(body.inputs) - formal, len(body.outputs) - result)
    wanted = {result + i: t for i, t in meant.items() if carried <= i < len(body.outputs) - result}
    if is_loop and len(body.inputs) >= formal and body.outputs:
        _cast_operands(node, context, {0: INT64, 1: BOOL})
        for value, dtype in zip(body.inputs, (INT64, BOOL), strict=False):
            _retype_formal(node, context, value, ir.TensorType(dtype))
            if value.shape is None:
                value.shape = ir.Shape([])  # ONNX Runtime needs to be told.
        wanted[0] = BOOL

    def carried_types() -> dict[int, DataType]:
        found = {}
        for i in range(carried):
            first = node.inputs[operand + i]
            ends = (body.inputs[formal + i], body.outputs[result + i])
            if dtype := _carried_type(node, context, first, ends, meant.get(i)):
                found[i] = dtype
        return found

    # A body need not declare its types, and may then turn out to widen what it carries.
    types = None
    while node not in context.refused and (found := carried_types()) != types:
        types = found
        _cast_operands(node, context, {operand + i: dtype for i, dtype in types.items()})
        for value, actual in zip(body.inputs[formal:], node.inputs[operand:], strict=False):
            if actual is not None and actual.type is not None:
                _retype_formal(node, context, value, actual.type)
        for i, dtype in types.items():
            if (given := element_type(body.outputs[result + i])) is not None:
                wanted[result + i] = dtype
                if given != dtype:
                    _report(node, context, f"a carried value is {type_name(dtype)} throughout")
        repair_graph(body, wanted)
        if all(element_type(body.outputs[result + i]) == dtype for i, dtype in types.items()):
            break
        if carried_types() == types:
            repair_graph(body, wanted | {result + i: dtype for i, dtype in types.items()})
    for value, given_out in zip(node.outputs, body.outputs[result:], strict=False):
        value.type = given_out.type or value.type


def _carried_type(
    node: ir.Node,
    context: Context,
    first: ir.Value | None,
    ends: tuple[ir.Value, ir.Value],
    meant: DataType | None,
) -> DataType | None:
    if (initial := element_type(first)) is None:
        return None
    inside = [dtype for value in ends if (dtype := element_type(value))]
    common: DataType | None
    if set(inside) <= {initial}:
        common = initial
    elif context.facts.scalar(first) is not None:
        common = promote(inside, [initial]) or _join(node, context, inside)
    else:
        common = _join(node, context, [initial, *inside])
    return meant if meant and common and is_wider(meant, common) else common


def _join(node: ir.Node, context: Context, types: list[DataType]) -> DataType | None:
    common = join(types)
    if common is None and node not in context.refused:
        names = " and ".join(dict.fromkeys(map(type_name, types)))
        reason = f"one value is both {names}, which have no common type"
        context.refuse(node, Code.AMBIGUOUS, reason, "Cast it to the type that you mean.")
    return common


def _cast_operands(node: ir.Node, context: Context, wanted: Types) -> None:
    for index, dtype in wanted.items():
        if index < len(node.inputs) and element_type(node.inputs[index]) not in (None, dtype):
            reason = f"operand {index} is cast to {type_name(dtype)}"
            apply(Retype(Code.CONTROL_FLOW, reason, {index: dtype}), node, context)


def _retype_formal(
    node: ir.Node, context: Context, value: ir.Value, given: ir.TypeProtocol
) -> None:
    if value.type is None or (element_type(value) and isinstance(given, ir.TensorType)):
        if value.type is not None and value.dtype != given.dtype:
            _report(node, context, f"the body's input '{value.name}' is {type_name(given.dtype)}")
        value.type = given


def _report(node: ir.Node, context: Context, reason: str) -> None:
    context.changed(node, Code.CONTROL_FLOW, reason)
    context.editor.touch(node.graph)
