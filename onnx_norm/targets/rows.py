"""One row of a target file: some types of an operator, and the limits within which they run."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import LOW_PRECISION, STANDARD, type_name
from onnx_norm.targets.patterns import NODE_PATTERNS, Pattern
from onnx_norm.targets.uses import Binding, Use

# By the names that a target file gives them.
TYPES = {type_name(dtype): dtype for dtype in (*STANDARD, *LOW_PRECISION)}
# A kernel that is inexact for large integers is taken to go through double.
DOUBLE_BITS = 53
# The subjects of limits that have no other name.
RANK, CONSTANT, FINITE_ONLY = "rank", "constant", "finite_only"


class Limit(NamedTuple):
    # An attribute's or an operand's name, a pattern, RANK or CONSTANT.
    subject: str
    # To follow "runs it only".
    text: str


@dataclass(frozen=True)
class Row:
    """From opset `since` on, any combination of these types. A variable not named is free."""

    since: int
    types: Mapping[str, frozenset[DataType]]
    # The forms in which it runs.
    attributes: Mapping[str, tuple[float | str, ...]] = field(default_factory=dict)
    min_rank: int | None = None
    max_rank: int | None = None
    without: tuple[str, ...] = ()
    constant: tuple[str, ...] = ()
    scalar: tuple[str, ...] = ()
    avoid: tuple[Pattern, ...] = ()
    # How well it runs.
    exact_bits: int | None = None
    computed_as: DataType | None = None
    finite_only: bool = False
    fallback: str = ""
    # False for a row that is only there to carry a limit.
    is_measured: bool = True

    def admits(self, binding: Binding) -> bool:
        return all(dtype in self.types.get(name, (dtype,)) for name, dtype in binding.items())

    @functools.cached_property
    def limits_form(self) -> bool:
        listed = self.attributes or self.without or self.constant or self.scalar or self.avoid
        return bool(listed) or self.min_rank is not None or self.max_rank is not None

    def limits_on(self, use: Use) -> Iterator[Limit]:
        """The limits, other than of types, that this use is past."""
        for name, values in self.attributes.items():
            if not _is_among(use.attributes.get(name, ()), values):
                yield Limit(name, f"with {name} = {' or '.join(map(repr, values))}")
        if self.min_rank is not None and (use.rank is None or use.rank < self.min_rank):
            yield Limit(RANK, f"from rank {self.min_rank}")
        if self.max_rank is not None and (use.rank is None or use.rank > self.max_rank):
            yield Limit(RANK, f"up to rank {self.max_rank}")
        yield from (Limit(n, f"without '{n}'") for n in self.without if n in use.present)
        for name in self.constant:
            if name in use.computed:
                yield Limit(CONSTANT, f"with a constant '{name}'")
        yield from (Limit(n, f"with a scalar '{n}'") for n in self.scalar if n in use.vectors)
        for pattern in self.avoid:
            if pattern not in use.guarded and use.shows(pattern):
                yield Limit(pattern, NODE_PATTERNS[pattern].limit)


def _is_among(given: Any, values: Collection[float | str]) -> bool:
    """For a list, every element. ONNX stores a float attribute in 32 bits."""
    allowed = [float(np.float32(x)) if isinstance(x, float) else x for x in values]
    return all(x in allowed for x in (given if isinstance(given, tuple | list) else [given]))


def limited(
    rows: Sequence[Row] | None, types: Collection[DataType] | None = None, **limits: Any
) -> list[Row]:
    """The rows with more limits: all of them, or wherever the variable T is one of `types`."""
    if rows is None or (rows and min(row.since for row in rows) > 1):
        rows = [Row(1, {}, is_measured=False), *(rows or ())]
    if types is None:
        return [with_limits(row, limits) for row in rows]
    return [part for row in rows for part in _split(row, frozenset(types), limits)]


def with_limits(row: Row, limits: Mapping[str, Any]) -> Row:
    """Lists and tables are added to those that the row has."""

    def merged(old: Any, new: Any) -> Any:
        if isinstance(old, tuple):
            return tuple(dict.fromkeys((*old, *new)))
        return {**old, **new} if isinstance(old, Mapping) else new

    return replace(row, **{key: merged(getattr(row, key), new) for key, new in limits.items()})


def _split(row: Row, types: frozenset[DataType], limits: dict[str, Any]) -> Iterator[Row]:
    listed = row.types.get("T", frozenset(STANDARD))
    if listed.isdisjoint(types):
        yield row
        return
    if others := listed - types:
        yield replace(row, types={**row.types, "T": others})
    yield with_limits(replace(row, types={**row.types, "T": listed & types}), limits)
