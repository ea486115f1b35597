"""Verifying a model: whole or, if it is too big, piece by piece."""

from __future__ import annotations

import math
import os
from pathlib import Path

import onnx_ir as ir

from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.passes.tidy import tidy
from onnx_norm.report import Report
from onnx_norm.verification.cases import Inputs, data_sets_in, given_cases
from onnx_norm.verification.comparison import Verification
from onnx_norm.verification.pieces import Piece, describe, pieces
from onnx_norm.verification.runtimes import weight_bytes
from onnx_norm.verification.subject import Result, Subject
from onnx_norm.verification.verifier import Settings, typed, verify_whole

# The original's weights, the result's, and those of whatever is being loaded.
COPIES_IN_MEMORY = 3


def run(source: ModelSource, result: Result, inputs: Inputs, settings: Settings) -> Verification:
    original, subject = working_copy(source), Subject.of(result)
    tidy(original, Report())
    beside = data_sets_in(Path(source).parent) if isinstance(source, str | os.PathLike) else []
    given = given_cases(inputs, original.graph, subject.report.ranges)
    notes = []
    if beside and not given:
        try:
            given = given_cases(beside, original.graph, subject.report.ranges)
            notes.append("The inputs are from the test_data_set folders beside the model.")
        except InputError as error:  # They may be another model's.
            notes.append(f"The test data beside the model was not used: {error}")
    frozen = original.graph.initializers if subject.lowered else {}
    if overridden := [name for case in given for name in case.feeds if name in frozen]:
        raise InputError(f"input '{overridden[0]}' is frozen at its default in MLIR; leave it out")
    if weight_bytes(original) * COPIES_IN_MEMORY > _memory():
        return _piece_by_piece(original, subject, settings)
    outcome = verify_whole(original, subject, given, settings)
    outcome.notes[:0] = notes
    return outcome


def _piece_by_piece(original: ir.Model, subject: Subject, settings: Settings) -> Verification:
    outcome, changed = Verification(is_by_node=True), subject.changed_nodes(original.graph)
    outcome.notes.append(
        f"{weight_bytes(original) / 1e9:,.1f} GB of weights are too many to run on this machine. "
        f"Each of the {len(changed)} changed nodes was checked on its own, on small operands."
    )
    checked, unchecked = dict[object, Verification](), set(changed)
    for piece in pieces(original, typed(original), subject.model, changed):
        if is_new := piece.kind not in checked:
            checked[piece.kind] = _one_piece(piece, subject, settings)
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


def _one_piece(piece: Piece, subject: Subject, settings: Settings) -> Verification:
    found = Verification()
    for original, result in piece.models():
        try:
            found = verify_whole(original, subject.with_model(result), [], settings)
        except (InputError, RefusedError) as error:
            found = Verification(obstacle=str(error))
        if not found.obstacle:
            break
    return found


def _memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return math.inf
