"""What the report says once legalization is done."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from lowering.common.intervals import Interval
from onnx_norm.analysis.overflow import range_remedy
from onnx_norm.report import Code, Refusal, Warning
from onnx_norm.rewriter.context import Context
from onnx_norm.targets.target import LAST_OPSET
from onnx_norm.types.domains import MICROSOFT, ML


def note_unmeasured(context: Context) -> None:
    """Say, once for each, which operators the target's file is silent on."""
    target = context.target
    seen = {"Cast", "Constant"} if target.casts else {"Constant"}
    if not any(target.is_measured(op_type, LAST_OPSET) for op_type in target.operators):
        return
    reason = f"unmeasured on {target.name}, so it may not run"
    for node in context.nodes():
        if node.op_type not in seen and not target.is_measured(node.op_type, context.opset):
            seen.add(node.op_type)
            context.warn(node, Code.UNMEASURED, reason)
    if target.domains is None:  # Otherwise repair has warned of the domains that it lacks.
        for node in _custom_operators(context):
            context.warn(node, Code.UNMEASURED, reason)


def _custom_operators(context: Context) -> list[ir.Node]:
    """One node of each operator that needs a kernel of the user's own."""
    found: dict[ir.OperatorIdentifier, ir.Node] = {}
    for node in context.model.graph.all_nodes():
        operator = node.op_identifier()
        if node.domain not in ("", MICROSOFT, ML) and operator not in context.model.functions:
            found.setdefault(operator, node)
    return list(found.values())


def note_assumptions(context: Context) -> None:
    """A range is assumed of an index, a mask or a length. Of a number, the user must state it."""
    assumed, name, warnings = context.assumed, context.target.name, context.report.warnings
    lack = f"{name} has too few bits for some nodes, so they are right only if"
    if assumed.place is not None and "overflow" not in context.options.allow:
        size = assumed.size if assumed.has_unnamed_sizes else None
        reason = f"{lack} {_conditions(assumed.to_state, size)}"
        remedy = range_remedy({} if assumed.has_unnamed_sizes else assumed.to_state)
        refusal = Refusal(code=Code.TARGET_TYPE, reason=reason, remedy=remedy, **assumed.place)
        context.report.refusals.append(refusal)
    elif conditions := _conditions(assumed.inputs, assumed.size):
        reason = f"{lack} {conditions}"
        remedy = "State what is true of your inputs with --range, to have it checked."
        warnings.append(Warning(code=Code.ASSUMED, reason=reason, remedy=remedy))
    if assumed.finite:
        reason = f"{name} is right only if no NaN or infinity reaches "
        warnings.append(
            Warning(code=Code.ASSUMED, reason=reason + ", ".join(sorted(assumed.finite)))
        )


def _conditions(ranges: Mapping[str, Interval], size: int | None) -> str:
    found = [f"'{name}' lies in {interval}" for name, interval in ranges.items()]
    if size is not None:
        found.append(f"no dynamic dimension is over {size}")
    return " and ".join(found)
