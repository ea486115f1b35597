"""A Scan as a Loop, with a Gather for each scanned input and a Transpose for each moved axis."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_norm.decompositions.standard._axes import moved
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.copies import Copier
from onnx_norm.rewriter.expr import Expr, loop, op


def as_loop(b: NodeBuilder, node: ir.Node) -> list[Expr]:
    operands = [Expr(b, x) for x in node.inputs if x is not None]
    if len(operands) == len(node.inputs):
        return _scan(node, operands, node.attributes.get_ints("scan_input_directions") or ())

    # In opset 8, the absent operand is the lengths, and all others have a batch axis.
    def one(index: Expr, unused: Expr) -> list[Expr]:
        directions = node.attributes.get_ints("directions") or ()
        return [unused, *_scan(node, [x.at(0, index) for x in operands], directions)]

    count = operands[0].index(operands[0].size(0))
    return loop(count, [count], one)[1:]  # A Loop of that opset must carry something.


def _scan(node: ir.Node, operands: Sequence[Expr], directions: Sequence[int]) -> list[Expr]:
    b, attributes = operands[0].builder, node.attributes
    carried = len(operands) - attributes["num_scan_inputs"].as_int()
    scanned, axes = operands[carried:], attributes.get_ints("scan_input_axes") or ()
    count = scanned[0].index(scanned[0].size(_nth(axes, 0)))

    def step(iteration: Expr, *state: Expr) -> list[Expr]:
        rows = [
            x.at(_nth(axes, i), count - 1 - iteration if _nth(directions, i) else iteration)
            for i, x in enumerate(scanned)
        ]
        arguments = [x.value for x in (*state, *rows)]
        return [Expr(b, y) for y in Copier(b).inline(attributes["body"].as_graph(), arguments)]

    found = loop(count, operands[:carried], step)
    for i, y in enumerate(found[carried:]):
        if _nth(attributes.get_ints("scan_output_directions") or (), i):
            y = op.Gather(y, count - 1 - y.arange(count))
        if axis := _nth(attributes.get_ints("scan_output_axes") or (), i):
            y = moved(y, 0, axis)
        found[carried + i] = y
    return found


def _nth(numbers: Sequence[int], index: int) -> int:
    return numbers[index] if index < len(numbers) else 0
