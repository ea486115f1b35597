"""The machine that code is generated for."""

from __future__ import annotations

from typing import NamedTuple


class Machine(NamedTuple):
    """In LLVM's words, such as `x86_64-unknown-linux-gnu`, `haswell` and `+avx2,-avx512f`."""

    triple: str
    processor: str
    features: str
