"""The primitives, for TOSA."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOAT, FLOATS, INT32, INTEGERS, LOW_PRECISION
from lowering.common.errors import Unsupported
from lowering.common.intervals import INT32_RANGE, Interval
from lowering.core import folding, limits, sizes
from lowering.core.builder import Branch, Builder, Handle, LoopBody, Window
from lowering.core.constant import Constant
from lowering.core.sizes import Dim, Shape
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights
from lowering.fallbacks.rounding import unfused
from lowering.fallbacks.windows import windows
from lowering.mlir.bindings import Module, Value, mlir
from lowering.mlir.module import RANGE_ATTRIBUTE, integer_array
from lowering.tosa import (
    casts,
    constants,
    contractions,
    control,
    floats,
    indexing,
    integers,
    layout,
    views,
)
from lowering.tosa.agreement import Agreement, Note
from lowering.tosa.emitter import MAX_KERNEL, MAX_RANK, Emitter, storage
from lowering.tosa.native import native, reduced
from lowering.tosa.validation import validate
from lowering.tosa.views import View, array_of, can_fold, held, static

_LOGIC = {
    "and": "and",
    "min": "and",
    "or": "or",
    "max": "or",
    "xor": "xor",
    "ne": "xor",
    "not": "not",
}


class TosaBuilder(Builder):
    MAX_INDEX = 2**30

    def __init__(self, weights: Weights, agreement: Agreement, graph: ir.Graph) -> None:
        self.emitter = Emitter(weights, agreement)
        self._agreement = agreement
        self._outputs = set(graph.outputs)

    # The function

    def at(self, name: str) -> str:
        return self.emitter.at(name)

    def enter(self, node: ir.Node) -> None:
        self.emitter.budget.step()
        self.emitter.last_bit.enter(node)

    def begin(self, inputs: Sequence[ir.Value]) -> list[Tensor]:
        """An empty input has nothing to pass, so it is no argument."""
        tensors, passed = dict[ir.Value, Tensor](), list[ir.Value]()
        for value in inputs:
            dtype, dims = self.declared(value)
            shape = static(sizes.symbol(0) if d is None else d for d in dims)
            self.at(value.name or "")
            if 0 not in shape:
                _require_port(f"input '{value.name}'", shape)
                passed.append(value)
            tensors[value] = Tensor(self, dtype, shape)
        types = [self.emitter.tensor_type(tensors[v].dtype, tensors[v].shape) for v in passed]
        self.at("main")
        for index, argument in enumerate(self.emitter.open_function(passed, types)):
            x = tensors[passed[index]]
            bounds = self._contract(passed[index], x.dtype)
            if bounds and bounds != Interval.of_type(x.dtype):
                self.emitter.annotate(index, RANGE_ATTRIBUTE, integer_array([*bounds]))
            x.handle = View(argument, views.contiguous(static(x.shape)), bounds)
        return [
            x if x.handle else views.constant(x, np.empty(static(x.shape), x.dtype.numpy()))
            for x in tensors.values()
        ]

    def _contract(self, value: ir.Value, dtype: DataType) -> Interval | None:
        """The range that the caller must keep an input within."""
        if dtype not in INTEGERS:
            return None
        held_in = (
            INT32_RANGE & Interval.of_type(dtype)
            if dtype.bitwidth == 64
            else Interval.of_type(dtype)
        )
        return held_in & Interval(*self._agreement.range_of(value) or held_in)

    def bind(self, value: ir.Value, x: Tensor) -> Tensor:
        is_vast = math.prod(static(x.shape)) > limits.MAX_FOLDED_ELEMENTS
        if is_vast and views.compact(x).shape != x.shape:
            x = views.at_run_time(x)  # A rule that read it would write out every repeat.
        if x.dtype in INTEGERS and (proved := self._agreement.range_of(value)):
            x = x.within(*proved)
        if value in self._outputs:
            _require_port(f"output '{value.name}'", static(x.shape))
            self.emitter.admit(x.dtype)
            return integers.exact(x) if x.dtype in INTEGERS else x
        return x

    def finish(self, outputs: Sequence[ir.Value], results: Sequence[Tensor]) -> Module:
        values: list[Value] = []
        for output, x in zip(outputs, results, strict=True):
            self.at(output.name or "")
            self.declared_shape(output, x)
            value = views.value(self.bind(output, x))
            # A serialized graph names each tensor once: as an input, or as one output.
            is_taken = value in values or isinstance(value.owner, mlir.Block)
            values.append(
                self.emitter.op("tosa.identity", value.type, value) if is_taken else value
            )
        self.at("main")
        module = self.emitter.close_function(outputs, [x.dtype for x in results], values)
        validate(module, self._agreement)
        return module

    def commit(self, x: Tensor) -> None:
        """Only layout is put off, and that is best left to the reader."""

    def assume(self, x: Tensor, low: Dim, high: Dim, unchecked: str = "") -> Tensor:
        if not isinstance(x.handle, View):
            return x
        own, claimed = views.bounds_of(x), Interval(sizes.bounds(low)[0], sizes.bounds(high)[1])
        if own <= claimed or claimed.low > claimed.high:
            return x
        if unchecked:
            self.emitter.note(Note.UNCHECKED, unchecked)
        if not (narrowed := claimed & own) <= INT32_RANGE and own.magnitude > 2**63:
            return x  # It may have saturated, and that must not be forgotten.
        return views.relabelled(x, x.dtype, narrowed)

    def bounds(self, x: Tensor) -> tuple[int, int]:
        known = views.bounds_of(x)
        return known.low, known.high

    # Sources

    def weight(self, constant: Constant) -> Handle:
        emitter, tensor = self.emitter, constant.tensor
        emitter.budget.add_weight(tensor)
        is_as_stored = tensor.dtype == storage(tensor.dtype) and tensor.dtype != BOOL
        if is_as_stored and emitter.weights.stays_outside(tensor):
            return View(
                emitter.weight(constant, tensor.dtype),
                views.contiguous(static(tensor.shape.numpy())),
            )
        return constant.array(emitter.weights)

    def iota(self, count: Dim) -> Handle:
        [count], width = static([count]), folding.MAX_ELEMENTS
        if count <= limits.MAX_FOLDED_RANGE and self.emitter.budget.try_fold(count):
            return np.arange(count, dtype=np.int64)
        rows = views.at_run_time(self.arange(-(-count // width))).unsqueeze([1])
        table = rows * width + self.arange(width)
        return held(table.reshape([table.size]).slice(0, 0, count).within(0, count - 1))

    # Arithmetic

    def elementwise(
        self, name: str, operands: Sequence[Tensor], dtype: DataType, shape: Shape
    ) -> Handle:
        if 0 in static(shape):
            return np.empty(static(shape), dtype.numpy())
        if (
            dtype == BOOL and operands[0].dtype in LOW_PRECISION
        ):  # Compare the values, not the bytes.
            operands = [x.cast(FLOAT) for x in operands]
        if (count := constants.distinct_results(operands, dtype)) is not None:
            if not self.emitter.budget.try_fold(count):
                operands = [x if x.size == 1 else views.at_run_time(x) for x in operands]
            elif (
                folded := constants.elementwise(name, operands, dtype, static(shape))
            ) is not None:
                return folded
        with self.emitter.last_bit.formula():
            y = _computed(name, operands, dtype)
        if self.emitter.last_bit.forbids_fusing(name, dtype):
            y = unfused(y)
        return held(y.broadcast(shape))

    def reduce(self, combine: str, x: Tensor, axes: Sequence[int], shape: Shape) -> Handle:
        if (folded := constants.reduce(combine, x, axes)) is not None:
            return folded
        if x.dtype == BOOL:
            y = reduced("all" if combine in ("min", "mul") else "any", x, axes)
        elif x.dtype in LOW_PRECISION:
            raise Unsupported(f"{combine} is not defined for {x.dtype.name.lower()}")
        else:
            y = (floats if x.dtype in FLOATS else integers).reduce(combine, x, axes)
        return held(y.reshape(shape))

    def matmul(self, a: Tensor, b: Tensor, shape: Shape) -> Handle:
        if 0 in (*a.shape, *b.shape):
            return held(a.lift(0).broadcast(shape))
        return held(contractions.matmul(a, b))

    def convolve(
        self, x: Tensor, weights: Tensor, window: Window, groups: int, bias: Tensor | None = None
    ) -> Tensor:
        spans = [n * d for n, d in zip(static(window.kernel), window.dilations, strict=True)]
        is_beyond_level = x.rank > 5 or max(*spans, *window.strides) > MAX_KERNEL
        is_empty = 0 in (*x.shape, *weights.shape, *window.positions)
        if is_beyond_level or is_empty or not contractions.can_convolve(weights, groups):
            return self.convolve_by_windows(x, weights, window, groups, bias)
        return contractions.convolve(x, weights, window, groups, bias)

    # Layout

    def broadcast(self, x: Tensor, shape: Shape) -> Handle:
        if 0 in static(shape):
            return np.empty(static(shape), x.dtype.numpy())
        if not isinstance(view := held(x), View):
            return np.broadcast_to(view, static(shape))
        return dataclasses.replace(view, strides=(0,) * (len(shape) - x.rank) + view.strides)

    def reshape(self, x: Tensor, shape: Shape) -> Handle:
        if not isinstance(view := held(x), View):
            is_free = not view.size or views.restrided(view.shape, view.strides, static(shape))
            if is_free or can_fold(x, view.size):
                return view.reshape(static(shape))
            return self.reshape(views.at_run_time(x), shape)
        strides = views.restrided(static(x.shape), view.strides, static(shape))
        if strides is None:
            return View(views.dense(x), views.contiguous(static(shape)), view.bounds)
        return dataclasses.replace(view, strides=strides)

    def transpose(self, x: Tensor, order: Sequence[int], shape: Shape) -> Handle:
        if not isinstance(view := held(x), View):
            return view.transpose(order)
        return dataclasses.replace(view, strides=tuple(view.strides[axis] for axis in order))

    def slice(self, x: Tensor, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Handle:
        if 0 in static(shape):
            return np.empty(static(shape), x.dtype.numpy())
        for axis, (start, step, count) in enumerate(zip(starts, steps, static(shape), strict=True)):
            if (array := array_of(x)) is not None and isinstance(start, int):
                run = slice(start, start + (count - 1) * step + 1, step)
                x = views.constant(x, array[(*[slice(None)] * axis, run)])
            elif step != 1 or not isinstance(start, int):
                x = x.take(axis, self.arange(count) * step + start)
            elif count != x.shape[axis]:
                x = layout.slice_along(x, axis, start, count)
        return held(x)

    def concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Handle:
        return held(layout.concatenate(parts, axis))

    def pad(self, x: Tensor, before: Shape, after: Shape, fill: Tensor, shape: Shape) -> Handle:
        low, high = static(before), static(after)
        padded = held(layout.pad(x, low, high, fill))
        pads = contractions.PADS.of(self.emitter.scopes)
        pads[id(padded)] = contractions.Padded(padded, x, low, high, fill)
        return padded

    def windows(self, x: Tensor, window: Window) -> Tensor:
        return windows(x, window)

    def gather(self, x: Tensor, indices: Mapping[int, Tensor], shape: Shape) -> Handle:
        if 0 in static(shape):
            return np.empty(static(shape), x.dtype.numpy())
        return held(indexing.gather(x, indices).broadcast(shape))

    def scatter(
        self, x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str
    ) -> Handle:
        is_empty = 0 in (*x.shape, *updates.shape)
        return held(x if is_empty else indexing.scatter(x, indices, updates, combine))

    # Run-time decisions

    def item(self, x: Tensor) -> Dim:
        if (array := array_of(x)) is not None:
            return int(array.item())
        return self.emitter.items.symbol(x, *Interval.of_type(x.dtype) & views.bounds_of(x))

    def assertion(self, condition: Dim, message: str) -> None:
        self.emitter.note(Note.UNCHECKED, message)

    def branch(self, condition: Dim, then: Branch, otherwise: Branch) -> list[Tensor]:
        return control.branch(self.emitter.items.mask(self, condition), then, otherwise)

    def loop(
        self,
        count: Dim,
        initial: Sequence[Tensor],
        body: LoopBody,
        loop_condition: Tensor | None = None,
    ) -> list[Tensor]:
        return control.loop(self, count, initial, body, loop_condition)


def _require_port(port: str, shape: Sequence[int]) -> None:
    if 0 in shape:
        raise Unsupported(f"{port} is empty, and TOSA has no empty tensors")
    if len(shape) > MAX_RANK:
        raise Unsupported(f"{port} has rank {len(shape)}, and TOSA's greatest is {MAX_RANK}")


def _computed(name: str, operands: Sequence[Tensor], dtype: DataType) -> Tensor:
    x, *others = operands
    if name == "select":
        if (mask := array_of(views.compact(x))) is not None and (mask.all() or not mask.any()):
            return others[not mask.all()]
        return native("select", *operands, bounds=views.joint_bounds(*others))
    if name in ("cast", "bitcast"):
        return casts.cast(x, dtype) if name == "cast" else casts.bitcast(x, dtype)
    if x.dtype in FLOATS:
        return floats.apply(name, operands)
    if x.dtype in INTEGERS:
        return integers.apply(name, operands)
    if x.dtype != BOOL:
        raise Unsupported(f"{name} is not defined for {x.dtype.name.lower()}")
    if name in _LOGIC:
        return native(f"logical_{_LOGIC[name]}", *operands)
    return x.cast(INT32).apply(name, *(other.cast(INT32) for other in others)).cast(BOOL)
