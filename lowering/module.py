"""An MLIR module under construction: types, constants, scopes, and the function `@main`."""

from __future__ import annotations

import contextlib
import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.bindings import Attribute, Block, Module, Operation, Type, Value, mlir
from lowering.dtypes import BFLOAT16, BOOL, DOUBLE, FLOAT, FLOAT16, Array
from lowering.sizes import Dim

NAME_ATTRIBUTE, TYPE_ATTRIBUTE = "onnx.name", "onnx.type"
DYNAMIC = -(2**63)

_FLOAT_NAMES = {FLOAT16: "f16", BFLOAT16: "bf16", FLOAT: "f32", DOUBLE: "f64"}
# Ops that matter although nothing reads their results.
_EFFECTS = frozenset({"cf.assert", "func.return", "scf.yield", "scf.condition"})


def element_name(dtype: DataType) -> str:
    """MLIR's name for the type that stores `dtype`."""
    return "i1" if dtype == BOOL else _FLOAT_NAMES.get(dtype) or f"i{max(dtype.bitwidth, 8)}"


def integer_array(numbers: Sequence[int], bits: int = 64) -> str:
    return f"array<i{bits}{': ' if numbers else ''}{', '.join(map(str, numbers))}>"


class ModuleBuilder:
    """Creates ops at one insertion point. Types and attributes are given in MLIR's own syntax."""

    def __init__(self) -> None:
        self.context = mlir.Context()
        self.type = functools.cache(lambda text: mlir.Type.parse(text, self.context))
        self.attribute = functools.cache(lambda text: mlir.Attribute.parse(text, self.context))
        self.place = "main"
        self.location = self._location(self.place)
        self.module: Module = mlir.Module.create(self.location)
        # What has been emitted and can be read from here: an inner scope's entries go with it.
        self.visible: ChainMap[object, Value] = ChainMap()
        self._point = mlir.InsertionPoint(self.module.body)
        self._function: Operation = None
        self._after_constants: Operation = None
        self._constants: dict[object, Value] = {}
        self._weights: list[ir.TensorProtocol] = []

    def at(self, place: str) -> str:
        before, self.place, self.location = self.place, place, self._location(place)
        return before

    def tensor_type(self, dtype: DataType, shape: Sequence[Dim]) -> Type:
        dims = "".join(f"{dim}x" if isinstance(dim, int) else "?x" for dim in shape)
        return self.type(f"tensor<{dims}{element_name(dtype)}>")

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
        )

    def op(self, name: str, result: Type, *operands: Value, **attributes: Any) -> Value:
        """Create an op with one result and no region."""
        return self.create(name, [result], operands, attributes).result

    def block(self, owner: Operation, types: Sequence[Type] = (), region: int = 0) -> Block:
        locations = [self.location] * len(types)
        return mlir.Block.create_at_start(owner.regions[region], types, locations)

    @contextlib.contextmanager
    def inside(self, block: Block, visible: dict[object, Value] | None = None) -> Iterator[None]:
        """Append to `block`. Pass the same `visible` again to go on where that left off."""
        outer = self._point, self.visible
        self._point = mlir.InsertionPoint(block)
        self.visible = self.visible.new_child({} if visible is None else visible)
        try:
            yield
        finally:
            self._point, self.visible = outer

    @contextlib.contextmanager
    def before(self, op: Operation) -> Iterator[None]:
        outer, self._point = self._point, mlir.InsertionPoint(op)
        try:
            yield
        finally:
            self._point = outer

    def constant(self, key: object, make: Callable[[], Attribute]) -> Value:
        """One `arith.constant` for each key, at the top of the function. `make` gives its value."""
        if key not in self._constants:
            value = make()
            with self.before(self._after_constants):
                self._constants[key] = self.op("arith.constant", value.type, value=value)
        return self._constants[key]

    def dense(self, array: Array, dtype: DataType) -> Attribute:
        """Not for bools: MLIR versions disagree on how those are packed."""
        raw = np.ascontiguousarray(array).reshape(-1).view(f"u{array.itemsize}")
        kind = self.tensor_type(dtype, array.shape)
        return mlir.DenseElementsAttr.get(raw, type=kind, context=self.context)

    def weight(self, tensor: ir.TensorProtocol, dtype: DataType) -> Value:
        """A stored tensor, as a constant of elements `dtype`."""
        self._weights.append(tensor)  # Its id must stay its own.
        return self.constant(id(tensor), lambda: self.dense(tensor.numpy(), dtype))

    def open_function(self, inputs: Sequence[ir.Value], types: Sequence[Type]) -> list[Value]:
        attributes = {"sym_name": self.string("main"), "function_type": "() -> ()"}
        self._function = self.create("func.func", attributes=attributes, regions=1)
        self._function.attributes["arg_attrs"] = self._interface(inputs, [v.dtype for v in inputs])
        entry = self.block(self._function, types)
        self._point = mlir.InsertionPoint(entry)
        # Never read, so it goes with the other dead ops.
        self._after_constants = self.op("arith.constant", self.type("i1"), value="false").owner
        return list(entry.arguments)

    def close_function(
        self, outputs: Sequence[ir.Value], dtypes: Sequence[DataType], results: Sequence[Value]
    ) -> Module:
        self.create("func.return", operands=results)
        entry = self._function.regions[0].blocks[0]
        signature = mlir.FunctionType.get(
            [argument.type for argument in entry.arguments], [r.type for r in results], self.context
        )
        self._function.attributes["function_type"] = mlir.TypeAttr.get(signature, self.context)
        self._function.attributes["res_attrs"] = self._interface(outputs, dtypes)
        _erase_dead_ops(entry)
        self.module.operation.verify()
        return self.module

    def _interface(self, values: Sequence[ir.Value], dtypes: Sequence[Any]) -> Attribute:
        entries = [
            {NAME_ATTRIBUTE: self.string(v.name or ""), TYPE_ATTRIBUTE: self.string(t.name.lower())}
            for v, t in zip(values, dtypes, strict=True)
        ]
        dictionaries = [mlir.DictAttr.get(entry, self.context) for entry in entries]
        return mlir.ArrayAttr.get(dictionaries, self.context)

    def _location(self, place: str) -> Any:
        return mlir.Location.name(place, context=self.context)


def _erase_dead_ops(block: Block) -> None:
    for view in reversed(list(block.operations)):
        op = view.operation
        name = op.name
        if name in _EFFECTS:
            continue
        if not any(True for result in op.results for _ in result.uses):
            op.erase()
        elif name.startswith("scf."):
            for region in op.regions:
                _erase_dead_ops(region.blocks[0])
