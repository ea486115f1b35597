"""Arithmetic on what is known ahead of time, in ONNX's own types: int64 and double cost nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BFLOAT16, BOOL, FLOATS, FLOATS_16, Array, neutral
from lowering.core import folding
from lowering.core.tensor import Tensor
from lowering.tosa.emitter import storage
from lowering.tosa.views import Static, array_of, can_fold, without_repeats

# A result up to this size is worth storing, however small its operands are.
MAX_MADE_ELEMENTS = 1 << 14

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{
        name: getattr(np, name.replace("a", "arc", 1) if name[0] == "a" else name)
        for name in """acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p sin sinh
        tan tanh""".split()  # noqa: SIM905
    },
    "erf": np.vectorize(math.erf, otypes=[float]),
    "pow": np.power,
}
_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def distinct_results(operands: Sequence[Tensor], dtype: DataType) -> int | None:
    """Of an elementwise op, unless an operand is unknown or the module would grow by them."""
    arrays = _distinct(operands)
    if len(arrays) < len(operands):
        return None
    size = math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
    # A narrow weight stays narrow, but not at the price of an extension.
    stored = max(
        array.size * (4 if array.dtype in (BOOL.numpy(), BFLOAT16.numpy()) else array.itemsize)
        for array in arrays
    )
    grows = size > MAX_MADE_ELEMENTS and size * storage(dtype).numpy().itemsize > stored
    return None if grows else size


def _distinct(operands: Sequence[Tensor]) -> list[Array]:
    return [without_repeats(array) for x in operands if (array := array_of(x)) is not None]


def elementwise(
    name: str, operands: Sequence[Tensor], dtype: DataType, shape: Static
) -> Array | None:
    """Of operands that are all known. None if implementations may differ on it."""
    arrays = _distinct(operands)
    if name in _FUNCTIONS and dtype in FLOATS:
        with np.errstate(all="ignore"):
            real = _FUNCTIONS[name](*(array.astype(float) for array in arrays))
            folded: Array | None = np.asarray(real).astype(dtype.numpy())
    else:
        folded = folding.elementwise(name, arrays, dtype)
    return None if folded is None else np.broadcast_to(folded, shape)


def reduce(combine: str, x: Tensor, axes: Sequence[int]) -> Array | None:
    if (array := array_of(x)) is None or not can_fold(x, array.size):
        return None
    wide = array.astype(np.float32) if x.dtype in FLOATS_16 else array
    with np.errstate(all="ignore"):
        total = _REDUCTIONS[combine].reduce(wide, tuple(axes), initial=neutral(combine, x.dtype))
    return np.asarray(total).astype(array.dtype)
