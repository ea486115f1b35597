"""What PyTorch's exporter knew of a model that is still in memory. torch itself is not imported."""

from __future__ import annotations

import sys
from typing import Any, Protocol, TypeGuard

import onnx_ir as ir

from onnx_norm.analysis.scopes import nested_graphs

# In `node.meta`: the node of PyTorch's graph that this one was translated from.
_FX_NODE = "node"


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


def state_true_types(exported: ir.Model, copy: ir.Model) -> None:
    """Annotate a copy with PyTorch's types, in the two places where the exporter states others."""
    for graph, twin in zip(nested_graphs(exported.graph), nested_graphs(copy.graph), strict=True):
        for node, copied in zip(graph, twin, strict=True):
            fx = node.meta.get(_FX_NODE)
            copied.meta.pop(_FX_NODE, None)  # It will not be true of the edited graph.
            if fx is None or getattr(fx, "op", None) != "call_function":
                continue
            if node.op_type == "ReduceMean" and (wanted := _onnx_type(fx.kwargs.get("dtype"))):
                # The exporter casts the mean, where PyTorch casts the terms.
                copied.outputs[0].type = wanted
            elif node.outputs[0] in exported.graph.outputs and (cast := _lost_cast(fx)):
                copied.outputs[0].type = _onnx_type(
                    cast.args[1] if cast.args[1:] else cast.kwargs["dtype"]
                )


def _lost_cast(fx: Any) -> Any:
    """The exporter computes a float16 sum in float and casts it back, but returns the float."""
    users = list(fx.users)
    if len(users) != 1 or "convert_element_type" not in str(users[0].target):
        return None
    return users[0] if any(user.op == "output" for user in users[0].users) else None


def _onnx_type(dtype: Any) -> ir.TensorType | None:
    if dtype is None or dtype.is_complex:
        return None
    from onnx_ir.tensor_adapters import from_torch_dtype

    return ir.TensorType(from_torch_dtype(dtype))
