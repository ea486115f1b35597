"""Adding a limit to the rows of an operator that already has some, or none."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from onnx_ir import DataType

from lowering.common.dtypes import STANDARD
from onnx_norm.targets.target import Row

# A kernel that is inexact for large integers is taken to go through double.
DOUBLE_BITS = 53


def limited(rows: Sequence[Row] | None, types: Collection[DataType], **limit: Any) -> list[Row]:
    """The rows, with these fields of `Row` set wherever the variable T is one of `types`."""
    if rows is None or (rows and min(row.since for row in rows) > 1):
        rows = [Row(1, {}, is_measured=False), *(rows or ())]
    return [part for row in rows for part in _split(row, frozenset(types), limit)]


def _split(row: Row, types: frozenset[DataType], limit: dict[str, Any]) -> Iterator[Row]:
    listed = row.types.get("T", frozenset(STANDARD))
    if listed.isdisjoint(types):
        yield row
        return
    if others := listed - types:
        yield replace(row, types={**row.types, "T": others})
    yield replace(row, types={**row.types, "T": listed & types}, **limit)
