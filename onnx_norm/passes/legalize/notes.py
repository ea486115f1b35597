"""What the report says once legalization is done."""

from __future__ import annotations

from onnx_norm.analysis.proofs import Assumptions
from onnx_norm.report import Code, Warning
from onnx_norm.rewriter.context import Context
from onnx_norm.targets.target import LAST_OPSET


def note_unmeasured(context: Context) -> None:
    """Say, once for each, which operators the target's file is silent on."""
    target = context.target
    seen = {"Cast", "Constant"} if target.casts else {"Constant"}
    if not any(target.is_measured(op_type, LAST_OPSET) for op_type in target.operators):
        return
    for node in context.nodes():
        if node.op_type not in seen and not target.is_measured(node.op_type, context.opset):
            seen.add(node.op_type)
            reason = f"unmeasured on {target.name}, so it may not run"
            context.warn(node, Code.UNMEASURED, reason)


def note_assumptions(context: Context) -> None:
    assumed, name, warnings = context.assumed, context.target.name, context.report.warnings
    if conditions := _conditions(assumed):
        reason = f"{name} has too few bits for some nodes, so they are right only if {conditions}"
        remedy = "State what is true of your inputs with --range, to have it checked."
        warnings.append(Warning(code=Code.ASSUMED, reason=reason, remedy=remedy))
    if assumed.finite:
        reason = f"{name} is right only if no NaN or infinity reaches "
        warnings.append(
            Warning(code=Code.ASSUMED, reason=reason + ", ".join(sorted(assumed.finite)))
        )


def _conditions(assumed: Assumptions) -> str:
    found = [f"'{name}' lies in {interval}" for name, interval in assumed.inputs.items()]
    if assumed.size is not None:
        found.append(f"no dynamic dimension is over {assumed.size}")
    return " and ".join(found)
