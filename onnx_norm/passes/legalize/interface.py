"""`--interface int32`: int64 inputs and outputs become int32."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import INT32, INT64, element_type
from lowering.common.intervals import INT32_RANGE
from onnx_norm.analysis.overflow import Overflows
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.errors import InputError
from onnx_norm.passes.legalize.narrow import warn_of_sizes
from onnx_norm.report import Change, Code, Grade, Refusal
from onnx_norm.rewriter.context import Context
from onnx_norm.types.elements import is_exact_in

_WHY = f"{Code.INTERFACE}: the interface is int32"


def narrow_interface(context: Context) -> None:
    if "int32" not in context.options.interface:
        return
    graph = context.model.graph
    for value in (*graph.inputs, *graph.outputs):
        if isinstance(value.type, ir.SequenceType | ir.OptionalType) and value.dtype == INT64:
            _refuse(
                f"'{value.name}' is a sequence or an optional, whose int64 cannot be cast", context
            )
    outputs = [value for value in graph.outputs if element_type(value) == INT64]
    for value in list(graph.inputs):
        if element_type(value) == INT64 and not context.editor.is_listed_weight(value):
            _narrow_input(value, context)
    ranges = Ranges(graph, context.facts, context.options.ranges)
    overflows = Overflows(ranges)
    for value in dict.fromkeys(outputs):
        is_unproved = overflows.is_unproved(value)
        if is_unproved and "overflow" not in context.options.allow:
            _refuse(f"output {overflows.reason(value)}", context, overflows.remedy(value))
        else:
            _note(f"output '{value.name}'", context, Grade.LOSSY if is_unproved else Grade.EXACT)
    if outputs:
        warn_of_sizes(ranges, context)
    for index in range(len(graph.outputs)):
        if element_type(graph.outputs[index]) == INT64:
            context.editor.cast_output(graph, index, INT32, _WHY)


def _narrow_input(value: ir.Value, context: Context) -> None:
    stated = context.options.ranges.get(str(value.name))
    if value.const_value is not None and not is_exact_in(value.const_value.numpy(), INT32):
        _refuse(f"the default of input '{value.name}' does not fit in int32", context)
    elif stated is not None and not stated <= INT32_RANGE:
        raise InputError(f"the range of '{value.name}' does not fit in the int32 interface")
    else:
        _note(f"input '{value.name}'", context, Grade.EXACT)
        context.editor.retype_input(value, INT32, _WHY)


def _note(what: str, context: Context, grade: Grade) -> None:
    change = Change(code=Code.INTERFACE, reason=f"{what} is now int32", grade=grade)
    context.report.changes.append(change)


def _refuse(reason: str, context: Context, remedy: str = "") -> None:
    context.report.refusals.append(Refusal(code=Code.INTERFACE, reason=reason, remedy=remedy))
