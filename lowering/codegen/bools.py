"""Bools in memory as bytes, because LLVM vectorizes no load or store of a single bit."""

from __future__ import annotations

import re

_LOAD = re.compile(r"(?m)^ +(?P<bit>%\S+) = load i1,(?P<place>.*)")
_STORE = re.compile(r"(?m)^ +store i1 (?P<bit>[^,]+),(?P<place>.*)")


def as_bytes(text: str) -> str:
    """Returns the same LLVM IR, in which true is stored as 1, and any byte but 0 loads as true."""
    return _STORE.sub(_store, _LOAD.sub(_load, text))


def _load(found: re.Match[str]) -> str:
    byte = f"%loaded{found.start()}"
    return f"  {byte} = load i8,{found['place']}\n  {found['bit']} = icmp ne i8 {byte}, 0"


def _store(found: re.Match[str]) -> str:
    byte = f"%stored{found.start()}"
    return f"  {byte} = zext i1 {found['bit']} to i8\n  store i8 {byte},{found['place']}"
