"""Tidying a graph fresh from an exporter, by steps that keep its results.

It stands in for onnxscript's optimizer, which merges clamps wrongly and overwrites annotations.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS, measured, stored_tensor
from onnx_norm.analysis.scopes import subgraphs
from onnx_norm.rewriter.builder import Builder
from onnx_norm.rewriter.context import Context
from onnx_norm.types.elements import FLOAT, element_type

Build: TypeAlias = Callable[[Builder], ir.Value | Sequence[ir.Value | None]]

# A constant that is larger than its operands is stored only up to here.
MAX_GROWN_ELEMENTS = 1 << 16
_WHY = "tidied"
_RESHAPING = frozenset({"Flatten", "Reshape", "Squeeze", "Unsqueeze"})
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")


def simplify(context: Context) -> None:
    graph = context.model.graph
    _simplify(graph, ChainMap(), context)
    for each in context.graphs:
        for value in [*each.initializers.values(), *(y for node in each for y in node.outputs)]:
            context.editor.release(value)


def _simplify(graph: ir.Graph, earlier: ChainMap[object, ir.Node], context: Context) -> None:
    for node in list(graph):
        if node.domain or node in context.refused:
            continue
        bodies = [body for _, body in subgraphs(node)]
        for body in bodies:
            _simplify(body, earlier.new_child(), context)
        if bodies or node.op_type.startswith(_RANDOM) or _only_names_an_output(node):
            continue
        build = next(filter(None, (rule(node, context) for rule in _RULES)), None)
        if build is None and (twin := earlier.setdefault(_key(node), node)) is not node:
            build = _same_as(twin)
        if build is not None:
            context.editor.rewrite(node, build, _WHY)


def _only_names_an_output(node: ir.Node) -> bool:
    return node.op_type in ("Constant", "Identity") and node.outputs[0].is_graph_output()


def _same_as(twin: ir.Node) -> Build:
    return lambda _: twin.outputs


def _key(node: ir.Node) -> object:
    def contents(attribute: ir.Attr) -> object:
        if attribute.type != ir.AttributeType.TENSOR:
            return repr(attribute.value)
        tensor = attribute.as_tensor()
        is_small = tensor.size <= MAX_SHAPE_ELEMENTS and tensor.dtype != ir.DataType.STRING
        return (tensor.dtype, *tensor.shape.numpy(), tensor.tobytes()) if is_small else id(tensor)

    attributes = frozenset((name, contents(each)) for name, each in node.attributes.items())
    return node.op_type, attributes, *node.inputs, *(bool(y.name) for y in node.outputs)


def _fold(node: ir.Node, context: Context) -> Build | None:
    stored = [stored_tensor(value) for value in node.inputs if value is not None]
    if node.op_type == "Constant":
        arrays = [context.facts.constant(node.outputs[0])]
    elif node.op_type in ("Shape", "Size"):
        arrays = [measured(node, _shape(node.inputs[0], context))]
    elif None not in stored:
        limit = max([MAX_GROWN_ELEMENTS, *(tensor.size for tensor in stored if tensor)])
        arrays = context.facts.approximate(node, limit)
    else:
        return None
    known = [array for array in arrays if array is not None]
    if len(known) < len(node.outputs):
        return None
    names = [f"{value.name}_folded" for value in node.outputs]
    return lambda b: [
        b.constant(array, ir.DataType.from_numpy(array.dtype), name)
        for array, name in zip(known, names, strict=True)
    ]


def _shape(value: ir.Value | None, context: Context) -> ir.Shape | None:
    """The exporter's annotation knows which dynamic dimensions are equal."""
    return (
        None
        if value is None
        else context.facts.shape(value)
        if value.shape is None
        else value.shape
    )


def _has_shape_of(value: ir.Value, other: ir.Value, context: Context) -> bool:
    shape = _shape(value, context)
    return shape is not None and not shape.has_unknown_dim() and shape == _shape(other, context)


