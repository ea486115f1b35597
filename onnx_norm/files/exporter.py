"""What PyTorch's exporter knew of a model that is still in memory. torch itself is not imported."""

from __future__ import annotations

import sys
from typing import Any, Protocol, TypeGuard

import onnx_ir as ir

from lowering.common.graphs import nested_graphs

# In `node.meta`: the node of PyTorch's graph that this one was translated from.
_FX_NODE = "node"
_ORIGINAL_NAME = "pkg.torch.onnx.original_node_name"


class ExportedProgram(Protocol):
    """`torch.onnx.ONNXProgram`."""

    model: ir.Model
    exported_program: Any


def is_program(source: object) -> TypeGuard[ExportedProgram]:
    exporter = sys.modules.get("torch.onnx")
    return exporter is not None and isinstance(source, exporter.ONNXProgram)


def with_model(program: ExportedProgram, model: ir.Model) -> ExportedProgram:
    """A new program, with no session of its own yet."""
    made: ExportedProgram = sys.modules["torch.onnx"].ONNXProgram(model, program.exported_program)
    return made


def fx_node(node: ir.Node) -> Any:
    return node.meta.get(_FX_NODE)


def state_true_types(exported: ir.Model, copy: ir.Model) -> None:
    """Annotate a copy with PyTorch's types, in the two places where the exporter states others."""
    lost: dict[str, Any] | None = None
    for graph, twin in zip(nested_graphs(exported.graph), nested_graphs(copy.graph), strict=True):
        for node, copied in zip(graph, twin, strict=True):
            fx = fx_node(node)
            copied.meta.pop(_FX_NODE, None)  # It will not be true of the edited graph.
            if fx is None or getattr(fx, "op", None) != "call_function":
                continue
            if node.op_type == "ReduceMean" and (wanted := onnx_type(fx.kwargs.get("dtype"))):
                # The exporter casts the mean, where PyTorch casts the terms.
                copied.outputs[0].type = wanted
            if lost is None and graph is exported.graph:
                lost = _lost_casts(fx.graph)
    for output in copy.graph.outputs if lost else ():
        name = output.metadata_props.get(_ORIGINAL_NAME, output.name)
        output.type = onnx_type((lost or {}).get(str(name))) or output.type


def _lost_casts(fx_graph: Any) -> dict[str, Any]:
    """The exporter computes a float16 sum in float and casts it back, but returns the float."""
    return {
        cast.args[0].name: cast.meta["val"].dtype
        for cast in fx_graph.output_node().all_input_nodes
        if "convert_element_type" in str(cast.target) and len(cast.args[0].users) == 1
    }


def onnx_type(dtype: Any) -> ir.TensorType | None:
    if dtype is None or dtype.is_complex:
        return None
    from onnx_ir.tensor_adapters import from_torch_dtype

    return ir.TensorType(from_torch_dtype(dtype))
