"""What can go wrong in lowering and in running the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx_ir as ir

# What a module says when an If takes the branch that it was not built for.
OTHER_RANK = "it takes the branch whose result has another rank than the module is built for"
# In the refusal of an operator such as NonZero, whose elements decide its result's shape.
DEPENDS_ON_DATA = "result depends on data"
UNBOUNDED = "a size depends on data and has no bound, so its buffer cannot be placed"


class LoweringError(Exception):
    """Base of this package's errors."""


class BindingsError(LoweringError):
    """MLIR's Python bindings cannot be used."""


class Unsupported(LoweringError):
    """Raised by a rule or a primitive that cannot give its node's results."""


class Overflow(Unsupported):
    """A 64-bit integer may not fit in the 32 bits that the dialect has for it."""


class NeedsDouble(Unsupported):
    """The dialect has no double, and float was not allowed in its place."""


class NeedsFloat(Unsupported):
    """The module may have no floats, and integers cannot give this result."""


class Invalid(Unsupported):
    """The node fails for operands of these shapes, in any runtime."""


class ShapesDiffer(Unsupported):
    """Two paths give different shapes, and the dialect's are static."""


class Unbounded(Unsupported):
    """A buffer is to be placed, and nothing bounds its size."""


class BranchesDiffer(Unsupported):
    """An If's results cannot be joined. If ranks are the cause, `ranks` has each branch's."""

    def __init__(self, reason: str, ranks: Sequence[Sequence[int | None]] = ()) -> None:
        super().__init__(reason)
        self.ranks = ranks


class ShapeVaries(Unsupported):
    """A scan output's shape may differ between iterations. The loop has left nothing behind."""


class RunError(LoweringError):
    """A module cannot be compiled, or does not accept these inputs."""


@dataclass(frozen=True)
class Failure:
    """Why one node, or with no node the graph's interface, was not lowered."""

    node: ir.Node | None
    path: str
    reason: str
    has_rule: bool = True
    kind: type[Exception] = Unsupported


class NotLowered(LoweringError):
    """Every failure in one model."""

    def __init__(self, failures: list[Failure]) -> None:
        super().__init__("; ".join(f"{failure.path}: {failure.reason}" for failure in failures))
        self.failures = failures
