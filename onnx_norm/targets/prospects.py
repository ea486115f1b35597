"""The answer of `--check` and `--will-it-run`: is the model, as it is, right on the target?"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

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
_CONDITIONS = {
    Code.ASSUMED: "if the assumptions above hold",
    Code.UNMEASURED: "if the unmeasured operators run",
    Code.UNSUPPORTED_OPERATOR: "if you give it kernels for the operators that it lacks",
}
_UNKNOWN = frozenset({Code.UNMEASURED, Code.UNSUPPORTED_OPERATOR})


class Answer(enum.Enum):
    RUNS = enum.auto()
    UNMEASURED = enum.auto()  # Nothing speaks against it, but the target is silent on an operator.
    NEEDS_REWRITE = enum.auto()
    REFUSED = enum.auto()


@dataclass(frozen=True)
class Prospects:
    """The answer, and its grounds. `str()` says it in a sentence."""

    target: str
    answer: Answer
    # The refusals, or else the changes that the target needs.
    causes: Sequence[Entry] = ()
    conditions: Sequence[str] = ()

    @classmethod
    def of(cls, report: Report) -> Prospects:
        if report.refusals:
            return cls(report.target, Answer.REFUSED, report.refusals)
        warned = {warning.code for warning in report.warnings}
        conditions = [text for code, text in _CONDITIONS.items() if code in warned]
        if needed := [c for c in report.changes if c.code not in _OPTIONAL and not c.for_others]:
            return cls(report.target, Answer.NEEDS_REWRITE, needed, conditions)
        if any(change.code == Code.UNPROVED_SIZE for change in report.changes):
            conditions.append("if its declared sizes are true")
        answer = Answer.UNMEASURED if warned & _UNKNOWN else Answer.RUNS
        return cls(report.target, answer, (), conditions)

    def __str__(self) -> str:
        end = f", {' and '.join(self.conditions)}." if self.conditions else "."
        lead = f"As it is, this model may fail or be wrong on {self.target}"
        if self.answer is Answer.REFUSED:
            return f"{lead}, and it cannot be rewritten{_because(self.causes)}."
        if self.answer is Answer.NEEDS_REWRITE:
            return f"{lead}{_because(self.causes)}. Normalizing rewrites it to run right{end}"
        return f"As it is, this model runs right on {self.target}{end}"


def _because(entries: Sequence[Entry]) -> str:
    named = {entry.node for entry in entries if entry.node}
    # A node that a rewrite inserted is named after the user's node, which is the cause.
    own = [e for e in entries if e.node and e.node.rpartition(f"/{e.op_type}")[0] not in named]
    nodes = list(dict.fromkeys(f"{entry.op_type} at {entry.node}" for entry in own))
    more = f" and {len(nodes) - NODES_NAMED} more" if nodes[NODES_NAMED:] else ""
    return f", because of {', '.join(nodes[:NODES_NAMED])}{more}" if nodes else ""
