"""Ranks that the model does not state: those of its inputs, and of an If whose branches differ."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import onnx_ir as ir

from lowering.common.graphs import subgraphs
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS
from onnx_norm.analysis.inference import infer
from onnx_norm.passes.dims import example_sizes, open_dims, unranked_tensors
from onnx_norm.report import Change, Code, Refusal, Warning, pasteable
from onnx_norm.rewriter.context import Context

# An input whose readers take just one of these ranks has that rank.
_RANKS = range(9)
# How far a rank is followed, in nodes.
_MAX_FOLLOWED = 64
# In an input's `meta`: the model gives it no rank, so --dim knows none of its axes.
_INFERRED = "onnx_norm.inferred_rank"


def infer_input_ranks(context: Context) -> None:
    for value in unranked_tensors(context.model.graph.inputs):
        if len(ranks := [rank for rank in _RANKS if _fits(value, rank, context)]) == 1:
            value.shape = ir.Shape([None] * ranks[0])
            value.meta[_INFERRED] = True
            context.facts.declare(value)
            reason = f"'{value.name}' had no shape, and what reads it takes only rank {ranks[0]}"
            context.report.changes.append(Change(code=Code.STALE_ANNOTATION, reason=reason))


def note_unranked(context: Context) -> bool:
    """ONNX Runtime takes an input or an output of unknown rank. Returns whether there is one."""
    graph, warnings = context.model.graph, context.report.warnings
    inputs, outputs = unranked_tensors(graph.inputs), unranked_tensors(graph.outputs)
    for value in () if context.options.backend else inputs or outputs:
        reason = f"'{value.name}' has no rank, which ONNX's checker requires"
        remedy = _shape_remedy(value, context) if inputs else ""
        warnings.append(Warning(code=Code.UNKNOWN_RANK, reason=reason, remedy=remedy))
    return bool(inputs or outputs)


def refuse_open_shapes(context: Context) -> None:
    """MLIR needs the rank of each input, and some back ends need its sizes."""
    backend, refusals = context.options.backend, context.report.refusals
    assert backend is not None
    inputs = [value for value in context.model.graph.inputs if not value.is_initializer()]
    for value in unranked_tensors(inputs):
        reason = f"input '{value.name}' has no rank, and MLIR needs one"
        remedy = _shape_remedy(value, context)
        refusals.append(Refusal(code=Code.UNKNOWN_RANK, reason=reason, remedy=remedy))
    if names := ", ".join(open_dims(inputs, context.options)):
        sizes = example_sizes([x for x in inputs if _INFERRED not in x.meta], context.options)
        flags = [_shape_flag(x, context) for x in inputs if _INFERRED in x.meta and x.shape]
        flags += [pasteable("--dim", sizes)] if sizes else []
        reason = f"{backend.name} needs static shapes, and these dimensions are not: {names}"
        remedy = f"Pin them to your sizes, as in {' '.join(flags)}"
        if backend.bounded_shapes:
            reason = f"{backend.name} needs a size or a range for these dimensions: {names}"
            ranges = dict.fromkeys(sizes, "LO:HI")
            remedy += f", or bound them, as in {pasteable('--range', ranges)}" if ranges else ""
        refusals.append(Refusal(code=Code.DYNAMIC_DIMENSION, reason=reason, remedy=remedy))


def _shape_remedy(value: ir.Value, context: Context) -> str:
    return f"State its sizes or their names, as in {_shape_flag(value, context)}"


def _shape_flag(value: ir.Value, context: Context) -> str:
    """Returns a --shape of a rank that the input's readers take, a matrix's if they do."""
    rank = next((rank for rank in (2, *_RANKS[1:], 0) if _fits(value, rank, context)), 2)
    name, backend = str(value.name), context.options.backend
    stem = name if name.isidentifier() else f"input{context.model.graph.inputs.index(value)}"
    dims = ["1" if backend and backend.static_shapes else f"{stem}_{i}" for i in range(rank)]
    return pasteable("--shape", {name: ",".join(dims)})


def state_branch_ranks(context: Context) -> None:
    """Warns of an If that decides the rank of an output, since a module's output has one."""
    for node in context.nodes("If"):
        if all(map(context.facts.is_constant, filter(None, node.inputs))):
            continue
        branches = (branch.outputs for _, branch in subgraphs(node))
        for value, *given in zip(node.outputs, *branches, strict=False):
            ranks = {rank for y in given if (rank := context.facts.rank(y)) is not None}
            if len(ranks) > 1 and _decides_an_output(value, ranks, context):
                reason = "its branches differ in rank; the module has one, and stops at the other"
                context.warn(node, Code.UNKNOWN_RANK, reason, "Pin the dimension that it tests.")


def _decides_an_output(value: ir.Value, ranks: Iterable[int], context: Context) -> bool:
    then, otherwise = (_following(value, rank, context) or {} for rank in ranks)
    outputs = (y for y in context.model.graph.outputs if y in then and y in otherwise)
    return any(len(then[y]) != len(otherwise[y]) for y in outputs)


def _fits(value: ir.Value, rank: int, context: Context) -> bool:
    """Whether neither an operator nor an annotation that follows contradicts this rank."""
    shapes = _following(value, rank, context)
    return shapes is not None and all(
        y.shape is None or len(y.shape) == len(shape)
        for y, shape in shapes.items()
        if y is not value
    )


def _following(value: ir.Value, rank: int, context: Context) -> dict[ir.Value, ir.Shape] | None:
    """Returns the shapes that follow from this rank, or None if an operator does not take it."""
    facts, shapes = context.facts, {value: ir.Shape([None] * rank)}
    pending = [node for node, _ in value.uses()]
    for node in itertools.islice(pending, _MAX_FOLLOWED):
        signature = None if node.domain or any(subgraphs(node)) else context.signature(node)
        if signature is None:
            continue
        constants = {
            index: array
            for index, x in enumerate(node.inputs)
            if x and (array := facts.constant(x, MAX_SHAPE_ELEMENTS)) is not None
        }
        others = [None if x in shapes else facts.annotated_shape(x) for x in node.inputs]
        tried = [
            shapes.get(x, own) if x else None for x, own in zip(node.inputs, others, strict=True)
        ]
        found = infer(node, signature, tried, constants)
        if not found[0].type and infer(node, signature, others, constants)[0].type:
            return None
        for y, result in zip(node.outputs, found, strict=True):
            if result.shape is not None:
                shapes[y] = result.shape
                pending += (reader for reader, _ in y.uses())
    return shapes
