"""Shapes and constant values, worked out on demand."""

from __future__ import annotations

import copy
import math
from collections import ChainMap, Counter
from collections.abc import Callable, Container, Iterator, Mapping, MutableMapping
from typing import cast

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import DOUBLE, FLOAT, FLOATS_16, INTEGERS, STANDARD, Array, element_type
from lowering.common.graphs import read_by, subgraphs
from onnx_norm.analysis.control_shapes import LoopParts, Loops, result_shapes
from onnx_norm.analysis.inference import infer, positional_proto
from onnx_norm.analysis.size_rules import rank_only, without_negatives
from onnx_norm.limits import MAX_FOLDED_ELEMENTS, MAX_FOLDED_IN_ALL
from onnx_norm.types.signature import TypeSignature, signature_at

# In an initializer's `meta`: training overwrites it.
TRAINED = "onnx_norm.trained"
# A larger stored tensor that is cast to a wider type is a compressed weight, and stays so.
MAX_WIDENED_ELEMENTS = 1 << 14
# An operand that decides a shape has a few numbers for each axis.
MAX_SHAPE_ELEMENTS, MAX_SCALES = 64, 8
# Each level multiplies the work of finding the carried shapes. Deeper ones stay unknown.
MAX_NESTED_LOOPS = 3
_UNNAMED = ir.SymbolicDim(None)

