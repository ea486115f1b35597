"""A standard ONNX backend: a model is normalized, lowered to linalg, and run in upstream's JIT.

The module itself has the interface of `onnx.backend.base.Backend`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from lowering.common.backends import ENGINES
from onnx_norm.api import lower
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.read import ModelSource, working_copy
from onnx_norm.options import require_choice
from onnx_norm.results import Lowered

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_KEYWORDS = (
    "to",
    "target",
    "pow",
    "allow",
    "dims",
    "ranges",
    "shapes",
    "forbid",
    "memory",
    "entry",
)


class Prepared(base.BackendRep):
    """A compiled model.

    Lowering freezes an input at its default, so feeding one compiles the model again without it.
    """

    def __init__(self, model: onnx.ModelProto, keywords: Mapping[str, Any]) -> None:
        self._model, self._keywords = working_copy(model), keywords
        graph = self._model.graph
        self._inputs = [str(value.name) for value in graph.inputs]
        self._required = [name for name in self._inputs if name not in graph.initializers]
        self._outputs = base.namedtupledict("Outputs", [str(value.name) for value in graph.outputs])
        self._compiled = {frozenset[str](): self._compile(frozenset())}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, the only array, or a list in the graph's order.

        A list has all the inputs, or only those without a default.
        """
        from lowering.errors import LoweringError

        feeds = {name: _array(x) for name, x in self._by_name(inputs).items()}
        if (overridden := frozenset(feeds).difference(self._required)) not in self._compiled:
            self._compiled[overridden] = self._compile(overridden)
        try:
            return self._outputs(*self._compiled[overridden](feeds))
        except LoweringError as error:
            raise InputError(str(error)) from error

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            if unknown := inputs.keys() - self._inputs:
                raise InputError(f"the model has no input {min(map(repr, unknown))}")
            return inputs
        listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        for names in (self._required, self._inputs):
            if len(listed) == len(names):
                return dict(zip(names, listed, strict=True))
        counts = " or ".join(map(str, sorted({len(self._required), len(self._inputs)})))
        raise InputError(f"the model takes {counts} inputs, not {len(listed)}")

    def _compile(self, overridden: frozenset[str]) -> Callable[[Mapping[str, Any]], Sequence[Any]]:
        from lowering.engines import compile_module, default_engine
        from lowering.errors import LoweringError

        model = working_copy(self._model)
        for name in overridden:
            model.graph.initializers.pop(name).const_value = None
        lowered = _lowered(model, self._keywords)
        engine = self._keywords.get("engine", default_engine(lowered.origin.backend))
        try:
            return compile_module(lowered.module, engine)
        except LoweringError as error:
            raise InputError(str(error)) from error


class Backend(base.Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model is lowered with these keywords, which are those of `prepare`."""
        try:
            _lowered(model, kwargs)
        except RefusedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Takes `engine`, and every keyword of `lower` but `weights`."""
        if not cls.supports_device(device):
            raise InputError(f"the only device is CPU, not {device}")
        return Prepared(model, kwargs)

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


def _lowered(model: ModelSource, keywords: Mapping[str, Any]) -> Lowered:
    """ONNX's test runner passes keywords of its own, so unknown ones are no error."""
    if "engine" in keywords:
        require_choice("engine", keywords["engine"], ENGINES)
    return lower(model, **{name: keywords[name] for name in _KEYWORDS if name in keywords})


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
