"""Seeded inputs that suit a graph."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_norm.errors import InputError
from onnx_norm.limits import MAX_MADE_BYTES
from onnx_norm.types.elements import BOOL, Array, bounds, convert, element_type
from onnx_norm.verification.cases import Case, is_mask
from onnx_norm.verification.edges import edge_values, safe_values

ATTEMPTS = 8
# Small inputs take several runs to meet the pairs of edge values that matter.
MAX_EDGE_RUNS, EDGE_ELEMENTS = 64, 1024
# What indices pass through on their way to a table.
_CARRIERS = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
)


@dataclass(frozen=True)
class Generator:
    """For a typed graph. `dims` and `ranges` are what the user stated."""

    graph: ir.Graph
    dims: Mapping[str, int]
    ranges: Mapping[str, tuple[float, float]]
    rng: np.random.Generator

    def cases(self) -> Iterator[Case]:
        """Each has other values and other sizes. Later ones are tamer, for choosy graphs."""
        inputs = [value for value in self.graph.inputs if not value.is_initializer()]
        for attempt in range(ATTEMPTS if inputs else 2):
            sizes = dict(self.dims)
            shapes = {value: self._shape(value, sizes, attempt) for value in inputs}
            arrays = {value: self._values(value, shapes[value], attempt) for value in inputs}
            yield Case({str(v.name): self._within_range(v, x) for v, x in arrays.items()})

    def edge_cases(self, like: Case, changed: Collection[ir.Node]) -> Iterator[Case]:
        """A case that ran, with edge values in the inputs that reach these nodes."""
        choices = {
            value: found
            for value in self.graph.inputs
            if value.name in like.feeds and not is_mask(value.name) and _table_size(value) is None
            if (found := edge_values(value, changed)) is not None
        }
        size = max((like.feeds[str(value.name)].size for value in choices), default=0)
        for _ in range(min(math.ceil(EDGE_ELEMENTS / size), MAX_EDGE_RUNS) if size else 0):
            feeds = dict(like.feeds)
            for value, found in choices.items():
                array = np.asarray(self.rng.choice(found, feeds[str(value.name)].shape))
                feeds[str(value.name)] = self._within_range(value, array)
            yield Case(feeds)

    def _shape(self, value: ir.Value, sizes: dict[str, int], attempt: int) -> list[int]:
        if value.shape is None or element_type(value) is None:
            raise InputError(f"cannot make up '{value.name}', which is no tensor of known rank")
        shape = []
        for axis, dim in enumerate(value.shape):
            if not isinstance(dim, int) or dim < 0:
                name = (
                    None if isinstance(dim, int) else dim.value
                ) or f"#{axis - len(value.shape)}"
                # Distinct sizes expose mixed-up axes; equal ones suit names that secretly agree.
                size = (2 + len(sizes), 7 - len(sizes) % 4, 1, 4, 8, 32, 2, 16)[attempt]
                low, high = self.ranges.get(name, (size, size))
                size = sizes.setdefault(name, int(min(max(size, low), high)))
                dim = sizes.get(f"{value.name}:{axis}", size)
            shape.append(dim)
        if math.prod(shape) * 8 > MAX_MADE_BYTES:
            raise InputError(f"'{value.name}' is too large to make up, with the shape {shape}")
        return shape

    def _values(self, value: ir.Value, shape: list[int], attempt: int) -> Array:
        dtype, rng = element_type(value), self.rng
        assert dtype is not None
        if dtype == ir.DataType.STRING:
            return np.asarray(rng.integers(0, 9, shape)).astype(str).astype(object)
        if is_mask(value.name) or dtype == BOOL:
            mask = np.asarray(rng.random(shape) < (0.4, 0.7, 1.0)[attempt % 3])
            if is_mask(value.name) and shape:
                mask[..., :1] = True
            return convert(mask, dtype)
        if (limited := safe_values(value)) is not None:
            return np.asarray(rng.choice(limited, shape))
        if not dtype.is_integer():
            return convert(np.asarray(rng.standard_normal(shape)), dtype)
        low, high = (-4, 9) if attempt < 3 else (1, 3) if attempt < 6 else (0, 1)
        if (rows := _table_size(value)) is not None:
            low, high = 0, max(rows, 1)
        least, greatest = map(int, bounds(dtype))
        numbers = rng.integers(max(low, least), min(high, greatest + 1), shape)
        return convert(np.asarray(numbers), dtype)

    def _within_range(self, value: ir.Value, array: Array) -> Array:
        """Elements outside the stated range are drawn anew from it, some from its very ends."""
        if (ends := self.ranges.get(str(value.name))) is None:
            return array
        dtype = ir.DataType.from_numpy(array.dtype)
        low, high = max(ends[0], bounds(dtype)[0]), min(ends[1], bounds(dtype)[1])
        inside = (low <= array) & (array <= high)
        shares = self.rng.uniform(-0.1, 1.1, array.shape)
        between = convert(
            np.asarray(low * (1 - shares.clip(0, 1)) + high * shares.clip(0, 1)), dtype
        )
        first, last = (np.asarray(end).astype(array.dtype) for end in (low, high))
        return np.where(inside, array, np.where(shares >= 1, last, np.clip(between, first, last)))


def _table_size(value: ir.Value) -> int | None:
    """The least size of an axis that this value indexes."""
    found, pending, seen = [], [value], {value}
    while pending:
        for node, position in pending.pop().uses():
            if node.op_type.startswith(("Gather", "Scatter")) and position == 1 and node.inputs[0]:
                axis, dims = (
                    node.attributes.get_int("axis", 0),
                    list(node.inputs[0].shape or [None]),
                )
                indexed = dims if node.op_type.endswith("ND") else dims[axis:][:1]
                found += [size if isinstance(size, int) else 1 for size in indexed]
            elif node.op_type in _CARRIERS and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])
    return min(found, default=None)
