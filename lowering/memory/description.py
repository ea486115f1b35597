"""A device's memories, as a memory file describes them. `docs/memory.md` explains each key."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowering.common import config
from lowering.common.config import ConfigError, one_of, table_of, typed
from lowering.common.schemas import standard_operators

FORMAT_VERSION = 1
TRANSFERS = ("copy", "dma")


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
    # For each output that may be in the place of an input, that input. No file states this.
    in_place: Mapping[str, str] = field(default_factory=dict)


def read(path: Path, functions: Collection[str], value_names: Collection[str]) -> Memory:
    """`functions` are the model's own operator types."""
    table = table_of(config.read(path, FORMAT_VERSION), ("version", "transfer", "spaces", "pins"))
    listed = typed(table.get("spaces"), list, "spaces")
    spaces = tuple(_space(each, f"spaces[{index}]") for index, each in enumerate(listed))
    names = [space.name for space in spaces]
    if not spaces:
        raise ConfigError("spaces must have at least one entry")
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ConfigError(f"spaces[{index}].name: there are two spaces '{name}'")
    pins = table_of(table.get("pins", {}), ("operators", "values"), "pins")
    operators, values = (_pins(pins, kind, names) for kind in ("operators", "values"))
    op_types = {*standard_operators(), *functions}
    for op_type in operators:
        one_of(op_type, op_types, f"pins.operators.{op_type}", "operator")
    for name in values:
        one_of(name, value_names, f"pins.values.{name}", "value")
    transfer = one_of(table.get("transfer", "copy"), TRANSFERS, "transfer", "kind")
    return Memory(spaces, operators, values, transfer == "dma")


def _space(given: Any, key: str) -> Space:
    table = table_of(given, ("name", "capacity", "alignment"), key)
    capacity, alignment = table.get("capacity"), table.get("alignment", Space.alignment)
    if capacity is not None and typed(capacity, int, f"{key}.capacity") < 0:
        raise ConfigError(f"{key}.capacity must be 0 or more bytes, not {capacity}")
    if typed(alignment, int, f"{key}.alignment") < 1 or alignment.bit_count() != 1:
        raise ConfigError(f"{key}.alignment must be a power of two, not {alignment}")
    if alignment > 2**30:
        raise ConfigError(f"{key}.alignment must be at most 2**30, not {alignment}")
    return Space(typed(table.get("name"), str, f"{key}.name"), capacity, alignment)


def _pins(pins: Mapping[str, Any], kind: str, spaces: list[str]) -> dict[str, int]:
    found = {}
    for name, space in typed(pins.get(kind, {}), dict, f"pins.{kind}").items():
        if isinstance(space, dict):
            raise ConfigError(f"pins.{kind}.{name}: put a name with a dot in quotes")
        found[name] = spaces.index(one_of(space, spaces, f"pins.{kind}.{name}", "space"))
    return found
