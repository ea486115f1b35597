"""What one consumer runs."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import onnx
from onnx_ir import DataType

from lowering.common.dtypes import STANDARD

LAST_OPSET = onnx.defs.onnx_opset_version()

# A node's types, by the type variables of its schema.
Binding: TypeAlias = Mapping[str, DataType]


class Pattern(enum.StrEnum):
    """Constructs that a consumer lacks or gets wrong, and that we can rewrite."""

    INT64 = "int64"
    LOCAL_FUNCTIONS = "local-functions"
    NONZERO_ABOVE_RANK_1 = "nonzero-above-rank-1"
    GENERAL_SCATTER_ND = "general-scatter-nd"


@dataclass(frozen=True)
class Use:
    """One use of an operator, as far as a target's limits ask about it."""

    op_type: str
    opset: int
    types: Binding
    # With the schema's defaults.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # The highest of the operands' ranks. None if one is not known.
    rank: int | None = 0


@dataclass(frozen=True)
class Row:
    """From opset `since` on, any combination of these types. A variable not named is free."""

    since: int
    types: Mapping[str, frozenset[DataType]]
    attributes: Mapping[str, tuple[int | str, ...]] = field(default_factory=dict)
    max_rank: int | None = None
    # Integers that need more bits than this may be rounded or saturated.
    exact_bits: int | None = None
    # False for a row that is only there to carry a limit.
    is_measured: bool = True

    def admits(self, binding: Binding) -> bool:
        return all(dtype in self.types.get(name, (dtype,)) for name, dtype in binding.items())

    def limit_on(self, use: Use) -> str:
        """The limit, other than of types, that this use is past. Empty if there is none."""
        for name, values in self.attributes.items():
            given = use.attributes.get(name, ())
            if any(each not in values for each in (given if isinstance(given, tuple) else [given])):
                return f"with {name} = {' or '.join(map(repr, values))}"
        if self.max_rank is not None and (use.rank is None or use.rank > self.max_rank):
            return f"up to rank {self.max_rank}"
        return ""


class Verdict(NamedTuple):
    runs: bool
    # If it runs these types but not this use of them: the limit, to follow "runs it only".
    limit: str = ""
    exact_bits: int | None = None


@dataclass(frozen=True, eq=False)
class Target:
    """The contents of a target file; `docs/targets.md` explains each field."""

    name: str
    measured_on: str = ""
    opsets: tuple[int, int] = (1, LAST_OPSET)
    max_ir_version: int = onnx.IR_VERSION
    unusable_types: frozenset[DataType] = frozenset()
    avoid: frozenset[Pattern] = frozenset()
    casts: Mapping[DataType, frozenset[DataType]] = field(default_factory=dict)
    operators: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    # The domains that it takes, beside the default one. None stands for all.
    domains: frozenset[str] | None = None

    def is_measured(self, op_type: str, opset: int) -> bool:
        rows = self.rows(op_type, opset)
        return rows is not None and all(row.is_measured for row in rows)

    def rows(self, op_type: str, opset: int) -> Sequence[Row] | None:
        """The rows in force at `opset`, or None if the operator has none there."""
        rows = self.operators.get(op_type)
        if not rows:
            return rows
        since = max((row.since for row in rows if row.since <= opset), default=None)
        return None if since is None else [row for row in rows if row.since == since]

    def check(self, use: Use) -> Verdict:
        """Whether nothing speaks against this use. Only the standard types are measured."""
        if not self.unusable_types.isdisjoint(use.types.values()):
            return Verdict(False)
        rows = self.rows(use.op_type, use.opset)
        if rows is None or any(dtype not in STANDARD for dtype in use.types.values()):
            return Verdict(True)
        typed = [row for row in rows if row.admits(use.types)]
        if fitting := [row for row in typed if not row.limit_on(use)]:
            bits = [row.exact_bits for row in fitting if row.exact_bits is not None]
            return Verdict(True, exact_bits=max(bits) if len(bits) == len(fitting) else None)
        return Verdict(False, typed[0].limit_on(use) if typed else "")

    def has_kernel(self, op_type: str, opset: int, binding: Binding) -> bool:
        """Whether it runs some use of the operator in these types."""
        return self.check(Use(op_type, opset, binding)).runs

    def can_cast(self, source: DataType, result: DataType) -> bool:
        if source in self.unusable_types or result in self.unusable_types:
            return False
        return result not in STANDARD or result in self.casts.get(source, STANDARD)
