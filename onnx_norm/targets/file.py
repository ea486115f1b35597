"""Target files, which are TOML."""

from __future__ import annotations

import difflib
import functools
import json
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import onnx
from onnx_ir import DataType

from onnx_norm.errors import InputError
from onnx_norm.targets.target import LAST_OPSET, Form, Row, Target
from onnx_norm.types.elements import ORDINARY, type_name

FORMAT_VERSION = 1
_FOLDER = Path(__file__).parent
_TYPES = {type_name(dtype): dtype for dtype in ORDINARY}
_KEYS = (
    *("version", "name", "measured_on", "opsets", "max_ir_version", "unusable_types", "avoid"),
    *("casts", "operators", "inexact"),
)
_KINDS = {dict: "a table", list: "a list", str: "a string", int: "an integer"}
_T = TypeVar("_T")


class _Mistake(Exception):
    pass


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
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.stem)
    except UnicodeDecodeError as error:
        raise InputError(f"target file {path} is not UTF-8 text. Save it as that.") from error
    except (OSError, tomllib.TOMLDecodeError, RecursionError, _Mistake) as error:
        raise InputError(f"target file {path}: {error}") from error


def _parse(table: dict[str, Any], name: str) -> Target:
    for key in table:
        _choice(key, _KEYS, "key")
    version = table.get("version")
    if version != FORMAT_VERSION:
        newer = isinstance(version, int) and version > FORMAT_VERSION
        raise _Mistake(
            f"its version is {version}; upgrade onnx_norm"
            if newer
            else f"it must start with 'version = {FORMAT_VERSION}'"
        )
    opsets = [_typed(n, int, "opsets") for n in _field(table, "opsets", [1, LAST_OPSET])]
    if len(opsets) != 2 or not 1 <= opsets[0] <= opsets[1]:
        raise _Mistake("opsets must be [first, last]")
    forms = [form.value for form in Form]
    return Target(
        name=_field(table, "name", name),
        measured_on=_field(table, "measured_on", ""),
        opsets=(opsets[0], min(opsets[1], LAST_OPSET)),
        max_ir_version=_field(table, "max_ir_version", onnx.IR_VERSION),
        unusable_types=_types(table.get("unusable_types", []), "unusable_types"),
        avoid=frozenset(
            Form(_choice(f, forms, "form in avoid")) for f in _field(table, "avoid", list[Any]())
        ),
        casts={
            _TYPES[_choice(source, _TYPES, "type in casts")]: _types(results, f"casts.{source}")
            for source, results in _field(table, "casts", dict[str, Any]()).items()
        },
        operators={
            op_type: [_row(row, op_type) for row in _typed(rows, list, f"operators.{op_type}")]
            for op_type, rows in _by_operator(table, "operators")
        },
        inexact={
            op: _types(types, f"inexact.{op}") for op, types in _by_operator(table, "inexact")
        },
    )


def _by_operator(table: dict[str, Any], key: str) -> Iterable[tuple[str, Any]]:
    for op_type, entry in _field(table, key, dict[str, Any]()).items():
        yield _choice(op_type, _variables(), f"operator in {key}"), entry


def _row(row: Any, op_type: str) -> Row:
    where = f"operators.{op_type}"
    lists = dict(_typed(row, dict, f"each row of {where}"))
    since = _typed(lists.pop("since", 1), int, f"{where}.since")
    for name in lists:
        _choice(name, _variables()[op_type], f"type variable in {where}")
    return Row(since, {name: _types(types, f"{where}.{name}") for name, types in lists.items()})


@functools.cache
def _variables() -> Mapping[str, set[str]]:
    """Each operator's type variables, in any opset."""
    found: dict[str, set[str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            names = (constraint.type_param_str for constraint in schema.type_constraints)
            found.setdefault(schema.name, set()).update(names)
    return found


def _types(names: Any, where: str) -> frozenset[DataType]:
    listed = _typed(names, list, where)
    return frozenset(_TYPES[_choice(name, _TYPES, f"type in {where}")] for name in listed)


def _field(table: dict[str, Any], key: str, default: _T) -> _T:
    return _typed(table.get(key, default), type(default), key)


def _typed(given: Any, kind: type[_T], where: str) -> _T:
    if type(given) is not kind:
        raise _Mistake(f"{where} must be {_KINDS[kind]}, not {given!r}")
    return given


def _choice(given: Any, choices: Collection[str], what: str) -> str:
    if isinstance(given, str) and given in choices:
        return given
    close = difflib.get_close_matches(str(given), choices, n=1)
    hint = f"did you mean '{close[0]}'?" if close else f"expected {', '.join(sorted(choices)[:13])}"
    raise _Mistake(f"unknown {what}: {given!r}; {hint}")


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
        "\n[casts]",
        *(f"{type_name(t)} = {_list(target.casts[t])}" for t in ORDINARY if t in target.casts),
        "\n[inexact]",
        *(f"{op_type} = {_list(types)}" for op_type, types in sorted(target.inexact.items())),
        "\n[operators]",
    ]
    for op_type, rows in sorted(target.operators.items()):
        texts = [_row_text(row) for row in rows]
        listed = "".join(f"\n    {text}," for text in texts) + "\n" if texts[1:] else "".join(texts)
        lines.append(f"{op_type} = [{listed}]")
    return "\n".join(lines) + "\n"


def _row_text(row: Row) -> str:
    fields = [f"since = {row.since}"] * (row.since > 1)
    fields += (f"{name} = {_list(types)}" for name, types in row.types.items())
    return f"{{ {', '.join(fields)} }}"


def _list(types: Collection[DataType]) -> str:
    return json.dumps([type_name(dtype) for dtype in ORDINARY if dtype in types])
