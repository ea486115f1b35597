"""Ways in which exporters and graph editors leave a model that ONNX Runtime may still run.

Each mutation edits a valid model in place, and raises `Misfit` if it finds nothing to edit.
"""

import copy
import re

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from onnx_norm.files.protos import Parts
from onnx_norm.generator import generate
from onnx_norm.generator.draft import Misfit
from onnx_norm.runtimes.programs import ProgramError, in_onnx_runtime

MUTATIONS = {}


def mutation(function):
    MUTATIONS[function.__name__] = function
    return function


def mutant(seed, operators=(), pattern=""):
    """A generated case with one mutation whose name matches, and ONNX Runtime's answers to it.

    The graph's `doc_string` names the mutation. If ONNX Runtime runs none, there is no case.
    """
    case, rng = generate(seed, operators), np.random.default_rng(seed)
    if case.model.graph.node != case.reference.graph.node:  # It breaks the specification there.
        return None
    for name in rng.permutation([name for name in MUTATIONS if re.search(pattern, name)]):
        model = copy.deepcopy(case.model)
        try:
            MUTATIONS[name](model, rng)
            expected = in_onnx_runtime(model.SerializeToString(), threads=1)(case.feeds)
        except (Misfit, ProgramError):
            continue
        model.graph.doc_string = str(name)
        return case._replace(model=model, expected=expected)
    return None


def _pick(rng, items):
    if not (items := list(items)):
        raise Misfit("nothing to mutate")
    return items[rng.integers(len(items))]


def _nodes(model):
    return [node for graph in Parts.of(model).graphs for node in graph.node]


def _attributes(model, *types):
    return [a for node in _nodes(model) for a in node.attribute if a.type in types or not types]


