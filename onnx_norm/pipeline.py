"""The passes, by name, and the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from onnx_norm.errors import OnnxNormError, RefusedError
from onnx_norm.files.serialize import Skeleton
from onnx_norm.options import Options, Terms
from onnx_norm.passes.canonicalize.casts import remove_redundant_casts
from onnx_norm.passes.canonicalize.clamps import compose_clamps
from onnx_norm.passes.canonicalize.decompose_all import decompose_all
from onnx_norm.passes.canonicalize.fold_cumsum import fold_cumulative_sums
from onnx_norm.passes.canonicalize.mixed_operands import unify_data_operands
from onnx_norm.passes.canonicalize.power import unify_powers
from onnx_norm.passes.canonicalize.sequences import resolve_sequences
from onnx_norm.passes.canonicalize.simplify import simplify
from onnx_norm.passes.check import checker_error, malformation, refuse_converted, refuse_invalid
from onnx_norm.passes.dims import pin_dims, record_ranges, state_shapes
from onnx_norm.passes.floats.convert import convert_floats, mark_other_floats
from onnx_norm.passes.legalize.device import note_fallbacks
from onnx_norm.passes.legalize.interface import narrow_interface
from onnx_norm.passes.legalize.legalize import legalize
from onnx_norm.passes.legalize.narrow import narrow_int64
from onnx_norm.passes.legalize.notes import note_assumptions, note_unmeasured
from onnx_norm.passes.legalize.quantized_interface import quantize_interface
from onnx_norm.passes.legalize.unusable import change_interface, refuse_leftovers
from onnx_norm.passes.repair.convert_opset import declare_opset, leave_early_opsets
from onnx_norm.passes.repair.disputes import settle_disputes
from onnx_norm.passes.repair.domains import drop_unused_domains
from onnx_norm.passes.repair.functions import Instances, inline_functions
from onnx_norm.passes.repair.pools import correct_pool_sizes, require_true_pool_sizes
from onnx_norm.passes.repair.ranks import infer_input_ranks, note_unranked, state_branch_ranks
from onnx_norm.passes.repair.shapes import (
    correct_shapes,
    correct_shapes_after,
    drop_subgraph_shapes,
    drop_unproved_sizes,
)
from onnx_norm.passes.repair.walk import Repair
from onnx_norm.passes.shadows import rename_shadows
from onnx_norm.passes.tidy import tidy
from onnx_norm.report import Code, Refusal, Report
from onnx_norm.rewriter.builder import NeedsOpset
from onnx_norm.rewriter.context import Context

Pass: TypeAlias = Callable[[Context], None]
# Called with the name of each step that has run, and the model as it is then.
Observer: TypeAlias = Callable[[str, ir.Model], None]

# Every run starts with these, which need no types, and then repairs the model.
PREPARE: Mapping[str, Callable[[ir.Model, Options, Report], None]] = {
    "tidy": lambda model, _, report: tidy(model, report),
    "rename-shadows": lambda model, _, report: rename_shadows(model, report),
    "state-shapes": lambda model, given, report: state_shapes(model.graph, given.shapes, report),
    "record-ranges": lambda model, given, report: record_ranges(model.graph, given.ranges, report),
    "pin-dims": lambda model, given, report: pin_dims(model, given.dims, report),
    "inline-functions": inline_functions,
}
# A pipeline names some of these. One can make work for another, so they repeat until none finds
# any; that is also why a second run changes nothing.
PASSES: Mapping[str, Pass] = {
    "resolve-sequences": resolve_sequences,
    "state-branch-ranks": state_branch_ranks,
    "simplify": simplify,
    "remove-casts": remove_redundant_casts,
    "fold-cumsum": fold_cumulative_sums,
    "compose-clamps": compose_clamps,
    "unify-powers": unify_powers,
    "unify-operands": unify_data_operands,
    "quantize-interface": quantize_interface,
    "convert-floats": convert_floats,
    "narrow-interface": narrow_interface,
    "change-interface": change_interface,
    "legalize": legalize,
    "narrow-int64": narrow_int64,
    "decompose": decompose_all,
}
NORMALIZE = (
    "remove-casts",
    "fold-cumsum",
    "compose-clamps",
    "unify-powers",
    "unify-operands",
    "quantize-interface",
    "convert-floats",
    "narrow-interface",
    "change-interface",
    "legalize",
    "narrow-int64",
)
LOWER = ("resolve-sequences", "state-branch-ranks", *NORMALIZE)
EXPORT = ("resolve-sequences", "simplify", *NORMALIZE)
# Only the first round has these. Later, one would undo what the target needs.
_ONCE = ("quantize-interface", "convert-floats", "narrow-interface")
# Real models need three.
MAX_ROUNDS = 50
_CONTRADICTED = "Inferred shape and existing shape differ"


class Outcome(NamedTuple):
    model: ir.Model
    report: Report
    skeleton: Skeleton
    terms: Terms


def run(
    load: Callable[[], ir.Model],
    options: Options,
    passes: Sequence[str] = NORMALIZE,
    observe: Observer = lambda name, model: None,
) -> Outcome:
    """Normalize the working copy that `load` gives, or raise `RefusedError`."""
    first, last = options.target.opsets
    opsets = list[int]()
    reason = "it was asked for" if first == last else f"{options.target.name} reads no other"
    while True:
        model, report = load(), Report(options.target.name)
        try:
            context = _prepared(model, options, report, opsets, observe)
            if skeleton := _normalize(context, passes, reason, observe):
                return Outcome(
                    model, report, skeleton, Terms(options.target.consumer, context.assumed)
                )
        except NeedsOpset as needed:
            if needed.opset not in opsets and needed.opset <= options.target.opsets[1]:
                opsets, reason = [*opsets, needed.opset], needed.reason
                continue
            problem = f"{needed.reason}, which takes opset {needed.opset}"
            report.refusals.append(Refusal(code=Code.OPSET, reason=problem))
        except OnnxNormError:
            raise
        except Exception:
            # Passes assume well-formed nodes. Checking that first would slow every good model.
            if (error := malformation(load())) is None:
                raise
            report = Report(options.target.name)
            refuse_invalid(error, report)
        raise RefusedError(report)


def _prepared(
    model: ir.Model, options: Options, report: Report, opsets: list[int], observe: Observer
) -> Context:
    for name, step in PREPARE.items():
        step(model, options, report)
        observe(name, model)
    return Context(model, options, report, opsets)


def _normalize(
    context: Context, passes: Sequence[str], opset_reason: str, observe: Observer
) -> Skeleton | None:
    """Returns None if anything is refused."""
    model, report = context.model, context.report
    leave_early_opsets(context)
    declare_opset(context, opset_reason)
    instances = Instances(context)
    (repair := Repair(context, instances)).graph(model.graph)
    if repair.from_classical:  # Their converters often declare other sizes than the operators give.
        correct_shapes_after(repair.from_classical, context, any_batch=True)
    infer_input_ranks(context)
    settle_disputes(context)
    correct_pool_sizes(context)
    context.editor.sweep()
    observe("repair", model)
    _run_to_fixed_point(context, passes, observe)
    mark_other_floats(context)
    refuse_leftovers(context)
    note_unmeasured(context)
    note_assumptions(context)
    note_fallbacks(context)
    if report.refusals:
        return None

    drop_unproved_sizes(context)
    instances.commit()
    drop_unused_domains(context)
    return _checked(context)


def _run_to_fixed_point(context: Context, passes: Sequence[str], observe: Observer) -> None:
    for _ in range(MAX_ROUNDS):
        edits = context.editor.count
        for name in passes:
            PASSES[name](context)
            context.editor.sweep()
            observe(name, context.model)
        if edits == context.editor.count:
            return
        passes = [name for name in passes if name not in _ONCE]
    raise RuntimeError("the passes keep undoing each other")


def _checked(context: Context) -> Skeleton | None:
    model, report = context.model, context.report
    error = checker_error(skeleton := Skeleton(model))
    if error is not None and correct_shapes(context):
        error = checker_error(skeleton := Skeleton(model))
    if error is not None and _CONTRADICTED in error and drop_subgraph_shapes(context):
        error = checker_error(skeleton := Skeleton(model))
    if error is not None and note_unranked(context):
        error = checker_error(skeleton, unranked=True)
    if error is not None:
        require_true_pool_sizes(context)
        if context.opset == context.source_opset:
            refuse_invalid(error, report)
        else:
            refuse_converted(error, context.source_opset, context.opset, report)
    return None if error else skeleton
