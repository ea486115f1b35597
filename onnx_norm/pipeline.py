"""The one ordered list of passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnx_norm.errors import OnnxNormError, RefusedError
from onnx_norm.files.serialize import Skeleton
from onnx_norm.options import Options
from onnx_norm.passes.canonicalize.casts import remove_redundant_casts
from onnx_norm.passes.canonicalize.clamps import compose_clamps
from onnx_norm.passes.canonicalize.fold_cumsum import fold_cumulative_sums
from onnx_norm.passes.canonicalize.mixed_operands import unify_data_operands
from onnx_norm.passes.canonicalize.power import unify_powers
from onnx_norm.passes.check import checker_error, malformation, refuse_invalid, refuse_moved
from onnx_norm.passes.dims import pin_dims, record_ranges
from onnx_norm.passes.legalize.legalize import legalize, note_unmeasured
from onnx_norm.passes.legalize.narrow import narrow_int64
from onnx_norm.passes.legalize.unusable import change_interface, refuse_leftovers
from onnx_norm.passes.repair.convert_opset import declare_opset, refuse_ancient
from onnx_norm.passes.repair.functions import Instances
from onnx_norm.passes.repair.pools import require_true_pool_sizes, restate_pools
from onnx_norm.passes.repair.shapes import correct_shapes
from onnx_norm.passes.repair.walk import Repair
from onnx_norm.passes.tidy import tidy
from onnx_norm.report import Change, Code, Refusal, Report
from onnx_norm.rewriter.builder import NeedsOpset
from onnx_norm.rewriter.context import Context
from onnx_norm.targets.target import Form

Passes: TypeAlias = tuple[Callable[[Context], None], ...]

# These follow repair. One can make work for another, so they repeat until none finds any;
# that is also why a second run changes nothing.
PASSES: Passes = (
    remove_redundant_casts,
    fold_cumulative_sums,
    compose_clamps,
    unify_powers,
    unify_data_operands,
    change_interface,
    legalize,
    narrow_int64,
)
# Real models settle in three.
MAX_ROUNDS = 50


class Outcome(NamedTuple):
    model: ir.Model
    report: Report
    skeleton: Skeleton


def run(load: Callable[[], ir.Model], options: Options, passes: Passes = PASSES) -> Outcome:
    """Normalize the working copy that `load` gives, or raise `RefusedError`."""
    first, last = options.target.opsets
    opsets = list[int]()
    reason = "only that will do" if first == last else f"{options.target.name} reads no other"
    while True:
        model, report = load(), Report(options.target.name)
        try:
            if skeleton := _normalize(model, options, passes, report, opsets, reason):
                return Outcome(model, report, skeleton)
        except NeedsOpset as needed:
            if needed.opset not in opsets and needed.opset <= options.target.opsets[1]:
                opsets, reason = [*opsets, needed.opset], needed.reason
                continue
            fault = f"{needed.reason}, which takes opset {needed.opset}"
            report.refusals.append(Refusal(code=Code.OPSET, reason=fault))
        except OnnxNormError:
            raise
        except Exception:
            # Passes assume well-formed nodes. Checking that first would slow every good model.
            if (error := malformation(load())) is None:
                raise
            report = Report(options.target.name)
            refuse_invalid(error, report)
        raise RefusedError(report)


def _normalize(
    model: ir.Model,
    options: Options,
    passes: Passes,
    report: Report,
    opsets: list[int],
    reason: str,
) -> Skeleton | None:
    """Returns None if anything is refused."""
    tidy(model, report)
    record_ranges(model.graph, options.ranges, report)
    pin_dims(model, options.dims, report)
    if Form.LOCAL_FUNCTIONS in options.target.avoid and InlinePass()(model).modified:
        report.changes.append(Change(code=Code.TARGET_FORM, reason="local functions were inlined"))
    context = Context(model, options, report, opsets)
    refuse_ancient(context)
    if report.refusals:
        return None
    declare_opset(context, reason)
    instances = Instances(context)
    Repair(context, instances).graph(model.graph)
    restate_pools(context)

    for _ in range(MAX_ROUNDS):
        edits = context.editor.count
        for step in passes:
            context.editor.sweep()
            step(context)
        context.editor.sweep()
        if edits == context.editor.count:
            break
    else:
        raise RuntimeError("the passes keep undoing each other")
    refuse_leftovers(context)
    note_unmeasured(context)
    if report.refusals:
        return None

    instances.commit()
    error = checker_error(skeleton := Skeleton(model))
    if error is not None and correct_shapes(context):
        error = checker_error(skeleton := Skeleton(model))
    if error is not None:
        require_true_pool_sizes(context)
        if context.opset == context.source_opset:
            refuse_invalid(error, report)
        else:
            refuse_moved(error, context.source_opset, context.opset, report)
    return None if error else skeleton
