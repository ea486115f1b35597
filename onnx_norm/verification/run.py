"""Verifying a model: whole or, if it is too big, piece by piece."""

from __future__ import annotations

import dataclasses
import math
import os
from pathlib import Path

import onnx_ir as ir

from lowering.common.dtypes import INT64, UINT64, element_type
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.options import Inputs, VerifyOptions
from onnx_norm.passes.tidy import tidy
from onnx_norm.report import Code, Report
from onnx_norm.verification.comparison import Verification
from onnx_norm.verification.inputs.cases import data_sets_in, given_cases
from onnx_norm.verification.oracle import typed
from onnx_norm.verification.pieces import Piece, describe, pieces
from onnx_norm.verification.runtimes import weight_bytes
from onnx_norm.verification.subject import Result, Subject
from onnx_norm.verification.verifier import verify_whole

# The weights of the original, of its two instrumented copies, and of the result.
COPIES_IN_MEMORY = 4
# Small enough that a product of three stays within int32.
NARROWED_RANGE = (-1000, 1000)
# Sizes that are drawn apart must often agree, and ONNX Runtime does not check an empty operand's.
SIZE_RANGE = (1, 2)


def run(
    source: ModelSource, result: Result, inputs: Inputs, options: VerifyOptions
) -> Verification:
    original, subject = working_copy(source), Subject.of(result)
    tidy(original, Report())
    if name := _unpacked_port(original.graph, subject):
        return Verification(obstacle=f"'{name}' became tensors, which cannot be compared with it.")
    beside = data_sets_in(Path(source).parent) if isinstance(source, str | os.PathLike) else []
    notes = list[str]()
    given = given_cases(inputs, original.graph, subject.stated_ranges, notes)
    if beside and not given:
        try:
            given = given_cases(beside, original.graph, subject.stated_ranges, notes)
            notes.append("The inputs are from the test_data_set folders beside the model.")
        except InputError as error:  # They may be another model's.
            notes.append(f"The test data beside the model was not used: {error}")
    frozen = original.graph.initializers if subject.lowered else {}
    if overridden := [name for case in given for name in case.feeds if name in frozen]:
        raise InputError(f"input '{overridden[0]}' is frozen at its default in MLIR; leave it out")
    if weight_bytes(original) * COPIES_IN_MEMORY > _memory():
        # Answers are only for the whole, and so are the errors that another float type adds up to.
        if options.answers_from or subject.has_change(Code.FLOATS):
            return Verification(obstacle="the weights are too many to run on this machine.")
        outcome = _piece_by_piece(original, subject, options)
        if given:
            outcome.notes.append("The given inputs and answers were not used.")
        return outcome
    outcome = verify_whole(original, subject, given, options)
    outcome.notes[:0] = notes
    return outcome


def _unpacked_port(original: ir.Graph, subject: Subject) -> str | None:
    """Returns a sequence or an optional that `--allow interface` has replaced."""
    if not subject.has_change(Code.INTERFACE):
        return None
    result = subject.model.graph
    tensors = {x.name for x in (*result.inputs, *result.outputs) if element_type(x)}
    for port in (*original.inputs, *original.outputs):
        is_of_maps = (node := port.producer()) is not None and bool(node.domain)
        is_container = isinstance(port.type, ir.SequenceType | ir.OptionalType)
        if is_container and not is_of_maps and port.name in tensors:
            return port.name
    return None


def _piece_by_piece(original: ir.Model, subject: Subject, options: VerifyOptions) -> Verification:
    outcome, changed = Verification(is_by_node=True), subject.changed_nodes(original.graph)
    outcome.notes.append(
        f"{weight_bytes(original) / 1e9:,.1f} GB of weights are too many to run on this machine. "
        f"Each of the {len(changed)} changed nodes was checked on its own, on small operands."
    )
    checked, unchecked = dict[object, Verification](), set(changed)
    for piece in pieces(original, typed(original), subject.model, changed):
        if is_new := piece.kind not in checked:
            checked[piece.kind] = _one_piece(piece, subject, options)
        if (found := checked[piece.kind]).obstacle:
            continue
        unchecked -= set(piece.changed)
        if is_new:
            outcome.engine, outcome.runs = found.engine, outcome.runs + found.runs
            outcome.differences |= found.differences
            outcome.fault = outcome.fault or found.fault
    if unchecked:
        reasons = [found.obstacle for found in checked.values() if found.obstacle]
        outcome.obstacle = f"{describe(unchecked)} could not be run alone. {' '.join(reasons[:1])}"
    elif not changed:
        outcome.obstacle = "no node was changed, so nothing was run."
    return outcome


def _one_piece(piece: Piece, subject: Subject, options: VerifyOptions) -> Verification:
    """A rewrite may rest on static sizes, so the true ones have the last word if they run."""
    report, best = subject.report, Verification(obstacle="it was not run")
    ranges = dict.fromkeys(piece.sizes, SIZE_RANGE) | report.ranges
    if any(change.code == Code.INT32 for change in report.changes):
        # In the whole graph these were proved to fit, which made-up ones would not.
        wide = [name for name, (dtype, _) in piece.inputs.items() if dtype in (INT64, UINT64)]
        ranges = dict.fromkeys(wide, NARROWED_RANGE) | ranges
    subject = dataclasses.replace(subject, report=dataclasses.replace(report, ranges=ranges))
    for original, result in piece.models():
        try:
            found = verify_whole(original, subject.with_model(result), [], options)
        except (InputError, RefusedError) as error:
            found = Verification(obstacle=str(error))
        best = found if best.obstacle or not found.obstacle else best
        if best:
            break
    return best


def _memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return math.inf
