"""Reshapes, for a consumer that ignores `allowzero` and divides by the product of the sizes."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.analysis.symbolic import Sizes
from onnx_norm.analysis.terms import Term, least
from onnx_norm.decompositions.standard._axes import size_product
from onnx_norm.passes.legalize.sizes.formulas import at_least_one
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.rewriter.expr import Expr, Size, building, op


def guard_reshape(node: ir.Node, context: Context, sizes: Sizes) -> Decision | None:
    """Most get a constant shape, at no cost. The others cost a copy of the tensor."""
    shape, entries = sizes.shape(node.inputs[0]), sizes.elements(node.inputs[-1])
    if shape is None or entries is None or len(node.inputs) < 2 or all(least(n) > 0 for n in shape):
        return None
    zero_is_a_size = bool(node.attributes.get_int("allowzero", 0))
    if (goal := sizes.shape(node.outputs[0])) is None:
        return None
    # A 1 that the consumer takes for a dynamic size would need a guard in each broadcast.
    hides_a_one = any(n == 1 != entry for n, entry in zip(goal, entries, strict=True) if entry)
    if 0 not in shape and not hides_a_one and _is_safe(entries, node.inputs[1], zero_is_a_size):
        return None

    def formula(x: Expr, listed: Expr) -> Expr:
        if 0 not in shape and (constant := _constant_shape(shape, goal)) is not None:
            return x.reshape(*constant)
        found = _run_time_sizes(x, listed, shape, entries, goal, zero_is_a_size)
        return x.zeros(*found) if 0 in shape else _by_way_of_a_count(x, found)

    why = f"{context.target.name} is wrong where a Reshape's operand is empty"
    reason = f"its sizes are given in another way, because {why}"
    return Rewrite(Code.TARGET_FORM, reason, building(formula, *node.inputs))


def _is_safe(entries: Sequence[Term], listed: ir.Value | None, zero_is_a_size: bool) -> bool:
    """Whether no size is 0 and misread, or 0 and a divisor. Beside a -1, ONNX allows none."""
    if not zero_is_a_size and (-1 in entries or (listed and stored_tensor(listed)) is not None):
        return True
    return all(least(entry) > 0 or entry == -1 for entry in entries)


def _constant_shape(shape: Sequence[Term], goal: Sequence[Term]) -> list[int] | None:
    """A 0 keeps a dynamic size. A -1 finds one, if the others cannot be 0."""
    entries = [
        n if isinstance(n, int) and n else 0 if shape[i : i + 1] == [n] else -1
        for i, n in enumerate(goal)
    ]
    others = [n for n, entry in zip(goal, entries, strict=True) if entry != -1]
    is_found = len(others) == len(goal) - 1 and all(least(n) > 0 for n in others)
    return entries if is_found or -1 not in entries else None


def _run_time_sizes(
    x: Expr,
    listed: Expr,
    shape: Sequence[Term],
    entries: Sequence[Term],
    goal: Sequence[Term],
    zero_is_a_size: bool,
) -> list[Size]:
    def given(axis: int) -> Size:
        if isinstance(term := goal[axis], int):
            return term
        if term in shape:
            return x.size(shape.index(term))
        if isinstance(stated := entries[axis], int):
            return stated
        entry = listed.at(0, axis)
        if term == stated or zero_is_a_size or axis >= len(shape):
            return entry
        return op.Where(entry.eq(0), x.index(x.size(axis)), entry)

    sizes = [*map(given, range(len(goal)))]
    is_open = [
        size == -1 or (isinstance(size, Expr) and least(entry) < 0 and term not in shape)
        for size, entry, term in zip(sizes, entries, goal, strict=True)
    ]
    if not any(is_open):
        return sizes
    # Beside a size of 0, ONNX Runtime finds the -1 from the sizes that are not 0.
    own = [*map(x.size, range(len(shape)))]
    total = x.index(size_product(own))
    if zero_is_a_size:
        has_zero = x.index(size_product(sizes)).eq(0)
        total = op.Where(has_zero, x.index(size_product([*map(at_least_one, own)])), total)
    rest = total / size_product([*map(at_least_one, sizes)])
    return [
        size if not may_be_rest else rest if isinstance(size, int) else (size < 0).where(rest, size)
        for size, may_be_rest in zip(sizes, is_open, strict=True)
    ]


def _by_way_of_a_count(x: Expr, sizes: Sequence[Size]) -> Expr:
    """Raises each size to 1, with one more axis that is 1, or 0 if the tensor is empty.

    A Slice then gives the true sizes, and that axis is dropped.
    """
    dynamic = [axis for axis, size in enumerate(sizes) if isinstance(size, Expr) or not size]
    raised, place = [*map(at_least_one, sizes)], dynamic[-1] + 1
    counted = x.reshape(*raised[:place], -1, *raised[place:])
    starts, ends = x.vector(*[0] * len(dynamic)), x.vector(*(sizes[axis] for axis in dynamic))
    cut = op.Slice(counted, starts, ends, axes=dynamic)
    return cut.reshape(*(0 if axis in dynamic else size for axis, size in enumerate(sizes)))
