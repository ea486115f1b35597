"""What one consumer runs."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx
from onnx_ir import DataType

from onnx_norm.types.elements import ORDINARY

FIRST_OPSET = 7
LAST_OPSET = onnx.defs.onnx_opset_version()

# A node's types, by the type variables of its schema.
Binding: TypeAlias = Mapping[str, DataType]


class Form(enum.StrEnum):
    """Constructs that a consumer lacks or gets wrong, and that we can rewrite."""

    INT64 = "int64"
    LOCAL_FUNCTIONS = "local-functions"
    NONZERO_ABOVE_RANK_1 = "nonzero-above-rank-1"
    GENERAL_SCATTER_ND = "general-scatter-nd"


@dataclass(frozen=True)
class Row:
    """From opset `since` on, any combination of these types. A variable not named is free."""

    since: int
    types: Mapping[str, frozenset[DataType]]

    def admits(self, binding: Binding) -> bool:
        return all(dtype in self.types.get(name, (dtype,)) for name, dtype in binding.items())


@dataclass(frozen=True, eq=False)
class Target:
    """The contents of a target file; `docs/targets.md` explains each field."""

    name: str
    measured_on: str = ""
    opsets: tuple[int, int] = (1, LAST_OPSET)
    max_ir_version: int = onnx.IR_VERSION
    unusable_types: frozenset[DataType] = frozenset()
    avoid: frozenset[Form] = frozenset()
    casts: Mapping[DataType, frozenset[DataType]] = field(default_factory=dict)
    operators: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    inexact: Mapping[str, frozenset[DataType]] = field(default_factory=dict)

    def rows(self, op_type: str, opset: int) -> Sequence[Row] | None:
        """The rows in force at `opset`, or None if the operator was not measured there."""
        rows = self.operators.get(op_type)
        if not rows:
            return rows
        since = max((row.since for row in rows if row.since <= opset), default=None)
        return None if since is None else [row for row in rows if row.since == since]

    def runs(self, op_type: str, opset: int, binding: Binding) -> bool:
        """Whether nothing speaks against these types. Only the ordinary ones are measured."""
        if not self.unusable_types.isdisjoint(binding.values()):
            return False
        rows = self.rows(op_type, opset)
        if rows is None or any(dtype not in ORDINARY for dtype in binding.values()):
            return True
        return any(row.admits(binding) for row in rows)

    def can_cast(self, source: DataType, result: DataType) -> bool:
        if source in self.unusable_types or result in self.unusable_types:
            return False
        return result not in ORDINARY or result in self.casts.get(source, ORDINARY)
