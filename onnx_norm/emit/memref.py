"""A module on buffers, each at a fixed place, and what the report says of that plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import replace

import onnx_ir as ir

from lowering.codegen import pipeline
from lowering.codegen.options import CodegenOptions
from lowering.common.config import ConfigError
from lowering.common.errors import Failure, NotLowered, Unbounded
from lowering.common.graphs import all_graphs, defined_values, label
from lowering.common.ports import Compiled
from lowering.driver import lower
from lowering.engines.placed import Placed
from lowering.linalg.bounded import SizeRange
from lowering.linalg.builder import LinalgBuilder
from lowering.linalg.marks import Marks
from lowering.memory import description
from lowering.memory.description import Memory
from lowering.memory.plan import Arena, DoesNotFit, Plan
from lowering.memory.plot import as_svg
from lowering.mlir.bindings import Module
from onnx_norm import progress
from onnx_norm.analysis.dataflow import inputs_behind
from onnx_norm.emit import in_place
from onnx_norm.emit.backend import Backend
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.passes.dims import size_ranges
from onnx_norm.report import Code, Refusal, SpaceUse, Warning, pasteable

BUFFERS_SHOWN = 12
# Where only one operand can leave a size without a bound.
_DECIDING_OPERANDS = {"Loop": 0, "MaxRoiPool": 1, "RoiAlign": 1}


class MemrefBackend(Backend):
    name = "memref"
    engines = ("jit",)
    bounded_shapes = True

    def emit(self) -> Module:
        try:
            shared = in_place.pairs(self.model.graph, self.options.in_place)
            memory = dataclasses.replace(self._memory(), in_place=shared)
            module, self._plan = self._fitted(memory)
        except ConfigError as error:
            raise InputError(f"memory file {self.options.memory}: {error}") from error
        except NotLowered as error:  # Placement knows a node only by its location.
            nodes = {label(node): node for node in self.model.graph}
            found = [replace(f, node=f.node or nodes.get(f.path)) for f in error.failures]
            raise NotLowered(found) from None
        except DoesNotFit as error:
            plan = error.plan
            self.report.memory += map(_use, plan.arenas)
            self.report.refusals += [_refusal(each, plan) for each in plan.arenas if not each.fits]
            raise RefusedError(self.report) from None
        self.report.memory += map(_use, self._plan.arenas)
        for reason in _idle_pins(self.model, memory, self._plan):
            self.report.warnings.append(Warning(code=Code.MEMORY, reason=reason))
        return module

    def remedy(self, failure: Failure) -> str:
        if failure.kind is not Unbounded:
            return super().remedy(failure)
        clip = "Clip the value that decides it in the model."
        names = _may_decide_sizes(failure.node, self.model.graph) if failure.node else []
        flags = pasteable(
            "--range", {name: "LO:HI" for name in names if name not in self.types.ranges}
        )
        return f"State the range of what decides it, as in {flags}" if flags else clip

    def plot(self) -> str:
        return as_svg(self._plan)

    def load(self, engine: str) -> Compiled:
        return Placed.in_jit(self.module)

    def _fitted(self, memory: Memory) -> tuple[Module, Plan]:
        """Returns the placed module and its plan, or raises `DoesNotFit`."""
        marks = self._marks(memory)
        return self._placed(memory, LinalgBuilder(self.weights, marks=marks), marks.places)

    def _marks(self, memory: Memory) -> Marks:
        found = size_ranges(self.model.graph.inputs, self.types)
        sizes = {place: SizeRange(name, *ends) for place, (name, ends) in found.items()}
        return Marks(memory.operators, memory.values, sizes, self.types.ranges)

    def _placed(
        self, memory: Memory, builder: LinalgBuilder, places: Mapping[str, int]
    ) -> tuple[Module, Plan]:
        module = lower(self.model, builder, self.rules)
        options = CodegenOptions(memory=memory, places=places)
        with progress.step("placing buffers"):
            plan = pipeline.run(module, options, stop_after="place").plan
        assert plan is not None
        return module, plan

    def _memory(self) -> Memory:
        if self.options.memory is None:
            return Memory()
        functions = [function.name for function in self.model.functions.values()]
        values = {str(x.name) for graph in all_graphs(self.model) for x in defined_values(graph)}
        return description.read(self.options.memory, functions, values)


def _may_decide_sizes(node: ir.Node, graph: ir.Graph) -> list[str]:
    """Returns inputs behind a node: its integers, or else its short lists, or else all."""
    place = _DECIDING_OPERANDS.get(node.op_type)
    names = inputs_behind(
        filter(None, node.inputs if place is None else [node.inputs[place]]), graph
    )
    inputs = [x for x in graph.inputs if x.name in names and not x.is_initializer()]
    integers = [x for x in inputs if x.dtype and x.dtype.is_integer()]
    lists = [x for x in inputs if len(x.shape or ()) < 2]
    return [str(x.name) for x in integers or lists or inputs]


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
        remedy="Raise its capacity, change the pins, or state smaller dimensions.",
        node=plan.steps[step],
    )
