"""What all back ends have in common."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

import onnx_ir as ir

from lowering import engines
from lowering.common.errors import Failure, NotLowered
from lowering.common.graphs import label
from lowering.common.ports import Compiled
from lowering.core.registry import Registry
from lowering.core.weights import Weights
from lowering.engines import iree
from lowering.mlir.bindings import IS_BEFORE_21, Module
from lowering.mlir.module import rename_entry
from lowering.mlir.output import as_text, functions_as_text, write_module
from lowering.ops import SHARED
from onnx_norm.analysis.scopes import source_line
from onnx_norm.choices import ENGINES
from onnx_norm.decompositions.unhandled import unhandled
from onnx_norm.errors import InputError, RefusedError
from onnx_norm.files import atomic, names
from onnx_norm.files.preserve import preserved
from onnx_norm.files.serialize import tensors
from onnx_norm.files.weights import check_files
from onnx_norm.keywords import require_backend, require_choice
from onnx_norm.options import EmitOptions, TypeOptions
from onnx_norm.passes.dims import open_dims, unranked_tensors
from onnx_norm.report import Code, Refusal, Report, Warning


class Backend(abc.ABC):
    """The class is one value of `--emit`. An instance holds one model, and the module made of it.

    A subclass gives `name` and `emit`. The rest suits a back end that writes MLIR for an engine.
    """

    name: ClassVar[str]
    rules: ClassVar[Registry] = SHARED
    # The first that is installed is the default.
    engines: ClassVar[tuple[str, ...]] = ("jit", "iree")
    # Whether it needs the sizes of the inputs, and whether their elements may decide a shape.
    static_shapes: ClassVar[bool] = True
    data_dependent_shapes: ClassVar[bool] = False
    # Whether a range will do in place of a size, and any shape that has a bound.
    bounded_shapes: ClassVar[bool] = False
    needs_mlir_21: ClassVar[bool] = True
    # Whether it makes its own copy of most weights, so that a model's file is best mapped.
    packs_weights: ClassVar[bool] = False
    # How its file's name ends, if that file is not MLIR.
    binary_suffix: ClassVar[str] = ""

    def __init__(
        self, model: ir.Model, types: TypeOptions, options: EmitOptions, report: Report
    ) -> None:
        """Lowers a normalized model, or raises `RefusedError`."""
        self.model, self.types, self.options, self.report = model, types, options, report
        self._warn_of_frozen_inputs()
        check_files(tensors(model))
        as_arguments = options.weights == "arguments"
        self.weights = Weights(preserved(model).weight_files, as_arguments=as_arguments)
        try:
            self.module = self.emit()
        except NotLowered as error:
            report.refusals += map(self._refusal, error.failures)
            raise RefusedError(report) from None
        if options.entry is not None:
            rename_entry(self.module, options.entry)

    @abc.abstractmethod
    def emit(self) -> Module:
        """Returns the module for `self.model`, or raises `NotLowered`."""

    def save(self, path: Path, *, generic: bool) -> None:
        """Writes the module as text or, if the name says so, as bytecode."""
        is_bytecode = names.is_bytecode(path)
        needed = self.weights.embedded_bytes * (1 if is_bytecode else 2)
        atomic.require_space(path, needed, "Keep them out of the module with --weights arguments.")
        with atomic.replacing(path) as file:
            if is_bytecode:
                self.write_bytecode(file)
            else:
                write_module(self.module, file, self.weights, bytecode=False, generic=generic)
        names.warn_if_misnamed(path, names.MLIR, self.report)
        if not is_bytecode:
            self.warn_of_text(generic=generic)

    def text(self, *, generic: bool) -> str:
        return as_text(self.module, generic=generic)

    def warn_of_text(self, *, generic: bool) -> None:
        """Tells the report who cannot read the text that has been written."""
        return

    def write_bytecode(self, file: BinaryIO) -> None:
        write_module(self.module, file, self.weights, bytecode=True, generic=False)

    def save_flatbuffer(self, path: Path) -> None:
        raise InputError('flatbuffer needs to="tosa"')

    def plot(self) -> str:
        """Returns the memory plan as SVG."""
        raise InputError('only a module lowered with to="memref" or "object" has a plan to draw')

    def load(self, engine: str) -> Compiled:
        """Returns the module, compiled by one of `engines`."""
        return engines.compiler(engine)(self.module)

    @classmethod
    def keeps(cls, node: ir.Node) -> bool:
        """Whether it lowers this node of another domain itself, in place of its decomposition."""
        assert node.graph is not None
        version = node.graph.opset_imports.get(node.domain, 1)
        return cls.rules.find(node.op_type, version, node.domain) is not None

    @classmethod
    def check(cls, options: EmitOptions) -> None:
        """Raises `InputError` unless it can work here, with these options."""
        for keyword, declared in options.options().items():
            if declared.backends and getattr(options, keyword):
                require_backend(keyword, cls.name, declared.backends)
        if cls.needs_mlir_21 and IS_BEFORE_21:
            raise InputError(f"{cls.name} needs newer MLIR bindings. Unset ONNX_NORM_MLIR.")

    @classmethod
    def engine(cls, chosen: str | None) -> str:
        """Returns the chosen engine if it runs these modules, or the default for None."""
        if chosen is None:  # With none installed, the first then says what to install.
            return next(filter(engines.is_installed, cls.engines), cls.engines[0])
        if require_choice("engine", chosen, ENGINES) not in cls.engines:
            raise InputError(f"{cls.name} runs only in the engine {' or '.join(cls.engines)}")
        return chosen

    def with_model(self, model: ir.Model) -> Self:
        """Lowers a part or a variant of the model in the same way."""
        inputs = [value for value in model.graph.inputs if not value.is_initializer()]
        if unranked_tensors(inputs) or open_dims(inputs, self.types):
            reason = f"{self.name} needs to know more of its inputs' shapes"
            refusal = Refusal(code=Code.DYNAMIC_DIMENSION, reason=reason)
            raise RefusedError(Report(refusals=[refusal]))
        # It has other values and other lifetimes, so the memory file is not for it.
        options = dataclasses.replace(self.options, memory=None, in_place={})
        return type(self)(model, self.types, options, Report())

    def input_files(self) -> list[Path]:
        return [*self.weights.files, *filter(None, [preserved(self.model).source])]

    def warn_of_unchecked(self, dialect: str, faults: Iterable[tuple[str, str]]) -> None:
        """`faults` are locations, each with a fault on which the module cannot stop."""
        nodes = {label(node): node for node in self.model.graph}
        for place, fault in faults:
            reason = f"{dialect} cannot stop a run, so its result is undefined if {fault}"
            at = where(place, nodes.get(place))
            self.report.warnings.append(Warning(code=Code.UNCHECKED, reason=reason, **at))

    def warn_of_iree_flags(self, module: Module) -> None:
        if iree.needs_unaligned(functions_as_text(module)):
            reason = "by default, IREE may miscompile a branch or a loop with dynamic shapes"
            remedy = f"Give iree-compile {' '.join(iree.UNALIGNED)}, as the engine iree does."
            self.report.warnings.append(Warning(code=Code.IREE_FLAGS, reason=reason, remedy=remedy))

    def remedy(self, failure: Failure) -> str:
        """Returns what the user can do about it, if anything is known."""
        if failure.has_rule:
            return ""
        known = failure.node and unhandled(failure.node.domain, failure.node.op_type)
        return known.remedy if known else "Export it as operators that docs/operators.md lists."

    def _refusal(self, failure: Failure) -> Refusal:
        return Refusal(
            code=Code.CANNOT_LOWER if failure.has_rule else Code.UNSUPPORTED_OPERATOR,
            reason=failure.reason,
            remedy=self.remedy(failure),
            **where(failure.path, failure.node),
        )

    def _warn_of_frozen_inputs(self) -> None:
        if frozen := [repr(x.name) for x in self.model.graph.inputs if x.is_initializer()]:
            shown = ", ".join(frozen[:3]) + (f" and {len(frozen) - 3} more" if frozen[3:] else "")
            reason = f"inputs with a default are frozen at it: {shown}"
            self.report.warnings.append(Warning(code=Code.FROZEN_INPUT, reason=reason))


def where(path: str, node: ir.Node | None) -> dict[str, Any]:
    """Returns the fields of a report's entry that say which node it is about."""
    if node is None:
        return {"node": path}
    return {"node": path, "op_type": node.op_type, "source": source_line(node)}
