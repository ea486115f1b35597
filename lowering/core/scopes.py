"""Tables whose entries last as long as the region in which they were made."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")

# One region's entries, by their table and their key.
Scope: TypeAlias = dict[tuple[object, object], Any]


class ScopeStack:
    """The open regions of a function, innermost first. All its tables share them."""

    def __init__(self) -> None:
        self.open: list[Scope] = [{}]

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        """New entries go to `scope`. Open it again to go on where that left off."""
        self.open.insert(0, scope)
        try:
            yield
        finally:
            del self.open[0]

    def adopt(self, scope: Scope) -> None:
        """Keep the entries of a closed scope, as those of the innermost open one."""
        self.open[0].update(scope)


@dataclass(frozen=True, eq=False)
class Table(Generic[_K, _V]):
    """Declares a table for code that keeps no state: each function has one of its own."""

    def of(self, scopes: ScopeStack) -> Scoped[_K, _V]:
        return Scoped(scopes, self)


class Scoped(Generic[_K, _V]):
    """A table that shows only the entries of the open regions. No value is None."""

    def __init__(self, scopes: ScopeStack, table: Table[_K, _V] | None = None) -> None:
        self._open = scopes.open
        self._table = table or Table()

    def get(self, key: _K) -> _V | None:
        entry = self._table, key
        for scope in self._open:
            value: _V | None = scope.get(entry)
            if value is not None:
                return value
        return None

    def once(self, key: _K, make: Callable[[], _V]) -> _V:
        """Returns the entry for `key`, which `make` gives if none is visible."""
        if (value := self.get(key)) is None:
            value = self[key] = make()
        return value

    def __contains__(self, key: _K) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: _K) -> _V:
        if (value := self.get(key)) is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: _K, value: _V) -> None:
        self._open[0][self._table, key] = value
