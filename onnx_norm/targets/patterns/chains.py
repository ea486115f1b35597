"""Chains of arithmetic with constants, which a consumer may merge or fuse with other results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOATS, INTEGERS, Array, element_type
from onnx_norm.analysis.dataflow import behind, reads_elements
from onnx_norm.analysis.facts import Facts
from onnx_norm.limits import MAX_FOLDED_ELEMENTS
from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern
from onnx_norm.targets.patterns.values import data_values, is_power_of_two, is_rounded
from onnx_norm.types.semantics import Semantics, semantics

LINEAR = "Add Div Mul Sub Sum"
# The third operand of these is added last.
BIASED = """BatchNormalization Conv ConvTranspose Gemm GroupNormalization InstanceNormalization
    LayerNormalization"""
_FUSING = """Gemm MatMul ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare"""
_ARITHMETIC = f"{LINEAR} Clip Max Min Pow PRelu"
# Half the last bit of a greater offset is over 1e-5.
_LARGE_OFFSET = 2.0**8
# Within this and its reciprocal, a factor takes no ordinary value out of float's range.
_LARGE_FACTOR = 2.0**32
# A longer chain is cut, which also bounds the search.
_LONGEST_CHAIN = 16


class _Step(NamedTuple):
    """The adding of a constant, or a product with one. A constant that is not known is NaN."""

    adds: bool
    constant: Array

    @property
    def magnitude(self) -> float:
        return float(abs(self.constant).max(initial=0))


@pattern(
    Pattern.MERGED_CONSTANTS,
    f"{LINEAR} {BIASED}",
    "if merging its constant with the next is harmless",
)
def _merged_constants(site: PatternSite) -> bool:
    node, facts = site
    if element_type(node.outputs[0]) not in FLOATS:
        return False
    if node.op_type in BIASED.split():
        bias = site.constant(2)
        first = _Step(True, np.array(0 if bias is None else bias, float, ndmin=1))
        return first.magnitude > _LARGE_OFFSET and _shows_after(node.outputs[0], first, facts, 0)
    if len(node.inputs) > 2 and sum(_is_fixed(x, facts) for x in node.inputs if x) > 1:
        return not _is_fixed(node.outputs[0], facts)  # A Sum is a chain by itself.
    # A reader is looked for first, which spares reading most weights.
    if not any(map(_may_merge, node.outputs[0].consumers())):
        return False
    return any(
        _shows_after(node.outputs[0], first, facts, 0)
        for x in filter(None, node.inputs)
        if not _is_fixed(x, facts)
        for first in _steps(node, x, facts)
    )


@pattern(Pattern.FUSED_ARITHMETIC, _FUSING, "if no arithmetic is fused with it")
def _fused_arithmetic(site: PatternSite) -> bool:
    """A consumer may get that wrong for integers, or for a constant row of unknown width."""
    node, facts = site
    [y], dims = node.outputs, facts.dims(node.outputs[0]) or []
    if node.op_type not in ("Gemm", "MatMul"):
        is_affected = element_type(y) in INTEGERS and any(size != 1 for size in dims)
        negates = any(reader.op_type == "Neg" for reader in y.consumers())
        return is_affected and (negates or any(True for _ in _fused_constants(y, facts)))
    if dims[-1:] != [None]:
        return False
    bias = [x for x in node.inputs[2:] if x is not None and _is_fixed(x, facts)]
    return any({*(facts.dims(x) or ())} - {1} for x in (*bias, *_fused_constants(y, facts)))


def _fused_constants(value: ir.Value, facts: Facts, depth: int = 0) -> Iterator[ir.Value]:
    """Yields the constants of the nodes that follow it, keep its shape and read no other data."""
    for reader in value.consumers() if depth < _LONGEST_CHAIN else ():
        others = [x for x in reader.inputs if x is not None]
        others.remove(value)
        if value in others:  # Nothing is fused with a node that reads it twice.
            continue
        keeps_shape = facts.rank(reader.outputs[0]) == facts.rank(value)
        if keeps_shape and reads_elements(reader) and all(_is_fixed(x, facts) for x in others):
            yield from others if reader.op_type in _ARITHMETIC.split() else ()
            yield from _fused_constants(reader.outputs[0], facts, depth + 1)


def _shows_after(value: ir.Value, first: _Step, facts: Facts, depth: int) -> bool:
    """Whether it shows if `first`, which `value` has been through, is merged with later steps."""
    if depth > _LONGEST_CHAIN:
        return True
    for reader in filter(_may_merge, value.consumers()):
        y = reader.outputs[0]
        if reader.op_type not in LINEAR.split():
            if value is reader.inputs[0] and _shows_after(y, first, facts, depth + 1):
                return True
            continue
        for step in _steps(reader, value, facts):
            if step.adds:
                if first.adds and _sum_shows(first, step, reader, facts):
                    return True
                continue
            with np.errstate(all="ignore"):
                scaled = first._replace(constant=first.constant * step.magnitude)
            if _product_shows(first, step, scaled, reader, facts):
                return True
            if _shows_after(y, scaled, facts, depth + 1):
                return True
    return False


def _sum_shows(first: _Step, second: _Step, node: ir.Node, facts: Facts) -> bool:
    """Two ordinary biases merge well. One number may be an epsilon, and equal ones may cancel."""
    sizes = first.magnitude, second.magnitude
    if not all(sizes):
        return False
    is_number = any(step.constant.min() == step.constant.max() for step in (first, second))
    is_small = all(size <= _LARGE_OFFSET for size in sizes)
    return is_number or sizes[0] == sizes[1] or not is_small or is_rounded(node, facts)


def _product_shows(first: _Step, factor: _Step, merged: _Step, node: ir.Node, facts: Facts) -> bool:
    """(x + c) d becomes x d + c d, whose terms may cancel. (x c) d becomes x (c d)."""
    if first.adds:
        is_large = not merged.magnitude <= _LARGE_OFFSET
    else:
        sizes = (abs(step.constant[step.constant != 0]) for step in (first, factor, merged))
        is_large = not all(((n >= 1 / _LARGE_FACTOR) & (n <= _LARGE_FACTOR)).all() for n in sizes)
    return is_large or (not is_power_of_two(factor.constant) and is_rounded(node, facts))


def _may_merge(node: ir.Node) -> bool:
    """A consumer may drop a cast between floats, and reorder or drop what only moves values."""
    if node.domain or element_type(node.outputs[0]) not in FLOATS:
        return False
    if node.op_type in (*LINEAR.split(), "Cast", "Dropout", "Neg"):
        return True
    is_moved = semantics(node) is Semantics.DATA_MOVEMENT and reads_elements(node)
    return is_moved and node.op_type != "Where"


def _steps(node: ir.Node, x: ir.Value, facts: Facts) -> Iterator[_Step]:
    """Yields what the node does to `x` with each operand that a consumer can fold."""
    if node.op_type == "Div" and x is not node.inputs[0]:
        return
    for other in node.inputs:
        if other and other is not x and (constant := _constant(other, facts)) is not None:
            with np.errstate(all="ignore"):
                constant = 1 / constant if node.op_type == "Div" else constant
            yield _Step(node.op_type not in ("Div", "Mul"), constant)


def _constant(value: ir.Value, facts: Facts) -> Array | None:
    """A consumer may drop the broadcast of a constant, even to a dynamic shape."""
    while (node := value.producer()) and node.op_type == "Expand" and node.inputs[0]:
        value = node.inputs[0]
    if node and node.op_type == "ConstantOfShape":
        fill = node.attributes.get_tensor("value")
        return np.array(0 if fill is None else fill.numpy(), float, ndmin=1)
    if not _is_fixed(value, facts):
        return None
    array = facts.constant(value)
    if array is None and node:
        array = facts.approximate(node, MAX_FOLDED_ELEMENTS)[value.index() or 0]
    return np.array(np.nan if array is None else array, float, ndmin=1)


def _is_fixed(value: ir.Value, facts: Facts) -> bool:
    """Whether it depends on neither data nor a dynamic size."""
    if value in data_values(facts):
        return False
    sources = behind([value], reads_elements)
    return all(
        facts.is_constant(x) for x in sources if (node := x.producer()) and not reads_elements(node)
    )
