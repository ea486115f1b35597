"""The one ordered list of passes."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from onnx_norm.errors import OnnxNormError, RefusedError
from onnx_norm.options import Options
from onnx_norm.passes.casts import remove_redundant_casts
from onnx_norm.passes.check import check
from onnx_norm.passes.clamps import compose_clamps
from onnx_norm.passes.constants import fold_cumulative_sums
from onnx_norm.passes.context import Context
from onnx_norm.passes.dims import pin_dims
from onnx_norm.passes.functions import Instances
from onnx_norm.passes.power import unify_powers
from onnx_norm.passes.repair import Repair
from onnx_norm.report import Report

# These follow repair. One can make work for another, so they repeat until none finds any;
# that is also why a second run changes nothing.
PASSES: tuple[Callable[[Context], None], ...] = (
    remove_redundant_casts,
    fold_cumulative_sums,
    compose_clamps,
    unify_powers,
)


def run(load: Callable[[], ir.Model], options: Options) -> tuple[ir.Model, Report]:
    """Normalize the working copy that `load` gives, or raise `RefusedError`."""
    model, report = load(), Report()
    try:
        _normalize(model, options, report)
    except OnnxNormError:
        raise
    except Exception:
        # Passes assume well-formed nodes. Checking that first would slow down every good model.
        report = Report()
        check(load(), report, types=False)
        if not report.refusals:
            raise
    if report.refusals:
        raise RefusedError(report)
    return model, report


def _normalize(model: ir.Model, options: Options, report: Report) -> None:
    pin_dims(model, options.dims, report)
    context = Context(model, options, report)
    instances = Instances(context)
    Repair(context, instances).graph(model.graph)

    edits = None
    while edits != context.editor.count:
        edits = context.editor.count
        for step in PASSES:
            context.editor.sweep()
            step(context)
    context.editor.sweep()

    instances.commit()
    if not report.refusals:
        check(model, report)
