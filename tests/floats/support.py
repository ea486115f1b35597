"""Looking at a converted model's types."""

import onnx
from onnx import TensorProto

from tests.support import normalized, run_ort

PRODUCTS = ("Conv", "Gemm", "MatMul")


def graphs(graph):
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from graphs(attribute.g)


def types(model):
    """Each tensor's element type, by name."""
    found = {}
    for graph in graphs(model.graph):
        ports = (*graph.value_info, *graph.input, *graph.output)
        found |= {port.name: port.type.tensor_type.elem_type for port in ports}
        found |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {name: TensorProto.DataType.Name(code).lower() for name, code in found.items() if code}


def computed_in(model, *op_types):
    """The type of the first result of each such node."""
    known = types(model)
    nodes = (node for graph in graphs(model.graph) for node in graph.node)
    return [known.get(node.output[0]) for node in nodes if node.op_type in op_types]


def to_half(model, **options):
    return normalized(model, floats="float16", allow=["precision"], **options)


def run_converted(model, feeds):
    """With the inputs in the model's own types."""
    ports = {port.name: port.type.tensor_type.elem_type for port in model.graph.input}
    wanted = {name: onnx.helper.tensor_dtype_to_np_dtype(ports[name]) for name in feeds}
    return run_ort(model, **{name: x.astype(wanted[name]) for name, x in feeds.items()})
