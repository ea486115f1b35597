"""The range of each value, on every run in which the original model has a result."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from lowering.common.dtypes import INT64, INTEGERS, STANDARD, UINT64, element_type
from lowering.common.graphs import subgraphs
from lowering.common.intervals import ANY, INT32_RANGE, Interval
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, Facts, stored_tensor
from onnx_norm.analysis.transfer import INTERMEDIATES, TRANSFERS, Operands
from onnx_norm.limits import MAX_FOLDED_ELEMENTS
from onnx_norm.types.elements import holds

# A consumer with 32-bit indices has no tensor with more elements.
ANY_SIZE = Interval(0, INT32_RANGE.high)
# In a port's metadata: the strings that its indices stand for, as JSON. The indices fit in int32.
NAMES = "onnx_norm.names"
_INDICES = Interval(-INT32_RANGE.high, INT32_RANGE.high)
# A loop that runs longer, and whose carried values still grow, is given up on.
MAX_FOLLOWED_ITERATIONS = 64

_INDEXING = frozenset(
    {"Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"}
)
# The operand that lists sizes.
_SIZED = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 3, "Split": 1, "TopK": 1}


class Ranges:
    """`stated` has the user's ranges, for inputs and for named dimensions.

    With `inputs_fit`, a 64-bit input is taken to fit in int32, or to be its default if it has one.
    `dimension` is the range of any other dynamic dimension.
    """

    def __init__(
        self,
        graph: ir.Graph,
        facts: Facts,
        stated: Mapping[str, Interval],
        *,
        inputs_fit: bool = False,
        dimension: Interval | None = None,
    ) -> None:
        indices = {str(x.name): _INDICES for x in graph.inputs if NAMES in x.metadata_props}
        stated = {**indices, **stated}
        self.graph, self.facts, self.stated, self.inputs_fit = graph, facts, stated, inputs_fit
        # Whether a dynamic size was bounded, and the nodes whose own checks bounded an index.
        self.assumes_sizes = False
        self.trusted: dict[ir.Node, None] = {}
        self._ranges: dict[ir.Value, Interval] = {}
        # The type that each had then. An edit can change it.
        self._types: dict[ir.Value, ir.DataType | None] = {}
        self._dimension = dimension
        self._limits: dict[ir.Value, list[tuple[Interval, ir.Node]]] = {}
        self._find_limits()
        for value in graph.inputs:
            found = stated.get(str(value.name), ANY) & Interval.of_type(element_type(value))
            found = found.as_type(element_type(value))
            is_narrowed = inputs_fit and element_type(value) in (INT64, UINT64)
            if 0 in (facts.dims(value) or ()):
                found = Interval(0, 0)
            elif is_narrowed and value.const_value is not None:
                found = Interval.of_array(value.const_value.numpy())
            elif is_narrowed:
                found &= INT32_RANGE
            elif value.name in stated and value.const_value is not None:
                found |= Interval.of_array(value.const_value.numpy())  # The default may be used.
            self._set(value, found)
        self._walk(graph, MAX_FOLLOWED_ITERATIONS)

    def of(self, value: ir.Value) -> Interval:
        if self._is_new(value):
            self._follow(value)
        if value not in self._ranges:
            dtype, tensor = element_type(value), stored_tensor(value)
            found = Interval.of_type(dtype)
            # Weights are not read, but an int64 one must be.
            if (
                tensor
                and dtype in STANDARD
                and (dtype == INT64 or tensor.size <= MAX_SHAPE_ELEMENTS)
            ):
                found = Interval.of_array(tensor.numpy())
            self._ranges[value] = found
        return self._ranges[value]

    def unwrapped(self, node: ir.Node, index: int) -> Interval:
        """The range of a result in exact arithmetic."""
        value = node.outputs[index]
        if (found := self.of(value)) != Interval.of_type(element_type(value)):
            return found
        return [*self._results(node, 1), *[ANY] * len(node.outputs)][index]

    def inside(self, node: ir.Node) -> Interval | None:
        """The range of what a kernel may compute on the way to the node's result."""
        rule = INTERMEDIATES.get(node.op_type)
        return rule and rule(Operands(node, self))

    def any_size(self) -> Interval:
        self.assumes_sizes = True
        return ANY_SIZE

    def dims(self, value: ir.Value) -> list[Interval] | None:
        def size(dim: int | ir.SymbolicDim) -> Interval:
            if isinstance(dim, int):
                return Interval(dim, dim) if dim >= 0 else self.any_size()
            return self.stated.get(dim.value or "") or self._dimension or self.any_size()

        shape = self.facts.shape(value)
        return None if shape is None else [*map(size, shape)]

    def _set(self, value: ir.Value, found: Interval) -> None:
        for limit, node in self._limits.get(value, ()):
            if not found <= limit:
                found &= limit
                self.trusted |= {} if node.op_type in _SIZED else {node: None}
                self.assumes_sizes |= node.op_type in _SIZED
        self._ranges[value] = found

    def _walk(self, graph: ir.Graph, iterations: int) -> list[Interval]:
        for node in graph:
            self._visit(node, iterations)
        return [*map(self.of, graph.outputs)]

    def _visit(self, node: ir.Node, iterations: int) -> None:
        for value in node.outputs:
            self._types[value] = element_type(value)
            self._ranges.pop(value, None)
        for value, found in zip(node.outputs, self._results(node, iterations), strict=False):
            self._set(value, self._exact(value) or found.as_type(element_type(value)))

    def _is_new(self, value: ir.Value) -> bool:
        if value.producer() is None:
            return False
        return value not in self._types or self._types[value] != element_type(value)

    def _follow(self, value: ir.Value) -> None:
        """Visit the nodes behind it that were inserted or retyped since the walk."""
        pending = [value]
        while pending:
            node = pending[-1].producer()
            assert node is not None
            if new := [x for x in node.inputs if x is not None and self._is_new(x)]:
                pending += new
            elif self._is_new(pending.pop()):
                self._visit(node, MAX_FOLLOWED_ITERATIONS)

    def _exact(self, value: ir.Value) -> Interval | None:
        if (dtype := element_type(value)) is None or dtype not in INTEGERS:
            return None
        # Many bytes are quantized weights, which are not read.
        limit = MAX_SHAPE_ELEMENTS if dtype.bitwidth == 8 else MAX_FOLDED_ELEMENTS
        array = self.facts.constant(value, limit)
        return None if array is None else Interval.of_array(array)

    def _results(self, node: ir.Node, iterations: int) -> Sequence[Interval]:
        bodies, operands = dict(subgraphs(node)), Operands(node, self)
        if node.domain or node.op_type == "Constant":
            return []
        if node.op_type == "If":
            return [*map(operator.or_, *(self._walk(body, iterations) for body in bodies.values()))]
        if node.op_type in ("Loop", "Scan"):
            return self._iterate(operands, bodies["body"], iterations)
        if node.op_type == "SequenceLength":
            return [self.any_size()]
        is_typed = all(element_type(value) in STANDARD for value in node.inputs if value)
        found = TRANSFERS[node.op_type](operands) if node.op_type in TRANSFERS and is_typed else ANY
        return [found] * len(node.outputs) if isinstance(found, Interval) else found

    def _iterate(self, operands: Operands, body: ir.Graph, iterations: int) -> Sequence[Interval]:
        """Widen the carried ranges until they stay as they are, or the loop must have ended."""
        given, is_loop = operands.every()[-len(body.inputs) :], operands.node.op_type == "Loop"
        count = (
            operands.get(0, Interval.of_type(INT64)) if is_loop else _length(operands, body)
        ).high
        before = [Interval(0, max(count - 1, 0)), Interval(0, 1)] if is_loop else []
        end = len(given) - operands.number("num_scan_inputs", 0)
        carried, scanned = given[len(before) : end], given[end:]
        iteration = 0
        while True:
            for value, found in zip(body.inputs, [*before, *carried, *scanned], strict=False):
                self._ranges[value] = found & Interval.of_type(element_type(value))
            # A loop inside is followed less far, or the work would multiply.
            results = self._walk(body, max(iterations // 16, 1))[is_loop:]
            grown, iteration = [*map(operator.or_, carried, results)], iteration + 1
            if grown == carried or iteration >= count:
                return grown + results[len(carried) :]
            carried = [
                new if new == old or iteration < iterations else ANY
                for old, new in zip(carried, grown, strict=True)
            ]

    def _find_limits(self) -> None:
        """A node that fails for a value out of range bounds it for its other readers too."""
        live = set(self.graph.outputs)
        for node in reversed(self.graph):
            if live.isdisjoint(node.outputs):
                continue
            live.update(value for value in node.inputs if value)
            for value, limit in () if node.domain else self._operand_limits(node):
                if value is not None and element_type(value) in INTEGERS:
                    self._limits.setdefault(value, []).append(limit)

    def _operand_limits(
        self, node: ir.Node
    ) -> Iterator[tuple[ir.Value | None, tuple[Interval, ir.Node]]]:
        operands, inputs = Operands(node, self), node.inputs
        if node.op_type in _INDEXING:
            if node.op_type.endswith("ND"):
                size = functools.reduce(operator.or_, operands.dims() or [self.any_size()]).high
            else:
                size = operands.count([operands.number("axis", 0)]).high
            yield inputs[1], (Interval(-size, max(size - 1, 0)), node)
        if node.op_type == "Attention" and inputs[6:]:  # How many of the keys are not padding.
            yield inputs[6], (operands.count([-2], index=1) | Interval(0, 0), node)
        if (position := _SIZED.get(node.op_type, len(inputs))) < len(inputs):
            yield inputs[position], (Interval(-1, ANY_SIZE.high), node)
        for limit, origin in self._limits.get(node.outputs[0], ()) if node.outputs else ():
            source, result = element_type(inputs[0] if inputs else None), node.outputs[0].dtype
            is_widening = node.op_type == "Cast" and source and result and holds(result, source)
            if node.op_type == "Concat":
                yield from ((value, (limit, origin)) for value in inputs)
            elif has_trait(node, Trait.PERMUTES) or is_widening:
                yield inputs[0], (limit, origin)
            elif node.op_type in ("Add", "Sub") and (amount := operands.constant(1)) is not None:
                shift = Interval.of_array(amount)
                moved = limit - shift if node.op_type == "Add" else limit + shift
                if amount.size == 1 and moved <= Interval.of_type(source):
                    yield inputs[0], (moved, origin)


def _length(scan: Operands, body: ir.Graph) -> Interval:
    """Before opset 9, a Scan has one more operand, and a batch axis first."""
    inputs = scan.node.inputs
    axes = scan.node.attributes.get_ints("scan_input_axes", [len(inputs) - len(body.inputs)])
    return scan.count(axes[:1], len(inputs) - scan.number("num_scan_inputs", 1))
