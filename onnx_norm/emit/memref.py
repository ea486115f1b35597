"""Placing a model's buffers: its memory file, and what the report says of the plan."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from lowering.common.config import ConfigError
from lowering.common.graphs import all_graphs, defined_values
from lowering.core.weights import Weights
from lowering.driver import lower
from lowering.memory import description
from lowering.memory.description import Memory
from lowering.memory.marks import MarkingBuilder
from lowering.memory.plan import Arena, DoesNotFit, Plan, place
from onnx_norm.emit.request import Emitted, Request
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.report import Code, Refusal, Report, SpaceUse, Warning

BUFFERS_SHOWN = 12


def emit_module(
    request: Request,
    model: ir.Model,
    report: Report,
    weights: Weights,
    builder_type: type[MarkingBuilder] = MarkingBuilder,
) -> Emitted:
    file, own = request.memory, [function.name for function in model.functions.values()]
    names = {str(value.name) for graph in all_graphs(model) for value in defined_values(graph)}
    try:
        memory = Memory() if file is None else description.read(file, own, names)
        builder = builder_type(weights, memory)
        plan = place(module := lower(model, builder), memory, builder.places)
    except ConfigError as error:
        raise InputError(f"memory file {file}: {error}") from error
    except DoesNotFit as error:
        report.memory += map(_use, error.plan.arenas)
        report.refusals += [_refusal(a, error.plan) for a in error.plan.arenas if not a.fits]
        raise RefusedError(report) from None
    report.memory += map(_use, plan.arenas)
    report.warnings += (
        Warning(code=Code.MEMORY, reason=reason) for reason in _idle_pins(model, memory, plan)
    )
    return Emitted(module, plan)


def _idle_pins(model: ir.Model, memory: Memory, plan: Plan) -> Iterator[str]:
    present = {node.op_type for graph in all_graphs(model) for node in graph}
    for op_type in memory.operators:
        if op_type not in present:
            yield f"{op_type} is pinned, but the normalized model has no such node"
    for name, space in memory.values.items():
        if space and name not in plan.pinned:
            yield f"'{name}' is pinned, but has no buffer: it is folded into its readers, or unused"


def _use(arena: Arena) -> SpaceUse:
    return SpaceUse(arena.space.name, arena.peak, arena.lower_bound, arena.space.capacity)


def _refusal(arena: Arena, plan: Plan) -> Refusal:
    step, space = arena.worst_step(), arena.space
    live = sorted((b for b in arena.buffers if b.first <= step <= b.last), key=lambda b: -b.size)
    listed = ", ".join(f"{b.name} ({b.size:,})" for b in live[:BUFFERS_SHOWN])
    if len(live) > BUFFERS_SHOWN:
        listed += f" and {len(live) - BUFFERS_SHOWN} smaller"
    return Refusal(
        code=Code.MEMORY,
        reason=f"space '{space.name}' needs {arena.peak:,} bytes, and has {arena.capacity:,}. "
        f"Live here: {listed}",
        remedy="Raise its capacity, change the pins, or pin smaller dimensions.",
        node=plan.steps[step],
    )
