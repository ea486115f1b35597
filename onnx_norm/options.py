"""The choices that a user can make, checked once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from onnx_norm.errors import InputError

POW_MODES = ("ort", "cast-exponent")
CONSENTS = ("precision", "overflow", "interface")


@dataclass(frozen=True)
class Options:
    """The keywords of `normalize`, other than the target."""

    pow: str = "ort"
    allow: frozenset[str] = frozenset()
    dims: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, pow: str, allow: Iterable[str], dims: Mapping[str, int] | None) -> Options:
        return cls(pow, frozenset([allow] if isinstance(allow, str) else allow), dict(dims or {}))

    def __post_init__(self) -> None:
        require_choice("pow", self.pow, POW_MODES)
        for consent in sorted(self.allow):
            require_choice("allow", consent, CONSENTS)
        for name, size in self.dims.items():
            if not hasattr(size, "__index__") or not 0 <= size < 2**63:
                raise InputError(f"dimension '{name}' needs a size of 0 or more, not {size!r}")


def require_choice(keyword: str, given: object, choices: Collection[str]) -> None:
    """Raise unless `given` is one of `choices`."""
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"{keyword} must be one of {', '.join(choices)}; got {given!r}")
