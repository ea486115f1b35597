"""`--interface quantized`: the caller quantizes the inputs, and dequantizes the outputs."""

from __future__ import annotations

import math
from dataclasses import replace

import onnx_ir as ir

from lowering.common.dtypes import FLOATS, element_type, type_name
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.errors import InputError
from onnx_norm.report import Change, Code, Quantization, Refusal, Warning
from onnx_norm.rewriter.context import Context


def quantize_interface(context: Context) -> None:
    if "quantized" not in context.options.interface:
        return
    graph, report = context.model.graph, context.report
    inputs = [value for value in graph.inputs if value.const_value is None]
    for value in inputs:
        if element_type(value) in FLOATS:
            _quantize_input(value, context)
    for value in dict.fromkeys(graph.outputs):
        if element_type(value) in FLOATS:
            _quantize_output(value, context)
    types = {value: element_type(value) for value in (*inputs, *graph.outputs)}
    left = [value for value, dtype in types.items() if dtype in FLOATS]
    if left and not any(t and t.is_integer() and t.bitwidth <= 16 for t in types.values()):
        reason = "no input goes into a QuantizeLinear, and no output comes from a DequantizeLinear"
        remedy = "Quantize the model statically first, or leave out --interface quantized."
        report.refusals.append(Refusal(code=Code.INTERFACE, reason=reason, remedy=remedy))
        return
    for value in left:
        reason = f"'{value.name}' stays float: it does not have one constant scale and zero point"
        report.warnings.append(Warning(code=Code.INTERFACE, reason=reason))


def _quantize_input(value: ir.Value, context: Context) -> None:
    rearranged, quantizers = [value], list[ir.Node]()
    for each in rearranged:
        if each.is_graph_output():
            return
        for node, index in each.uses():
            if node.graph is not value.graph or index:
                return
            if has_trait(node, Trait.PERMUTES):
                rearranged.append(node.outputs[0])
            elif node.op_type not in ("Shape", "Size"):
                quantizers.append(node)
    first, *others = [_parameters(node, "QuantizeLinear") for node in quantizers] or [None]
    if first is None or any(other != first for other in others):
        return
    if first.axis is not None and len(rearranged) > 1:
        return
    if value.name in context.options.ranges:
        raise InputError(f"--range is for the floats of '{value.name}', which becomes quantized")
    for each in rearranged:
        each.type = ir.TensorType(ir.DataType[first.type.upper()])
    for node in quantizers:  # Its result may be an output, and then keeps its name.
        for parameter in filter(None, node.inputs[1:]):
            context.editor.release(parameter)
        node.resize_inputs(1)
        node.op_type = "Identity"
        node.attributes.clear()
    _record(replace(first, name=str(value.name), side="input"), context)


def _quantize_output(value: ir.Value, context: Context) -> None:
    graph, steps, node = context.model.graph, list[ir.Node](), value.producer()
    while node is not None and has_trait(node, Trait.PERMUTES) and node.inputs[0] is not None:
        steps.append(node)
        node = node.inputs[0].producer()
    found = None if node is None else _parameters(node, "DequantizeLinear")
    if node is None or found is None or (found.axis is not None and steps):
        return
    name, codes = str(value.name), node.inputs[0]
    # Other nodes may read the floats, so the codes get steps of their own.
    for step in (*reversed(steps), None):
        codes = _repeated(step, codes, value, context)
    assert codes is not None
    value.name, codes.name = codes.name, name
    for place in [index for index, output in enumerate(graph.outputs) if output is value]:
        graph.outputs[place] = codes
    context.editor.release(value)
    _record(replace(found, name=name, side="output"), context)


def _repeated(
    step: ir.Node | None, codes: ir.Value | None, output: ir.Value, context: Context
) -> ir.Value:
    """The same step on the codes. None is an Identity, whose result can take the output's name."""
    editor, op_type = context.editor, step.op_type if step else "Identity"
    node = ir.node(
        op_type,
        [codes, *(step.inputs[1:] if step else ())],
        dict(step.attributes) if step else {},
        name=editor.node_names.fresh(f"{output.name}/{op_type}"),
    )
    context.model.graph.append(node)
    [result] = node.outputs
    result.name = editor.value_names.fresh(str(node.name))
    result.type = ir.TensorType(element_type(codes) or ir.DataType.UNDEFINED)
    result.shape = (step.outputs[0] if step else output).shape
    return result


def _parameters(node: ir.Node, op_type: str) -> Quantization | None:
    """Of a node of this type, if they are constant, and one for the tensor or along one axis."""
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    if node.op_type != op_type or node.domain or given.get("block_size"):
        return None
    dtype = element_type(node.outputs[0] if op_type == "QuantizeLinear" else node.inputs[0])
    stored = [stored_tensor(value) for value in node.inputs[1:] if value is not None]
    arrays = [tensor.numpy().ravel() for tensor in stored if tensor is not None]
    if dtype is None or not dtype.is_integer() or len(arrays) < len(stored):
        return None
    kind, scales = type_name(dtype), [*map(float, arrays[0])]
    zeros = [*map(int, arrays[1])] if arrays[1:] else [0] * len(scales)
    if not all(map(math.isfinite, scales)):
        return None
    if len(scales) == 1:
        return Quantization("", "", kind, scales[0], zeros[0])
    return Quantization("", "", kind, scales, zeros, given.get("axis", 1))


def _record(port: Quantization, context: Context) -> None:
    reason = f"{port.side} '{port.name}' is now {port.type}, with "
    if port.axis is None:
        reason += f"scale {port.scale:.9g} and zero point {port.zero_point}"
    else:
        reason += f"scales {port.scale} and zero points {port.zero_point} along axis {port.axis}"
    context.report.changes.append(Change(code=Code.INTERFACE, reason=reason))
    context.report.quantization.append(port)
    context.editor.touch(context.model.graph)
