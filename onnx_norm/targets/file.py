"""Reading target files, which are TOML."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import onnx
from onnx_ir import DataType

from lowering.common import config
from lowering.common.config import ConfigError, one_of, table_of, typed
from lowering.common.dtypes import (
    FLOATS,
    INTEGERS,
)
from lowering.common.schemas import history
from onnx_norm.choices import CONSUMER_NAMES
from onnx_norm.errors import InputError
from onnx_norm.targets.migrate import migrate
from onnx_norm.targets.patterns import NODE_PATTERNS, Pattern
from onnx_norm.targets.rows import TYPES, Row, limited
from onnx_norm.targets.target import LAST_OPSET, Target

FORMAT_VERSION = 2
_FOLDER = Path(__file__).parent
_KEYS = (
    *("name", "measured_on", "consumer", "reference", "opsets", "max_ir_version", "other_types"),
    *("unusable_types", "held_as", "avoid", "domains", "unlisted", "casts", "operators"),
)
_MODEL_PATTERNS = (
    Pattern.DEQUANTIZED_PRODUCTS,
    Pattern.EMPTY_BROADCASTS,
    Pattern.EMPTY_RESHAPES,
    Pattern.EMPTY_WEIGHTS,
    Pattern.INT64,
    Pattern.LISTED_BITS,
    Pattern.LOCAL_FUNCTIONS,
    Pattern.NESTED_SHAPES,
    Pattern.TRAILING_GAPS,
    Pattern.SHARED_NAMES,
    Pattern.SHARED_OUTPUTS,
    Pattern.SHARED_CONSTANTS,
)
_LIMITS = (
    *("attributes", "min_rank", "max_rank", "without", "constant", "scalar", "avoid"),
    *("exact_bits", "computed_as", "finite_only", "fallback"),
)
_MOST_BITS_OR_RANK = 128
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


def parts_of(path: Path) -> tuple[Target, Target]:
    """What a file says without its `by_hand` section, and what that section says alone."""
    return _read(path, _KEYS), _read(path, ("by_hand",))


def _read(path: Path, only: Collection[str] = ()) -> Target:
    try:
        table = migrate(config.read(path, FORMAT_VERSION))
        return _parse({key: table[key] for key in table if key in only or not only}, path.stem)
    except ConfigError as error:
        raise InputError(f"target file {path}: {error}") from error


def _parse(table: dict[str, Any], name: str) -> Target:
    table_of(table, (*_KEYS, "version", "by_hand"))
    table = _with_hand_edits(table)
    opsets = [typed(n, int, "opsets") for n in _field(table, "opsets", [1, LAST_OPSET])]
    if len(opsets) != 2 or not 1 <= opsets[0] <= opsets[1]:
        raise ConfigError("opsets must be [first, last]")
    domains = (typed(each, str, "each of domains") for each in _field(table, "domains", [""]))
    return Target(
        name=_field(table, "name", name),
        measured_on=_field(table, "measured_on", ""),
        consumer=_choice(table, "consumer", CONSUMER_NAMES),
        is_reference=_field(table, "reference", False),
        opsets=(opsets[0], min(opsets[1], LAST_OPSET)),
        max_ir_version=_field(table, "max_ir_version", onnx.IR_VERSION),
        other_types=_types(table.get("other_types", []), "other_types"),
        unusable_types=_types(table.get("unusable_types", []), "unusable_types"),
        held_as={t: _held(t, _type(held, key), key) for t, held, key in _by_type(table, "held_as")},
        avoid=frozenset(map(Pattern, _choices(table, "avoid", _MODEL_PATTERNS, "pattern"))),
        domains=frozenset(domains) if "domains" in table else None,
        unlisted_fail=_choice(table, "unlisted", ("warn", "fail")) == "fail",
        casts={t: _types(results, key) for t, results, key in _by_type(table, "casts")},
        operators=_operators(table),
    )


def _with_hand_edits(table: dict[str, Any]) -> dict[str, Any]:
    """A key of `by_hand` replaces the file's own or, if that is a table, some of its entries."""
    edited = dict(table)
    for key, new in table_of(table.get("by_hand", {}), (*_KEYS, "limits"), "by_hand").items():
        old = table.get(key)
        edited[key] = {**old, **new} if isinstance(old, dict) and isinstance(new, dict) else new
    return edited


