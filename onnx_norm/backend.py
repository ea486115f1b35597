"""A standard ONNX backend: a model is normalized, compiled for this machine, and run here.

The module itself has the interface of `onnx.backend.base.Backend`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.backend import base

from lowering.common.errors import LoweringError
from lowering.core.limits import MAX_THREADS
from lowering.engines import is_installed
from onnx_norm.api import lower
from onnx_norm.emit import backend_named
from onnx_norm.emit.lowered import Lowered, compiled
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files.read import ModelSource, unmapped, working_copy
from onnx_norm.options import EmitOptions, TypeOptions

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

# A prepared model holds its weights.
_LOWERING = frozenset({"to", *TypeOptions.options(), *EmitOptions.options()} - {"weights"})
# ONNX's test runner compares with these, and passes them on to `prepare` as well.
_OF_THE_TEST_RUNNER = frozenset({"atol", "rtol"})


class Prepared(base.BackendRep):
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
        graph = read.graph
        self._inputs = [str(value.name) for value in graph.inputs]
        self._required = [name for name in self._inputs if name not in graph.initializers]
        self._outputs = base.namedtupledict("Outputs", [str(value.name) for value in graph.outputs])
        self._compiled = {frozenset[str](): self._compile(read)}
        self._model = None if self._required == self._inputs else unmapped(read)

    @property
    def input_names(self) -> list[str]:
        """The inputs that `run` needs, in the graph's order."""
        return list(self._required)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, the only array, or a list in the graph's order.

        A list has all the inputs, or only those without a default.
        """
        _refuse_unknown("run", kwargs, frozenset())
        feeds = _by_name("model", inputs, self._required, self._inputs)
        if (overridden := frozenset(feeds).difference(self._required)) not in self._compiled:
            self._compiled[overridden] = self._compile(self._without_defaults(overridden))
        try:
            return self._outputs(*self._compiled[overridden](feeds))
        except LoweringError as error:
            raise InputError(str(error)) from error

    def _without_defaults(self, names: frozenset[str]) -> ir.Model:
        assert self._model is not None
        model = working_copy(self._model)
        for name in names:
            model.graph.initializers.pop(name).const_value = None
        return model

    def _compile(self, model: ir.Model) -> Callable[[Mapping[str, Any]], Sequence[Any]]:
        lowered = _lowered(model, self._keywords)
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
        given = _by_name("node", inputs, names, list(dict.fromkeys(names)))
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
    _refuse_unknown("prepare", keywords, _LOWERING | _OF_THE_TEST_RUNNER | {"engine", "threads"})
    backend, engine = backend_named(keywords.get("to", "linalg")), keywords.get("engine")
    is_native = engine == "native" or (engine is None and is_installed("native"))
    if backend.name == "linalg" and is_native:
        backend = backend_named("native")  # Its linalg has kernels in the place of products.
    _check_threads(keywords.get("threads"), backend.engine(engine))
    return backend.name


def _check_threads(count: Any, engine: str) -> None:
    if count is None:
        return
    if (
        isinstance(count, bool)
        or not isinstance(count, Integral)
        or not 1 <= int(count) <= MAX_THREADS
    ):
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {count!r}")
    if engine != "native":
        raise InputError(f"threads is for the engine native, not {engine}")


def _refuse_unknown(function: str, keywords: Mapping[str, Any], known: frozenset[str]) -> None:
    if unknown := keywords.keys() - known:
        taken = ", ".join(sorted(known - _OF_THE_TEST_RUNNER)) or "none"
        raise InputError(f"{function} has no keyword {min(unknown)!r}; it takes {taken}")


def _by_name(owner: str, inputs: Any, *orders: Sequence[str]) -> dict[str, Any]:
    """The given arrays. A list follows whichever of `orders` has its length."""
    if isinstance(inputs, Mapping):
        if unknown := set(inputs).difference(*orders):
            raise InputError(f"the {owner} has no input {min(map(repr, unknown))}")
        return {name: _array(x) for name, x in inputs.items()}
    listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    for names in orders:
        if len(listed) == len(names):
            return dict(zip(names, map(_array, listed), strict=True))
    counts = " or ".join(map(str, sorted(set(map(len, orders)))))
    raise InputError(f"the {owner} takes {counts} inputs, not {len(listed)}")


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
