"""The bounds of elements, for those that become sizes in a placed module.

They are worked out only when asked for. Whoever relies on one checks it at run time.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from onnx_ir import DataType

from lowering.common import intervals
from lowering.common.dtypes import Array
from lowering.common.intervals import ANY, INT32_RANGE, Interval
from lowering.core import sizes
from lowering.core.builder import Handle
from lowering.core.scopes import Scoped, ScopeStack
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor

# The most steps from a source, and the most elements that have an interval each.
_MAX_DEPTH, _MAX_LISTED = 64, 16

_RULES: dict[str, Callable[..., Interval]] = {
    "abs": abs,
    "add": operator.add,
    "cast": lambda a: a,
    "ceil": lambda a: a.map(math.ceil),
    "floor": lambda a: a.map(math.floor),
    "max": lambda a, b: a.corners(b, max),
    "min": lambda a, b: a.corners(b, min),
    "mul": operator.mul,
    "neg": operator.neg,
    "rem": lambda a, b: Interval(-b.magnitude if a.low < 0 else 0, b.magnitude),
    "round": lambda a: a.map(round),
    "select": lambda _, a, b: a | b,
    "sqrt": lambda a: abs(a).map(math.sqrt),
    "sub": operator.sub,
}


class _Entry(NamedTuple):
    depth: int
    # Gives an array of intervals: one for each element of a short vector, or else one for all.
    intervals: Callable[[], Array]


class Spans:
    """A method that has the name of a primitive notes its result, and returns that handle."""

    def __init__(self, scopes: ScopeStack) -> None:
        self._entries = Scoped[Handle, _Entry](scopes)

    def ends(self, x: Tensor) -> tuple[int, int]:
        """Of an int64. An end that only the width of a type sets is no bound to plan for."""
        with np.errstate(all="ignore"):  # An end may be infinite.
            low, high = _hull(self._entry(x).intervals())
        return (
            int(low) if low > INT32_RANGE.low else sizes.INT64_MIN,
            int(high) if high < INT32_RANGE.high else sizes.INT64_MAX,
        )

    def state(self, x: Tensor, interval: Interval) -> None:
        self._noted(x.handle, [], lambda: _one(interval & Interval.of_type(x.dtype)))

    def iota(self, handle: Handle, count: Dim) -> Handle:
        return self._noted(
            handle, [], lambda: _one(Interval(0, max(sizes.bounds(count)[1] - 1, 0)))
        )

    def elementwise(
        self, handle: Handle, name: str, operands: Sequence[Tensor], dtype: DataType
    ) -> Handle:
        is_float = dtype.is_floating_point()
        rule = (_divided if is_float else intervals.quotient) if name == "div" else _RULES.get(name)
        if rule is None:
            return handle
        each = np.frompyfunc(lambda *given: rule(*given).as_type(dtype), len(operands), 1)
        return self._noted(handle, operands, lambda *given: np.asarray(each(*given), object))

    def reduce(self, handle: Handle, combine: str, x: Tensor, axes: Sequence[int]) -> Handle:
        def total(given: Array) -> Array:
            count = Interval(*sizes.bounds(sizes.product(x.shape[axis] for axis in axes)))
            return _one((_hull(given) * count).as_type(x.dtype))

        if combine == "add":
            return self._noted(handle, [x], total)
        is_chosen = combine != "mul" and all(sizes.bounds(x.shape[axis])[0] > 0 for axis in axes)
        return self.moved(handle, x) if is_chosen else handle

    def moved(self, handle: Handle, x: Tensor) -> Handle:
        """For a result that has only elements of `x`."""
        return self._noted(handle, [x], lambda given: _one(_hull(given)))

    def slice(self, handle: Handle, x: Tensor, start: Dim, step: int, shape: Shape) -> Handle:
        if not (_is_listed(x.shape) and isinstance(start, int) and _is_listed(shape)):
            return self.moved(handle, x)
        return self._noted(handle, [x], lambda given: _each(given, x)[start::step][: shape[0]])

    def concat(self, handle: Handle, parts: Sequence[Tensor], shape: Shape) -> Handle:
        def joined(*given: Array) -> Array:
            if _is_listed(shape):
                return np.concatenate([*map(_each, given, parts)])
            return _one(functools.reduce(operator.or_, map(_hull, given)))

        return self._noted(handle, parts, joined)

    def _noted(
        self, handle: Handle, sources: Sequence[Tensor], rule: Callable[..., Array]
    ) -> Handle:
        entries = [*map(self._entry, sources)]
        depth = 1 + max((entry.depth for entry in entries), default=0)
        if depth <= _MAX_DEPTH and handle not in self._entries:
            found = functools.cache(lambda: rule(*(entry.intervals() for entry in entries)))
            self._entries[handle] = _Entry(depth, found)
        return handle

    def _entry(self, x: Tensor) -> _Entry:
        return self._entries.get(x.handle) or _Entry(0, lambda: _of_source(x))


def _of_source(x: Tensor) -> Array:
    if x.known is None or not x.known.size:
        return _one(Interval.of_type(x.dtype))
    if x.constant is not None and not _is_listed(x.shape):
        return _one(Interval.of_array(x.constant))
    listed = np.empty(x.known.size, object)
    for place, element in enumerate(x.known.flat):
        is_size = x.constant is None
        listed[place] = (
            Interval(*sizes.bounds(element)) if is_size else Interval.of_array(np.asarray(element))
        )
    return listed if _is_listed(x.shape) else _one(_hull(listed))


def _divided(a: Interval, b: Interval) -> Interval:
    return ANY if b.low <= 0 <= b.high else a.corners(b, operator.truediv)


def _is_listed(shape: Shape) -> bool:
    return len(shape) == 1 and isinstance(shape[0], int) and 0 < shape[0] <= _MAX_LISTED


def _one(interval: Interval) -> Array:
    array = np.empty((), object)
    array[()] = interval
    return array


def _each(given: Array, x: Tensor) -> Array:
    return np.broadcast_to(given, sizes.bounds(x.size)[1])


def _hull(given: Array) -> Interval:
    return Interval.around(end for interval in given.flat for end in interval)
