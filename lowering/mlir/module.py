"""An MLIR module under construction: types, constants, scopes, and the function `@main`."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BFLOAT16, BOOL, DOUBLE, FLOAT, FLOAT16, Array
from lowering.common.graphs import IS_STATE
from lowering.core.constant import Constant
from lowering.core.scopes import Scope, ScopeStack
from lowering.core.sizes import Dim, Shape
from lowering.core.weights import MIN_RESOURCE_BYTES, Weights
from lowering.mlir.bindings import (
    Attribute,
    Block,
    Module,
    Operation,
    Type,
    Value,
    mlir,
    run_passes,
)

NAME_ATTRIBUTE, TYPE_ATTRIBUTE = "onnx.name", "onnx.type"
IN_PLACE_ATTRIBUTE = "onnx.in_place_of"
FILE_ATTRIBUTE, OFFSET_ATTRIBUTE = "onnx.weight_file", "onnx.weight_offset"
RANGE_ATTRIBUTE, AXES_ATTRIBUTE = "onnx.range", "onnx.axes"
ROLE_ATTRIBUTE, ALIGNMENT_ATTRIBUTE, VALUES_ATTRIBUTE = "onnx.role", "onnx.alignment", "onnx.values"
_SCAFFOLD = "scf.execute_region"
STATE_ROLE, SIZES_ROLE, RESULT_SIZES_ROLE = "state", "sizes", "result_sizes"
DYNAMIC = -(2**63)

_FLOAT_NAMES = {FLOAT16: "f16", BFLOAT16: "bf16", FLOAT: "f32", DOUBLE: "f64"}


@functools.cache
def element_name(dtype: DataType) -> str:
    """MLIR's name for the type that stores `dtype`."""
    return "i1" if dtype == BOOL else _FLOAT_NAMES.get(dtype) or f"i{max(dtype.bitwidth, 8)}"


def integer_array(numbers: Sequence[int], bits: int = 64) -> str:
    return _integer_array(tuple(numbers), bits)


@functools.lru_cache(maxsize=4096)
def _integer_array(numbers: tuple[int, ...], bits: int) -> str:
    return f"array<i{bits}{': ' if numbers else ''}{', '.join(map(str, numbers))}>"


@dataclass
class Region:
    """A block that is being built, and what can be read in it.

    An op needs its result types up front, and we learn them by lowering its body. So the body is
    built in a scaffold, and then moved into the real op.
    """

    scaffold: Operation
    block: Block
    scope: Scope = field(default_factory=dict)

    def move_to(self, op: Operation, region: int) -> None:
        self.block.append_to(op.regions[region])
        self.scaffold.erase()


