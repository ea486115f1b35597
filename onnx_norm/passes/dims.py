"""What the user states about the inputs: sizes of dimensions, and ranges."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from lowering.common.dtypes import STANDARD, element_type, type_name
from lowering.common.graphs import defined_values, nested_graphs
from lowering.common.intervals import Interval
from onnx_norm.errors import InputError
from onnx_norm.options import TypeOptions
from onnx_norm.report import Change, Code, Warning
from onnx_norm.rewriter.context import Context

# Optimum calls a mask's length so, however many new tokens follow the past.
_MISNAMED = re.compile(r"past\w* \+ 1")
_SIZES = Interval(0, 2**63 - 1)
# Of a formula whose range is worked out.
_MOST_TERMS = 8


def state_shapes(context: Context) -> None:
    graph, report = context.model.graph, context.report
    unranked = {str(value.name): value for value in unranked_tensors(graph.inputs)}
    for name, dims in context.options.shapes.items():
        if name not in unranked:
            known = f"those are {', '.join(unranked)}" if unranked else "it has none, so use --dim"
            raise InputError(f"'{name}' is not one of the model's inputs of unknown rank; {known}")
        unranked[name].shape = ir.Shape(dims)
        reason = f"'{name}' has the shape [{', '.join(map(str, dims))}]"
        report.changes.append(Change(code=Code.PINNED_DIMENSION, reason=reason))


def unranked_tensors(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [v for v in values if v.shape is None and element_type(v) and v.const_value is None]


def pin_dims(context: Context) -> None:
    """Gives the stated dimensions their sizes, and with them those that follow, such as a sum."""
    stated, report = context.options.dims, context.report
    if not stated:
        return
    axes = _input_axes(context.model.graph.inputs)
    named = sorted(set(axes.values()))
    for name in stated:
        if name not in named and name not in axes:
            known = f"its dimensions are {', '.join(named)}" if named else "all are static"
            raise InputError(f"the model's inputs have no dimension '{name}'; {known}")
    terms = {**stated, **_agreed_sizes(axes, stated)}
    sizes = dict(terms)
    for name in named:
        size = _implied(name, terms)
        if size is not None and sizes.setdefault(name, size) != size:
            reason = f"'{name}' is pinned to {terms[name]}, but its terms give {size}"
            remedy = "Unless its name is wrong, pin only the terms."
            report.warnings.append(
                Warning(code=Code.PINNED_DIMENSION, reason=reason, remedy=remedy)
            )
    for name, size in sizes.items():
        report.dims[name] = size
        report.changes.append(Change(code=Code.PINNED_DIMENSION, reason=f"'{name}' is {size}"))
    report.warnings += _pins_out_of_range(context, axes, sizes)
    disputed = axes.values() - _agreed_sizes(axes, sizes).keys()
    apart = {name for place, name in axes.items() if place in stated and name in disputed}
    _set_sizes(context.model.graph, sizes, apart)


def _pins_out_of_range(
    context: Context, axes: Mapping[str, str], sizes: Mapping[str, int]
) -> Iterator[Warning]:
    inputs = {value.name for value in context.model.graph.inputs}
    for name, ends in context.options.ranges.items():
        size = sizes.get(name, sizes.get(axes.get(name, name)))
        if size is not None and name not in inputs and not ends.low <= size <= ends.high:
            reason = f"'{name}' is pinned to {size}, so its range, {ends}, does not hold"
            remedy = "For a size that varies, leave out its --dim."
            yield Warning(code=Code.PINNED_DIMENSION, reason=reason, remedy=remedy)


def _input_axes(inputs: Sequence[ir.Value]) -> dict[str, str]:
    """Returns the name of each dynamic dimension, by its INPUT:AXIS."""
    return {f"{x.name}:{axis}": name for x in inputs for axis, name in _names(x).items()}


def _agreed_sizes(axes: Mapping[str, str], sizes: Mapping[str, int]) -> dict[str, int]:
    """Returns the names that are pinned to one size on every input that has them."""
    found = defaultdict[str, list[int | None]](list)
    for place, name in axes.items():
        found[name].append(sizes.get(place, sizes.get(name)))
    return {
        name: first
        for name, (first, *others) in found.items()
        if first is not None and all(other == first for other in others)
    }


def _set_sizes(root: ir.Graph, sizes: Mapping[str, int], apart: Collection[str]) -> None:
    """Replaces each named dimension by its size, wherever the name stands.

    A name in `apart` has several sizes among the inputs, and so says nothing of other values.
    """
    inputs = set(root.inputs)
    for graph in nested_graphs(root):
        for value in defined_values(graph):
            if (shape := value.shape) is None or not (names := _names(value)):
                continue
            dims: list[int | ir.SymbolicDim | None] = [*shape]
            for axis, name in names.items():
                dims[axis] = sizes.get(name, dims[axis])
                if value in inputs:
                    dims[axis] = sizes.get(f"{value.name}:{axis}", dims[axis])
                elif name in apart:
                    dims[axis] = None
            value.shape = ir.Shape(dims, denotations=map(shape.get_denotation, range(len(dims))))


def dynamic_dims(inputs: Sequence[ir.Value]) -> list[str]:
    return list({name: None for value in inputs for name in _names(value).values()})


def open_dims(inputs: Sequence[ir.Value], options: TypeOptions) -> list[str]:
    """Returns the dimensions of which the back end must be told more."""
    if options.backend is None or not options.backend.static_shapes:
        return []
    ranged = size_ranges(inputs, options) if options.backend.bounded_shapes else {}
    axes = ((str(x.name), axis, name) for x in inputs for axis, name in _names(x).items())
    return list({name: None for port, axis, name in axes if (port, axis) not in ranged})


def size_ranges(
    inputs: Sequence[ir.Value], options: TypeOptions
) -> dict[tuple[str, int], tuple[str, Interval]]:
    """Returns, by input and axis, the name and the range of each dimension that has a range."""
    ranges = {name: ends & _SIZES for name, ends in options.ranges.items()}
    terms = {name: Interval(size, size) for name, size in options.dims.items()} | ranges
    implied = functools.cache(lambda name: ranges.get(name) or _implied_range(name, terms))
    found = {}
    for value in inputs:
        for axis, name in _names(value).items():
            name = place if (place := f"{value.name}:{axis}") in ranges else name
            if (ends := implied(name)) is not None:
                found[str(value.name), axis] = name, ends
    return found


def _implied_range(name: str, terms: Mapping[str, Interval]) -> Interval | None:
    """Returns the range of a formula, from the ends of its terms. A module checks it anyway."""
    if not _is_expression_of(name, terms) or _MISNAMED.fullmatch(name):
        return None
    own = sorted(ir.SymbolicDim(name).free_symbols())
    if len(own) > _MOST_TERMS:
        return None
    corners = (
        dict(zip(own, ends, strict=True))
        for ends in itertools.product(*map(terms.__getitem__, own))
    )
    sizes = [_evaluated(name, corner) for corner in corners]
    # Where a formula is negative, it has no value.
    return None if {*sizes} == {None} else Interval.around(size or 0 for size in sizes)


def example_sizes(inputs: Sequence[ir.Value], options: TypeOptions) -> dict[str, int]:
    """Returns a small size for each dimension that is left to pin and follows from no other."""
    names = open_dims(inputs, options)
    known = [*dynamic_dims(inputs), *options.dims]
    free = (n for n in names if n not in options.dims and not _is_expression_of(n, known))
    sizes = {name: max(1, int(options.ranges.get(name, Interval(1, 1)).low)) for name in free}
    terms = {**options.dims, **sizes}
    left = (name for name in names if name not in terms and _implied(name, terms) is None)
    return sizes | {name: _evaluated(name, terms) or 1 for name in left}


def _implied(name: str, sizes: Mapping[str, int]) -> int | None:
    """Returns the size that follows from a dimension's name, if any does."""
    is_formula = _is_expression_of(name, sizes) and not _MISNAMED.fullmatch(name)
    return _evaluated(name, sizes) if is_formula else None


