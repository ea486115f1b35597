"""What is left of a refused model, in which a back end can look for refusals of its own."""

from __future__ import annotations

import onnx_ir as ir

from onnx_norm.files.serialize import Skeleton
from onnx_norm.options import TypeOptions
from onnx_norm.passes.check import checker_error
from onnx_norm.passes.dims import open_dims, unranked_tensors
from onnx_norm.passes.repair.functions import commit_functions
from onnx_norm.rewriter.context import Context

# No back end has this operator. Of the nodes after it, each only asks whether it has a rule.
WITHHELD = "Withheld"
_DOMAIN = "onnx_norm"


def withhold_refused(context: Context) -> None:
    """Puts `WITHHELD` in the place of each refused node."""
    for node in context.refused:
        if node.graph is not None:
            node.domain, node.op_type = _DOMAIN, WITHHELD
            context.editor.touch(node.graph)
    commit_functions(context)
    for graph in (context.model.graph, *(f.graph for f in context.model.functions.values())):
        graph.opset_imports[_DOMAIN] = 1


def withhold_inputs(model: ir.Model, options: TypeOptions) -> None:
    """Has `WITHHELD` give the inputs whose shapes are too open or, in an invalid model, all."""
    graph = model.graph
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    is_valid = checker_error(Skeleton(model), unranked=True) is None
    dynamic = [value for value in inputs if open_dims([value], options)]
    for value in (*unranked_tensors(inputs), *dynamic) if is_valid else inputs:
        graph.inputs.remove(value)
        graph.append(ir.Node(_DOMAIN, WITHHELD, [], outputs=[value]))
    graph.sort()