class ModuleBuilder:
    """Creates ops at one insertion point. Types and attributes are given in MLIR's own syntax."""

    # The op that defines a constant, and its attribute.
    CONSTANT = "arith.constant", "value"

    def __init__(self, weights: Weights) -> None:
        self.context = mlir.Context()
        self.context.enable_multithreading(False)  # One function gains nothing for the locks.
        self.type = functools.cache(lambda text: mlir.Type.parse(text, self.context))
        self.attribute = functools.cache(lambda text: mlir.Attribute.parse(text, self.context))
        self.place = "main"
        self._location = functools.cache(lambda name: mlir.Location.name(name, None, self.context))
        self._tensor_types: dict[tuple[DataType, Shape], Type] = {}
        self.location = self._location(self.place)
        self.module: Module = mlir.Module.create(self.location)
        # For the tables of what has been emitted, and can be read from the insertion point.
        self.scopes = ScopeStack()
        self._point = mlir.InsertionPoint(self.module.body)
        self._function: Operation = None
        self._after_constants: Operation = None
        self._constants: dict[object, Value] = {}
        self.weights = weights
        self._stored: dict[Constant, Value] = {}
        self._arguments: list[dict[str, Attribute]] = []
        self._taken: set[str | None] = set()
        self._has_abandoned_regions = False

    def at(self, place: str) -> str:
        before, self.place, self.location = self.place, place, self._location(place)
        return before

    def tensor_type(self, dtype: DataType, shape: Sequence[Dim]) -> Type:
        if (key := (dtype, tuple(shape))) not in self._tensor_types:
            dims = "".join(f"{dim}x" if isinstance(dim, int) else "?x" for dim in shape)
            self._tensor_types[key] = self.type(f"tensor<{dims}{element_name(dtype)}>")
        return self._tensor_types[key]

    def buffer_type(self, dtype: DataType, shape: Sequence[Dim]) -> Type:
        return self.type(str(self.tensor_type(dtype, shape)).replace("tensor", "memref"))

    def define(self, functions: Iterable[str]) -> None:
        """Adds functions, which are given as text, after the one that is being built."""
        parsed = mlir.Module.parse("\n".join(functions), self.context)
        for function in list(parsed.body.operations):
            self.module.body.append(function)

    def string(self, text: str) -> Attribute:
        return mlir.StringAttr.get(text, self.context)

    def create(
        self,
        name: str,
        results: Sequence[Type] = (),
        operands: Sequence[Value] = (),
        attributes: Mapping[str, Any] | None = None,
        regions: int = 0,
    ) -> Operation:
        parsed = attributes and {
            key: self.attribute(given) if isinstance(given, str) else given
            for key, given in attributes.items()
        }
        return mlir.Operation.create(
            name, results, operands, parsed, None, regions, self.location, self._point
        ).operation  # MLIR 19 gives a view, whose `result` can be a list.

    def op(self, name: str, result: Type, *operands: Value, **attributes: Any) -> Value:
        """Create an op with one result and no region."""
        return self.create(name, [result], operands, attributes).result

    def block(self, owner: Operation, types: Sequence[Type] = (), region: int = 0) -> Block:
        locations = [self.location] * len(types)
        return mlir.Block.create_at_start(owner.regions[region], list(types), locations)

    def region(self, types: Sequence[Type] = ()) -> Region:
        scaffold = self.create(_SCAFFOLD, regions=1)
        return Region(scaffold, self.block(scaffold, types))

    @contextlib.contextmanager
    def inside(self, block: Block, scope: Scope | None = None) -> Iterator[None]:
        """Append to `block`. Pass the same `scope` again to go on where that left off."""
        outer, self._point = self._point, mlir.InsertionPoint(block)
        try:
            with self.scopes.inside({} if scope is None else scope):
                yield
        except Exception:
            self._has_abandoned_regions = True
            raise
        finally:
            self._point = outer

    @contextlib.contextmanager
    def before(self, op: Operation) -> Iterator[None]:
        outer, self._point = self._point, mlir.InsertionPoint(op)
        try:
            yield
        finally:
            self._point = outer

    def constant(self, key: object, make: Callable[[], Attribute]) -> Value:
        """One op for each key, at the top of the function. `make` gives its value."""
        if key not in self._constants:
            value, (name, attribute) = make(), self.CONSTANT
            with self.before(self._after_constants):
                self._constants[key] = self.op(name, value.type, **{attribute: value})
        return self._constants[key]

    def dense(self, array: Array, dtype: DataType) -> Attribute:
        """Not for bools: MLIR versions disagree on how those are packed."""
        raw = np.ascontiguousarray(array).reshape(-1).view(f"u{array.itemsize}")
        kind = self.tensor_type(dtype, array.shape)
        return mlir.DenseElementsAttr.get(raw, type=kind, context=self.context)

    def weight(self, constant: Constant, dtype: DataType) -> Value:
        """Returns a stored tensor with elements `dtype`: a constant, or an argument."""
        if constant not in self._stored:
            if self.weights.stays_outside(constant.tensor):
                assert not constant.views, "the caller passes the tensor as its file has it"
                value = self._weight_argument(constant.tensor, dtype)
            else:
                array, name = constant.array(self.weights), constant.tensor.name or ""
                value = self.constant(constant, lambda: self.elements(array, dtype, name))
            self._stored[constant] = value
        return self._stored[constant]

    def elements(self, array: Array, dtype: DataType, name: str) -> Attribute:
        """A large array is not copied: it becomes a resource with this name."""
        if array.nbytes < MIN_RESOURCE_BYTES:
            return self.dense(array, dtype)
        resource = mlir.DenseResourceElementsAttr.get_from_buffer(
            array.reshape(-1).view(np.uint8),
            "weight_" + re.sub(r"\W", "_", name, flags=re.ASCII),
            self.tensor_type(dtype, array.shape),
            # Only as much as the file gives: MLIR asserts that the buffer has what is claimed.
            alignment=math.gcd(array.ctypes.data, array.itemsize),
            context=self.context,
        )
        self.weights.resources[resource] = array
        return resource

    def _weight_argument(self, tensor: ir.TensorProtocol, dtype: DataType) -> Value:
        assert isinstance(tensor, ir.ExternalTensor)
        name = tensor.name or "weight"
        if name in self._taken:  # Subgraphs can reuse a name.
            name += f"#{len(self._arguments)}"
        self._taken.add(name)
        self.weights.arguments[name] = tensor
        place = {
            FILE_ATTRIBUTE: self.string(os.fspath(tensor.location)),
            OFFSET_ATTRIBUTE: self.attribute(f"{tensor.offset or 0} : i64"),
        }
        self._arguments.append(self._port(name, tensor.dtype) | place)
        kind = self.tensor_type(dtype, tensor.shape.numpy())
        return self._function.regions[0].blocks[0].add_argument(kind, self.location)

    def open_function(self, inputs: Sequence[ir.Value], types: Sequence[Type]) -> list[Value]:
        attributes = {"sym_name": self.string("main"), "function_type": "() -> ()"}
        self._function = self.create("func.func", attributes=attributes, regions=1)
        self._arguments = [self._model_port(v, v.dtype or DataType.UNDEFINED) for v in inputs]
        self._taken = {value.name for value in inputs}
        entry = self.block(self._function, types)
        self._point = mlir.InsertionPoint(entry)
        # Never read, so it goes with the other dead ops.
        self._after_constants = self.op("arith.constant", self.type("i1"), value="false").owner
        return list(entry.arguments)

    def annotate(self, argument: int, name: str, attribute: str) -> None:
        self._arguments[argument][name] = self.attribute(attribute)

    def close_function(
        self, outputs: Sequence[ir.Value], dtypes: Sequence[DataType], results: Sequence[Value]
    ) -> Module:
        self.create("func.return", operands=results)
        entry = self._function.regions[0].blocks[0]
        if self._has_abandoned_regions:
            _erase_scaffolds(entry)
        if not any(output.meta.get(IS_STATE) for output in outputs):
            self._remove_state(entry)
        signature = mlir.FunctionType.get(
            [argument.type for argument in entry.arguments], [r.type for r in results], self.context
        )
        self._function.attributes["function_type"] = mlir.TypeAttr.get(signature, self.context)
        returned = [self._model_port(v, dtype) for v, dtype in zip(outputs, dtypes, strict=True)]
        for key, ports in (("arg_attrs", self._arguments), ("res_attrs", returned)):
            dictionaries = [mlir.DictAttr.get(port, self.context) for port in ports]
            self._function.attributes[key] = mlir.ArrayAttr.get(dictionaries, self.context)
        try:
            run_passes(self.module, ["trivial-dce"])
        except ValueError:  # Older bindings lack that pass.
            erase_dead_ops(entry)
        self.module.operation.verify()
        return self.module

    def _remove_state(self, entry: Block) -> None:
        """No node drew from it, as with a Dropout that turns out to be in inference mode."""
        for index, port in enumerate(self._arguments):
            if ROLE_ATTRIBUTE in port:
                entry.erase_argument(index)
                del self._arguments[index]
                return

    def _model_port(self, value: ir.Value, dtype: DataType) -> dict[str, Attribute]:
        role = {ROLE_ATTRIBUTE: self.string(STATE_ROLE)} if value.meta.get(IS_STATE) else {}
        return self._port(value.name, dtype) | role

    def _port(self, name: str | None, dtype: DataType) -> dict[str, Attribute]:
        return {
            NAME_ATTRIBUTE: self.string(name or ""),
            TYPE_ATTRIBUTE: self.string(dtype.name.lower()),
        }