def _is_expression_of(name: str, others: Collection[str]) -> bool:
    """Whether a dimension's name, such as 'past + n', is a formula of these other names."""
    if name.isidentifier() or "**" in name:  # A tower of powers would take for ever.
        return False
    try:
        terms = ir.SymbolicDim(name).free_symbols()
    except (ArithmeticError, RecursionError, TypeError, ValueError):
        return False
    return bool(terms) and name not in terms and terms <= set(others)


def _evaluated(name: str, sizes: Mapping[str, int]) -> int | None:
    try:
        size = ir.SymbolicDim(name).evaluate(sizes)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return size if isinstance(size, int) and 0 <= size < 2**63 else None


def _names(value: ir.Value) -> dict[int, str]:
    """By axis. A dimension with no name of its own goes by its value and its axis."""
    return {
        axis: (None if isinstance(dim, int) else dim.value) or f"{value.name}:{axis}"
        for axis, dim in enumerate(value.shape or ())
        if not isinstance(dim, int) or dim < 0
    }


def record_ranges(context: Context) -> None:
    """Check that each range is of an input or a dimension, and holds one of its values."""
    graph, report = context.model.graph, context.report
    types = {str(v.name): dtype for v in graph.inputs if (dtype := element_type(v)) in STANDARD}
    dims = [
        str(dim) for v in graph.inputs for dim in v.shape or () if str(dim) in _names(v).values()
    ]
    for name, interval in context.options.ranges.items():
        if name not in types and name not in dims and name not in _input_axes(graph.inputs):
            known = ", ".join(dict.fromkeys([*types, *dims]))
            raise InputError(f"the model has no input or dimension '{name}'; it has {known}")
        possible = Interval.of_type(types[name]) if name in types else _SIZES
        is_real = possible.high == math.inf
        if not is_real and not all(isinstance(end, int) for end in (interval.low, interval.high)):
            raise InputError(f"the range of '{name}' needs whole numbers, not {interval}")
        if interval.high < possible.low or possible.high < interval.low:
            kind = type_name(types[name]) if name in types else "size"
            raise InputError(f"the range of '{name}', {interval}, holds no {kind}")
        report.ranges[name] = interval.low, interval.high
