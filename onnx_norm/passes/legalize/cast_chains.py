"""Casts that the target does not run, as chains of those that it does."""

from __future__ import annotations

import functools
import itertools

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOAT, STANDARD, element_type, type_name
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.passes.legalize.unusable import skip_unusable
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Rewrite
from onnx_norm.rewriter.expr import building, op
from onnx_norm.targets.patterns import Pattern
from onnx_norm.targets.target import Target
from onnx_norm.types.elements import holds

MAX_STOPS = 2


def legalize_cast(node: ir.Node, context: Context) -> Decision | None:
    x, target = node.inputs[0], context.target
    source, result = element_type(x), element_type(node.outputs[0])
    if x is None or source is None or result is None or source == result:
        return None
    if target.can_cast(source, result):
        return _within_limits(node, context, result)
    if result in target.unusable_types:
        return None  # Its readers will do without it, or else the last check refuses it.
    stops: tuple[DataType, ...] | None
    if source not in target.unusable_types:
        stops = _stops(source, result, target)
    elif stored_tensor(x) is None:
        return skip_unusable(node, context)
    elif result == FLOAT or not holds(FLOAT, source):
        return None  # A weight stays in its stored type, and is read as float.
    else:
        stops = (FLOAT,)
    why = f"{target.name} does not cast {type_name(source)} to {type_name(result)}"
    if stops is None and result == BOOL and source in STANDARD:
        return _compared_with_zero(x, Code.TARGET_TYPE, why)
    if stops is None:
        return Refuse(
            Code.TARGET_TYPE, f"{why}, even by way of other types", "Export it in another type."
        )
    return Rewrite(
        Code.TARGET_TYPE,
        f"cast by way of {', '.join(map(type_name, stops))}, because {why}",
        lambda b: functools.reduce(
            lambda value, to: b.op("Cast", value, to=to), (*stops, result), x
        ),
    )


def _within_limits(node: ir.Node, context: Context, result: DataType) -> Decision | None:
    """Beside its table of casts, a target may have rows for Cast."""
    target, [x] = context.target, node.inputs
    if "Cast" not in target.operators or not (limits := target.check(context.use_of(node)).limits):
        return None
    why = f"{target.name} runs this Cast only {limits[0].text}"
    if limits[0].subject == Pattern.ROUNDED_CONSTANT:
        array = context.facts.constant(node.outputs[0])
        assert array is not None
        reason = f"replaced by its constant result, because {why}"
        return Rewrite(Code.TARGET_FORM, reason, lambda b: b.constant(array, result))
    if result == BOOL:
        return _compared_with_zero(x, Code.TARGET_FORM, why)
    if element_type(x) != BOOL:
        return Refuse(Code.TARGET_FORM, why, "Export it within that limit.")
    choice = building(lambda mask: op.Where(mask, 1, mask.constant(0, result)), x)
    return Rewrite(Code.TARGET_FORM, f"replaced by a Where, because {why}", choice)


def _compared_with_zero(x: ir.Value | None, code: Code, why: str) -> Decision:
    return Rewrite(code, f"compared with 0, because {why}", building(lambda y: ~op.Equal(y, 0), x))


def _stops(source: DataType, result: DataType, target: Target) -> tuple[DataType, ...] | None:
    # A stop that the consumer holds in another type may leave the very cast that it lacks.
    usable = [t for t in STANDARD if result != BOOL or t not in target.held_as]
    for count in range(1, MAX_STOPS + 1):
        for stops in itertools.permutations(usable, count):
            steps = itertools.pairwise((source, *stops, result))
            if all(target.can_cast(*step) for step in steps) and _is_same(source, stops, result):
                return stops
    return None


def _is_same(source: DataType, stops: tuple[DataType, ...], result: DataType) -> bool:
    """Each stop keeps the value or, on the way to an integer, the bits that the result keeps."""
    if source.is_integer() and result.is_integer():
        return all(
            t.is_integer() and (holds(t, source) or t.bitwidth >= result.bitwidth) for t in stops
        )
    has_value = [holds(stop, source) for stop in stops]
    is_truncated = source.is_floating_point() and result.is_integer()
    return all(
        kept or (is_truncated and stop.is_integer() and holds(stop, result))
        for stop, kept in zip(stops, has_value, strict=True)
    )
