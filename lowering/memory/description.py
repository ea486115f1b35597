"""A device's memories, as a memory file describes them. `docs/memory.md` explains each key."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx

from lowering.errors import DescriptionError

FORMAT_VERSION = 1
TRANSFERS = ("copy", "dma")
_KINDS = {dict: "a table", list: "a list of tables", str: "a string", int: "an integer"}
_T = TypeVar("_T")


@dataclass(frozen=True)
class Space:
    name: str
    capacity: int | None = None
    alignment: int = 8


@dataclass(frozen=True)
class Memory:
    """A space goes by its position, which is also its number in MLIR.

    The first has the caller's buffers, the weights, and all that is not pinned.
    """

    spaces: tuple[Space, ...] = (Space("main"),)
    operators: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, int] = field(default_factory=dict)
    uses_dma: bool = False


def parse(text: str, functions: Collection[str] = ()) -> Memory:
    """`functions` are the model's own operator types."""
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # Not all of its errors are a TOMLDecodeError.
        raise DescriptionError(str(error)) from error
    _only(table, ("version", "transfer", "spaces", "pins"), "")
    if (version := _typed(table.get("version", 0), int, "version")) != FORMAT_VERSION:
        is_newer = version > FORMAT_VERSION
        advice = f"is {version}; upgrade onnx_norm" if is_newer else f"must be {FORMAT_VERSION}"
        raise DescriptionError(f"version {advice}")
    listed = _typed(table.get("spaces"), list, "spaces")
    spaces = tuple(_space(each, f"spaces[{index}]") for index, each in enumerate(listed))
    names = [space.name for space in spaces]
    if not spaces:
        raise DescriptionError("spaces must have at least one entry")
    for index, name in enumerate(names):
        if name in names[:index]:
            raise DescriptionError(f"spaces[{index}].name: there are two spaces '{name}'")
    pins = _only(table.get("pins", {}), ("operators", "values"), "pins")
    operators, values = (_pins(pins, kind, names) for kind in ("operators", "values"))
    known = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    for op_type in operators:
        require_one_of(op_type, {*known, *functions}, f"pins.operators.{op_type}", "operator")
    transfer = require_one_of(table.get("transfer", "copy"), TRANSFERS, "transfer", "kind")
    return Memory(spaces, operators, values, transfer == "dma")


def _space(given: Any, key: str) -> Space:
    table = _only(given, ("name", "capacity", "alignment"), key)
    capacity, alignment = table.get("capacity"), table.get("alignment", Space.alignment)
    if capacity is not None and _typed(capacity, int, f"{key}.capacity") < 0:
        raise DescriptionError(f"{key}.capacity must be 0 or more bytes, not {capacity}")
    if _typed(alignment, int, f"{key}.alignment") < 1 or alignment.bit_count() != 1:
        raise DescriptionError(f"{key}.alignment must be a power of two, not {alignment}")
    if alignment > 2**30:
        raise DescriptionError(f"{key}.alignment must be at most 2**30, not {alignment}")
    return Space(_typed(table.get("name"), str, f"{key}.name"), capacity, alignment)


def _pins(pins: Mapping[str, Any], kind: str, spaces: list[str]) -> dict[str, int]:
    found = {}
    for name, space in _typed(pins.get(kind, {}), dict, f"pins.{kind}").items():
        if isinstance(space, dict):
            raise DescriptionError(f"pins.{kind}.{name}: put a name with a dot in quotes")
        found[name] = spaces.index(require_one_of(space, spaces, f"pins.{kind}.{name}", "space"))
    return found


def _only(given: Any, keys: Collection[str], key: str) -> dict[str, Any]:
    table: dict[str, Any] = _typed(given, dict, key)
    for each in table:
        require_one_of(each, keys, f"{key}.{each}".lstrip("."), "key")
    return table


def _typed(given: Any, kind: type[_T], key: str) -> _T:
    if type(given) is int and given.bit_length() > 63:
        raise DescriptionError(f"{key} is too large")
    if type(given) is not kind:
        found = "is missing" if given is None else f"is {given!r}"
        raise DescriptionError(f"{key} must be {_KINDS[kind]}, and {found}")
    return given


def require_one_of(given: Any, choices: Collection[str], key: str, what: str) -> str:
    if isinstance(given, str) and given in choices:
        return given
    close = difflib.get_close_matches(str(given), choices, n=1)
    some = ", ".join(sorted(choices)[:8])
    some += f" or one of {len(choices) - 8} more" * (len(choices) > 8)
    hint = f"did you mean '{close[0]}'?" if close else f"expected {some}"
    raise DescriptionError(f"{key}: there is no {what} {given!r}; {hint}")
