"""What was changed, what deserves a look, and what was refused."""

from __future__ import annotations

import dataclasses
import enum
import json
from dataclasses import dataclass, field

REPORT_VERSION = 1


class Code(enum.StrEnum):
    """Stable identifiers of report entries. `docs/report.md` explains each."""

    AMBIGUOUS = "ambiguous"
    BOOL_ARITHMETIC = "bool-arithmetic"
    BOOL_REDUCTION = "bool-reduction"
    BOUNDARY = "boundary"
    CANNOT_LOWER = "cannot-lower"
    CAST_LIKE = "cast-like"
    CONSTANT_CUMSUM = "constant-cumsum"
    CONTROL_FLOW = "control-flow"
    DECLARED_OUTPUT = "declared-output"
    DEFAULT_TYPE = "default-type"
    DYNAMIC_DIMENSION = "dynamic-dimension"
    EXTENSION = "extension"
    FILE_NAME = "file-name"
    FIXED_NOISE = "fixed-noise"
    FROZEN_INPUT = "frozen-input"
    ILLEGAL_TYPE = "illegal-type"
    INT32 = "int32"
    INTERFACE = "interface"
    INVALID_MODEL = "invalid-model"
    MEMORY = "memory"
    MIXED_OPERANDS = "mixed-operands"
    OPERAND_TYPE = "operand-type"
    OPSET = "opset"
    PINNED_DIMENSION = "pinned-dimension"
    POOL_SIZE = "pool-size"
    POW = "pow"
    PROMOTION = "promotion"
    REDUNDANT_CAST = "redundant-cast"
    RESCALE = "rescale"
    STACKED_CLAMPS = "stacked-clamps"
    STALE_ANNOTATION = "stale-annotation"
    STRUCTURE = "structure"
    TARGET_FORM = "target-form"
    TARGET_TYPE = "target-type"
    TIDIED = "tidied"
    UNCHECKED = "unchecked"
    UNKNOWN_TYPE = "unknown-type"
    UNMEASURED = "unmeasured"
    UNSUPPORTED_OPERATOR = "unsupported-operator"
    WEIGHTS = "weights"


class Grade(enum.StrEnum):
    """How far a change can move a result."""

    EXACT = "exact"
    ROUNDING = "rounding"  # Computed in a wider type and rounded once.
    LOSSY = "lossy"


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One line of a report. An entry about the whole model has no node."""

    code: Code
    reason: str
    remedy: str = ""
    node: str = ""
    op_type: str = ""
    types: tuple[str, ...] = ()
    source: str = ""


@dataclass(frozen=True, kw_only=True)
class Change(Entry):
    """An edit that was made."""

    grade: Grade = Grade.EXACT


@dataclass(frozen=True, kw_only=True)
class Warning(Entry):
    """Something that the user should know, and that stops nothing."""


@dataclass(frozen=True, kw_only=True)
class Refusal(Entry):
    """A reason why the model cannot be converted."""


@dataclass(frozen=True)
class SpaceUse:
    """The bytes that a plan takes of one memory space, and the most that are live at once."""

    space: str
    peak: int
    lower_bound: int
    capacity: int | None


@dataclass
class Report:
    """Everything that one run has to say."""

    target: str = "portable"
    dims: dict[str, int] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    warnings: list[Warning] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    extensions: list[str] = field(default_factory=list)
    memory: list[SpaceUse] = field(default_factory=list)

    def to_json(self) -> str:
        """The text of the `--report` file."""
        return json.dumps({"version": REPORT_VERSION, **dataclasses.asdict(self)}, indent=2) + "\n"

    def __str__(self) -> str:
        from onnx_norm import terminal  # rich is slow to import, and scripts seldom print.

        return terminal.as_text(terminal.report_table(self))
