"""The values that a node must hold exactly, on a consumer that has fewer bits than the types."""

from __future__ import annotations

import functools
import operator

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import INT32, INT64, element_type
from lowering.common.graphs import subgraphs
from lowering.common.intervals import ZERO, Interval
from onnx_norm.analysis.dataflow import reads_elements
from onnx_norm.analysis.proofs import Claim
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.passes.legalize.narrow import CHOOSING, only_bounds_a_slice
from onnx_norm.targets.rows import Row
from onnx_norm.targets.target import Target
from onnx_norm.types.semantics import Semantics, semantics
from onnx_norm.types.signature import TypeSignature


def data_variable(node: ir.Node, signature: TypeSignature) -> str | None:
    """The type variable of the elements that the node works on, if it works on any."""
    if not reads_elements(node) or any(subgraphs(node)) or not signature.inputs:
        return None
    if node.op_type == "SequenceInsert":
        return signature.inputs[1]
    is_a_setting = node.op_type in ("ConstantOfShape", "OneHot", "Where")
    variable = signature.outputs[0] if is_a_setting else signature.inputs[0]
    is_index = signature.allowed[variable] <= {INT32, INT64}
    return None if is_index else variable


def data_operands(node: ir.Node, signature: TypeSignature, variable: str) -> list[int]:
    """The positions of that variable's operands. Pow has one type by now."""
    return [0, 1] if node.op_type == "Pow" else [*signature.operands(node).get(variable, ())]


def narrower_type(target: Target, dtype: DataType, row: Row) -> DataType | None:
    return row.computed_as or target.held_narrower(dtype)


def exact_range(target: Target, node: ir.Node, dtype: DataType, row: Row) -> Interval | None:
    """The integers on which the kernel is right. None if those are all, and it wraps."""
    limits = []
    if row.exact_bits is not None:
        limits.append(Interval(-(2**row.exact_bits), 2**row.exact_bits))
    if (narrower := narrower_type(target, dtype, row)) is not None:
        limits.append(Interval.of_type(narrower))
    if target.held_wider(dtype) and _can_overflow(node):
        limits.append(Interval.of_type(dtype))
    if not limits or not dtype.is_integer():
        return None
    return functools.reduce(operator.and_, limits, Interval.of_type(dtype))


def stays_within(node: ir.Node, signature: TypeSignature, variable: str, limit: Interval) -> Claim:
    return lambda ranges: span(node, signature, variable, ranges) <= limit


def span(node: ir.Node, signature: TypeSignature, variable: str, ranges: Ranges) -> Interval:
    """The range of this variable's operands and results, and of what lies between them."""
    facts, found = ranges.facts, [ZERO]
    if all(facts.is_constant(y) and not y.is_graph_output() for y in node.outputs):
        return ZERO  # Consumers fold it at full width. Its readers are checked.
    for position in data_operands(node, signature, variable):
        operand = node.inputs[position]
        assert operand is not None
        # A consumer clamps a stored int64 as it narrows it, and these do not mind.
        is_clamped = node.op_type in CHOOSING and facts.is_constant(operand)
        if not (only_bounds_a_slice(node, position) or (is_clamped and operand.dtype == INT64)):
            found.append(ranges.of(operand))
    if _can_overflow(node) or node.op_type in (*CHOOSING, "ConstantOfShape", "OneHot"):
        found += (ranges.unwrapped(node, index) for index in signature.results(node, variable))
        found.append(ranges.inside(node) or ZERO)
    return functools.reduce(operator.or_, found)


def _can_overflow(node: ir.Node) -> bool:
    is_integer = (dtype := element_type(node.outputs[0])) is not None and dtype.is_integer()
    return is_integer and semantics(node) in (Semantics.MODULAR, Semantics.TRUNCATING)
