"""ONNX's backend interface: a model is normalized, compiled for this machine, and run here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from lowering.common.errors import LoweringError
from lowering.common.ports import Compiled
from lowering.engines import is_installed
from onnx_norm.api import lower
from onnx_norm.emit import backend_named
from onnx_norm.emit.lowered import Lowered, backend_of, compiled
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.read import ModelSource, unmapped, working_copy
from onnx_norm.files.stored import Names
from onnx_norm.options import EmitOptions, TypeOptions
from onnx_norm.runnable import Runnable, by_name, check_threads

# A prepared model holds its weights.
_LOWERING = frozenset({"to", *TypeOptions.options(), *EmitOptions.options()} - {"weights"})
# ONNX's test runner compares with these, and passes them on to `prepare` as well.
_OF_THE_TEST_RUNNER = frozenset({"atol", "rtol"})


class Prepared(Runnable, base.BackendRep):
    """A compiled model.

    Lowering freezes an input at its default, so feeding one compiles the model again without it.
    """

    def __init__(self, model: ModelSource, keywords: Mapping[str, Any]) -> None:
        # The native engine packs its own copy of the weights, so the file's need no room as well.
        read = working_copy(model, mapped=_backend_for(keywords) == "native")
        # Each compilation reads them again.
        self._keywords: dict[str, Any] = {
            n: list(x) if isinstance(x, Iterator) else x for n, x in keywords.items()
        }
        names, lowered = Names.of(read.graph), _lowered(read, self._keywords)
        sources = backend_of(lowered).input_files()
        super().__init__(names, {frozenset(): self._compile(lowered)}, sources)
        del lowered  # Before the weights are read again.
        self._model = None if names.required == names.inputs else unmapped(read)

    def _without_defaults(self, names: frozenset[str]) -> Compiled:
        assert self._model is not None
        model = working_copy(self._model)
        for name in names:
            model.graph.initializers.pop(name).const_value = None
        return self._compile(_lowered(model, self._keywords))

    def _compile(self, lowered: Lowered) -> Compiled:
        try:
            return compiled(lowered, self._keywords.get("engine"), self._keywords.get("threads"))
        except LoweringError as error:
            raise InputError(str(error)) from error


class Backend(base.Backend):
    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model is lowered with these keywords, which are those of `prepare`."""
        try:
            _lowered(model, kwargs)
        except RefusedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Takes `engine`, `threads`, and all that `lower` takes but `weights`."""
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
        given = by_name("node", inputs, names, list(dict.fromkeys(names)))
        stored = [onnx.numpy_helper.from_array(x, name) for name, x in given.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        if outputs_info and len(outputs_info) != len(outputs):
            raise InputError(f"outputs_info needs {len(outputs)} entries, not {len(outputs_info)}")
        for output, (dtype, shape) in zip(outputs, outputs_info or (), strict=False):
            element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
        opset = onnx.helper.make_opsetid(
            "", kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        )
        graph = onnx.helper.make_graph([node], "node", [], outputs, stored)
        return cls.prepare(
            onnx.helper.make_model(graph, opset_imports=[opset]), device, **kwargs
        ).run([])

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"


def _lowered(model: ModelSource, keywords: Mapping[str, Any]) -> Lowered:
    given = {name: keywords[name] for name in _LOWERING & keywords.keys()}
    return lower(model, **{**given, "to": _backend_for(keywords)})


def _backend_for(keywords: Mapping[str, Any]) -> str:
    """Checks the keywords that `lower` does not."""
    known = _LOWERING | {"engine", "threads"}
    if unknown := keywords.keys() - known - _OF_THE_TEST_RUNNER:
        taken = ", ".join(sorted(known))
        raise InputError(f"prepare has no keyword {min(unknown)!r}; it takes {taken}")
    backend, engine = backend_named(keywords.get("to", "linalg")), keywords.get("engine")
    is_native = engine == "native" or (engine is None and is_installed("native"))
    if backend.name == "linalg" and is_native:
        backend = backend_named("native")  # Its linalg has kernels in the place of products.
    check_threads(keywords.get("threads"), backend.engine(engine))
    return backend.name


is_compatible, prepare, supports_device = (
    Backend.is_compatible,
    Backend.prepare,
    Backend.supports_device,
)
run_model, run_node = Backend.run_model, Backend.run_node