def _transposed_weight(node: ir.Node, context: Context) -> Build | None:
    """Lazily, so that no second copy of a large model is ever in memory."""
    weight = node.inputs[0] if node.op_type == "Transpose" else None
    if weight is None or (tensor := stored_tensor(weight)) is None or len(weight.uses()) > 1:
        return None
    order = node.attributes.get_ints("perm") or range(len(tensor.shape))[::-1]
    shape = ir.Shape([tensor.shape.numpy()[axis] for axis in order])
    lazy = ir.LazyTensor(
        lambda: ir.Tensor(np.ascontiguousarray(tensor.numpy().transpose(order))),
        tensor.dtype,
        shape,
    )
    return lambda b: b.weight(lazy, f"{weight.name}_transposed")


def _no_operation(node: ir.Node, context: Context) -> Build | None:
    """Look through a run of reshapes too, as one often undoes another."""
    x, result = node.inputs[0] if node.inputs else None, node.outputs[0]
    if x is None:
        return None
    if node.op_type == "Identity" or (node.op_type == "Concat" and len(node.inputs) == 1):
        return lambda _: x
    if node.op_type in _RESHAPING:
        same = [v for v in _before_reshapes(x) if _has_shape_of(v, result, context)]
        return (lambda _: same[-1]) if same else None
    if node.op_type in ("Mul", "Div"):
        factor = context.facts.scalar(node.inputs[1])
        return (lambda _: x) if factor is not None and factor == 1 else None
    if node.op_type == "Slice":
        steps = node.inputs[4] if node.inputs[4:] else None
        forwards = np.ones(1) if steps is None else context.facts.constant(steps)
        if forwards is None or (forwards < 0).any():
            return None
    elif node.op_type not in ("Expand", "Tile"):
        return None
    return (lambda _: x) if _has_shape_of(x, result, context) else None


def _before_reshapes(value: ir.Value) -> list[ir.Value]:
    found = [value]
    while (node := found[-1].producer()) and node.op_type in _RESHAPING and not node.domain:
        assert node.inputs[0] is not None
        found.append(node.inputs[0])
    return found


def _one_reshape(node: ir.Node, context: Context) -> Build | None:
    """A run of reshapes whose result has at most one dynamic dimension is one, to a constant."""
    x, shape = node.inputs[0] if node.inputs else None, _shape(node.outputs[0], context)
    if node.op_type not in _RESHAPING or x is None or shape is None:
        return None
    dims = [dim if isinstance(dim, int) else -1 for dim in shape]
    *between, first = _before_reshapes(x)
    is_computed = node.op_type == "Reshape" and node.inputs[1] and not stored_tensor(node.inputs[1])
    if not (between or is_computed) or dims.count(-1) > 1 or 0 in dims:
        return None
    return lambda b: b.op("Reshape", first, shape=dims)


def _one_transpose(node: ir.Node, context: Context) -> Build | None:
    x = node.inputs[0] if node.op_type == "Transpose" else None
    if x is None or not (order := node.attributes.get_ints("perm")):
        return None
    inner = x.producer()
    if inner and inner.op_type == "Transpose" and (first := inner.attributes.get_ints("perm")):
        return lambda b: b.op("Transpose", inner.inputs[0], perm=[first[axis] for axis in order])
    return (lambda _: x) if list(order) == sorted(order) else None


def _fused_normalization(node: ir.Node, context: Context) -> Build | None:
    """BatchNormalization goes into the weights of the Conv before it, computed in double."""
    x = node.inputs[0] if node.op_type == "BatchNormalization" else None
    conv = x.producer() if x and len(x.uses()) == 1 and not x.is_graph_output() else None
    if conv is None or conv.op_type != "Conv" or conv.domain or element_type(x) != FLOAT:
        return None
    tensors = [stored_tensor(v) for v in (*node.inputs[1:], *conv.inputs[1:]) if v is not None]
    arrays = [tensor.numpy().astype(float) for tensor in tensors if tensor is not None]
    if len(arrays) < len(tensors) or node.attributes.get_int("training_mode") or node.outputs[1:]:
        return None
    scale, shift, mean, variance, weights, *bias = arrays
    factor = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    fused = (
        weights * factor.reshape(-1, *[1] * (weights.ndim - 1)),
        (sum(bias) - mean) * factor + shift,
    )
    return lambda b: b.like(conv, conv.inputs[0], *(b.constant(array, FLOAT) for array in fused))


_RULES = (
    _transposed_weight,
    _fold,
    _no_operation,
    _one_reshape,
    _one_transpose,
    _fused_normalization,
)
