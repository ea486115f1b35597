"""StableHLO ops on tensors: types, constants, and each distinct op once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT8, INT64, UNSIGNED, Array
from lowering.core import sizes
from lowering.core.builder import Builder, Window
from lowering.core.constant import Constant
from lowering.core.items import Items
from lowering.core.scopes import Scoped
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor, stack
from lowering.core.weights import Weights
from lowering.fallbacks.windows import windows
from lowering.mlir.bindings import Attribute, Operation, Type, Value
from lowering.mlir.module import ModuleBuilder, element_name
from lowering.stablehlo.dialect import register
from lowering.stablehlo.dimensions import Dimensions, is_static
from lowering.stablehlo.size_arithmetic import SizeArithmetic


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows of `x`, not copied out unless something other than a reduction reads them."""

    x: Tensor
    window: Window


def emitter_of(x: Tensor) -> Emitter:
    builder: Any = x.builder
    emitter: Emitter = builder.emitter
    return emitter


class Emitter(ModuleBuilder):
    CONSTANT = "stablehlo.constant", "value"

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        register(self.context)
        self.items = Items(self.scopes)
        self.sizes = SizeArithmetic(self.scopes)
        self.dimensions = Dimensions()
        self._ops = Scoped[tuple[object, ...], Value](self.scopes)
        # XLA knows a sum or a sort by the ops of its region, so these must stay plain.
        self.is_in_combiner = False

    def tensor_type(self, dtype: DataType, shape: Sequence[Dim]) -> Type:
        dims = "".join(f"{d}x" if isinstance(d, int) else "?x" for d in shape)
        return self.type(f"tensor<{dims}{'u' if dtype in UNSIGNED else ''}{element_name(dtype)}>")

    def elements(self, array: Array, dtype: DataType, name: str) -> Attribute:
        """Never a resource, which a portable artifact cannot hold."""
        return self.dense(array, dtype)

    def hlo(
        self, name: str, dtype: DataType, shape: Sequence[Dim], *operands: Tensor, **attributes: str
    ) -> Value:
        """An op with one result and no region."""
        self.dimensions.checked(shape)
        result, values = self.tensor_type(dtype, shape), [*map(self.value, operands)]
        key = (name, result, *values, *attributes.items())
        return self._ops.once(
            key, lambda: self.op(f"stablehlo.{name}", result, *values, **attributes)
        )

    def with_body(
        self,
        name: str,
        results: Sequence[Type],
        operands: Sequence[Tensor],
        scalars: Sequence[DataType],
        body: Callable[..., Tensor],
        **attributes: str,
    ) -> Operation:
        """An op whose region is `body`, a function of `scalars`."""
        values = [*map(self.value, operands)]
        op = self.create(f"stablehlo.{name}", results, values, attributes, regions=1)
        block = self.block(op, [self.tensor_type(dtype, ()) for dtype in scalars])
        self.is_in_combiner = True
        with self.inside(block):
            pairs = zip(scalars, block.arguments, strict=True)
            self.end([body(*(Tensor(operands[0].builder, t, (), given) for t, given in pairs))])
        self.is_in_combiner = False
        return op

    def end(self, results: Sequence[Tensor]) -> None:
        self.create("stablehlo.return", operands=[*map(self.value, results)])

    def value(self, x: Tensor) -> Value:
        """The tensor as an MLIR value that can be read from here."""
        if x.known is not None and x.constant is None:
            key = ("sizes", x.dtype, x.shape, *x.known.flat)
            return self._ops.once(key, lambda: self.value(self._evaluated(x)))
        if 0 in x.shape:
            return self._empty(x)
        if isinstance(x.handle, Windows):
            return self.value(windows(x.handle.x, x.handle.window))
        if x.constant is None and not isinstance(x.handle, Constant):
            return x.handle
        if x.dtype == BOOL and (x.constant is None or x.constant.any() != x.constant.all()):
            # Stored as bytes, since MLIR versions disagree on how i1 constants are packed.
            stored = Tensor(x.builder, INT8, x.shape, self._constant(x, INT8))
            return self.hlo("convert", BOOL, x.shape, stored)
        return self._constant(x, x.dtype)

    def literal(self, array: Array, dtype: DataType) -> Value:
        """Bools must all be alike."""
        kind = self.tensor_type(dtype, array.shape)

        def make() -> Attribute:
            if array.size and dtype != BOOL:
                return self.dense(array, dtype)
            return self.attribute(
                f"dense<{str(array.all()).lower() if array.size else ''}> : {kind}"
            )

        return self.constant((kind, array.tobytes()), make)

    def mask(self, builder: Builder, condition: Dim) -> Tensor:
        """Returns whether the size is not 0, as a tensor."""
        if isinstance(condition, int) or not self.dimensions.follows(condition):
            return self.items.mask(builder, condition)
        is_flag = sizes.bounds(condition) == (0, 1)
        flag = self.sizes.tensor(builder, condition if is_flag else 1 - sizes.equal(condition, 0))
        return Tensor(builder, BOOL, (), self.hlo("convert", BOOL, (), flag))

    def _evaluated(self, x: Tensor) -> Tensor:
        assert x.known is not None
        if not all(map(self.dimensions.follows, x.known.flat)):
            return self.items.evaluated(x)
        # Without the barrier IREE would fold a reshape into the list, and misplace its elements.
        listed = self.listed(x.builder, [*x.known.flat])
        hidden = self.hlo("optimization_barrier", INT64, listed.shape, listed)
        return Tensor(x.builder, INT64, listed.shape, hidden).reshape(x.shape).cast(x.dtype)

    def listed(self, builder: Builder, dims: Sequence[Dim]) -> Tensor:
        """Returns sizes as the operand of a dynamic op, which refinement must be able to fold."""
        if not dims:
            return builder.constant([], INT64)
        return stack([self.sizes.tensor(builder, d) for d in self.dimensions.checked(dims)], 0)

    def shape_assertion(self, condition: Tensor, message: str) -> None:
        """The call by which JAX checks sizes. Braces in its message would ask for operands."""
        attributes = {
            "call_target_name": self.string("shape_assertion"),
            "error_message": self.string(message.replace("{", "(").replace("}", ")")),
            "has_side_effect": "true",
        }
        self.create("stablehlo.custom_call", [], [self.value(condition)], attributes)

    def _empty(self, x: Tensor) -> Value:
        if is_static(x.shape):
            return self.literal(np.empty(x.shape, x.dtype.numpy()), x.dtype)
        operands = x.lift(0), self.listed(x.builder, x.shape)
        return self.hlo(
            "dynamic_broadcast_in_dim",
            x.dtype,
            x.shape,
            *operands,
            broadcast_dimensions="array<i64>",
        )

    def _constant(self, x: Tensor, dtype: DataType) -> Value:
        array = x.constant
        return self.weight(x.handle, dtype) if array is None else self.literal(array, dtype)