# Operators whose results are the same in every runtime. That leaves out random operators,
# control flow, dequantization and anything that a math library approximates.
_FOLDABLE = frozenset(
    """Abs Add And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Concat ConstantOfShape
    CumSum Div Equal Expand EyeLike Flatten Floor Gather GatherElements GatherND Greater
    GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pad Range ReduceMax
    ReduceMin ReduceProd ReduceSum Relu Reshape ScatterElements ScatterND Sign Slice Split Squeeze
    Sub Tile Transpose Trilu Unsqueeze Where Xor""".split()  # noqa: SIM905
)
_APPROXIMATE = frozenset("Cos Exp Log MatMul Pow Reciprocal Sin Sqrt Tanh".split())  # noqa: SIM905
_ROUNDING = frozenset({"Add", "CumSum", "Div", "Mul", "Range", "ReduceProd", "ReduceSum", "Sub"})
PLAIN_CONSTANTS = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor of an initializer or a Constant node. A default for an input is not one."""
    node = value.producer()
    if node is None:
        return None if value.is_graph_input() or TRAINED in value.meta else value.const_value
    if node.op_type == "Constant" and not node.domain:
        for name, attribute in node.attributes.items():
            if attribute.is_ref():
                return None
            if name == "value" and attribute.type == ir.AttributeType.TENSOR:
                # `as_tensor` checks a protocol, which would take a fifth of a whole run.
                return cast("ir.TensorProtocol", attribute.value)
            if name in PLAIN_CONSTANTS:
                return ir.tensor(np.array(attribute.value, PLAIN_CONSTANTS[name]))
    return None


def measured(node: ir.Node, shape: ir.Shape | None) -> Array | None:
    """What a Shape or a Size gives for an operand of this shape, if that is static enough."""
    if shape is None:
        return None
    dims = shape.dims[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
    sizes = [dim for dim in dims if isinstance(dim, int) and dim >= 0]
    if len(sizes) != len(dims):
        return None
    return np.array(sizes if node.op_type == "Shape" else math.prod(sizes), np.int64)


class Facts:
    """What follows from the graph's inputs and stored tensors.

    The inputs' static sizes are promises. Any other declared shape may be stale, and gives no size.
    A dimension's name is no promise: see `shape_apart`.
    """

    def __init__(
        self, graph: ir.Graph, signature: Callable[[ir.Node], TypeSignature | None]
    ) -> None:
        self._signature = signature
        self._shapes: MutableMapping[ir.Value, ir.Shape | None] = {}
        self._promised = {value: without_negatives(value.shape) for value in graph.inputs}
        self._shapes.update(self._promised)
        self._is_constant: MutableMapping[ir.Value, bool] = {}
        self._arrays: MutableMapping[ir.Value, Array | None] = {}
        self._graph, self._loops = graph, Loops(graph)
        self._suppositions = 0
        names = Counter(dim for shape in self._promised.values() for dim in _names(shape))
        self._shared_names = {dim for dim, count in names.items() if count > 1}
        self._apart: Facts | None = None
        self._foldable: float = MAX_FOLDED_IN_ALL

    @classmethod
    def of(cls, model: ir.Model) -> Facts:
        opsets = model.opset_imports
        return cls(
            model.graph, lambda n: signature_at(n.op_type, opsets.get(n.domain, 0), n.domain)
        )

    def shape(self, value: ir.Value | None) -> ir.Shape | None:
        if value is None:
            return None
        for node in ancestors(value, self._shapes):
            self._shapes.update(zip(node.outputs, self._infer_shapes(node), strict=True))
        if value not in self._shapes and (loop := self._loops.with_formal(value)) is not None:
            self._shapes.update(self._formal_shapes(loop))
        if value not in self._shapes:
            tensor = stored_tensor(value)
            return None if tensor is None else ir.Shape(tensor.shape.numpy())
        return self._shapes[value]

    def shape_apart(self, value: ir.Value | None) -> ir.Shape | None:
        """As `shape`, but equal names prove equal sizes. Inputs that share a name may differ."""
        return self._with_names_apart().shape(value)

    def proved_shape(self, value: ir.Value) -> ir.Shape | None:
        """As `shape`, without the names that hold only if inputs that share a name agree."""
        shape, apart = self.shape(value), self.shape_apart(value)
        if shape is None or apart is None or len(shape) != len(apart):
            return shape
        pairs = zip(shape, apart, strict=True)
        return ir.Shape(
            [
                None if other == _UNNAMED and not isinstance(dim, int) else dim
                for dim, other in pairs
            ]
        )

    def _with_names_apart(self) -> Facts:
        if not self._shared_names:
            return self
        if self._apart is None:
            self._apart = copy.copy(self)
            self._apart._shapes = {y: self._renamed(y, x) for y, x in self._promised.items()}
        return self._apart

    def _renamed(self, value: ir.Value, shape: ir.Shape | None) -> ir.Shape | None:
        if shape is None:
            return None
        pairs = enumerate(shape)
        return ir.Shape([f"{value.name}:{i}" if d in self._shared_names else d for i, d in pairs])

    def dims(self, value: ir.Value) -> list[int | None] | None:
        """The static dimensions. Where not even the rank follows, the annotation gives that."""
        if (shape := self.shape(value)) is None and (shape := rank_only(value.shape)) is None:
            return None
        return [dim if isinstance(dim, int) and dim >= 0 else None for dim in shape]

    def annotated_shape(self, value: ir.Value | None) -> ir.Shape | None:
        """The annotation, or else `shape`. It is a hint, and proves nothing."""
        if value is None:
            return None
        return self.shape(value) if value.shape is None else value.shape

    def rank(self, value: ir.Value) -> int | None:
        dims = self.dims(value)
        return None if dims is None else len(dims)

    def first_turn(self, loop: LoopParts) -> list[tuple[ir.Shape | None, ir.Shape | None]]:
        """Each carried value's shape before and after the first iteration. The first has names."""
        firsts = [
            first
            and ir.Shape([f"{x.name}:{i}" if d == _UNNAMED else d for i, d in enumerate(first)])
            for x, first in zip(loop.carried, map(self.shape_apart, loop.initial), strict=True)
        ]
        other = self._supposing({})
        other._shapes = {x: self.shape_apart(x) for x in (*read_by(loop.node), *loop.body.inputs)}
        other._shapes.update(zip(loop.carried, firsts, strict=True))
        return [*zip(firsts, map(other.shape, loop.following), strict=True)]

    def is_nested(self, node: ir.Node) -> bool:
        """Whether the node is outside the main graph."""
        return node.graph is not self._graph

    def is_constant(self, value: ir.Value) -> bool:
        """Whether the value is the same on every run, be it too large to fold or not."""
        for node in ancestors(value, self._is_constant, through=_is_foldable):
            self._is_constant.update(dict.fromkeys(node.outputs, self._gives_constants(node)))
        if value not in self._is_constant:
            return stored_tensor(value) is not None
        return self._is_constant[value]

    def constant(self, value: ir.Value, limit: int = MAX_FOLDED_ELEMENTS) -> Array | None:
        """The value's elements, if it is constant and has at most `limit` of them."""
        if not self.is_constant(value) or element_type(value) not in STANDARD:
            return None
        if (tensor := stored_tensor(value)) is not None:
            return np.array(tensor.numpy()) if tensor.size <= limit else None
        if self._size(value) > limit:
            return None
        for node in ancestors(value, self._arrays, through=_is_foldable):
            self._arrays.update(zip(node.outputs, self._evaluate(node), strict=True))
        return self._arrays[value]

    def shape_operands(self, node: ir.Node) -> dict[int, Array]:
        """Returns, by position, the node's constant operands that are short enough to be sizes."""
        return {
            index: array
            for index, value in enumerate(node.inputs)
            if value is not None and (shape := self.shape(value)) is not None and len(shape) <= 1
            if (array := self.constant(value, _shape_limit(value))) is not None
        }

    def loop_with_formal(self, value: ir.Value) -> LoopParts | None:
        return self._loops.with_formal(value)

    def shapes_from(self, node: ir.Node, shapes: list[ir.Shape | None]) -> list[ir.Shape | None]:
        """Returns the shapes of a node's results, were its operands to have these."""
        if (signature := self._signature(node)) is None:
            return [None] * len(node.outputs)
        return [found.shape for found in infer(node, signature, shapes, self.shape_operands(node))]

    def scalar(self, value: ir.Value | None) -> Array | None:
        """The value, if it is a constant of rank 0."""
        array = None if value is None else self.constant(value, limit=1)
        return array if array is not None and array.ndim == 0 else None

    def approximate(self, node: ir.Node, limit: int) -> list[Array | None]:
        """The results of a node on constants, to within rounding, if none is over `limit`."""
        is_real = node.op_type in _APPROXIMATE and element_type(node.outputs[0]) in (FLOAT, DOUBLE)
        if any(self._size(value) > limit for value in node.outputs):
            return [None] * len(node.outputs)
        return self._evaluate(node, is_real)

    def evaluated(self, node: ir.Node, given: Mapping[ir.Value, Array]) -> list[Array | None]:
        """The results of any node, if all the operands that are not `given` are constant."""
        return self._evaluate(node, True, given)

    def bind(self, value: ir.Value, array: Array) -> None:
        """Record that a function's input is this constant."""
        self.promise(value, ir.Shape(array.shape))
        self._is_constant[value], self._arrays[value] = True, array

    def promise(self, value: ir.Value, shape: ir.Shape | None) -> None:
        """Record the shape of a new value, which whoever makes it knows."""
        self._promised[value] = self._shapes[value] = shape
        if self._apart is not None:
            self._apart._shapes[value] = self._renamed(value, shape)

    def declare(self, value: ir.Value) -> None:
        """Record that an input now has a shape."""
        self._promised[value] = value.shape
        self.forget_shapes()

    def forget_shapes(self) -> None:
        """Drop the inferred shapes, after an edit that changes what follows from the inputs."""
        self._shapes, self._apart = dict(self._promised), None
        self._loops = Loops(self._graph)

    def forget(self, value: ir.Value) -> None:
        """Drop the elements of a value whose type has changed."""
        self._arrays.pop(value, None)

    def _size(self, value: ir.Value) -> float:
        shape = self.shape(value)
        return math.prod(shape.numpy()) if shape is not None and shape.is_static() else math.inf

    def _infer_shapes(self, node: ir.Node) -> list[ir.Shape | None]:
        if node.outputs and (tensor := stored_tensor(node.outputs[0])) is not None:
            return [ir.Shape(tensor.shape.numpy())] * len(node.outputs)
        if self._signature(node) is not None and any(subgraphs(node)):
            return result_shapes(node, self.shape, self.constant)
        return self.shapes_from(node, [*map(self.shape, node.inputs)])

    def _formal_shapes(self, loop: LoopParts) -> dict[ir.Value, ir.Shape | None]:
        if self._suppositions == MAX_NESTED_LOOPS:
            return dict.fromkeys(loop.body.inputs)
        for value in read_by(loop.node):  # Here, so that no supposition has to repeat the work.
            self.shape(value)
        return loop.formal_shapes(self.shape, lambda shapes: self._supposing(shapes).shape)

    def _supposing(self, shapes: Mapping[ir.Value, ir.Shape | None]) -> Facts:
        """Returns what would follow from these shapes. These facts stay as they are."""
        other = copy.copy(self)
        other._shapes = ChainMap(dict(shapes), self._shapes)
        other._is_constant, other._arrays = (
            ChainMap({}, self._is_constant),
            ChainMap({}, self._arrays),
        )
        other._suppositions += 1
        return other

    def _gives_constants(self, node: ir.Node) -> bool:
        if _is_foldable(node):
            return all(value is None or self.is_constant(value) for value in node.inputs)
        if node.op_type in ("Shape", "Size") and not node.domain:
            return self._measure(node) is not None
        return bool(node.outputs) and stored_tensor(node.outputs[0]) is not None

    def _measure(self, node: ir.Node) -> Array | None:
        return measured(
            node, self.shape(node.inputs[0]) if node.inputs and node.inputs[0] else None
        )

    def _evaluate(
        self, node: ir.Node, is_allowed: bool = False, given: Mapping[ir.Value, Array] | None = None
    ) -> list[Array | None]:
        unknown: list[Array | None] = [None] * len(node.outputs)
        if node.op_type in ("Shape", "Size"):
            return [self._measure(node)]
        signature = self._signature(node)
        if signature is None or not (is_allowed or _is_foldable(node)) or _expands_weight(node):
            return unknown
        if any(self._size(value) > MAX_FOLDED_ELEMENTS for value in node.outputs):
            return unknown
        feeds = {
            f"in{i}": given[v] if given and v in given else self.constant(v)
            for i, v in enumerate(node.inputs)
            if v is not None
        }
        if any(array is None for array in feeds.values()):
            return unknown
        if (size := sum(map(self._size, node.outputs))) > MAX_SHAPE_ELEMENTS:
            if size > self._foldable:
                return unknown
            self._foldable -= size
        from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

        try:
            opsets = {"": signature.schema.since_version}
            with np.errstate(divide="raise", invalid="raise", over="ignore"):
                results = ReferenceEvaluator(positional_proto(node), opsets).run(None, feeds)
        except Exception:  # The node fails at run time too; leave that to the consumer.
            return unknown
        # The evaluator is not always right: its Slice, for one, does not clamp as the spec says.
        if [ir.Shape(np.shape(result)) for result in results] != [*map(self.shape, node.outputs)]:
            return unknown
        return [
            np.asarray(result).astype(dtype.numpy()) if (dtype := element_type(value)) else None
            for value, result in zip(node.outputs, results, strict=True)
        ]


