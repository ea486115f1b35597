"""The answer of `--check`: will the model, as it is, run right on the target?"""

from __future__ import annotations

from collections.abc import Sequence

from onnx_norm.report import Code, Entry, Report

NODES_NAMED = 8
# The model would be right without these changes too.
_OPTIONAL = frozenset(
    {
        Code.CAST_LIKE,
        Code.FALLBACK,
        Code.FLOATS,
        Code.MIXED_OPERANDS,
        Code.PINNED_DIMENSION,
        Code.REDUNDANT_CAST,
        Code.STACKED_CLAMPS,
        Code.TIDIED,
        Code.UNPROVED_SIZE,
    }
)
_DOUBTS = {
    Code.ASSUMED: "if the assumptions above hold",
    Code.UNMEASURED: "if the unmeasured operators run",
}


def prospects(report: Report) -> str:
    needed = [
        change
        for change in report.changes
        if change.code not in _OPTIONAL
        if report.right_as_is.isdisjoint((change.node, change.node.rpartition("/")[0]))
    ]
    codes = {warning.code for warning in report.warnings}
    doubts = " and ".join(text for code, text in _DOUBTS.items() if code in codes)
    end = f", {doubts}." if doubts else "."
    lead = f"As it is, this model may fail or be wrong on {report.target}"
    if report.refusals:
        return f"{lead}, and it cannot be rewritten{_causes(report.refusals)}."
    if needed:
        return f"{lead}{_causes(needed)}. Without --check, it is rewritten to run right{end}"
    if any(change.code == Code.UNPROVED_SIZE for change in report.changes):
        end = f", {doubts and f'{doubts} and '}if its declared sizes are true."
    return f"As it is, this model runs right on {report.target}{end}"


def _causes(entries: Sequence[Entry]) -> str:
    named = {entry.node for entry in entries if entry.node}
    # A node that a rewrite inserted is named after the user's node, which is the cause.
    own = [e for e in entries if e.node and e.node.rpartition(f"/{e.op_type}")[0] not in named]
    nodes = list(dict.fromkeys(f"{entry.op_type} at {entry.node}" for entry in own))
    more = f" and {len(nodes) - NODES_NAMED} more" if nodes[NODES_NAMED:] else ""
    return f", because of {', '.join(nodes[:NODES_NAMED])}{more}" if nodes else ""
