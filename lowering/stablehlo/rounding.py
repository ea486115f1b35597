"""Keeping XLA's algebra from changing results.

Its simplifier takes floats for real numbers: 21 / 7 becomes 21 * (1 / 7), whose floor may be 2, and
(x + c) - c becomes x. It does not look through a `reduce_precision`, which fuses and costs nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes
from onnx_ir import DataType

from lowering.bindings import mlir
from lowering.stablehlo.emitter import emitter_of
from lowering.tensor import Tensor

# For each op, the ops before it that XLA would merge with it.
_MERGED = {
    "divide": ("divide", "exponential"),
    "log": ("exponential", "power", "sqrt"),
    "multiply": ("exponential",),
    "power": ("exponential", "power"),
    "sqrt": ("multiply",),
}
# The same, if its other operand is a constant.
_MERGED_BESIDE_A_CONSTANT = {
    "add": ("add", "subtract"),
    "divide": ("multiply",),
    "multiply": ("divide", "multiply"),
    "subtract": ("add", "subtract"),
}


def rounded(x: Tensor, dtype: DataType) -> Tensor:
    """In its own type, with no more bits than `dtype` has."""
    info = ml_dtypes.finfo(dtype.numpy())
    bits = {"exponent_bits": f"{info.nexp} : i32", "mantissa_bits": f"{info.nmant} : i32"}
    value = emitter_of(x).hlo("reduce_precision", x.dtype, x.shape, x, **bits)
    return Tensor(x.builder, x.dtype, x.shape, value)


def guarded(op: str, operands: Sequence[Tensor]) -> list[Tensor]:
    """The float operands of an op, hidden wherever XLA would rewrite it."""
    merged = _MERGED.get(op, ())
    if any(x.constant is not None for x in operands):
        merged += _MERGED_BESIDE_A_CONSTANT.get(op, ())
    kept = [rounded(x, x.dtype) if _producer(x) in merged else x for x in operands]
    if op in ("add", "subtract"):
        kept = [_unfused(x) if _is_earlier_product(x) else x for x in kept]
    if op == "divide" and not _is_power_of_two(divisor := operands[1]):
        # XLA inverts a divisor that is constant or repeats, so this one depends on the dividend.
        kept[1] = kept[0].ne(kept[0]).where(kept[0], divisor)
    return kept


def _is_earlier_product(x: Tensor) -> bool:
    """Within one node, ONNX leaves the roundings open."""
    return _producer(x) == "multiply" and x.handle.owner.location != emitter_of(x).location


def _unfused(product: Tensor) -> Tensor:
    """LLVM would add to the product before rounding it, and sees through `reduce_precision`."""
    return product.ne(product).where(math.nan, product)


def _producer(x: Tensor) -> str:
    is_result = isinstance(x.handle, mlir.OpResult)
    return str(x.handle.owner.operation.name).removeprefix("stablehlo.") if is_result else ""


def _is_power_of_two(x: Tensor) -> bool:
    return x.constant is not None and x.size == 1 and abs(math.frexp(x.constant.item())[0]) == 0.5