def _names(shape: ir.Shape | None) -> list[ir.SymbolicDim]:
    return [dim for dim in shape or () if isinstance(dim, ir.SymbolicDim) and dim.value]


def _shape_limit(value: ir.Value) -> int:
    return MAX_SHAPE_ELEMENTS if element_type(value) in INTEGERS else MAX_SCALES


def _is_foldable(node: ir.Node) -> bool:
    if node.domain or not node.outputs:
        return False
    dtype = element_type(node.outputs[0])
    if node.op_type in ("Clip", "Pow"):  # An absent bound cuts an infinity in some runtimes.
        return all(element_type(value) in INTEGERS for value in node.inputs)
    # Runtimes differ on whether 16-bit floats are rounded between operators.
    return node.op_type in _FOLDABLE and not (dtype in FLOATS_16 and node.op_type in _ROUNDING)


def _expands_weight(node: ir.Node) -> bool:
    if node.op_type != "Cast" or node.inputs[0] is None:
        return False
    tensor, result = stored_tensor(node.inputs[0]), element_type(node.outputs[0])
    if tensor is None or result is None or result not in STANDARD:
        return False
    return tensor.size > MAX_WIDENED_ELEMENTS and result.bitwidth > tensor.dtype.bitwidth


def ancestors(
    value: ir.Value, done: Container[ir.Value], through: Callable[[ir.Node], bool] = lambda _: True
) -> Iterator[ir.Node]:
    """The nodes behind `value`, operands first. The caller adds each one's results to `done`.

    Iterative, as graphs are far deeper than Python's stack.
    """
    stack = [(value, False)]
    while stack:
        current, expanded = stack.pop()
        node = current.producer()
        if node is None or current in done:
            continue
        if expanded or not through(node):
            yield node
        else:
            stack.append((current, True))
            stack.extend((operand, False) for operand in read_by(node))
