"""64-bit inputs on a consumer that would wrap them: those that saturate, and those that fail."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import onnx_ir as ir

from lowering.common.dtypes import FLOAT, INT32, INT64, UINT64, element_type
from lowering.common.intervals import ANY, INT32_RANGE, Interval
from onnx_norm.analysis.proofs import Proofs
from onnx_norm.analysis.roles import NO_NUMBER, PAST_INT32, Roles
from onnx_norm.passes.legalize.held_casts import how_held
from onnx_norm.passes.legalize.narrow import only_bounds_a_slice
from onnx_norm.report import Change, Code, Grade
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.targets.guards import mark_guarded
from onnx_norm.targets.patterns import Pattern

# Half of int32, since a consumer may add a position to it.
_AMPLE = Interval(-(2**30), 2**30)


def binding_ranges(context: Context, roles: Roles) -> Mapping[str, Interval]:
    """Returns the stated ranges, but for those past int32 of inputs that only bound a Slice."""
    stated = dict(context.options.ranges)
    for port in _cut_inputs(context):
        if not stated.get(name := str(port.name), INT32_RANGE) <= INT32_RANGE:
            readers = {node.op_type for node in port.consumers()}
            is_done = readers == {"Cast", "Where"} and roles.is_saturated(port)
            if is_done or all(only_bounds_a_slice(*use) for use in port.uses()):
                del stated[name]
    return stated


def saturate_inputs(context: Context, proofs: Proofs) -> None:
    """A value past int32 becomes the nearest of those that are assumed of its input."""
    for port in _unproved_inputs(context, proofs):
        if proofs.roles.may_be_unbounded(port) and not proofs.roles.is_saturated(port):
            bounds = _AMPLE & context.assumed.inputs.get(str(port.name), ANY)
            _intercept(port, "saturates", functools.partial(_saturated, bounds=bounds), context)


def check_named_inputs(context: Context, proofs: Proofs) -> None:
    """If only its name says that an input is small, a value past int32 stops the run."""
    if "overflow" in context.options.allow:
        return
    assumed, roles = context.assumed.inputs, proofs.roles
    for port in _unproved_inputs(context, proofs):
        if (name := str(port.name)) in assumed and roles.rests_on_its_name(port):
            assumed[name] &= _AMPLE
            if not roles.is_saturated(port):
                _intercept(port, "is checked to fit in int32", _checked, context)


def _cut_inputs(context: Context) -> list[ir.Value]:
    wide = [t for t in (INT64, UINT64) if context.target.held_narrower(t) == INT32]
    return [port for port in context.model.graph.inputs if element_type(port) in wide]


def _unproved_inputs(context: Context, proofs: Proofs) -> list[ir.Value]:
    """Those that are indices, masks or lengths, and may be past int32."""
    ports = (x for x in _cut_inputs(context) if x.name not in (context.assumed.numbers or ()))
    return [port for port in ports if not proofs.ranges.of(port) <= INT32_RANGE]


def _intercept(
    port: ir.Value, what: str, formula: Callable[[Expr], Expr], context: Context
) -> None:
    reason = f"input '{port.name}' {what}, because {how_held(port.dtype or INT64, context)}"
    change = Change(code=Code.TARGET_TYPE, reason=reason, grade=Grade.EXACT)
    context.report.changes.append(change)
    readers = port.uses()
    b = NodeBuilder(context.editor, context.model.graph[0], f"{change.code}: {reason}")
    b.stem = str(port.name)
    replacement = formula(Expr(b, port)).value
    for node in b.nodes:
        node.metadata_props[NO_NUMBER] = b.stem
    for node, index in readers:
        context.editor.set_operand(node, index, replacement)


def _within_int32(x: Expr) -> list[Expr]:
    """OpenVINO cuts an input for each reader but a cast to float, which sees all 64 bits."""
    whole = op.Cast(x, to=FLOAT)
    return [whole < PAST_INT32, *([] if x.dtype == UINT64 else [op.Less(-PAST_INT32, whole)])]


def _saturated(x: Expr, *, bounds: Interval) -> Expr:
    for is_within, end in zip(_within_int32(x), (bounds.high, bounds.low), strict=False):
        x = op.Where(is_within, x, x.constant(end))
    return x


def _checked(x: Expr) -> Expr:
    """A large value reads past the end of a new axis, which is an error."""
    is_large = ~functools.reduce(op.And, _within_int32(x))
    y = op.GatherElements(x.unsqueeze(0), is_large.cast(INT32).unsqueeze(0), axis=0)
    mark_guarded(x.builder.nodes[-1], [Pattern.UNEVEN_GATHER])
    return op.Squeeze(y, axes=[0])