def main_function(module: Module) -> Operation:
    """The first function of an emitted module, whatever its name. Any others are its kernels."""
    ops = (view.operation for view in module.body.operations)
    return next(op for op in ops if op.name == "func.func")


def role_of(entry: Attribute) -> str:
    """From an argument's or a result's attributes. It is empty for the model's own."""
    return str(entry[ROLE_ATTRIBUTE].value) if ROLE_ATTRIBUTE in entry else ""


def entry_name(module: Module) -> str:
    return str(main_function(module).attributes["sym_name"].value)


def rename_entry(module: Module, name: str) -> None:
    main_function(module).attributes["sym_name"] = mlir.StringAttr.get(name, module.context)


def _erase_scaffolds(block: Block) -> None:
    for op in [view.operation for view in block.operations]:
        # A kernel is the same op, but one that must not be inlined.
        if op.name == _SCAFFOLD and "no_inline" not in op.attributes:
            op.erase()
        else:
            for region in op.regions:
                _erase_scaffolds(region.blocks[0])


def erase_dead_ops(block: Block) -> None:
    for view in reversed(list(block.operations)):
        op = view.operation
        if not len(op.results):  # It is there for its effect.
            continue
        if not any(True for result in op.results for _ in result.uses):
            op.erase()
        elif op.name.startswith("scf."):
            for region in op.regions:
                erase_dead_ops(region.blocks[0])
