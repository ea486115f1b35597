"""The choices that a user can make, checked once."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from onnx_norm.choices import CONSENTS, POW_MODES
from onnx_norm.errors import InputError
from onnx_norm.targets.file import load_target
from onnx_norm.targets.target import Target


@dataclass(frozen=True)
class Options:
    """The keywords of `normalize`."""

    target: Target
    pow: str
    allow: frozenset[str]
    dims: Mapping[str, int]

    @classmethod
    def of(
        cls,
        target: str | os.PathLike[str] = "portable",
        pow: str = "ort",
        allow: Iterable[str] = (),
        dims: Mapping[str, int] | None = None,
    ) -> Options:
        consents = frozenset([allow] if isinstance(allow, str) else allow)
        return cls(load_target(target), pow, consents, dict(dims or {}))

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
