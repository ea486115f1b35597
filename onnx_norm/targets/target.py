"""What one consumer runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import onnx
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import STANDARD
from onnx_norm.analysis.facts import Facts
from onnx_norm.targets.guards import guards_of
from onnx_norm.targets.patterns import Pattern
from onnx_norm.targets.rows import FINITE_ONLY, Limit, Row
from onnx_norm.targets.uses import Binding, Use, binding, detailed_use
from onnx_norm.types.elements import holds
from onnx_norm.types.signature import TypeSignature

LAST_OPSET = onnx.defs.onnx_opset_version()
_UNLIMITED = Row(1, {})


class Verdict(NamedTuple):
    runs: bool
    # If it runs these types but not this use of them.
    limits: tuple[Limit, ...] = ()
    # The best of the rows that admit it.
    row: Row = _UNLIMITED


@dataclass(frozen=True, eq=False)
class Target:
    """The contents of a target file; `docs/target-files.md` explains each field."""

    name: str
    measured_on: str = ""
    consumer: str = ""
    is_reference: bool = False
    opsets: tuple[int, int] = (1, LAST_OPSET)
    max_ir_version: int = onnx.IR_VERSION
    other_types: frozenset[DataType] = frozenset()
    unusable_types: frozenset[DataType] = frozenset()
    held_as: Mapping[DataType, DataType] = field(default_factory=dict)
    avoid: frozenset[Pattern] = frozenset()
    # The domains that it takes, beside the default one. None stands for all.
    domains: frozenset[str] | None = None
    unlisted_fail: bool = False
    casts: Mapping[DataType, frozenset[DataType]] = field(default_factory=dict)
    operators: Mapping[str, Sequence[Row]] = field(default_factory=dict)

    @functools.cached_property
    def measured_types(self) -> frozenset[DataType]:
        return self.other_types.union(STANDARD)

    @property
    def has_limits(self) -> bool:
        listed = self.operators or self.casts or self.unusable_types or self.held_as
        return bool(listed) or self.unlisted_fail

    def is_measured(self, op_type: str, opset: int) -> bool:
        rows = self.rows(op_type, opset)
        return rows is not None and all(row.is_measured for row in rows)

    def rows(self, op_type: str, opset: int) -> Sequence[Row] | None:
        """The rows in force at `opset`, or None if the file is silent on the operator there."""
        rows = self.operators.get(op_type)
        if rows is not None and not rows:
            return rows
        since = max((row.since for row in rows or () if row.since <= opset), default=None)
        if rows is None or since is None:
            return [] if self.unlisted_fail and op_type not in ("Cast", "Constant") else None
        return [row for row in rows if row.since == since]

    def use_of(self, node: ir.Node, signature: TypeSignature, opset: int, facts: Facts) -> Use:
        """Shapes are slow to derive, so it has only the types unless a row asks for more."""
        if any(row.limits_form for row in self.operators.get(node.op_type, ())):
            return detailed_use(node, signature, opset, facts)
        return Use(node.op_type, opset, binding(node, signature), guarded=guards_of(node))

    def check(self, use: Use) -> Verdict:
        """Whether nothing speaks against this use."""
        if not self.unusable_types.isdisjoint(use.types.values()):
            return Verdict(False)
        rows = self.rows(use.op_type, use.opset)
        if rows is None or not self.measured_types.issuperset(use.types.values()):
            return Verdict(True)
        typed = [(row, tuple(row.limits_on(use))) for row in rows if row.admits(use.types)]
        if fitting := [row for row, limits in typed if not limits]:
            best = min(fitting, key=_drawbacks)
            is_guarded = FINITE_ONLY in use.guarded
            return Verdict(True, row=replace(best, finite_only=False) if is_guarded else best)
        return Verdict(False, min((limits for _, limits in typed), key=len, default=()))

    def has_kernel(self, op_type: str, opset: int, types: Binding) -> bool:
        """Whether it runs some use of the operator in these types, and at their full width."""
        if not self.unusable_types.isdisjoint(types.values()):
            return False
        if any(self.held_narrower(dtype) for dtype in types.values()):
            return False
        rows = self.rows(op_type, opset)
        if rows is None or not self.measured_types.issuperset(types.values()):
            return True
        return any(row.admits(types) and row.computed_as is None for row in rows)

    def can_cast(self, source: DataType, result: DataType) -> bool:
        if source in self.unusable_types or result in self.unusable_types:
            return False
        measured = self.measured_types
        return result not in measured or result in self.casts.get(source, measured)

    def held_narrower(self, dtype: DataType | None) -> DataType | None:
        """The type in which the consumer keeps this one, if that loses values."""
        held = None if dtype is None else self.held_as.get(dtype)
        return None if dtype is None or held is None or holds(held, dtype) else held

    def held_wider(self, dtype: DataType | None) -> DataType | None:
        """The same, if it loses none. Then nothing wraps or rounds to this type."""
        return None if dtype is None or self.held_narrower(dtype) else self.held_as.get(dtype)


def _drawbacks(row: Row) -> tuple[bool, bool, float, bool]:
    inexactness = -(row.exact_bits or math.inf)
    return bool(row.fallback), row.computed_as is not None, inexactness, row.finite_only
