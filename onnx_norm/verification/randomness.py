"""Random operators: two runtimes draw other numbers.

So copies of both sides get the same stand-ins, and the sides themselves are compared by sampling.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import Array, element_type
from lowering.common.graphs import all_graphs, nested_graphs
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.options import TypeOptions
from onnx_norm.passes.repair.disputes.masks import bernoulli_as_specified
from onnx_norm.report import Report
from onnx_norm.rewriter.context import Context
from onnx_norm.runtimes.programs import EVALUATOR, ONNX_RUNTIME, LoadedProgram
from onnx_norm.verification import locate, sampling
from onnx_norm.verification.comparison import Difference, Verification
from onnx_norm.verification.pieces import describe
from onnx_norm.verification.runtimes import Runtimes
from onnx_norm.verification.splice import Splice, replace_result
from onnx_norm.verification.subject import Subject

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


def random_outputs(flat: ir.Model) -> set[str]:
    """Returns the names of the outputs that depend on a draw."""
    drawn = {value for node in random_nodes(flat) for value in node.outputs}
    return {str(y.name) for y in flat.graph.outputs if not drawn.isdisjoint(behind([y]))}


def compare_distributions(
    flat: ir.Model,
    subject: Subject,
    runtimes: Runtimes,
    feeds: Mapping[str, Array],
    slack: Mapping[str, float],
    outcome: Verification,
) -> None:
    """Call both sides many times on `feeds`, and add what differs to `outcome`."""
    draws, wanted = random_nodes(flat), random_outputs(flat)
    names = [str(value.name) for value in flat.graph.outputs]
    lead = f"The random numbers of {describe(draws)}"

    def samples(program: LoadedProgram) -> sampling.Samples:
        def call() -> dict[str, Any]:
            return {n: y for n, y in zip(names, program(feeds), strict=True) if n in wanted}

        return sampling.Samples(call)

    result = subject.adapted(runtimes.load(subject, []), flat.graph)
    shares_the_fault = result.name == ONNX_RUNTIME and _bernoullis(subject.model)
    is_corrected = _bernoullis(flat) and not shares_the_fault
    baselines = runtimes.baselines(_as_specified(flat) if is_corrected else flat, [])
    # The evaluator starts from a node's seed again in every call.
    is_seeded = any("seed" in node.attributes for node in draws)
    if not baselines or (is_seeded and EVALUATOR in (result.name, baselines[0].name)):
        outcome.obstacle = f"{lead} cannot be compared, since ONNX Runtime does not run a side."
        return
    actual, expected = samples(result), samples(baselines[0])
    for (output, name), ours, right in sampling.mismatches(actual, expected, slack):
        problem = f"its {name} averages {ours:.3g}, expected {right:.3g}"
        kind = next((d.kind for d in outcome.differences.values() if d.output == output), "")
        error = float(np.nan_to_num(abs(ours - right), posinf=np.inf))
        outcome.add(Difference(output, baselines[0].name, kind, error, problem))
    what = "distribution" if actual.count >= sampling.DECISIVE_SAMPLES else "whether they repeat"
    outcome.notes.append(f"{lead} were compared by {what}, over {2 * actual.count} more calls.")


def _bernoullis(model: ir.Model) -> list[ir.Node]:
    nodes = (node for graph in all_graphs(model) for node in graph if not node.domain)
    return [node for node in nodes if node.op_type == "Bernoulli"]


def _as_specified(flat: ir.Model) -> ir.Model:
    """Returns a copy whose Bernoulli gives 1 with probability p, not ONNX Runtime's 1 - p."""
    copy = flat.clone()
    editor = Context(copy, TypeOptions.of(), Report()).editor
    for node in _bernoullis(copy):
        editor.rewrite(node, bernoulli_as_specified(node), "")
    return copy


def without_randomness(typed: ir.Model, result: ir.Model) -> tuple[ir.Model, ir.Model]:
    """Returns copies of the original and the result, neither of which has local functions.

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
    """Returns whether this is a Dropout that may be in training mode."""
    if node.op_type != "Dropout" or len(node.inputs) < 3 or node.inputs[2] is None:
        return False
    mode = stored_tensor(node.inputs[2])
    return mode is None or bool(mode.numpy().any())
