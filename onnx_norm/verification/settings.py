"""What the user can choose about a verification."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The keywords of `verify`."""

    seed: int = 0
    engine: str | None = None
    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None
    # With this name for them, the given answers are the only baseline.
    answers_from: str = ""
