"""Elementwise operations on small tensors whose elements are known while lowering.

Elements are numbers or, in an object array of integers or bools, `Size`s. That keeps shape
arithmetic out of tensors.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOATS, INT32, INT64, STANDARD, Array
from lowering.core import sizes
from lowering.core.sizes import Dim

MAX_ELEMENTS = 256
MAX_FACTORS = 32


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind in "iu":
        return np.asarray((a - np.fmod(a, b)) // b)
    return np.asarray(a / b)


def _divide_sizes(a: Dim, b: Dim) -> Dim | None:
    """Truncates: a negative quotient is rounded up."""
    if b == 0 or sizes.bounds(b)[0] < 0:
        return None
    if sizes.bounds(a)[0] >= 0:
        return a // b
    return (a + sizes.less(a, 0) * (b - 1)) // b


def _remainder_sizes(a: Dim, b: Dim) -> Dim | None:
    quotient = _divide_sizes(a, b)
    return None if quotient is None else a - quotient * b


# Only what every implementation rounds alike.
_ON_NUMBERS: dict[str, Callable[..., Array]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "div": _divide,
    "eq": np.equal,
    "floor": np.floor,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "rem": np.fmod,
    "round": np.rint,
    "select": np.where,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}
_ON_SIZES: dict[str, Callable[..., Dim | None]] = {
    "abs": lambda a: sizes.maximum(a, -a),
    "add": operator.add,
    "div": _divide_sizes,
    "eq": sizes.equal,
    "le": lambda a, b: 1 - sizes.less(b, a),
    "lt": sizes.less,
    "max": sizes.maximum,
    "min": sizes.minimum,
    "mul": operator.mul,
    "ne": lambda a, b: 1 - sizes.equal(a, b),
    "neg": operator.neg,
    "rem": _remainder_sizes,
    "select": sizes.select,
    "sub": operator.sub,
}
_ON_CONDITIONS: dict[str, Callable[..., Dim | None]] = {
    "and": sizes.minimum,
    "cast": lambda a: 1 - sizes.equal(a, 0),
    "not": lambda a: 1 - a,
    "or": sizes.maximum,
    "xor": lambda a, b: 1 - sizes.equal(a, b),
}


def elementwise(name: str, operands: Sequence[Array], dtype: DataType) -> Array | None:
    """The result, or None if it is left to run time."""
    if all(operand.dtype != object for operand in operands):
        if name == "bitcast":
            return operands[0].view(dtype.numpy())
        if dtype not in STANDARD or (name != "cast" and name not in _ON_NUMBERS):
            return None
        with np.errstate(all="ignore"):
            result = operands[0] if name == "cast" else _ON_NUMBERS[name](*operands)
            return np.asarray(result).astype(dtype.numpy())
    if name == "cast" and dtype == INT64:
        return operands[0]
    if dtype == INT32:  # TensorFlow computes shapes so. It is the same where it cannot wrap.
        wide = elementwise(name, operands, INT64)
        return wide if wide is not None and all(map(_fits_int32, wide.flat)) else None
    function = (_ON_CONDITIONS.get(name) if dtype == BOOL else None) or _ON_SIZES.get(name)
    if function is None or dtype not in (INT64, BOOL):
        return None
    results = np.asarray(
        np.frompyfunc(function, len(operands), 1)(*map(symbolic, operands)), object
    )
    return results if all(map(_is_manageable, results.flat)) else None


def _fits_int32(dim: Dim) -> bool:
    low, high = sizes.bounds(dim)
    return low >= -(2**31) and high < 2**31


def _is_manageable(dim: Dim | None) -> bool:
    """Repeated squaring would otherwise grow a polynomial without end."""
    if isinstance(dim, sizes.Size):
        return sum(len(atoms) for atoms, _ in dim.terms) <= MAX_FACTORS
    return dim is not None


def symbolic(array: Array) -> Array:
    """The same elements as Python integers and `Size`s."""
    return array if array.dtype == object else array.astype(np.int64).astype(object)


def settled(array: Array, dtype: DataType) -> Array:
    """The array in its own type, if no element is a `Size` any more."""
    if array.dtype != object or any(isinstance(element, sizes.Size) for element in array.flat):
        return array
    if dtype in FLOATS:
        return array.astype(dtype.numpy())
    wrapped = [int(element) % 2**64 for element in array.flat]
    return np.array(wrapped, np.uint64).astype(dtype.numpy()).reshape(array.shape)
