"""A compiled model as its caller sees it, and loading one. This imports neither MLIR nor onnx."""

from __future__ import annotations

import collections
import functools
import importlib
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from lowering.codegen.runtime import MAX_THREADS
from lowering.common.errors import LoweringError
from lowering.common.ports import Compiled
from lowering.engines import loader
from onnx_norm.errors import InputError
from onnx_norm.files import atomic, stored


class Runnable:
    """A compiled model. It has code for each set of inputs whose defaults are overridden."""

    def __init__(
        self,
        names: stored.Names,
        compiled: dict[frozenset[str], Compiled],
        sources: Collection[Path] = (),
    ) -> None:
        """`sources` are the files that it was compiled from."""
        self._names, self._compiled, self._sources = names, compiled, sources
        self._outputs = _outputs_class(tuple(names.outputs))

    @property
    def input_names(self) -> list[str]:
        """The inputs that `run` needs, in the graph's order."""
        return list(self._names.required)

    @property
    def output_names(self) -> list[str]:
        return list(self._names.outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, the only array, or a list in the graph's order.

        A list has all the inputs, or only those without a default.
        """
        if kwargs:
            raise InputError(f"run has no keyword {min(kwargs)!r}; it takes none")
        feeds = by_name("model", inputs, self._names.required, self._names.inputs)
        if (overridden := frozenset(feeds).difference(self._names.required)) not in self._compiled:
            self._compiled[overridden] = self._without_defaults(overridden)
        try:
            return self._outputs(*self._compiled[overridden](feeds))
        except LoweringError as error:
            raise InputError(str(error)) from error

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the machine code and the weights to one file, for `onnx_norm.backend.load`."""
        path = _path("save", path)
        try:
            variants = {fed: loader.image_of(code) for fed, code in self._compiled.copy().items()}
        except LoweringError as error:
            raise InputError(f"cannot write {path}: {error}") from error
        atomic.refuse_overwriting(path, self._sources)
        stored.write(path, self._names, variants)

    def _without_defaults(self, names: frozenset[str]) -> Compiled:
        listed = ", ".join(map(repr, sorted(names)))
        raise InputError(
            f"the stored model has no code for overriding the default of {listed}, and cannot be "
            "compiled again. Run the prepared model once with these inputs before you save it."
        )


def load(path: str | os.PathLike[str], threads: int | None = None) -> Runnable:
    """Loads what `save` or `--emit native` wrote. That is machine code: trust it like a program.

    The weights stay in the file, which may be replaced or removed meanwhile, but not written to.
    """
    names, variants = stored.read(_path("load", path))
    check_threads(threads, variants[frozenset()].engine)
    try:
        compiled = {
            overridden: loader.for_callers(loader.loaded(image), threads)
            for overridden, image in variants.items()
        }
    except LoweringError as error:
        # A message that ends a sentence has a remedy of its own.
        remedy = "" if str(error).endswith(".") else ". Store the model again, for this machine."
        raise InputError(f"cannot load {path}: {error}{remedy}") from error
    return Runnable(names, compiled)


def _path(function: str, given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{function} takes the path of a stored model; got {type(given).__name__}")
    return Path(given)


@functools.lru_cache
def _outputs_class(names: tuple[str, ...]) -> type[tuple[Any, ...]]:
    """As in ONNX's backends: a named tuple that any of its names can index."""
    places = {name: place for place, name in enumerate(names)}

    class Outputs(collections.namedtuple("Outputs", names, rename=True)):  # type: ignore[misc]
        __slots__ = ()

        def __getitem__(self, key: Any) -> Any:
            return super().__getitem__(places[key] if isinstance(key, str) else key)

        def __reduce__(self) -> tuple[Any, ...]:
            """So that a worker process can return it."""
            return _outputs, (names, *self)

    return Outputs


def _outputs(names: tuple[str, ...], *values: Any) -> tuple[Any, ...]:
    return _outputs_class(names)(*values)


def check_threads(count: Any, engine: str) -> None:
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


def by_name(owner: str, inputs: Any, *orders: Sequence[str]) -> dict[str, Any]:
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
    onnx = sys.modules.get("onnx")  # Whoever has a TensorProto has imported it.
    if isinstance(given, getattr(onnx, "TensorProto", ())):
        return importlib.import_module("onnx.numpy_helper").to_array(given)
    return np.asarray(given)
