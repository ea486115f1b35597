"""Each dynamic size as a term, which `Facts` loses where a shape is computed."""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from lowering.common.dtypes import BOOL, INT64, element_type
from lowering.common.graphs import subgraphs
from lowering.common.intervals import Interval
from onnx_norm.analysis.control_shapes import LoopParts
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, Facts, ancestors
from onnx_norm.analysis.size_rules import FAR_ENDS
from onnx_norm.analysis.terms import Symbol, Term, Terms, factors, least, parts_of

BROADCASTS = frozenset(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor""".split()  # noqa: SIM905
)
# The mark on the Loops that rewrites make.
_KEEPS_SHAPES = "onnx_norm.guarded.growing-state"
# In the metadata of a Where with which a guard computes a size.
GUARD_SIZE = "onnx_norm.guard_size"
_KEEPS_ELEMENTS = ("Identity", "Reshape", "Squeeze", "Unsqueeze")


class Sizes:
    """The sizes of values, and the elements of the short lists that shapes are computed in.

    Each input has sizes of its own. `by_name` is for telling what an exporter meant instead: sizes
    that share a name are equal, and so are those that are broadcast.
    """

    def __init__(
        self, facts: Facts, ranges: Mapping[str, Interval] | None = None, *, by_name: bool = False
    ) -> None:
        self.terms = _AsMeant() if by_name else Terms()
        self._facts, self._ranges, self._by_name = facts, ranges or {}, by_name
        self._shapes: dict[ir.Value, list[Term] | None] = {}
        self._elements: dict[ir.Value, list[Term] | None] = {}
        # The inputs' sizes, by the names that `facts` has for them.
        self._named: dict[ir.SymbolicDim, Term] = {}

    def shape(self, value: ir.Value | None) -> list[Term] | None:
        if value is None:
            return None
        for node in ancestors(value, self._shapes):
            self._shapes.update(zip(node.outputs, self._result_shapes(node), strict=True))
            self._elements[node.outputs[0]] = self._result_elements(node)
        if value not in self._shapes:
            self._shapes[value] = self._from_facts(value)
        return self._shapes[value]

    def dims(self, value: ir.Value | None) -> list[int | None]:
        """Returns the static sizes, or none if the rank is not known."""
        return [size if isinstance(size, int) else None for size in self.shape(value) or ()]

    def elements(self, value: ir.Value | None) -> list[Term] | None:
        """Returns them for a scalar or a short list of integers."""
        if value is None or (count := self._length(value)) is None:
            return None
        if (array := self._facts.constant(value, MAX_SHAPE_ELEMENTS)) is not None:
            return [*map(int, array.flat)]
        return self._elements.get(value) or [
            self.terms.symbol("element", value, index, least=-math.inf) for index in range(count)
        ]

    def broadcast(self, *shapes: Sequence[Term]) -> list[Term]:
        axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
        return [functools.reduce(self.terms.broadcast, sizes) for sizes in axes][::-1]

    def is_cut_to(self, size: Term, goal: Term) -> bool:
        """Whether a size is 1 or the goal, and 0 if the goal is."""
        parts = parts_of(size, "prefix")
        return bool(parts) and parts[1] == goal == self.terms.broadcast(*parts)

    def _length(self, value: ir.Value) -> int | None:
        dtype, shape = element_type(value), self.shape(value)
        if dtype is None or not (dtype == BOOL or dtype.is_integer()) or shape is None:
            return None
        count = math.prod(size if isinstance(size, int) else math.inf for size in shape)
        return int(count) if len(shape) <= 1 and count <= MAX_SHAPE_ELEMENTS else None

    def _from_facts(self, value: ir.Value) -> list[Term] | None:
        facts = self._facts
        if (initial := self._initial(value)) is not None:
            return self.shape(initial)
        shape = facts.shape(value) if self._by_name else facts.shape_apart(value)
        if (dims := facts.dims(value)) is None:
            return None
        names = shape or ir.Shape(dims)
        return [
            self._size(value, axis, name) if size is None else size
            for axis, (size, name) in enumerate(zip(dims, names, strict=True))
        ]

    def _initial(self, value: ir.Value) -> ir.Value | None:
        """Returns what a carried value or its last state began as, if it must keep its shape."""
        node = value.producer()
        loop = self._facts.loop_with_formal(value) if node is None else LoopParts.of(node)
        if loop is None or loop.node.metadata_props.get(_KEEPS_SHAPES) != "Loop":
            return None
        states = loop.carried if node is None else node.outputs
        return dict(zip(states, loop.initial, strict=False)).get(value)

    def _size(self, value: ir.Value, axis: int, name: int | ir.SymbolicDim) -> Term:
        if isinstance(name, int) or name.value is None:
            return self.terms.symbol("size", value, axis)
        if name not in self._named or (value.is_graph_input() and not self._by_name):
            declared = (self._facts.shape(value) or ir.Shape([]))[axis]
            stated = self._ranges.get(str(declared), Interval(0, math.inf))
            self._named.setdefault(name, self.terms.symbol("size", value, axis, least=stated.low))
        return self._named[name]

    def _result_shapes(self, node: ir.Node) -> list[list[Term] | None]:
        shapes = [self.shape(x) for x in node.inputs if x is not None]
        known = [shape for shape in shapes if shape is not None]
        if node.domain or any(subgraphs(node)) or not known or len(known) < len(shapes):
            return [*map(self._from_facts, node.outputs)]
        if (shape := self._by_rule(node, known)) is not None:
            return [shape]
        if all(isinstance(size, int) for shape in known for size in shape):
            return [*map(self._from_facts, node.outputs)]
        return self._inferred(node)

    def _inferred(self, node: ir.Node) -> list[list[Term] | None]:
        """Lets ONNX's inference carry the terms through, as names."""
        shapes = [*map(self.shape, node.inputs)]
        symbols = {f"s{n.number}": n for x in shapes for n in x or () if isinstance(n, Symbol)}
        named = [
            None if x is None else ir.Shape(n if isinstance(n, int) else f"s{n.number}" for n in x)
            for x in shapes
        ]

        def term(y: ir.Value, axis: int, dim: int | ir.SymbolicDim) -> Term:
            if isinstance(dim, int) and dim >= 0:
                return dim
            # ONNX Runtime stops at a convolution that has no window.
            bound = int(node.op_type == "Conv" and axis >= 2)
            return symbols.get(str(dim)) or self.terms.symbol("size", y, axis, least=bound)

        return [
            self._from_facts(y) if shape is None else [term(y, *pair) for pair in enumerate(shape)]
            for y, shape in zip(node.outputs, self._facts.shapes_from(node, named), strict=True)
        ]

    def _by_rule(self, node: ir.Node, shapes: list[list[Term]]) -> list[Term] | None:
        x, last, terms = shapes[0], node.inputs[-1], self.terms
        match node.op_type:
            case op_type if op_type in BROADCASTS:
                return self.broadcast(*shapes)
            case "Concat":
                return self._joined(node, shapes)
            case "ConstantOfShape":
                return self.elements(last)
            case "Expand" if (goal := self.elements(last)) is not None:
                pairs = itertools.zip_longest(reversed(x), reversed(goal), fillvalue=1)
                return [n if self.is_cut_to(m, n) else terms.broadcast(m, n) for m, n in pairs][
                    ::-1
                ]
            case "MatMul" if min(map(len, shapes)) >= 2:
                return [*self.broadcast(x[:-2], shapes[1][:-2]), x[-2], shapes[1][-1]]
            case "Range" if self.elements(last) == [1]:
                start, limit = (self.elements(each) or [0] for each in node.inputs[:2])
                count = terms.subtract(limit[0], start[0])
                return [count] if least(count) >= 0 and element_type(last) == INT64 else None
            case "Reshape" if (listed := self.elements(last)) is not None and len(shapes) == 2:
                return self._reshaped(node, x, listed)
            case "Slice" if len(node.inputs) >= 3:
                return self._sliced(node, x)
            case "Tile" if len(repeats := self.elements(last) or []) == len(x) and len(shapes) == 2:
                return [*map(terms.product, x, repeats)]
        return None

    def _joined(self, node: ir.Node, shapes: list[list[Term]]) -> list[Term] | None:
        if len({*map(len, shapes)}) > 1 or not shapes[0]:
            return None
        axis = node.attributes.get_int("axis", 0) % len(shapes[0])
        # What is appended to a cache has the sizes that the later nodes meet again.
        return [
            functools.reduce(self.terms.add, sizes)
            if number == axis
            else next((size for size in sizes if isinstance(size, int)), sizes[-1])
            for number, sizes in enumerate(zip(*shapes, strict=True))
        ]

    def _reshaped(self, node: ir.Node, x: list[Term], listed: list[Term]) -> list[Term]:
        """Sizes whose product is the operand's are taken as sizes, even if two of them are 0."""
        terms, y = self.terms, node.outputs[0]
        are_sizes = 0 not in listed and factors(listed) == factors(x)
        copies = not node.attributes.get_int("allowzero", 0) and not are_sizes

        def size(axis: int, entry: Term) -> Term | None:
            if least(entry) < 0 and entry not in x:
                return None
            if not copies or axis >= len(x) or least(entry) > 0:
                return entry
            if entry == 0:
                return x[axis]
            own = factors([x[axis]])[1]
            is_zero_too = all(
                n.least > 0 or any(terms.broadcast(n, each) == each for each in own)
                for n in factors([entry])[1]
            )
            return entry if is_zero_too else terms.choose(terms.equal(entry, 0), x[axis], entry)

        sizes = [size(*pair) for pair in enumerate(listed)]
        others = terms.product(*(n for n in sizes if n is not None))
        # Beside a size of 0, an entry that is not -1 may be any size.
        is_rest = sizes.count(None) == 1 and (-1 in listed or least(others) > 0)
        rest = terms.exact_quotient(terms.product(*x), others) if is_rest else None
        return [
            next(each for each in (n, rest, terms.symbol("size", y, axis)) if each is not None)
            for axis, n in enumerate(sizes)
        ]

    def _slices(self, node: ir.Node) -> list[tuple[int, Term, Term, Term]] | None:
        """Returns each axis of a Slice, with its start, its end and its step."""
        operands = [*node.inputs[1:], None, None][:4]
        starts, ends, axes, steps = lists = [*map(self.elements, operands)]
        if starts is None or ends is None or lists.count(None) > operands.count(None):
            return None
        listed = [axis for axis in axes or range(len(starts)) if isinstance(axis, int)]
        found = [*zip(listed, starts, ends, steps or itertools.repeat(1), strict=False)]
        return found if len(found) == len(starts) else None

    def _sliced(self, node: ir.Node, x: list[Term]) -> list[Term] | None:
        if (slices := self._slices(node)) is None:
            return None
        y = list(x)
        for axis, start, end, step in slices:
            if not -len(x) <= axis < len(x):
                return None
            size = x[axis]
            if isinstance(size, int) and (taken := _taken(size, start, end, step)) is not None:
                y[axis] = len(taken)
            elif (start, step) != (0, 1):
                y[axis] = self.terms.symbol("slice", size, start, end, step)
            elif least(end) < min(FAR_ENDS):
                y[axis] = self.terms.prefix(size, end)
        return y

    def _result_elements(self, node: ir.Node) -> list[Term] | None:
        y = node.outputs[0]
        if node.domain or element_type(y) not in (BOOL, INT64) or not self._length(y):
            return None
        if node.op_type in ("Shape", "Size"):
            shape, attributes = self.shape(node.inputs[0]), node.attributes
            part = shape and shape[attributes.get_int("start", 0) : attributes.get_int("end")]
            return part if node.op_type == "Shape" or not part else [self.terms.product(*part)]
        lists = [found for x in node.inputs if (found := self.elements(x))]
        if not lists or len(lists) < sum(x is not None for x in node.inputs):
            return None
        return self._computed(node, lists, self._length(y) or 0)

    def _computed(self, node: ir.Node, lists: list[list[Term]], count: int) -> list[Term] | None:
        x, terms = lists[0], self.terms
        elementwise: Mapping[str, Callable[..., Term]] = {
            "Add": terms.add,
            "Div": terms.divide,
            "Equal": terms.equal,
            "Less": terms.less,
            "Mul": terms.product,
            "Sub": terms.subtract,
            "Where": terms.choose_in_guard if GUARD_SIZE in node.metadata_props else terms.choose,
        }
        match node.op_type:
            case op_type if op_type in elementwise:
                stretched = (each * (count // len(each)) for each in lists)
                return [*map(elementwise[op_type], *stretched)]
            case op_type if op_type in _KEEPS_ELEMENTS:
                return x
            case "Cast" if element_type(node.inputs[0]) == element_type(node.outputs[0]):
                return x
            case "Concat":
                return [*itertools.chain(*lists)]
            case "ConstantOfShape" if (fill := node.attributes.get_tensor("value")) is not None:
                return [int(fill.numpy().item())] * count
            case "Gather":
                found = [x[i] for i in lists[1] if isinstance(i, int) and -len(x) <= i < len(x)]
                return found if len(found) == count else None
            case "Slice" if slices := self._slices(node):
                taken = _taken(len(x), *slices[0][1:])
                return None if taken is None else [x[index] for index in taken]
        return None


def _taken(size: int, start: Term, end: Term, step: Term) -> range | None:
    """Returns the positions that a static Slice takes, if it goes forwards."""
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int) and step > 0:
        return range(size)[start:end:step]
    return None


class _AsMeant(Terms):
    def broadcast(self, a: Term, b: Term) -> Term:
        found = super().broadcast(a, b)
        return next(iter(parts_of(found, "broadcast")), found)


# Kept from node to node, since each new one would walk the graph again.
_SIZES = weakref.WeakKeyDictionary[Facts, Sizes]()


def sizes_of(facts: Facts) -> Sizes:
    if facts not in _SIZES:
        _SIZES[facts] = Sizes(weakref.proxy(facts))
    return _SIZES[facts]


def forget_sizes(facts: Facts) -> None:
    """A value that replaces another has terms of its own, which the older ones do not equal."""
    _SIZES.pop(facts, None)
