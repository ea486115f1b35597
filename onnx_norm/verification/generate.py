"""Seeded inputs that suit a graph."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from onnx_norm.errors import InputError
from onnx_norm.limits import MAX_MADE_BYTES
from onnx_norm.report import Report
from onnx_norm.types.elements import BOOL, Array, bounds, convert, element_type
from onnx_norm.verification.cases import Case, is_mask

ATTEMPTS = 8
# What indices pass through on their way to a table.
_CARRIERS = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
)


def generated_cases(graph: ir.Graph, report: Report, seed: int) -> Iterator[Case]:
    """Each has other values and other sizes. Later ones are tamer, for graphs that are choosy."""
    rng = np.random.default_rng(seed)
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    for attempt in range(ATTEMPTS if inputs else 2):
        sizes, feeds = dict(report.dims), {}
        for value in inputs:
            shape = _shape(value, sizes, report.ranges, attempt)
            array = _values(value, shape, attempt, rng)
            feeds[str(value.name)] = _within(array, report.ranges.get(str(value.name)), rng)
        yield Case(feeds)


def _within(array: Array, ends: tuple[float, float] | None, rng: np.random.Generator) -> Array:
    """Elements outside the stated range move into it, some of them to its very ends."""
    if ends is None:
        return array
    dtype = ir.DataType.from_numpy(array.dtype)
    low, high = max(ends[0], bounds(dtype)[0]), min(ends[1], bounds(dtype)[1])
    others = np.clip(
        rng.uniform(1.1 * low - 0.1 * high, 1.1 * high - 0.1 * low, array.shape), low, high
    )
    inside = (low <= array) & (array <= high)
    return np.where(inside, array, convert(np.asarray(others), dtype))


def _shape(
    value: ir.Value, sizes: dict[str, int], ranges: Mapping[str, tuple[float, float]], attempt: int
) -> list[int]:
    if value.shape is None or element_type(value) is None:
        raise InputError(f"cannot make up '{value.name}', which is no tensor of known rank")
    shape = []
    for axis, dim in enumerate(value.shape):
        if not isinstance(dim, int) or dim < 0:
            name = (
                dim.value if isinstance(dim, ir.SymbolicDim) else None
            ) or f"#{axis - len(value.shape)}"
            # Distinct sizes expose mixed-up axes; equal ones suit names that must secretly agree.
            size = (2 + len(sizes), 7 - len(sizes) % 4, 1, 4, 8, 32, 2, 16)[attempt]
            low, high = ranges.get(name, (size, size))
            size = sizes.setdefault(name, int(min(max(size, low), high)))
            dim = sizes.get(f"{value.name}:{axis}", size)
        shape.append(dim)
    if math.prod(shape) * 8 > MAX_MADE_BYTES:
        raise InputError(f"'{value.name}' is too large to make up, with the shape {shape}")
    return shape


def _values(value: ir.Value, shape: list[int], attempt: int, rng: np.random.Generator) -> Array:
    dtype = element_type(value)
    assert dtype is not None
    if dtype == ir.DataType.STRING:
        return np.asarray(rng.integers(0, 9, shape)).astype(str).astype(object)
    if is_mask(value.name) or dtype == BOOL:
        mask = np.asarray(rng.random(shape) < (0.4, 0.7, 1.0)[attempt % 3])
        if is_mask(value.name) and shape:
            mask[..., :1] = True
        return convert(mask, dtype)
    if not dtype.is_integer():
        return convert(np.asarray(rng.standard_normal(shape)), dtype)
    low, high = (-4, 9) if attempt < 3 else (1, 3) if attempt < 6 else (0, 1)
    if (rows := _table_size(value)) is not None:
        low, high = 0, max(rows, 1)
    least, greatest = map(int, bounds(dtype))
    return convert(np.asarray(rng.integers(max(low, least), min(high, greatest + 1), shape)), dtype)


def _table_size(value: ir.Value) -> int | None:
    """The least size of an axis that this value indexes."""
    found, pending, seen = [], [value], {value}
    while pending:
        for node, position in pending.pop().uses():
            table = node.inputs[0]
            if node.op_type in ("Gather", "GatherElements") and position == 1 and table:
                axis, dims = node.attributes.get_int("axis", 0), list(table.shape or ())
                size = dims[axis] if -len(dims) <= axis < len(dims) else None
                found.append(size if isinstance(size, int) else 1)
            elif node.op_type in _CARRIERS and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])
    return min(found, default=None)
