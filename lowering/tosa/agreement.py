"""What the caller knows and accepts, and what the lowering has to tell in return."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import onnx_ir as ir

from lowering.common.errors import Unsupported


class Note(enum.Enum):
    """Something about a node that the module alone does not show."""

    EXTENSION = enum.auto()
    IN_FLOAT = enum.auto()
    IN_INT32 = enum.auto()
    RESCALED = enum.auto()
    UNCHECKED = enum.auto()


@dataclass
class Agreement:
    """`range_of` gives what is proved of an integer value; the builder proves more on its own."""

    range_of: Callable[[ir.Value], tuple[int, int] | None] = lambda _: None
    allows_overflow: bool = False
    allows_precision: bool = False
    forbidden: Collection[str] = ()
    # Whether the module is meant for a device without floats.
    integer_only: bool = False
    # For each kind of note and its text, the nodes that it is about.
    notes: dict[tuple[Note, str], dict[str, None]] = field(default_factory=dict)

    def note(self, kind: Note, place: str, text: str = "") -> None:
        self.notes.setdefault((kind, text), {})[place] = None

    def use_extension(self, name: str, place: str) -> None:
        if name in self.forbidden:
            raise Unsupported(f"it needs TOSA's extension '{name}', which is forbidden")
        self.note(Note.EXTENSION, place, name)
