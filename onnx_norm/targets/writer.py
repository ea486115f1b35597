"""Writing target files."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from onnx_ir import DataType

from lowering.common.dtypes import LOW_PRECISION, STANDARD, type_name
from onnx_norm.targets.file import FORMAT_VERSION
from onnx_norm.targets.rows import Row
from onnx_norm.targets.target import Target

_ORDER = (*STANDARD, *LOW_PRECISION)


def as_toml(target: Target) -> str:
    """The text of a file that reads back as `target`."""
    keys: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "name": target.name,
        "measured_on": target.measured_on,
        "consumer": target.consumer,
        "reference": target.is_reference,
        "opsets": target.opsets,
        "max_ir_version": target.max_ir_version,
        "other_types": target.other_types,
        "unusable_types": target.unusable_types,
        "held_as": target.held_as,
        "avoid": sorted(target.avoid),
        "unlisted": "fail" if target.unlisted_fail else "",
    }
    lines = [f"{key} = {_text(value)}" for key, value in keys.items() if value]
    if target.domains is not None:
        lines.append(f"domains = {_text(sorted(target.domains))}")
    lines.append("\n[casts]")
    lines += (f"{type_name(t)} = {_text(target.casts[t])}" for t in _ORDER if t in target.casts)
    lines.append("\n[operators]")
    for op_type, rows in sorted(target.operators.items()):
        texts = [_text(_keys(row)) for row in rows]
        listed = "".join(f"\n    {text}," for text in texts) + "\n" if texts[1:] else "".join(texts)
        lines.append(f"{op_type} = [{listed}]")
    return "\n".join(lines) + "\n"


def _keys(row: Row) -> dict[str, Any]:
    """Those that differ from their defaults."""
    plain = Row(1, row.types)
    names = [each.name for each in dataclasses.fields(row) if each.name != "is_measured"]
    keys = {
        name: getattr(row, name) for name in names if getattr(row, name) != getattr(plain, name)
    }
    since = {"since": keys.pop("since")} if "since" in keys else {}
    return {**since, **row.types, **keys}


def _text(value: Any) -> str:
    if isinstance(value, DataType):
        value = type_name(value)
    elif isinstance(value, frozenset):
        value = [type_name(dtype) for dtype in _ORDER if dtype in value]
    elif isinstance(value, Mapping):
        names = (type_name(key) if isinstance(key, DataType) else key for key in value)
        pairs = (f"{name} = {_text(x)}" for name, x in zip(names, value.values(), strict=True))
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    return json.dumps(value, ensure_ascii=False)
