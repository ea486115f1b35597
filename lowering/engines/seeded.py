"""Supplying the state of a module that has random operators."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from lowering.common.ports import Compiled

if TYPE_CHECKING:
    from lowering.common.dtypes import Array


class Seeded:
    """See `Compiled`. Callers see only the model's own inputs and outputs.

    Each call gets a new key, so that no two threads or forked processes can share one. Nodes with a
    seed follow the count of calls alone, which starts anew with each compilation or loading.
    """

    def __init__(self, compiled: Compiled) -> None:
        self.inputs = [port for port in compiled.inputs if not port.is_state]
        self.outputs = [port for port in compiled.outputs if not port.is_state]
        [self._name] = (port.name for port in compiled.inputs if port.is_state)
        self.inner, self._calls = compiled, itertools.count()

    def __call__(self, feeds: Mapping[str, npt.ArrayLike]) -> list[Array]:
        high, low = divmod(next(self._calls), 2**32)
        state = np.array([secrets.randbits(32), secrets.randbits(32), low, high], np.uint32)
        return self.inner({**feeds, self._name: state})[: len(self.outputs)]
