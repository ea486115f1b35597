"""How an option is declared: one dataclass field gives its keyword, its check and its flag.

`--help` reads this, so it imports no onnx.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self

from onnx_norm.errors import InputError


class Kind(NamedTuple):
    """What an option takes."""

    # From the keyword's name and what the caller gave, to the field's value. Raises `InputError`.
    check: Callable[[str, Any], Any]
    # Keywords of `ArgumentParser.add_argument`.
    argument: Mapping[str, Any]
    # What a caller gives to mean nothing.
    empty: Any = None


class Option(NamedTuple):
    kind: Kind
    help: str
    default: Any
    flag: str
    # The back ends that take it, if not all do.
    backends: tuple[str, ...]


def option(
    kind: Kind, help: str, *, default: Any = None, flag: str = "", backends: tuple[str, ...] = ()
) -> Any:
    """Returns a field of an `OptionSet`. By default its flag is its name, with hyphens."""
    declared = Option(kind, help, kind.empty if default is None else default, flag, backends)
    return dataclasses.field(metadata={Option: declared})


@dataclass(frozen=True, kw_only=True)
class OptionSet:
    """Options that have been checked. `of` makes them from keywords."""

    @classmethod
    def options(cls) -> dict[str, Option]:
        """Returns the options by keyword."""
        fields = {f.name: f.metadata[Option] for f in dataclasses.fields(cls) if f.metadata}
        return {
            name: each._replace(flag=each.flag or "--" + name.replace("_", "-"))
            for name, each in fields.items()
        }

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        options = cls.options()
        if unknown := keywords.keys() - options.keys():
            raise TypeError(f"there is no keyword {min(unknown)!r}")
        given = {name: keywords.get(name, each.default) for name, each in options.items()}
        return cls(**{name: _checked(name, options[name], x) for name, x in given.items()})

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> Self:
        """Returns the options of this set, and removes their keywords."""
        return cls.of(**{name: keywords.pop(name) for name in cls.options() if name in keywords})

    @classmethod
    def add_flags(cls, add_argument: Callable[..., object]) -> None:
        for name, each in cls.options().items():
            parts = [f"for {' and '.join(each.backends)}: " if each.backends else "", each.help]
            parts += [f" (default: {each.default})"] if each.default != each.kind.empty else []
            parts += ["; repeatable"] if each.kind.argument.get("action") in _REPEATED else []
            add_argument(
                each.flag, dest=name, default=None, help="".join(parts), **each.kind.argument
            )

    @classmethod
    def keywords_in(cls, flags: argparse.Namespace) -> dict[str, Any]:
        """Returns the keywords of this set whose flags were given."""
        return {name: x for name in cls.options() if (x := getattr(flags, name)) is not None}


def _checked(name: str, declared: Option, given: Any) -> Any:
    if given is None and declared.default is None:
        return None
    return declared.kind.check(name, given)


def require_choice(keyword: str, given: object, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"{keyword} must be one of {', '.join(choices)}; got {given!r}")
    return given


def require_backend(keyword: str, backend: str, owners: Collection[str]) -> None:
    if backend not in owners:
        raise InputError(f"{keyword} needs to={' or '.join(map(json.dumps, owners))}")


# The kinds


def switch() -> Kind:
    return Kind(lambda _, given: bool(given), {"action": "store_true"}, False)


def one_of(*choices: str, convert: Callable[[str], Any] = str) -> Kind:
    return Kind(lambda name, x: convert(require_choice(name, x, choices)), {"choices": choices})


def some_of(*choices: str) -> Kind:
    def check(keyword: str, given: Any) -> frozenset[str]:
        return frozenset(
            require_choice(keyword, x, choices) for x in sorted(_names(keyword, given))
        )

    return Kind(check, {"action": "append", "choices": choices}, ())


def names(metavar: str) -> Kind:
    return Kind(_names, {"action": "append", "metavar": metavar}, ())


def _names(keyword: str, given: Any) -> frozenset[str]:
    """Takes one name or several. A mapping is an error: `{"precision": False}` would allow it."""
    if isinstance(given, Iterable) and not isinstance(given, Mapping):
        listed = [given] if isinstance(given, str) else list(given)
        if all(isinstance(name, str) for name in listed):
            return frozenset(listed)
    raise InputError(f"{keyword} needs a name or a list of names, not {given!r}")


def text(metavar: str, check: Callable[[Any], Any]) -> Kind:
    return Kind(lambda _, given: check(given), {"metavar": metavar})


def word(metavar: str) -> Kind:
    def check(keyword: str, given: Any) -> str:
        if not (isinstance(given, str) and given):
            raise InputError(f"{keyword} needs a name, not {given!r}")
        return given

    return Kind(check, {"metavar": metavar})


def file(metavar: str) -> Kind:
    def check(keyword: str, given: Any) -> Path:
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"{keyword} needs the name of a file, not {given!r}")
        return Path(given)

    return Kind(check, {"metavar": metavar, "type": Path})


def files_or_arrays(metavar: str) -> Kind:
    def check(keyword: str, given: Any) -> tuple[Any, ...]:
        if isinstance(given, str | os.PathLike | Mapping):
            return (given,)
        if given is not None and not isinstance(given, Iterable):
            raise InputError(f"{keyword} needs files or mappings of arrays, not {given!r}")
        return () if given is None else tuple(given)

    return Kind(check, {"action": "append", "metavar": metavar, "type": Path}, ())


def at_least_zero(metavar: str, number: type[int] | type[float] = float) -> Kind:
    def check(keyword: str, given: Any) -> Any:
        if number is int and not isinstance(given, Integral):
            raise InputError(f"{keyword} must be a whole number, not {given!r}")
        if not (isinstance(given, Real) and float(given) >= 0):
            raise InputError(f"{keyword} must be 0 or more, not {given!r}")
        return given

    return Kind(check, {"metavar": metavar, "type": number})


def by_name(
    metavar: str, example: str, parse: Callable[[str], Any], check: Callable[[str, Any], Any]
) -> Kind:
    """A mapping, whose flag takes `NAME=TEXT`. `parse` reads that text or raises `ValueError`."""

    def pair(given: str) -> tuple[str, Any]:
        name, _, stated = given.rpartition("=")
        try:
            if name:
                return name, parse(stated)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {metavar}, such as {example}; got {given!r}")

    def check_each(keyword: str, given: Any) -> dict[str, Any]:
        try:
            stated = dict(given or {})
        except (TypeError, ValueError):
            raise InputError(f"{keyword} needs a mapping by name, not {given!r}") from None
        return {name: check(name, each) for name, each in stated.items()}

    return Kind(check_each, {"action": _AddPair, "metavar": metavar, "type": pair}, {})


class _AddPair(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        flags: argparse.Namespace,
        pair: Any,
        flag: str | None = None,
    ) -> None:
        (name, value), stated = pair, getattr(flags, self.dest) or {}
        if stated.setdefault(name, value) != value:
            parser.error(f"{flag} states '{name}' twice, differently")
        setattr(flags, self.dest, stated)


_REPEATED = ("append", _AddPair)
