"""Which results of nodes are left for their readers to compute."""

from __future__ import annotations

import heapq

import onnx_ir as ir

from lowering.common.traits import Trait, has_trait

# Of the nodes between a value and the one in which its readers meet again.
_MAX_NODES = 16
_OF_SIZES = ("Shape", "Size")
_OF_ROWS = ("ReduceMax", "ReduceSum", "Softmax")
# Besides elementwise operators and those of layout, these read an operand once, outside any loop.
_READ_ONCE = frozenset(
    """AveragePool Concat Conv Gather Gemm MatMul MatMulInteger MatMulNBits MaxPool Pad
    ReduceMean""".split()  # noqa: SIM905
).union(_OF_SIZES, _OF_ROWS)


class Fusion:
    """A value stays fused if all that is computed from it ends up in one expression.

    That is so if it has one reader, or if its readers meet again, as in `x * sigmoid(x)`.
    """

    def __init__(self) -> None:
        self._numbers: dict[ir.Node, int] = {}

    def has_one_end(self, value: ir.Value, *, through_rows: bool) -> bool:
        """With `through_rows`, the way to that end may reduce rows."""
        waiting: list[tuple[int, ir.Node]] = []
        for count in range(_MAX_NODES):
            readers = {node for node, _ in value.uses() if node.op_type not in _OF_SIZES}
            if not is_read_plainly(value):
                return False
            if not count and len(readers) <= 1:
                return True
            for node in readers.difference(node for _, node in waiting):
                heapq.heappush(waiting, (self._number(node), node))
            if not waiting:
                return True
            _, node = heapq.heappop(waiting)
            if not has_trait(node, Trait.ELEMENTWISE) and not (
                through_rows and node.op_type in _OF_ROWS
            ):
                return False
            if not waiting:
                return True
            value = node.outputs[0]
        return False

    def _number(self, node: ir.Node) -> int:
        if node not in self._numbers:
            self._numbers.update((each, n) for n, each in enumerate(node.graph or ()))
        return self._numbers[node]


def is_read_plainly(value: ir.Value) -> bool:
    """Whether no reader needs it stored. One with a loop would compute it in every iteration."""
    return not value.is_graph_output() and all(
        node.graph is value.graph
        and (has_trait(node, Trait.ELEMENTWISE | Trait.LAYOUT) or node.op_type in _READ_ONCE)
        for node, _ in value.uses()
    )