def _unset_attributes(model):
    """Each node with each attribute of its schema that it does not set."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    for node in _nodes(model):
        if onnx.defs.has(node.op_type, opsets[node.domain], node.domain):
            schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
            unset = schema.attributes.keys() - {a.name for a in node.attribute}
            yield from ((node, schema.attributes[name]) for name in sorted(unset))


def _annotations(model):
    """Annotates every value, and returns the annotations."""
    model.CopyFrom(onnx.shape_inference.infer_shapes(model))
    return [info for graph in Parts.of(model).graphs for info in graph.value_info]


def _inner_ports(model):
    inner = [graph for graph in Parts.of(model).graphs if graph is not model.graph]
    return [port for graph in inner for port in (*graph.input, *graph.output)]


def _falsify(rng, infos):
    tensor = _pick(rng, (i for i in infos if i.type.HasField("tensor_type"))).type.tensor_type
    dims = tensor.shape.dim
    match _pick(rng, ["size", "size", "longer", "shorter", "negative", "zero", "name", "none"]):
        case "size":
            _pick(rng, dims).dim_value += int(rng.integers(1, 3))
        case "longer":
            dims.add().dim_value = 1
        case "shorter":
            dims.remove(_pick(rng, dims))
        case "negative":
            _pick(rng, dims).dim_value = -1
        case "zero":
            _pick(rng, dims).dim_value = 0
        case "name":
            _pick(rng, dims).dim_param = _pick(rng, ["n0", "", "?"])
        case "none":
            tensor.ClearField("shape")


def _with_default(model, rng):
    """Lists an initializer as an input, and returns that input."""
    tensor = _pick(rng, model.graph.initializer)
    model.graph.input.append(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
    )
    return model.graph.input[-1]


# Annotations


@mutation
def false_output_shape(model, rng):
    _falsify(rng, model.graph.output)


@mutation
def false_annotated_shape(model, rng):
    _falsify(rng, _annotations(model))


@mutation
def false_subgraph_shape(model, rng):
    _falsify(rng, _inner_ports(model))


@mutation
def false_shapes_in_a_branch(model, rng):
    _annotations(model)
    branch, outputs = copy.deepcopy(model.graph), [y.name for y in model.graph.output]
    branch.ClearField("input")
    for node in branch.node:
        node.input[:] = [f"{x}_inner" if x in outputs else x for x in node.input]
        node.output[:] = [f"{y}_inner" if y in outputs else y for y in node.output]
    for port in branch.output:
        port.name += "_inner"
    other = copy.deepcopy(branch)
    _falsify(rng, [*branch.value_info, *branch.output])
    for field in ("node", "initializer", "value_info"):
        model.graph.ClearField(field)
    model.graph.initializer.append(helper.make_tensor("flag", onnx.TensorProto.BOOL, [], [True]))
    choice = helper.make_node("If", ["flag"], outputs, then_branch=branch, else_branch=other)
    model.graph.node.append(choice)


@mutation
def false_shapes_in_a_function(model, rng):
    _annotations(model)
    graph = model.graph
    inputs = [x.name for x in (*graph.input, *graph.initializer)]
    outputs = [y.name for y in graph.output]
    infos = [*graph.value_info, *graph.input, *graph.output]
    function = helper.make_function(
        "local", "f", inputs, outputs, graph.node, model.opset_import, value_info=infos
    )
    _falsify(rng, function.value_info)
    graph.ClearField("node")
    graph.ClearField("value_info")
    graph.node.append(helper.make_node("f", inputs, outputs, domain="local"))
    model.functions.append(function)
    model.opset_import.add(domain="local", version=1)
    model.ir_version = max(model.ir_version, 10)


@mutation
def false_annotation_of_a_source(model, rng):
    stored = [
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    ]
    model.graph.value_info.append(_pick(rng, [*stored, *model.graph.input, *model.graph.output]))
    _falsify(rng, model.graph.value_info[-1:])


@mutation
def repeated_annotation(model, rng):
    _annotations(model)
    model.graph.value_info.append(_pick(rng, model.graph.value_info))
    _falsify(rng, model.graph.value_info[-1:])


@mutation
def annotation_of_nothing(model, rng):
    model.graph.value_info.append(helper.make_tensor_value_info(_pick(rng, ["gone", ""]), 1, [2]))


@mutation
def no_type(model, rng):
    ports = _pick(rng, [_annotations(model), model.graph.output, _inner_ports(model)])
    port = _pick(rng, ports)
    if rng.integers(2):
        port.ClearField("type")
    else:
        port.type.tensor_type.elem_type = 0


# The interface


@mutation
def negative_input_size(model, rng):
    _pick(rng, _pick(rng, model.graph.input).type.tensor_type.shape.dim).dim_value = -1


@mutation
def input_made_dynamic_afterwards(model, rng):
    """Everything after the input still declares the size that it was exported with."""
    _pick(rng, model.graph.input[0].type.tensor_type.shape.dim[:1]).dim_value += 1
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    _annotations(model)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "edited"


@mutation
def false_shape_of_a_default(model, rng):
    _falsify(rng, [_with_default(model, rng)])


@mutation
def default_without_shape(model, rng):
    port = _with_default(model, rng)
    if rng.integers(3):
        port.type.tensor_type.ClearField("shape")
    else:
        port.ClearField("type")


@mutation
def repeated_port(model, rng):
    ports = _pick(rng, [model.graph.input, model.graph.output])
    ports.append(_pick(rng, ports))


@mutation
def source_as_output(model, rng):
    stored = [
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    ]
    model.graph.output.append(_pick(rng, [*stored, *model.graph.input]))
    _falsify(rng, model.graph.output[-1:])


# Versions and imports


@mutation
def old_ir_version(model, rng):
    if model.graph.initializer and rng.integers(2):
        _with_default(model, rng)
    model.ir_version = int(rng.integers(1, 4))


@mutation
def other_opset(model, rng):
    model.opset_import[0].version = max(1, model.opset_import[0].version + int(rng.integers(-6, 4)))


@mutation
def extra_import(model, rng):
    domain = _pick(
        rng, ["ai.onnx.ml", "ai.onnx.training", "com.microsoft", "vendor", "", "ai.onnx"]
    )
    version = int(rng.integers(7, 22)) if domain in ("", "ai.onnx") else _pick(rng, [0, 1, 3, 1000])
    entry = helper.make_opsetid(domain, version)
    model.opset_import.insert(_pick(rng, [0, len(model.opset_import)]), entry)


@mutation
def missing_import(model, rng):
    model.opset_import.remove(_pick(rng, model.opset_import))
    if not model.opset_import:
        model.opset_import.add(domain="ai.onnx.ml", version=1)


@mutation
def long_domain_name(model, rng):
    named = _pick(rng, [*model.opset_import[:1], *(n for n in _nodes(model) if not n.domain)])
    named.domain = "ai.onnx"


# Names and order


@mutation
def odd_names(model, rng):
    for node in _nodes(model):
        node.name = _pick(rng, ["node", "", "", "", node.output[0]])
    _pick(rng, Parts.of(model).graphs).name = ""
    for value in "ab":
        model.metadata_props.add(key="key", value=value)


@mutation
def shuffled_nodes(model, rng):
    graph = _pick(rng, Parts.of(model).graphs)
    nodes = [copy.deepcopy(graph.node[i]) for i in rng.permutation(len(graph.node))]
    graph.ClearField("node")
    graph.node.extend(nodes)


@mutation
def empty_last_name(model, rng):
    node = _pick(rng, _nodes(model))
    _pick(rng, [node.input, node.output]).append("")


@mutation
def unused_function(model, rng):
    body = [helper.make_node(_pick(rng, ["Relu", "Unknown"]), ["a"], ["b"])]
    imports = _pick(rng, [[], [helper.make_opsetid("", 7)], model.opset_import])
    model.functions.append(helper.make_function("local", "f", ["a"], ["b"], body, imports))


@mutation
def function_with_other_imports(model, rng):
    node = _pick(rng, (n for n in model.graph.node if all(n.input) and n.op_type != "Constant"))
    inputs, outputs = list(dict.fromkeys(node.input)), node.output[:]
    older = helper.make_opsetid("", max(7, model.opset_import[0].version - int(rng.integers(4))))
    imports = _pick(rng, [[], [older, *model.opset_import[1:]]])
    model.functions.append(helper.make_function("local", "f", inputs, outputs, [node], imports))
    node.CopyFrom(helper.make_node("f", inputs, outputs, domain="local"))
    if rng.integers(2):
        model.opset_import.add(domain="local", version=1)


# Stored tensors


@mutation
def repeated_initializer(model, rng):
    tensor = _pick(rng, model.graph.initializer)
    array = numpy_helper.to_array(tensor)
    twin = numpy_helper.from_array(
        array[::-1] if array.ndim and rng.integers(2) else array, tensor.name
    )
    if rng.integers(3):
        model.graph.initializer.append(twin)
    else:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=twin))


@mutation
def odd_tensor(model, rng):
    tensor = _pick(rng, Parts.of(model).tensors())
    match _pick(rng, ["both fields", "long", "unused", "nameless"]):
        case "both fields":
            tensor.float_data.append(7)
        case "long":
            tensor.raw_data += bytes(8)
        case "unused":
            model.graph.initializer.add(name="unused", data_type=1, dims=[2])
        case "nameless":
            model.graph.initializer.add(data_type=1, float_data=[1])


@mutation
def scalar_for_a_vector(model, rng):
    tensor = _pick(rng, (t for t in Parts.of(model).tensors() if t.dims[:] in ([], [1])))
    tensor.dims[:] = [] if tensor.dims else [1]
    model.graph.ClearField("value_info")


# Attributes


@mutation
def early_negative_axis(model, rng):
    axes = [a for a in _attributes(model) if a.name in ("axis", "axes")]
    if model.opset_import[0].version > 10:
        raise Misfit("negative axes are valid")
    attribute = _pick(rng, axes)
    if attribute.ints:
        attribute.ints[-1] = -int(rng.integers(1, 3))
    else:
        attribute.i = -int(rng.integers(1, 3))
    model.graph.ClearField("value_info")


@mutation
def repeated_attribute(model, rng):
    node = _pick(rng, (node for node in _nodes(model) if node.attribute))
    node.attribute.append(_pick(rng, node.attribute))
    if node.attribute[-1].HasField("i"):
        node.attribute[-1].i = int(not node.attribute[-1].i)


@mutation
def unknown_attribute(model, rng):
    name = _pick(rng, ["__source", "_output_shapes", "consumed_inputs"])
    _pick(rng, _nodes(model)).attribute.append(helper.make_attribute(name, [0]))


@mutation
def missing_attribute(model, rng):
    node = _pick(rng, (node for node in _nodes(model) if node.attribute))
    node.attribute.remove(_pick(rng, node.attribute))


@mutation
def empty_attribute(model, rng):
    node, formal = _pick(rng, (each for each in _unset_attributes(model) if each[0].input))
    node.attribute.add(name=formal.name, type=int(formal.type))


@mutation
def odd_flag(model, rng):
    flags = (a for a in _attributes(model, AttributeProto.INT) if a.i in (0, 1))
    counts = "to|type|axis|group|size|heads|dims$|^[kp]$"
    flag = _pick(rng, (a for a in flags if a.name == "keepdims" or not re.search(counts, a.name)))
    flag.i = _pick(rng, [-1, 2])


@mutation
def odd_string(model, rng):
    attribute = _pick(rng, _attributes(model, AttributeProto.STRING, AttributeProto.STRINGS))
    respelled = _pick(rng, [bytes.upper, bytes.lower, lambda _: b"", lambda _: b"other"])
    if attribute.strings:
        attribute.strings[:] = map(respelled, attribute.strings)
    else:
        attribute.s = respelled(attribute.s)


@mutation
def odd_list(model, rng):
    numbers = _pick(rng, (a.ints for a in _attributes(model, AttributeProto.INTS) if a.ints))
    numbers[:] = _pick(
        rng, [numbers[::-1], [*numbers, numbers[-1]], numbers[:-1], [*numbers[:-1], -1]]
    )
