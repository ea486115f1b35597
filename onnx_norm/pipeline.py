"""The passes, by name, and the order in which they run."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from onnx_norm import progress
from onnx_norm.analysis.proofs import Assumptions
from onnx_norm.errors import OnnxNormError, RefusedError
from onnx_norm.files.serialize import Skeleton
from onnx_norm.options import TypeOptions
from onnx_norm.passes.canonicalize.casts import remove_redundant_casts
from onnx_norm.passes.canonicalize.clamps import compose_clamps
from onnx_norm.passes.canonicalize.decompose_all import decompose_all
from onnx_norm.passes.canonicalize.fold_cumsum import fold_cumulative_sums
from onnx_norm.passes.canonicalize.mixed_operands import unify_data_operands
from onnx_norm.passes.canonicalize.power import unify_powers
from onnx_norm.passes.canonicalize.sequences import resolve_sequences
from onnx_norm.passes.canonicalize.simplify import simplify
from onnx_norm.passes.check import malformation, refuse_invalid
from onnx_norm.passes.dims import pin_dims, record_ranges, state_shapes
from onnx_norm.passes.floats.convert import convert_floats, mark_other_floats
from onnx_norm.passes.legalize.control.measures import hide_nested_shapes
from onnx_norm.passes.legalize.device import note_fallbacks
from onnx_norm.passes.legalize.interface import narrow_interface
from onnx_norm.passes.legalize.legalize import legalize
from onnx_norm.passes.legalize.narrow import narrow_int64
from onnx_norm.passes.legalize.notes import note_assumptions, note_unmeasured
from onnx_norm.passes.legalize.outputs import copy_shared_outputs
from onnx_norm.passes.legalize.quantized_interface import quantize_interface
from onnx_norm.passes.legalize.sizes import guard_sizes
from onnx_norm.passes.legalize.unusable import change_interface, refuse_leftovers
from onnx_norm.passes.repair.convert_opset import declare_opset, leave_early_opsets
from onnx_norm.passes.repair.disputes import settle_disputes
from onnx_norm.passes.repair.domains import drop_unused_domains
from onnx_norm.passes.repair.functions import commit_functions, inline_functions
from onnx_norm.passes.repair.invalid_branches import hide_pinned_sizes
from onnx_norm.passes.repair.last_check import checked
from onnx_norm.passes.repair.pools import correct_pool_sizes
from onnx_norm.passes.repair.ranks import infer_input_ranks, refuse_open_shapes, state_branch_ranks
from onnx_norm.passes.repair.remainder import withhold_inputs, withhold_refused
from onnx_norm.passes.repair.shapes import (
    correct_output_sizes,
    drop_false_ranks,
    drop_unproved_sizes,
    rank_defaults,
)
from onnx_norm.passes.repair.strings.index import index_strings
from onnx_norm.passes.repair.walk import repair
from onnx_norm.passes.shadows import rename_shadows
from onnx_norm.passes.tidy import tidy
from onnx_norm.report import Code, Refusal, Report
from onnx_norm.rewriter.builder import NeedsOpset
from onnx_norm.rewriter.context import Context, Lessons, StartAgain

# Called with the name of each pass that has run, and the model as it is then.
Observer: TypeAlias = Callable[[str, ir.Model], None]


class Phase(enum.Enum):
    """The parts of a run, in order."""

    PREPARE = enum.auto()  # Needs no types.
    REPAIR = enum.auto()  # Gives every value its type, and makes every node valid.
    REWRITE = enum.auto()  # One pass can make work for another, so these run to a fixed point.
    REVIEW = enum.auto()  # Warns of, or refuses, what is left.
    FINISH = enum.auto()  # Runs only if no node is refused.


class Pass(NamedTuple):
    """One named step."""

    name: str
    run: Callable[[Context], None]
    phase: Phase
    # Only the first round of rewrites has it. Later, it would undo what the target needs.
    once: bool = False
    # Whether a run has it without naming it.
    when: Callable[[TypeOptions], bool] = lambda options: True


def _lowers(options: TypeOptions) -> bool:
    return options.backend is not None


def _pins_for_onnx(options: TypeOptions) -> bool:
    return bool(options.dims or options.shapes) and not _lowers(options)


def _on_request(options: TypeOptions) -> bool:
    return False


TABLE = (
    Pass("tidy", lambda context: tidy(context.model, context.report), Phase.PREPARE),
    Pass("rename-shadows", rename_shadows, Phase.PREPARE),
    Pass("drop-false-ranks", drop_false_ranks, Phase.PREPARE),
    Pass("state-shapes", state_shapes, Phase.PREPARE),
    Pass("record-ranges", record_ranges, Phase.PREPARE),
    Pass("pin-dims", pin_dims, Phase.PREPARE),
    Pass("inline-functions", inline_functions, Phase.PREPARE),
    Pass("index-strings", index_strings, Phase.PREPARE),
    Pass("leave-early-opsets", leave_early_opsets, Phase.REPAIR),
    Pass("declare-opset", declare_opset, Phase.REPAIR),
    Pass("rank-defaults", rank_defaults, Phase.REPAIR),
    Pass("repair", repair, Phase.REPAIR),
    Pass("hide-pinned-sizes", hide_pinned_sizes, Phase.REPAIR, when=_pins_for_onnx),
    Pass("infer-input-ranks", infer_input_ranks, Phase.REPAIR),
    Pass("settle-disputes", settle_disputes, Phase.REPAIR),
    Pass("correct-pool-sizes", correct_pool_sizes, Phase.REPAIR),
    Pass("correct-output-sizes", correct_output_sizes, Phase.REPAIR),
    Pass("resolve-sequences", resolve_sequences, Phase.REWRITE, when=_lowers),
    Pass("state-branch-ranks", state_branch_ranks, Phase.REWRITE, when=_lowers),
    Pass("simplify", simplify, Phase.REWRITE, when=_on_request),
    Pass("remove-casts", remove_redundant_casts, Phase.REWRITE),
    Pass("fold-cumsum", fold_cumulative_sums, Phase.REWRITE),
    Pass("compose-clamps", compose_clamps, Phase.REWRITE),
    Pass("unify-powers", unify_powers, Phase.REWRITE),
    Pass("unify-operands", unify_data_operands, Phase.REWRITE),
    Pass("quantize-interface", quantize_interface, Phase.REWRITE, once=True),
    Pass("convert-floats", convert_floats, Phase.REWRITE, once=True),
    Pass("narrow-interface", narrow_interface, Phase.REWRITE, once=True),
    Pass("change-interface", change_interface, Phase.REWRITE),
    Pass("legalize", legalize, Phase.REWRITE),
    Pass("guard-sizes", guard_sizes, Phase.REWRITE),
    Pass("hide-nested-shapes", hide_nested_shapes, Phase.REWRITE),
    Pass("copy-shared-outputs", copy_shared_outputs, Phase.REWRITE),
    Pass("narrow-int64", narrow_int64, Phase.REWRITE),
    Pass("decompose", decompose_all, Phase.REWRITE, when=_on_request),
    Pass("refuse-open-shapes", refuse_open_shapes, Phase.REVIEW, when=_lowers),
    Pass("mark-other-floats", mark_other_floats, Phase.REVIEW),
    Pass("refuse-leftovers", refuse_leftovers, Phase.REVIEW),
    Pass("note-unmeasured", note_unmeasured, Phase.REVIEW),
    Pass("note-assumptions", note_assumptions, Phase.REVIEW),
    Pass("note-fallbacks", note_fallbacks, Phase.REVIEW),
    Pass("drop-unproved-sizes", drop_unproved_sizes, Phase.FINISH),
    Pass("commit-functions", commit_functions, Phase.FINISH),
    Pass("drop-unused-domains", drop_unused_domains, Phase.FINISH),
)
REWRITES = {each.name: each for each in TABLE if each.phase is Phase.REWRITE}
# Real models need three.
MAX_ROUNDS = 50


class Premises(NamedTuple):
    """Where a model is meant to run, and what it takes for granted there."""

    consumer: str
    assumed: Assumptions


class Outcome(NamedTuple):
    model: ir.Model
    report: Report
    skeleton: Skeleton
    premises: Premises


def rewrites_for(options: TypeOptions, *also: str) -> list[str]:
    """Returns the names of the rewrites that the options call for and of `also`, in order."""
    return [name for name, each in REWRITES.items() if name in also or each.when(options)]


def run(
    load: Callable[[], ir.Model],
    options: TypeOptions,
    rewrites: Sequence[str] | None = None,
    observe: Observer = lambda name, model: None,
) -> Outcome:
    """Normalizes the working copy that `load` gives, or raises `RefusedError` with every reason.

    `rewrites` names the passes of that phase, in place of those that the options call for.
    """
    try:
        context, skeleton = _attempts(load, options, _selected(options, rewrites), observe)
    except OnnxNormError:
        raise
    except Exception:
        # Passes assume well-formed nodes. Checking that first would slow every good model.
        if (error := malformation(load())) is None:
            raise
        refuse_invalid(error, report := Report(options.target.name))
        raise RefusedError(report) from None
    if skeleton is None or context.report.refusals:
        raise RefusedError(context.report)
    premises = Premises(options.target.consumer, context.assumed)
    return Outcome(context.model, context.report, skeleton, premises)


def remainder(load: Callable[[], ir.Model], options: TypeOptions) -> ir.Model:
    """Returns a model that `run` refuses, normalized around what is refused. It cannot run."""
    context, _ = _attempts(load, options, _selected(options, None), lambda *_: None)
    if context.refused:
        withhold_refused(context)
    withhold_inputs(context.model, options)
    return context.model


def _selected(options: TypeOptions, rewrites: Sequence[str] | None) -> list[Pass]:
    others = [each for each in TABLE if each.phase is not Phase.REWRITE and each.when(options)]
    names = rewrites_for(options) if rewrites is None else rewrites
    return others + [REWRITES[name] for name in names]


def _attempts(
    load: Callable[[], ir.Model], options: TypeOptions, passes: Sequence[Pass], observe: Observer
) -> tuple[Context, Skeleton | None]:
    """Runs the passes, and starts again whenever one needs another opset or learns a lesson."""
    lessons = Lessons()
    while True:
        with progress.step("Reading"):
            model, report = load(), Report(options.target.name)
        with progress.step("Normalizing"):
            # These edit the model without the editor, so what their context knows goes stale.
            _run_phase(Phase.PREPARE, passes, Context(model, options, report, lessons), observe)
            context = Context(model, options, report, lessons)
            try:
                return context, _normalize(passes, context, observe)
            except StartAgain:
                continue
            except NeedsOpset as need:
                if not context.can_move_to(need.opset):
                    report.refusals.append(Refusal(code=Code.OPSET, reason=str(need)))
                    return context, None
                lessons.opsets.append(need.with_traceback(None))  # Its frames hold the old copy.


def _normalize(passes: Sequence[Pass], context: Context, observe: Observer) -> Skeleton | None:
    _run_phase(Phase.REPAIR, passes, context, observe)
    context.editor.sweep()
    _rewrite_to_fixed_point(passes, context, observe)
    _run_phase(Phase.REVIEW, passes, context, observe)
    if context.refused:
        return None  # The checker would only find the same faults, and what follows from them.
    _run_phase(Phase.FINISH, passes, context, observe)
    return checked(context)


def _rewrite_to_fixed_point(passes: Sequence[Pass], context: Context, observe: Observer) -> None:
    for _ in range(MAX_ROUNDS):
        edits = context.editor.count
        _run_phase(Phase.REWRITE, passes, context, observe)
        if edits == context.editor.count:
            return
        passes = [each for each in passes if not each.once]
    raise RuntimeError("the passes keep undoing each other")


def _run_phase(phase: Phase, passes: Sequence[Pass], context: Context, observe: Observer) -> None:
    for each in passes:
        if each.phase is phase:
            with progress.step(each.name):
                each.run(context)
            if phase is Phase.REWRITE:
                context.editor.sweep()
            observe(each.name, context.model)
