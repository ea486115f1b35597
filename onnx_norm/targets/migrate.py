"""Bringing a target file of an earlier version to the newest, the only one that is read."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from lowering.common.config import one_of, table_of, typed
from lowering.common.schemas import history
from onnx_norm.targets.patterns import Pattern
from onnx_norm.targets.rows import DOUBLE_BITS, TYPES

_KEYS_OF_VERSION_1 = (
    *("version", "name", "measured_on", "opsets", "max_ir_version", "unusable_types", "avoid"),
    *("casts", "operators", "inexact"),
)
# Version 1 named these in `avoid`, though each is a limit on one operator.
_FORMS: dict[str, tuple[str, dict[str, Any]]] = {
    "nonzero-above-rank-1": ("NonZero", {"min_rank": 1, "max_rank": 1}),
    "general-scatter-nd": ("ScatterND", {"avoid": [Pattern.GENERAL_SCATTER_ND.value]}),
}
# Version 1 implied that a scatter does not reduce in these types.
_PLAIN_SCATTER = {"T": ["bool", "float16", "bfloat16"], "attributes": {"reduction": ["none"]}}


def migrate(table: dict[str, Any]) -> dict[str, Any]:
    """Returns the table of version 2 that means the same as this file's."""
    if table["version"] != 1:
        return table
    table = dict(table_of(table, _KEYS_OF_VERSION_1))
    # Limits by hand leave an operator that has no rows unmeasured, as version 1 did.
    limits = defaultdict[str, list[dict[str, Any]]](list)
    for op_type in ("ScatterElements", "ScatterND"):
        if op_type in typed(table.get("operators", {}), dict, "operators"):
            limits[op_type].append(_PLAIN_SCATTER)
    for op_type, names in typed(table.pop("inexact", {}), dict, "inexact").items():
        one_of(op_type, history(), "inexact", "operator")
        key = f"inexact.{op_type}"
        types = [one_of(name, TYPES, key, "type") for name in typed(names, list, key)]
        limits[op_type].append({"T": types, "exact_bits": DOUBLE_BITS})
    avoid = typed(table.get("avoid", []), list, "avoid")
    for name, (op_type, limit) in _FORMS.items():
        if name in avoid:
            limits[op_type].append(limit)
    return table | {
        "version": 2,
        "reference": True,
        "avoid": [name for name in avoid if str(name) not in _FORMS],
        "by_hand": {"limits": dict(limits)},
    }
