"""Reading the TOML files that users write. An error starts with the key that it is about."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

CHOICES_SHOWN = 13
_KINDS = {
    dict: "a table",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "true or false",
}
_T = TypeVar("_T")


class ConfigError(Exception):
    """A mistake in a target file or a memory file."""


def read(path: Path, newest_version: int) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ConfigError("it is not UTF-8 text. Save it as that.") from error
    except (OSError, ValueError, RecursionError) as error:  # Not only TOMLDecodeError.
        raise ConfigError(str(error)) from error
    if (version := typed(table.get("version", 0), int, "version")) > newest_version:
        raise ConfigError(f"version is {version}; upgrade onnx_norm")
    if version < 1:
        raise ConfigError(f"it must start with 'version = {newest_version}'")
    return table


def table_of(given: Any, keys: Collection[str], key: str = "") -> dict[str, Any]:
    """A table with no other keys than these."""
    table: dict[str, Any] = typed(given, dict, key)
    for each in table:
        one_of(each, keys, f"{key}.{each}".lstrip("."), "key")
    return table


def typed(given: Any, kind: type[_T], key: str) -> _T:
    if type(given) is int and given.bit_length() > 63:
        raise ConfigError(f"{key} is too large")
    if type(given) is not kind:
        found = "is missing" if given is None else f"is {given!r}"
        raise ConfigError(f"{key} must be {_KINDS[kind]}, and {found}")
    return given


def one_of(given: Any, choices: Collection[str], key: str, what: str) -> str:
    if isinstance(given, str) and given in choices:
        return given
    if close := difflib.get_close_matches(str(given), choices, n=1):
        hint = f"did you mean '{close[0]}'?"
    else:
        hint = f"expected {', '.join(sorted(choices)[:CHOICES_SHOWN]) or 'none'}"
        if len(choices) > CHOICES_SHOWN:
            hint += f" or one of {len(choices) - CHOICES_SHOWN} more"
    raise ConfigError(f"{key}: there is no {what} {given!r}; {hint}")
