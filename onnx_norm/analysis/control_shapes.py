"""Shapes through If, Loop and Scan. What a subgraph declares of its own values is not used."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from lowering.common.dtypes import Array
from lowering.common.graphs import nested_graphs, subgraphs

ShapeOf: TypeAlias = Callable[[ir.Value | None], ir.Shape | None]
ConstantOf: TypeAlias = Callable[[ir.Value], Array | None]
ShapeByValue: TypeAlias = dict[ir.Value, ir.Shape | None]


class LoopParts(NamedTuple):
    """A Loop or a Scan. The lists of carried values are in step."""

    node: ir.Node
    body: ir.Graph
    initial: Sequence[ir.Value | None]
    carried: Sequence[ir.Value]
    following: Sequence[ir.Value]

    @classmethod
    def of(cls, node: ir.Node) -> LoopParts | None:
        body = None if node.domain else node.attributes.get_graph("body")
        # Scan before opset 9 has one more operand, and a batch axis.
        if (
            body is None
            or node.op_type not in ("Loop", "Scan")
            or len(node.inputs) != len(body.inputs)
        ):
            return None
        first, result = (2, 1) if node.op_type == "Loop" else (0, 0)
        end = len(node.inputs) - node.attributes.get_int("num_scan_inputs", 0)
        following = body.outputs[result : result + end - first]
        if len(following) != end - first:
            return None
        return cls(node, body, node.inputs[first:end], body.inputs[first:end], following)

    @property
    def rows(self) -> Sequence[ir.Value]:
        """The body's outputs that are stacked."""
        return self.body.outputs[(self.node.op_type == "Loop") + len(self.carried) :]

    def formal_shapes(
        self, shape_of: ShapeOf, supposing: Callable[[Mapping[ir.Value, ir.Shape | None]], ShapeOf]
    ) -> ShapeByValue:
        """Returns what the body's inputs are on every iteration: a fixed point of the body."""
        shapes: ShapeByValue = dict.fromkeys(self.body.inputs)
        if self.node.op_type == "Loop":  # ONNX Runtime makes these vectors if they are declared so.
            declared = (value.shape for value in self.body.inputs[:2])
            shapes.update(zip(self.body.inputs, map(_one_element, declared), strict=False))
        else:
            for (axis, x), row in zip(
                self._scanned(), self.body.inputs[len(self.carried) :], strict=True
            ):
                shapes[row] = _without_axis(shape_of(x), axis)
        shapes.update(zip(self.carried, map(shape_of, self.initial), strict=True))
        while True:
            after = supposing(shapes)
            pairs = zip(self.carried, self.following, strict=True)
            widened = {value: _common(shapes[value], after(y)) for value, y in pairs}
            if all(shape == shapes[value] for value, shape in widened.items()):
                return shapes
            shapes.update(widened)

    def may_end_early(self, constant_of: ConstantOf) -> bool:
        """Whether a Loop's body can give false for its condition."""
        # A target may copy a bool in another type. No cast makes true into false.
        source = _before(self.body.outputs[0], ("Cast", "Identity"))
        return source is not self.body.inputs[1] and not _is_true(constant_of(self.body.outputs[0]))

    @property
    def passes_condition(self) -> bool:
        return without_identities(self.body.outputs[0]) is self.body.inputs[1]

    def starts(self, constant_of: ConstantOf) -> bool:
        """Whether a Loop's first condition is known to be true."""
        return (condition := self.node.inputs[1]) is None or _is_true(constant_of(condition))

    def iterations(self, constant_of: ConstantOf) -> int | None:
        """Returns how often a Loop's body runs, if that is static."""
        count = None if (given := self.node.inputs[0]) is None else constant_of(given)
        if count is None or self.may_end_early(constant_of) or not self.starts(constant_of):
            return None
        return max(int(count.item()), 0) if count.size == 1 else None

    def result_shapes(self, shape_of: ShapeOf, constant_of: ConstantOf) -> list[ir.Shape | None]:
        finals = [*map(shape_of, self.carried)]
        if self.node.op_type == "Loop":
            rows = [*map(shape_of, self.rows)]
            if rows and (count := self.iterations(constant_of)):
                return finals + [_with_axis(row, 0, count) for row in rows]
            # After no iteration at all, the sizes of a scan output are only what the body declares.
            return finals + [
                None if row is None else ir.Shape([None] * (1 + len(row))) for row in rows
            ]
        length = next((_size(shape_of(x), axis) for axis, x in self._scanned()), None)
        outputs = self.rows
        axes = self.node.attributes.get_ints("scan_output_axes") or [0] * len(outputs)
        return finals + [
            _with_axis(shape_of(y), a, length) for y, a in zip(outputs, axes, strict=False)
        ]

    def _scanned(self) -> list[tuple[int, ir.Value | None]]:
        scanned = self.node.inputs[len(self.carried) :]
        axes = [*(self.node.attributes.get_ints("scan_input_axes") or ()), *[0] * len(scanned)]
        return [*zip(axes, scanned, strict=False)]


