"""TOSA ops on MLIR values: types, constants, and each distinct op once."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BFLOAT16, BOOL, DOUBLE, FLOAT, INT8, INT32, INT64, UINT64, Array
from lowering.common.errors import NeedsDouble
from lowering.common.maps import map_of
from lowering.core.items import Items
from lowering.core.scopes import Scope, Scoped
from lowering.core.sizes import Dim
from lowering.core.weights import MIN_RESOURCE_BYTES, Weights
from lowering.fallbacks.rounding import LastBit
from lowering.mlir.bindings import Attribute, Type, Value
from lowering.mlir.module import ModuleBuilder
from lowering.tosa.agreement import Agreement, Note
from lowering.tosa.budget import Budget

# Of TOSA's level 8K.
MAX_RANK, MAX_OPERANDS, MAX_KERNEL = 6, 64, 8192

# About as many bytes as can be hashed in the time that it takes to build an op.
_HASHED_IN_A_STEP = 1 << 17
_STORAGE = {INT64: INT32, UINT64: INT32, DOUBLE: FLOAT}
_T = TypeVar("_T")


def storage(dtype: DataType) -> DataType:
    """The type that holds `dtype` in a TOSA module."""
    return _STORAGE.get(dtype, dtype)


class Emitter(ModuleBuilder):
    CONSTANT = "tosa.const", "values"

    def __init__(self, weights: Weights, agreement: Agreement) -> None:
        super().__init__(weights)
        self.agreement = agreement
        self.budget = Budget()
        self.last_bit = LastBit()
        self.items = Items(self.scopes)
        self._ops = Scoped[tuple[object, ...], Value](self.scopes)
        self._shapes = Scoped[tuple[int, ...], Value](self.scopes)

    def note(self, kind: Note, text: str = "") -> None:
        self.agreement.note(kind, self.place, text)

    def attempt(self, build: Callable[[], _T | None]) -> _T | None:
        """If `build` gives None, no later op reads what it has emitted."""
        scope: Scope = {}
        with self.scopes.inside(scope):
            result = build()
        if result is not None:
            self.scopes.adopt(scope)
        return result

    def admit(self, dtype: DataType) -> None:
        """Call this for the type of every value that exists at run time."""
        if dtype == BFLOAT16:
            self.agreement.use_extension("bf16", self.place)
        elif dtype == DOUBLE:
            if not self.agreement.allows_precision:
                raise NeedsDouble("it computes in double, which TOSA lacks")
            self.note(Note.IN_FLOAT)

    def tensor_type(self, dtype: DataType, shape: Sequence[Dim]) -> Type:
        self.admit(dtype)
        return super().tensor_type(storage(dtype), shape)

    def tosa(
        self, name: str, dtype: DataType, shape: Sequence[int], *operands: Value, **attributes: str
    ) -> Value:
        self.budget.step()
        result = self.tensor_type(dtype, shape)
        key = (name, result, operands, *attributes.items())
        return self._ops.once(key, lambda: self.op(f"tosa.{name}", result, *operands, **attributes))

    def shape(self, numbers: Sequence[int]) -> Value:
        if (key := tuple(numbers)) not in self._shapes:
            kind = self.type(f"!tosa.shape<{len(numbers)}>")
            values = f"dense<{list(numbers) or ''}> : tensor<{len(numbers)}xindex>"
            self._shapes[key] = self.op("tosa.const_shape", kind, values=values)
        return self._shapes[key]

    def reshape(self, value: Value, dtype: DataType, shape: Sequence[int]) -> Value:
        if tuple(value.type.shape) == tuple(shape):
            return value
        return self.tosa("reshape", dtype, shape, value, self.shape(shape))

    def literal(self, array: Array, dtype: DataType) -> Value:
        """A constant. Of a 64-bit integer, the low half."""
        self.admit(dtype)
        if dtype == BOOL:  # MLIR versions disagree on how i1 constants are packed.
            return self.tosa("cast", BOOL, array.shape, self.literal(array.view(np.int8), INT8))
        dtype = storage(dtype)
        with np.errstate(over="ignore"):
            stored = np.asarray(array, dtype.numpy(), order="C")
        if stored.nbytes >= MIN_RESOURCE_BYTES and map_of(stored) is not None:
            content: object = stored.ctypes.data  # Hashing would read the file.
        else:
            self.budget.step(stored.nbytes // _HASHED_IN_A_STEP)
            content = hashlib.blake2b(stored.reshape(-1).view(np.uint8).data).digest()

        def make() -> Attribute:
            self.budget.store(stored.size)
            return self.elements(stored, dtype, "constant")

        return self.constant((self.tensor_type(dtype, stored.shape), content), make)

    def zero_point(self, dtype: DataType, number: int = 0) -> Value:
        return self.literal(np.array([number], dtype.numpy()), dtype)
