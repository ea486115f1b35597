"""ONNX's own node tests, from its package."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from lowering.common.dtypes import Array
from lowering.common.traits import Trait, operators_with
from onnx_norm import pipeline
from onnx_norm.errors import RefusedError
from onnx_norm.files.read import working_copy
from onnx_norm.options import TypeOptions
from onnx_norm.targets.target import Target

# The names, in any schema, of operands that decide a shape. Exporters write them as constants.
DECIDE_A_SHAPE = frozenset(
    """K axes axis block_shape count delta depth dft_length ends frame_length frame_step image_shape
    limit num_mel_bins output_shape pads repeats scales shape size sizes split start starts steps
    training_mode""".split()  # noqa: SIM905
)


class Example(NamedTuple):
    model: onnx.ModelProto
    feeds: dict[str, Array]
    expected: list[Array]


@functools.cache
def collected() -> Mapping[str, Example]:
    """Those on numeric tensors in the default domain, with one right answer. This takes seconds."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases: list[Any] = collect_testcases(None)
    found = {}
    for case in filter(_is_numeric, cases):
        inputs, outputs = ([*map(_array, side)] for side in case.data_sets[0])
        names = (port.name for port in case.model.graph.input)
        found[case.name] = Example(case.model, dict(zip(names, inputs, strict=False)), outputs)
    return found


def _array(x: Any) -> Array:
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def _is_numeric(case: Any) -> bool:
    graph, other = case.model.graph, (0, onnx.TensorProto.STRING)
    if any(port.type.tensor_type.elem_type in other for port in (*graph.input, *graph.output)):
        return False
    left_out = {*operators_with(Trait.RANDOM), "ImageDecoder"}
    if any(node.domain or node.op_type in left_out for node in graph.node):
        return False
    return "training_dropout" not in case.name


def shape_operands(model: onnx.ModelProto) -> set[str]:
    """The inputs that decide a shape."""
    found = set[str]()
    for node in model.graph.node:
        formals = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).inputs
        for name, formal in zip(node.input, formals, strict=False):
            if decides_a_shape(node.op_type, formal.name):
                found.add(name)
    return found & {port.name for port in model.graph.input}


def decides_a_shape(op_type: str, operand: str) -> bool:
    """Attention's K is data."""
    return op_type == "ConstantOfShape" or (operand in DECIDE_A_SHAPE and op_type != "Attention")


def with_constants(example: Example, names: Collection[str]) -> Example:
    model, feeds = copy.deepcopy(example.model), dict(example.feeds)
    for name in sorted(names):
        model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
        model.graph.input.remove(next(port for port in model.graph.input if port.name == name))
    return Example(model, feeds, example.expected)


def examples(op_type: str, reads: Target) -> Iterator[tuple[str, Example]]:
    """The operator's tests, with constant shape operands and without, in opsets that load."""
    for name, example in collected().items():
        if [node.op_type for node in example.model.graph.node] != [op_type]:
            continue
        forms = {name: with_constants(example, operands := shape_operands(example.model))}
        if operands:
            forms[f"{name}, with shapes as inputs"] = example
        for label, form in forms.items():
            if (model := _readable(form.model, reads)) is not None:
                yield label, form._replace(model=model)


def _readable(model: onnx.ModelProto, reads: Target) -> onnx.ModelProto | None:
    """None if it would no longer be the one node."""
    [node], (first, last) = model.graph.node, reads.opsets
    if first <= model.opset_import[0].version <= last and model.ir_version <= reads.max_ir_version:
        return model
    converted = _normalized(model, reads)
    is_alone = converted is not None and [n.op_type for n in converted.graph.node] == [node.op_type]
    return converted if is_alone else None


def reaches_consumers(model: onnx.ModelProto) -> bool:
    """Whether the normalizer, with no limits to meet, leaves the model's one node as it is."""

    def outline(graph: onnx.GraphProto) -> object:
        stored = {x.name: _array(x).tobytes() for x in graph.initializer}
        return [
            (
                node.op_type,
                {attribute.name: attribute for attribute in node.attribute},
                [stored.get(name) for name in node.input],
            )
            for node in graph.node
        ]

    normalized = _normalized(model, Target("any"))
    return normalized is not None and outline(normalized.graph) == outline(model.graph)


def _normalized(model: onnx.ModelProto, target: Target) -> onnx.ModelProto | None:
    options = replace(TypeOptions.of(), target=target)
    try:
        return pipeline.run(lambda: working_copy(model), options, ()).skeleton.filled()
    except RefusedError:
        return None


def side_by_side(examples: Sequence[Example]) -> Example:
    """One model with the nodes of all, which share nothing."""
    if len(examples) == 1:
        return examples[0]
    model, feeds = copy.deepcopy(examples[0].model), dict[str, Array]()
    model.graph.Clear()
    for index, example in enumerate(examples):
        prefix = f"m{index}_"
        graph = onnx.compose.add_prefix_graph(example.model.graph, prefix)
        for dim in (dim for x in graph.input for dim in x.type.tensor_type.shape.dim):
            if dim.dim_param:
                dim.dim_param = prefix + dim.dim_param
        model.graph.MergeFrom(graph)
        feeds |= {prefix + name: x for name, x in example.feeds.items()}
    return Example(model, feeds, [y for example in examples for y in example.expected])