class Loops:
    """Finds the node of a body, which a graph does not know. It follows edits."""

    def __init__(self, root: ir.Graph) -> None:
        self._root = root
        self._owners: dict[ir.Graph, ir.Node | None] = {}

    def with_formal(self, value: ir.Value) -> LoopParts | None:
        if not value.is_graph_input() or (body := value.graph) is None or not body.outputs:
            return None  # A body that has no outputs is still being built.
        owner = self._owners.get(body)
        has_left = owner is not None and (owner.graph is None or not owner.attributes)
        if body not in self._owners or has_left:
            nodes = (
                node for graph in nested_graphs(self._root) for node in graph if node.attributes
            )
            self._owners |= {body: None} | {g: node for node in nodes for _, g in subgraphs(node)}
        return None if (owner := self._owners[body]) is None else LoopParts.of(owner)


def result_shapes(
    node: ir.Node, shape_of: ShapeOf, constant_of: ConstantOf
) -> list[ir.Shape | None]:
    found: list[ir.Shape | None] = []
    if node.op_type == "If" and len(branches := [g for _, g in subgraphs(node)]) == 2:
        pairs = zip(*(branch.outputs for branch in branches), strict=False)
        found = [_common(shape_of(a), shape_of(b)) for a, b in pairs]
    elif (iteration := LoopParts.of(node)) is not None:
        found = iteration.result_shapes(shape_of, constant_of)
    return (found + [None] * len(node.outputs))[: len(node.outputs)]


def without_identities(value: ir.Value) -> ir.Value:
    return _before(value, ("Identity",))


def _before(value: ir.Value, op_types: Sequence[str]) -> ir.Value:
    """Follows a chain of these operators back to its start."""
    while (node := value.producer()) and not node.domain and node.op_type in op_types:
        if node.inputs[0] is None:
            break
        value = node.inputs[0]
    return value


def _is_true(array: Array | None) -> bool:
    return array is not None and bool(array.all())


def _common(a: ir.Shape | None, b: ir.Shape | None) -> ir.Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return ir.Shape([m if m == n else None for m, n in zip(a, b, strict=True)])


def _one_element(declared: ir.Shape | None) -> ir.Shape:
    return ir.Shape([1] if declared is not None and len(declared) else [])


def _size(shape: ir.Shape | None, axis: int) -> int | ir.SymbolicDim | None:
    return shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None


def _without_axis(shape: ir.Shape | None, axis: int) -> ir.Shape | None:
    if shape is None or _size(shape, axis) is None:
        return None
    return ir.Shape([dim for i, dim in enumerate(shape) if i != axis % len(shape)])


def _with_axis(
    shape: ir.Shape | None, axis: int, size: int | ir.SymbolicDim | None
) -> ir.Shape | None:
    if shape is None:
        return None
    place = axis % (len(shape) + 1)
    return ir.Shape([*shape[:place], size, *shape[place:]])
