"""Compiled code as plain data, which can outlive the process that made it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lowering.codegen.machine import Machine
from lowering.common.ports import Port

if TYPE_CHECKING:
    from lowering.common.dtypes import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Image:
    """All that `native_code.py` or `iree_code.py` needs. Arrays are bytes, aligned to 64."""

    engine: str
    machine: Machine
    # An object file, or IREE's program.
    code: Array = field(repr=False)
    entry: str
    inputs: list[Port]
    outputs: list[Port]
    # What an object file refers to, by symbol, and what its results from 1 on mean.
    weights: Mapping[str, Array] = field(default_factory=dict, repr=False)
    failures: Sequence[str] = ()
    iree_version: str = ""
    # The model's inputs and outputs, if the code has narrower types for them.
    wide_ports: tuple[list[Port], list[Port]] | None = None
