"""Target files, which are TOML."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import onnx
from onnx_ir import DataType

from lowering.common import config
from lowering.common.config import ConfigError, one_of, table_of, typed
from lowering.common.dtypes import BOOL, FLOATS_16, STANDARD, type_name
from lowering.common.schemas import history
from onnx_norm.errors import InputError
from onnx_norm.targets.limits import DOUBLE_BITS, limited
from onnx_norm.targets.target import LAST_OPSET, Pattern, Row, Target

FORMAT_VERSION = 2
_FOLDER = Path(__file__).parent
_TYPES = {type_name(dtype): dtype for dtype in STANDARD}
_KEYS = (
    *("version", "name", "measured_on", "opsets", "max_ir_version", "unusable_types", "avoid"),
    *("casts", "operators"),
)
_KEYS_OF_VERSION = {1: (*_KEYS, "inexact"), 2: (*_KEYS, "domains")}
_NUMBERS = ("max_rank", "exact_bits")
_T = TypeVar("_T")


def load_target(target: str | os.PathLike[str]) -> Target:
    """A built-in target by its name, or any other by its path."""
    if not isinstance(target, str | os.PathLike):
        raise InputError(f"target must be a name or a path, not {type(target).__name__}")
    built_in = sorted(path.stem for path in _FOLDER.glob("*.toml"))
    if target in built_in:
        return _built_in(target)
    if not Path(target).is_file():
        raise InputError(f"target '{target}' is neither a file nor one of {', '.join(built_in)}")
    return _read(Path(target))


@functools.cache
def _built_in(name: str) -> Target:
    return _read(_FOLDER / f"{name}.toml")


def _read(path: Path) -> Target:
    try:
        return _parse(config.read(path, FORMAT_VERSION), path.stem)
    except ConfigError as error:
        raise InputError(f"target file {path}: {error}") from error


def _parse(table: dict[str, Any], name: str) -> Target:
    table_of(table, _KEYS_OF_VERSION[table["version"]])
    opsets = [typed(n, int, "opsets") for n in _field(table, "opsets", [1, LAST_OPSET])]
    if len(opsets) != 2 or not 1 <= opsets[0] <= opsets[1]:
        raise ConfigError("opsets must be [first, last]")
    operators = {
        op_type: [_row(row, op_type) for row in typed(rows, list, f"operators.{op_type}")]
        for op_type, rows in _by_operator(table, "operators")
    }
    if table["version"] == 1:
        _add_limits_of_version_1(table, operators)
    patterns = [pattern.value for pattern in Pattern]
    domains = (typed(each, str, "each of domains") for each in _field(table, "domains", [""]))
    return Target(
        name=_field(table, "name", name),
        measured_on=_field(table, "measured_on", ""),
        opsets=(opsets[0], min(opsets[1], LAST_OPSET)),
        max_ir_version=_field(table, "max_ir_version", onnx.IR_VERSION),
        unusable_types=_types(table.get("unusable_types", []), "unusable_types"),
        avoid=frozenset(
            Pattern(one_of(each, patterns, "avoid", "pattern"))
            for each in _field(table, "avoid", list[Any]())
        ),
        casts={
            _TYPES[one_of(source, _TYPES, "casts", "type")]: _types(results, f"casts.{source}")
            for source, results in _field(table, "casts", dict[str, Any]()).items()
        },
        operators=operators,
        domains=frozenset(domains) if "domains" in table else None,
    )


def _add_limits_of_version_1(table: dict[str, Any], operators: dict[str, list[Row]]) -> None:
    """It had a table of inexact kernels, and implied that a scatter reduces in few types."""
    for op_type in operators.keys() & {"ScatterElements", "ScatterND"}:
        plain = {"reduction": ("none",)}
        operators[op_type] = limited(operators[op_type], (BOOL, *FLOATS_16), attributes=plain)
    for op_type, names in _by_operator(table, "inexact"):
        types = _types(names, f"inexact.{op_type}")
        operators[op_type] = limited(operators.get(op_type), types, exact_bits=DOUBLE_BITS)


def _by_operator(table: dict[str, Any], key: str) -> Iterable[tuple[str, Any]]:
    for op_type, entry in _field(table, key, dict[str, Any]()).items():
        yield one_of(op_type, history(), key, "operator"), entry


def _row(given: Any, op_type: str) -> Row:
    where, schemas = f"operators.{op_type}", history()[op_type]
    row = dict(typed(given, dict, f"each row of {where}"))
    since = typed(row.pop("since", 1), int, f"{where}.since")
    numbers = {key: typed(row.pop(key), int, f"{where}.{key}") for key in _NUMBERS if key in row}
    names = {name for schema in schemas for name in schema.attributes}
    attributes = table_of(row.pop("attributes", {}), names, f"{where}.attributes")
    variables = {each.type_param_str for schema in schemas for each in schema.type_constraints}
    for name in row:
        one_of(name, {*variables, *_NUMBERS, "attributes", "since"}, where, "type variable or key")
    return Row(
        since,
        {name: _types(types, f"{where}.{name}") for name, types in row.items()},
        {name: _values(x, f"{where}.attributes.{name}") for name, x in attributes.items()},
        max_rank=numbers.get("max_rank"),
        exact_bits=numbers.get("exact_bits"),
    )


def _types(names: Any, key: str) -> frozenset[DataType]:
    return frozenset(_TYPES[one_of(name, _TYPES, key, "type")] for name in typed(names, list, key))


def _values(given: Any, key: str) -> tuple[int | str, ...]:
    if not typed(given, list, key) or any(type(value) not in (int, str) for value in given):
        raise ConfigError(f"{key} must list integers or strings, and is {given!r}")
    return tuple(given)


def _field(table: dict[str, Any], key: str, default: _T) -> _T:
    return typed(table.get(key, default), type(default), key)


def as_toml(target: Target) -> str:
    """The text of a file that reads back as `target`."""
    lines = [
        f"version = {FORMAT_VERSION}",
        f"name = {json.dumps(target.name, ensure_ascii=False)}",
        f"measured_on = {json.dumps(target.measured_on, ensure_ascii=False)}",
        f"opsets = {list(target.opsets)}",
        f"max_ir_version = {target.max_ir_version}",
        f"unusable_types = {_list(target.unusable_types)}",
        f"avoid = {json.dumps(sorted(target.avoid))}",
    ]
    if target.domains is not None:
        lines.append(f"domains = {json.dumps(sorted(target.domains))}")
    lines += [
        "\n[casts]",
        *(f"{type_name(t)} = {_list(target.casts[t])}" for t in STANDARD if t in target.casts),
        "\n[operators]",
    ]
    for op_type, rows in sorted(target.operators.items()):
        texts = [_row_text(row) for row in rows]
        listed = "".join(f"\n    {text}," for text in texts) + "\n" if texts[1:] else "".join(texts)
        lines.append(f"{op_type} = [{listed}]")
    return "\n".join(lines) + "\n"


def _row_text(row: Row) -> str:
    fields = [f"since = {row.since}"] if row.since > 1 else []
    fields += (f"{name} = {_list(types)}" for name, types in row.types.items())
    if row.attributes:
        listed = (f"{name} = {json.dumps(values)}" for name, values in row.attributes.items())
        fields.append(f"attributes = {{ {', '.join(listed)} }}")
    fields += (f"{key} = {n}" for key in _NUMBERS if (n := getattr(row, key)) is not None)
    return f"{{ {', '.join(fields)} }}"


def _list(types: Collection[DataType]) -> str:
    return json.dumps([type_name(dtype) for dtype in STANDARD if dtype in types])
