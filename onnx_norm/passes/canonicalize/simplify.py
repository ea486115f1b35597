"""Tidying a graph fresh from an exporter, by steps that keep its results.

It stands in for onnxscript's optimizer, which merges clamps wrongly and overwrites annotations.
"""

from __future__ import annotations

from collections import ChainMap

import onnx_ir as ir

from lowering.common.graphs import subgraphs
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.facts import MAX_SHAPE_ELEMENTS
from onnx_norm.passes.canonicalize.fold_constants import fold, transpose_weight
from onnx_norm.passes.canonicalize.fuse_batch_norm import fuse_batch_norm
from onnx_norm.passes.canonicalize.reshapes import merge_reshapes, merge_transposes, remove_no_op
from onnx_norm.rewriter.builder import Build
from onnx_norm.rewriter.context import Context

_WHY = "tidied"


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
        may_be_random = has_trait(node, Trait.RANDOM) or node.op_type == "Dropout"
        if bodies or may_be_random or _only_names_an_output(node):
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


_RULES = (
    transpose_weight,
    fold,
    remove_no_op,
    merge_reshapes,
    merge_transposes,
    fuse_batch_norm,
)
