"""StableHLO ops on tensors: types, constants, and each distinct op once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT8, UNSIGNED, Array
from lowering.core.builder import Window
from lowering.core.constant import Constant
from lowering.core.items import Items
from lowering.core.scopes import Scoped
from lowering.core.sizes import Dim
from lowering.core.static import StaticShapes
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights
from lowering.fallbacks.windows import windows
from lowering.mlir.bindings import Attribute, Operation, Type, Value
from lowering.mlir.module import ModuleBuilder, element_name
from lowering.stablehlo.dialect import register

SHAPES = StaticShapes("XLA")
static = SHAPES.numbers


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
        self._ops = Scoped[tuple[object, ...], Value](self.scopes)
        # XLA knows a sum or a sort by the ops of its region, so these must stay plain.
        self.is_in_combiner = False

    def tensor_type(self, dtype: DataType, shape: Sequence[Dim]) -> Type:
        dims = "".join(f"{size}x" for size in static(shape))
        return self.type(f"tensor<{dims}{'u' if dtype in UNSIGNED else ''}{element_name(dtype)}>")

    def elements(self, array: Array, dtype: DataType, name: str) -> Attribute:
        """Never a resource, which a portable artifact cannot hold."""
        return self.dense(array, dtype)

    def hlo(
        self, name: str, dtype: DataType, shape: Sequence[Dim], *operands: Tensor, **attributes: str
    ) -> Value:
        """An op with one result and no region."""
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
            return self.value(self.items.evaluated(x))
        if 0 in x.shape:
            return self.literal(np.empty(static(x.shape), x.dtype.numpy()), x.dtype)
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

    def _constant(self, x: Tensor, dtype: DataType) -> Value:
        array = x.constant
        return self.weight(x.handle, dtype) if array is None else self.literal(array, dtype)
