"""Telling a constant that only masks a softmax, such as -3.4e38, from one whose value matters."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT, FLOAT16, FLOATS, element_type
from lowering.common.graphs import nested_graphs, subgraphs
from onnx_norm.files.converted import pieces
from onnx_norm.passes.floats.stored import held_tensor
from onnx_norm.types.semantics import Semantics, semantics

# What a mask becomes. Six of them add up to a finite number.
MASK_SIZES = {FLOAT16: 1e4, FLOAT: 1e30}
_PASSING = frozenset({"Add", "Cast", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Sum"})
_MASKED_OPERAND = {"Softmax": 0, "Attention": 3}


class Paths:
    """The floats that hold each of `starts` on its way, all found in one walk.

    A set of starts is an integer, with a bit for each.
    """

    def __init__(self, graph: ir.Graph, starts: Iterable[ir.Value]) -> None:
        self._bits = {value: 1 << number for number, value in enumerate(starts)}
        self._held = dict(self._bits)
        # The nodes that read a value on some path.
        self.readers: list[ir.Node] = []
        self._used = self._lost = 0
        for inner in nested_graphs(graph):
            for node in inner:
                if self.held_in(node.inputs):
                    self._visit(node)
            self._lost |= self.held_in(inner.outputs)

    @property
    def only_to_softmax(self) -> int:
        """The starts from which all ways end in a softmax."""
        return self._used & ~self._lost

    def held_in(self, values: Iterable[ir.Value | None]) -> int:
        return functools.reduce(operator.or_, (self._held.get(x, 0) for x in values if x), 0)

    def starts(self, chosen: int) -> set[ir.Value]:
        return {value for value, bit in self._bits.items() if bit & chosen}

    def holders(self, chosen: int) -> set[ir.Value]:
        return {value for value, held in self._held.items() if held & chosen}

    def _visit(self, node: ir.Node) -> None:
        self.readers.append(node)
        operands = list(node.inputs)
        if not node.domain and (position := _MASKED_OPERAND.get(node.op_type)) is not None:
            self._used |= self.held_in(operands[position : position + 1])
            del operands[position : position + 1]
        floats = [y for y in node.outputs if element_type(y) in FLOATS]
        is_passed = semantics(node) is Semantics.DATA_MOVEMENT or (
            floats and node.op_type in _PASSING
        )
        if node.domain or not is_passed:
            self._lost |= self.held_in(operands)
        elif held := self.held_in(operands):
            self._held |= {y: held | self._bits.get(y, 0) for y in floats}


def masks(
    graph: ir.Graph, peaks: Mapping[ir.Value, float], size: float
) -> tuple[set[ir.Value], set[ir.Value]]:
    """The constants over `size` that can be cut to it, and the values on their paths."""
    large = (value for value, peak in peaks.items() if peak > size and not value.is_graph_input())
    paths = Paths(graph, (value for value in large if held_tensor(value) is not None))
    # Only now are the elements read: a large weight seldom leads to nothing but a softmax.
    found = [x for x in paths.starts(paths.only_to_softmax) if _has_one_large_value(x, size)]
    if not found:
        return set(), set()
    paths = Paths(graph, found)
    cut = paths.only_to_softmax
    scores = {value for value, peak in peaks.items() if peak > size / 2} - paths.holders(cut)
    scales = _scales(graph, peaks)
    for node in paths.readers:
        held = paths.held_in(node.inputs)
        floats = [x for x in node.inputs if x and element_type(x) in FLOATS]
        if node.op_type == "Div" or not scores.isdisjoint(floats):
            cut &= ~held
        elif node.op_type == "Mul":
            for factor, other in itertools.permutations(floats, 2):
                if other in scales:
                    cut &= ~paths.held_in([factor])
        elif node.op_type == "Equal":  # Both sides must be cut alike.
            for side in floats:
                if held_tensor(side) is None or peaks.get(side, 0) >= size:
                    cut &= ~held | paths.held_in([side])
    return paths.starts(cut), paths.holders(cut)


def _has_one_large_value(value: ir.Value, size: float) -> bool:
    tensor, large = held_tensor(value), set[float]()
    assert tensor is not None
    for piece in pieces(tensor):
        large.update(np.unique(piece[np.isfinite(piece) & (np.abs(piece) > size)])[:2].tolist())
    return len(large) == 1


def _scales(graph: ir.Graph, peaks: Mapping[ir.Value, float]) -> set[ir.Value]:
    """The values that come from more than bools, integers, 0, 1 and inputs named as masks."""
    found = set[ir.Value]()

    def is_source(value: ir.Value) -> bool:
        if element_type(value) not in FLOATS:
            return False
        tensor = held_tensor(value)
        if tensor is not None and (tensor.size > 1 or peaks.get(value, 1) not in (0, 1)):
            return True
        return value.is_graph_input() and "mask" not in str(value.name).lower()

    def visit(inner: ir.Graph) -> None:
        for node in inner:
            operands = [x for x in node.inputs if x]
            for _, body in subgraphs(node):
                visit(body)
                operands += body.outputs
            found.update(filter(is_source, operands))
            if not found.isdisjoint(operands) and element_type(node.outputs[0]) in FLOATS:
                found.update(node.outputs)

    visit(graph)
    return found
