"""What was changed, what deserves a look, and what was refused."""

from __future__ import annotations

import dataclasses
import enum
import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType

REPORT_VERSION = 1
NODES_SHOWN = 2
NAMES_SHOWN = 40


def pasteable(flag: str, values: Mapping[str, object]) -> str:
    """Returns `flag NAME=VALUE` for each name, in the words that a shell must be given."""
    # After a space, a name that starts with a dash would be read as a flag.
    return " ".join(
        flag + ("=" if name.startswith("-") else " ") + shlex.quote(f"{name}={value}")
        for name, value in values.items()
    )


class Code(enum.StrEnum):
    """Stable identifiers of report entries. `docs/report.md` explains each."""

    AMBIGUOUS = "ambiguous"
    ASSUMED = "assumed"
    ATTRIBUTE = "attribute"
    BOOL_ARITHMETIC = "bool-arithmetic"
    BOOL_REDUCTION = "bool-reduction"
    BOUNDARY = "boundary"
    CANNOT_LOWER = "cannot-lower"
    CAST_LIKE = "cast-like"
    CONSTANT_CUMSUM = "constant-cumsum"
    CONTROL_FLOW = "control-flow"
    DECLARED_OUTPUT = "declared-output"
    DEFAULT_TYPE = "default-type"
    DISPUTED = "disputed"
    DYNAMIC_DIMENSION = "dynamic-dimension"
    EXTENSION = "extension"
    FALLBACK = "fallback"
    FILE_NAME = "file-name"
    FLOATS = "floats"
    FROZEN_INPUT = "frozen-input"
    ILLEGAL_TYPE = "illegal-type"
    INT32 = "int32"
    INTERFACE = "interface"
    INVALID_MODEL = "invalid-model"
    IREE_FLAGS = "iree-flags"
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
    RUNTIME_DIFFERS = "runtime-differs"
    STACKED_CLAMPS = "stacked-clamps"
    STALE_ANNOTATION = "stale-annotation"
    STRUCTURE = "structure"
    SYNTAX = "syntax"
    TARGET_FORM = "target-form"
    TARGET_TYPE = "target-type"
    TIDIED = "tidied"
    UNCHECKED = "unchecked"
    UNKNOWN_RANK = "unknown-rank"
    UNKNOWN_TYPE = "unknown-type"
    UNMEASURED = "unmeasured"
    UNPROVED_SIZE = "unproved-size"
    UNSUPPORTED_OPERATOR = "unsupported-operator"
    WEIGHTS = "weights"


class Grade(enum.StrEnum):
    """How far a change can move a result."""

    EXACT = "exact"
    ROUNDING = "rounding"  # Only by floating-point rounding.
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
    # The target is right without it, and only other consumers need it. It is not in the JSON file.
    for_others: bool = field(default=False, repr=False, compare=False)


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


@dataclass(frozen=True)
class Quantization:
    """An input or an output whose integers stand for `(integer - zero_point) * scale`.

    With an `axis`, both are lists along it.
    """

    name: str
    side: str
    type: str
    scale: float | list[float]
    zero_point: int | list[int]
    axis: int | None = None


@dataclass(frozen=True)
class Vocabulary:
    """The strings that an input's or an output's indices stand for.

    With `of="columns"`, they name the columns of a tensor that replaces a list of maps.
    """

    name: str
    side: str
    names: list[str]
    of: str = "elements"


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
    quantization: list[Quantization] = field(default_factory=list)
    vocabularies: list[Vocabulary] = field(default_factory=list)

    def to_json(self) -> str:
        """The text of the `--report` file."""
        fields = {"version": REPORT_VERSION, **dataclasses.asdict(self)}
        for change in fields["changes"]:
            del change["for_others"]
        for name in ("quantization", "vocabularies"):
            if not fields[name]:  # So a reader that knows no such field meets none.
                del fields[name]
        return json.dumps(fields, indent=2) + "\n"

    def __str__(self) -> str:
        from onnx_norm import terminal

        return terminal.as_text(self.renderable())

    def renderable(self) -> RenderableType:
        """Changes as a table, then warnings and refusals as lines. Repeats are grouped."""
        from rich.console import Group  # rich is slow to import, and scripts seldom print.

        from onnx_norm import terminal

        parts: list[RenderableType] = []
        if self.changes:
            rows = [(_what(g), _why(g[0]), _where(g), g[0].code) for g in _grouped(self.changes)]
            parts.append(terminal.table(("Changed", "Why", "Where", "Code"), rows))
        elif not self.refusals:
            parts.append("Nothing to change.")
        if self.vocabularies:
            parts.append(terminal.table(("Indices", "Names"), map(_names, self.vocabularies)))
        if self.memory:
            headers = ("Space", "Peak bytes", "Lower bound", "Capacity")
            parts.append(terminal.table(headers, map(_sizes, self.memory)))
        for label, style, entries in (
            ("warning", "yellow", self.warnings),
            ("refused", "red", self.refusals),
        ):
            for g in _grouped(entries):
                parts += terminal.diagnostic(
                    f"{label}[{g[0].code}]", style, _message(g), g[0].remedy
                )
        return Group(*parts)


def _names(port: Vocabulary) -> list[str]:
    shown = enumerate(port.names[:NAMES_SHOWN])
    names = [f"{index}={json.dumps(name, ensure_ascii=False)}" for index, name in shown]
    if len(port.names) > NAMES_SHOWN:
        names.append(f"... (--report lists all {len(port.names):,})")
    return [f"{port.of} of {port.side} '{port.name}'", ", ".join(names)]


def _sizes(use: SpaceUse) -> list[str]:
    numbers = (use.peak, use.lower_bound, use.capacity)
    return [use.space, *("" if n is None else f"{n:,}" for n in numbers)]


def _grouped(entries: Iterable[Entry]) -> list[list[Entry]]:
    groups: dict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.code, entry.op_type, entry.types, entry.reason].append(entry)
    return list(groups.values())


def _message(group: list[Entry]) -> str:
    first = group[0]
    what = f"{_what(group)} " if first.op_type else ""
    return f"{what}at {_where(group)}: {first.reason}" if first.node else first.reason


def _what(group: list[Entry]) -> str:
    count = f"{len(group)} \N{MULTIPLICATION SIGN} " if len(group) > 1 else ""
    return f"{count}{group[0].op_type or 'model'} {', '.join(group[0].types)}".rstrip()


def _why(entry: Entry) -> str:
    if isinstance(entry, Change) and entry.grade != Grade.EXACT:
        return f"{entry.reason} ({entry.grade})"
    return entry.reason


def _where(group: list[Entry]) -> str:
    places = [f"{e.node} ({e.source})" if e.source else e.node for e in group[:NODES_SHOWN]]
    return ", ".join(places) + (", ..." if len(group) > NODES_SHOWN else "")
