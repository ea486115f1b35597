"""Keeping data on a consumer's device. A node that falls back to the CPU is never refused."""

from __future__ import annotations

import dataclasses

import onnx_ir as ir

from lowering.common.dtypes import INT32, INT64
from lowering.common.intervals import INT32_RANGE
from onnx_norm.analysis.data_values import DataValues
from onnx_norm.decompositions.registry import decompositions_of
from onnx_norm.passes.compute_types import ComputeTypes
from onnx_norm.passes.legalize.inexact import Exactness
from onnx_norm.passes.strategies import Problem, decomposition, exact_type, function_body
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision
from onnx_norm.targets.uses import Binding, Use


def keep_on_device(use: Use, what: str, exactness: Exactness) -> Decision | None:
    """Arithmetic on shapes stays on the CPU at no cost."""
    node, context = exactness.node, exactness.context
    target = context.target
    if not exactness.data.reach(node) or _is_read_on_cpu(node, context):
        return None

    def accepts(types: Binding, opset: int, exactly: bool) -> bool:
        verdict = target.check(dataclasses.replace(use, types=types))
        return verdict.runs and not verdict.row.fallback and exactness.is_exact(types, verdict.row)

    why = f"{target.name} runs {what} on the CPU"
    on_device = [row for row in target.rows(node.op_type, context.opset) or () if not row.fallback]
    limits = {each.subject for r in on_device if r.admits(use.types) for each in r.limits_on(use)}
    problem = Problem(node, context, accepts, Code.FALLBACK, why, limits, stays_on_device=True)
    if use.types.get(exactness.variable) == INT64 and _fits_in_int32(exactness):
        operands = exactness.operands
        narrowed = [ComputeTypes(dict.fromkeys(operands, INT32))] if operands else []
        if types := problem.first_accepted(narrowed, context.opset):
            return exactness.narrowed(problem, types)
    return exact_type(problem) or decomposition(problem) or function_body(problem)


def _fits_in_int32(exactness: Exactness) -> bool:
    """What only bounds a Slice must fit too, since our cast of it would wrap."""
    results = map(exactness.proofs.ranges.of, exactness.node.outputs)
    return exactness.is_proved(INT32_RANGE) and all(each <= INT32_RANGE for each in results)


def _is_read_on_cpu(node: ir.Node, context: Context) -> bool:
    """Whether its readers stay on the CPU whatever we do, so that moving it adds a copy."""
    readers = [reader for value in node.outputs for reader in value.consumers()]
    return bool(readers) and all(_has_no_device_kernel(reader, context) for reader in readers)


def _has_no_device_kernel(node: ir.Node, context: Context) -> bool:
    rows = None if node.domain else context.target.rows(node.op_type, context.opset)
    if not rows or not all(row.fallback for row in rows):
        return False
    return all(node.op_type in each.uses for each in decompositions_of("", node.op_type))


def note_fallbacks(context: Context) -> None:
    """Name each node on data that still runs on the CPU."""
    target, data = context.target, DataValues()
    falling = [op for op, rows in target.operators.items() if any(row.fallback for row in rows)]
    for node in context.nodes(*falling) if falling else ():
        if context.signature(node) and target.check(context.use_of(node)).row.fallback:
            if data.reach(node):
                context.warn(node, Code.FALLBACK, f"{target.name} runs it on the CPU")
