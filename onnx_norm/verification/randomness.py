"""Random operators: two runtimes draw other numbers, so both sides get the same stand-ins."""

from __future__ import annotations

import functools

import onnx_ir as ir

from lowering.common.dtypes import element_type
from lowering.common.graphs import nested_graphs
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.verification import locate
from onnx_norm.verification.splice import Splice, replace_result

# A value that each can draw, and that hides nothing in a product.
_STAND_INS = {
    "Bernoulli": 1,
    "Multinomial": 0,
    "RandomNormal": 0.75,
    "RandomNormalLike": 0.75,
    "RandomUniform": 0.75,
    "RandomUniformLike": 0.75,
}
_READ_PROBABILITIES = ("Bernoulli", "Multinomial")


def random_nodes(model: ir.Model) -> list[ir.Node]:
    nodes = (node for graph in nested_graphs(model.graph) for node in graph if not node.domain)
    return [node for node in nodes if has_trait(node, Trait.RANDOM) or _drops(node)]


def without_randomness(typed: ir.Model, result: ir.Model) -> tuple[ir.Model, ir.Model]:
    """Copies of the original and the result, neither of which has local functions.

    Draws go by their names, as the result may compute one with several nodes.
    """
    draws = [node for node in random_nodes(typed) if has_trait(node, Trait.RANDOM)]
    numbers = {node.outputs[0].name: _STAND_INS[node.op_type] for node in draws}
    # Nothing else shows whether these are right.
    operands = (node.inputs[0] for node in draws if node.op_type in _READ_PROBABILITIES)
    shared = locate.shared_names(typed, result) - {value.name for value in typed.graph.outputs}
    shown = [x for x in dict.fromkeys(operands) if x and x.producer() and x.name in shared]

    def pinned(model: ir.Model) -> ir.Model:
        copy = locate.exposing(model, [*model.graph.outputs, *shown])
        for node in [node for graph in nested_graphs(copy.graph) for node in graph]:
            if _drops(node):
                node.replace_input_with(2, None)
            for value in node.outputs:
                if value.name in numbers and element_type(value):
                    replace_result(value, functools.partial(_filled, numbers[value.name]))
        return copy

    return pinned(typed), pinned(result)


def _filled(number: float, s: Splice, like: ir.Value) -> ir.Value:
    assert like.dtype is not None
    return s.cast(s.op("Expand", s.number(number), s.op("Shape", like)), like.dtype)


def _drops(node: ir.Node) -> bool:
    """Whether this is a Dropout that may be in training mode."""
    if node.op_type != "Dropout" or len(node.inputs) < 3 or node.inputs[2] is None:
        return False
    mode = stored_tensor(node.inputs[2])
    return mode is None or bool(mode.numpy().any())
