"""Saying a node in another opset.

onnx's version converter needs a valid graph, inlines functions and drops metadata, so we do this
node by node. A node crosses one change of its schema at a time, and only those that are listed.
"""

from __future__ import annotations

from dataclasses import replace

import onnx
import onnx_ir as ir

from onnx_norm.analysis.facts import Facts
from onnx_norm.rewriter.builder import NeedsOpset, NodeBuilder
from onnx_norm.rewriter.opsets.call import Call, Crossing, Replacement, Untranslatable
from onnx_norm.rewriter.opsets.table import CHANGES
from onnx_norm.types.signature import TypeSignature, signature_at

_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic


def translate(call: Call, source: int, opset: int, facts: Facts) -> Replacement | None:
    """How to build, at `opset`, what `call` means at `source`. None if it is said the same way."""
    said = call
    while (left := signature_at(said.op_type, source)) is not None:
        if (entered := _next_schema(left, opset)) is None:
            break
        version = max(left.schema.since_version, entered.schema.since_version)
        if (change := CHANGES.get((said.op_type, version))) is None:
            raise Untranslatable(
                f"{said.op_type} changed in opset {version}, in a way that onnx_norm does not know"
            )
        is_down = opset < version
        source = version - 1 if is_down else version
        at = _crossing(left, entered, source, opset, facts)
        converted = (change.down if is_down else change.up)(said, at)
        if not isinstance(converted, Call):
            return converted
        said = _fitted(converted, at)
    return None if said is call else said.emit


def emit(b: NodeBuilder, call: Call, source: int, opset: int, facts: Facts) -> list[ir.Value]:
    """Build a call of the opset `source`, in the middle of a rewrite."""
    if signature_at(call.op_type, opset) is None:
        return call.emit(b)  # The builder asks for the first opset that has it.
    try:
        return (translate(call, source, opset, facts) or call.emit)(b)
    except Untranslatable as error:
        raise NeedsOpset(source, f"{error}, and the rewrite of '{b.stem}' needs that") from None


def _next_schema(signature: TypeSignature, opset: int) -> TypeSignature | None:
    """The operator's schema one change nearer to `opset`. None if it is there."""
    name, since = signature.schema.name, signature.schema.since_version
    if (final := signature_at(name, opset)) is None:
        raise Untranslatable(f"opset {opset} has no {name}")
    if final.schema.since_version == since:
        return None
    if opset < since:
        return signature_at(name, since - 1)
    later = (signature_at(name, version) for version in range(since + 1, opset + 1))
    return next(found for found in later if found and found.schema.since_version > since)


def _crossing(
    left: TypeSignature, entered: TypeSignature, past: int, opset: int, facts: Facts
) -> Crossing:
    return Crossing(left, entered, opset, facts, lambda b, call: emit(b, call, past, opset, facts))


def _fitted(call: Call, at: Crossing) -> Call:
    """Drop the defaults that the entered schema has no place for, and refuse anything else."""
    schema = at.entered.schema
    for name in sorted(at.left.schema.attributes.keys() - schema.attributes.keys()):
        if name in call.attributes and call.attributes[name] != at.left.defaults.get(name):
            raise at.lacks(f"attribute '{name}'")
        call = call.without(name)
    if schema.inputs and schema.inputs[-1].option != _VARIADIC:
        for index in range(len(schema.inputs), len(call.inputs)):
            if call.inputs[index] is not None:
                raise at.lacks(f"operand '{at.left.input_name(index)}'")
        if len(call.inputs) > len(schema.inputs):
            call = replace(call, inputs=call.inputs[: len(schema.inputs)])
    if call.results - call.unread > schema.max_output:
        raise at.lacks(f"{call.op_type} with {call.results} results")
    if call.results > schema.max_output:
        call = replace(call, results=call.results - call.unread, unread=0)
    return call
