"""Reshape as `tensor.collapse_shape` and `tensor.expand_shape`, which later passes see through."""

from __future__ import annotations

import functools
import itertools

from onnx_ir import DataType

from lowering.core import sizes
from lowering.core.scopes import Scoped
from lowering.core.sizes import Dim, Shape, Size
from lowering.linalg.emitter import Emitter
from lowering.mlir.bindings import Value

Groups = list[list[int]]


class Reshapes:
    """A chain of reshapes comes out as one, and once."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._origins = Scoped[Value, tuple[Value, Shape]](emitter.scopes)
        self._results = Scoped[tuple[Value, Shape], Value](emitter.scopes)

    def reshape(self, tensor: Value, dtype: DataType, source: Shape, shape: Shape) -> Value:
        """The two shapes have as many elements."""
        first, first_shape = self._origins.get(tensor) or (tensor, source)
        if shape == first_shape:
            return first
        if (first, shape) not in self._results:
            result = self._results[first, shape] = _reshape(
                self._emitter, first, dtype, first_shape, shape
            )
            self._origins[result] = first, first_shape
        return self._results[first, shape]


def _reshape(
    emitter: Emitter, tensor: Value, dtype: DataType, source: Shape, shape: Shape
) -> Value:
    """Merge runs of axes, then split them."""
    if not source or not shape:
        ones = (1,) * len(source or shape)
        if source:
            tensor = emitter.as_type(tensor, emitter.tensor_type(dtype, ones))
            return _collapse(emitter, tensor, dtype, (), [])
        tensor = _expand(emitter, tensor, dtype, ones, [])
        return emitter.as_type(tensor, emitter.tensor_type(dtype, shape))
    merged, split = common_groups(source, shape)
    if len(merged) < len(source):
        tensor = _collapse(emitter, tensor, dtype, _sizes(source, merged), merged)
    tensor = emitter.as_type(tensor, emitter.tensor_type(dtype, _sizes(shape, split)))
    return _expand(emitter, tensor, dtype, shape, split) if len(split) < len(shape) else tensor


@functools.lru_cache(maxsize=1024)
def common_groups(source: Shape, shape: Shape) -> tuple[Groups, Groups]:
    """Cut both shapes wherever the axes so far provably hold as many elements."""
    ends = {sizes.product(shape[:end]): end for end in range(len(shape) - 1, 0, -1)}
    cuts = [(0, 0)]
    for end in range(1, len(source)):
        before = sizes.product(source[:end])
        other = ends.get(before)
        if other is None:
            continue
        while other <= cuts[-1][1] < len(shape) - 1 and shape[other] == 1:
            other += 1
        # The rest must match too: where an earlier axis is empty, that does not follow.
        if other > cuts[-1][1] and sizes.product(source[end:]) == sizes.product(shape[other:]):
            cuts.append((end, other))
    cuts.append((len(source), len(shape)))
    spans = list(itertools.pairwise(cuts))
    return [[*range(a[0], b[0])] for a, b in spans], [[*range(a[1], b[1])] for a, b in spans]


def _sizes(shape: Shape, groups: Groups) -> Shape:
    """Each group's size, as MLIR types it: dynamic if any member is, even beside a 0."""
    result: list[Dim] = []
    for group in groups:
        dims = [shape[axis] for axis in group]
        result.append(next((d for d in dims if not isinstance(d, int)), sizes.product(dims)))
    return tuple(result)


def _collapse(
    emitter: Emitter, tensor: Value, dtype: DataType, shape: Shape, groups: Groups
) -> Value:
    result = emitter.tensor_type(dtype, shape)
    return emitter.op("tensor.collapse_shape", result, tensor, reassociation=str(groups))


def _expand(
    emitter: Emitter, tensor: Value, dtype: DataType, shape: Shape, groups: Groups
) -> Value:
    if any(sum(isinstance(shape[i], Size) for i in group) > 1 for group in groups):
        # MLIR 22 and earlier crash on an expand_shape of one axis into two dynamic ones.
        dims = emitter.op(
            "tensor.from_elements",
            emitter.type(f"tensor<{len(shape)}xindex>"),
            *map(emitter.index, shape),
        )
        return emitter.op("tensor.reshape", emitter.tensor_type(dtype, shape), tensor, dims)
    static, dynamic = emitter.mixed(shape)
    return emitter.op(
        "tensor.expand_shape",
        emitter.tensor_type(dtype, shape),
        tensor,
        *dynamic,
        reassociation=str(groups),
        static_output_shape=static,
    )
