"""A standard ONNX backend: a model is normalized, lowered to linalg, and run in upstream's JIT.

The module itself has the interface of `onnx.backend.base.Backend`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnx_norm.api import lower
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.results import Lowered

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_KEYWORDS = ("to", "pow", "allow", "dims", "ranges")


class Prepared(base.BackendRep):
    """A compiled model."""

    def __init__(self, lowered: Lowered, engine: str) -> None:
        from lowering.engines import compile_module
        from lowering.errors import LoweringError

        try:
            self._compiled = compile_module(lowered.module, engine)
        except LoweringError as error:
            raise InputError(str(error)) from error
        self._outputs = base.namedtupledict(
            "Outputs", [port.name for port in self._compiled.outputs]
        )

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the graph's order, a mapping by name, or the only array."""
        from lowering.errors import LoweringError

        names = [port.name for port in self._compiled.inputs]
        if not isinstance(inputs, Mapping):
            listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(names):
                raise InputError(f"the model takes {len(names)} inputs, not {len(listed)}")
            inputs = dict(zip(names, listed, strict=True))
        try:
            return self._outputs(*self._compiled({name: _array(x) for name, x in inputs.items()}))
        except LoweringError as error:
            raise InputError(str(error)) from error


class Backend(base.Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            lower(model)
        except RefusedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Takes `engine`, and the keywords `to`, `pow`, `allow`, `dims` and `ranges` of `lower`."""
        if not cls.supports_device(device):
            raise InputError(f"the only device is CPU, not {device}")
        options = {name: kwargs[name] for name in _KEYWORDS if name in kwargs}
        return Prepared(lower(model, **options), kwargs.get("engine", "jit"))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The inputs are constants here, so that they can decide shapes."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
        stored = [onnx.numpy_helper.from_array(_array(x), name) for name, x in given.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        for output, (dtype, shape) in zip(outputs, outputs_info or (), strict=False):
            element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
        opset = onnx.helper.make_opsetid(
            "", kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        )
        graph = onnx.helper.make_graph([node], "node", [], outputs, stored)
        return cls.prepare(
            onnx.helper.make_model(graph, opset_imports=[opset]), device, **kwargs
        ).run([])

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"


def _array(given: Any) -> Any:
    return (
        onnx.numpy_helper.to_array(given)
        if isinstance(given, onnx.TensorProto)
        else np.asarray(given)
    )


is_compatible, prepare, supports_device = (
    Backend.is_compatible,
    Backend.prepare,
    Backend.supports_device,
)
run_model, run_node = Backend.run_model, Backend.run_node