def _operators(table: dict[str, Any]) -> dict[str, list[Row]]:
    operators = {
        op_type: [_row(row, op_type) for row in typed(rows, list, f"operators.{op_type}")]
        for op_type, rows in _by_operator(table, "operators")
    }
    for op_type, given in _by_operator(table, "limits"):
        where = f"by_hand.limits.{op_type}"
        for each in given if isinstance(given, list) else [given]:
            limits = _limits(table_of(each, (*_LIMITS, "T"), where), op_type, where)
            types = _types(each["T"], f"{where}.T") if "T" in each else None
            operators[op_type] = limited(operators.get(op_type), types, **limits)
    return operators


def _by_operator(table: dict[str, Any], key: str) -> Iterable[tuple[str, Any]]:
    for op_type, entry in _field(table, key, dict[str, Any]()).items():
        yield one_of(op_type, history(), key, "operator"), entry


def _by_type(table: dict[str, Any], key: str) -> Iterable[tuple[DataType, Any, str]]:
    for name, entry in _field(table, key, dict[str, Any]()).items():
        yield _type(name, key), entry, f"{key}.{name}"


def _row(given: Any, op_type: str) -> Row:
    where, variables = f"operators.{op_type}", _names(op_type, "variables")
    row = typed(given, dict, f"each row of {where}")
    for key in row:
        one_of(key, {*variables, *_LIMITS, "since"}, where, "type variable or key")
    return Row(
        typed(row.get("since", 1), int, f"{where}.since"),
        {name: _types(row[name], f"{where}.{name}") for name in row if name in variables},
        **_limits(row, op_type, where),
    )


def _limits(row: dict[str, Any], op_type: str, where: str) -> dict[str, Any]:
    return {key: _limit(key, row[key], op_type, f"{where}.{key}") for key in _LIMITS if key in row}


def _limit(key: str, given: Any, op_type: str, where: str) -> Any:
    def among(choices: Collection[str], what: str) -> tuple[str, ...]:
        return tuple(one_of(each, choices, where, what) for each in typed(given, list, where))

    match key:
        case "attributes":
            listed = table_of(given, _names(op_type, "attributes"), where)
            return {name: _values(values, f"{where}.{name}") for name, values in listed.items()}
        case "without":
            return among(_names(op_type, "inputs", "outputs", "attributes"), "name")
        case "constant" | "scalar":
            return among(_names(op_type, "inputs"), "operand")
        case "avoid":
            return tuple(map(Pattern, among(NODE_PATTERNS, "pattern")))
        case "computed_as":
            return _type(given, where)
        case "finite_only":
            return typed(given, bool, where)
        case "fallback":
            return one_of(given, ["cpu"], where, "device")
    if not 0 <= typed(given, int, where) <= _MOST_BITS_OR_RANK:
        raise ConfigError(f"{where} must be 0 or more, and at most {_MOST_BITS_OR_RANK}")
    return given


@functools.cache
def _names(op_type: str, *kinds: str) -> frozenset[str]:
    """Those of any of the operator's schemas."""
    names = set[str]()
    for schema in history()[op_type]:
        found = {
            "attributes": list(schema.attributes),
            "inputs": [formal.name for formal in schema.inputs],
            "outputs": [formal.name for formal in schema.outputs],
            "variables": [each.type_param_str for each in schema.type_constraints],
        }
        names.update(name for kind in kinds for name in found[kind])
    return frozenset(names)


def _type(name: Any, key: str) -> DataType:
    return TYPES[one_of(name, TYPES, key, "type")]


def _held(dtype: DataType, held: DataType, key: str) -> DataType:
    is_integer = held in INTEGERS and dtype.is_integer()
    if not (is_integer or (held in FLOATS and dtype.is_floating_point())):
        raise ConfigError(f"{key}: the two types must both be integers, or both floats")
    return held


def _types(names: Any, key: str) -> frozenset[DataType]:
    return frozenset(_type(name, key) for name in typed(names, list, key))


def _values(given: Any, key: str) -> tuple[float | str, ...]:
    if not typed(given, list, key) or any(type(x) not in (int, float, str) for x in given):
        raise ConfigError(f"{key} must list numbers or strings, and is {given!r}")
    return tuple(given)


def _choice(table: dict[str, Any], key: str, choices: Collection[str]) -> str:
    return one_of(table[key], choices, key, "choice") if key in table else ""


def _choices(table: dict[str, Any], key: str, choices: Collection[str], what: str) -> list[str]:
    return [one_of(each, choices, key, what) for each in _field(table, key, list[Any]())]


def _field(table: dict[str, Any], key: str, default: _T) -> _T:
    return typed(table.get(key, default), type(default), key)
