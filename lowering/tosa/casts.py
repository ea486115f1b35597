"""ONNX's casts between the ordinary types."""

from __future__ import annotations

from onnx_ir import DataType

from lowering.common.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, FLOATS, INT32, UINT32, finite_range
from lowering.common.errors import Unsupported
from lowering.common.intervals import INT32_RANGE, Interval
from lowering.core.tensor import Tensor
from lowering.tosa import bits, views
from lowering.tosa.bounds import SATURATED
from lowering.tosa.emitter import storage
from lowering.tosa.integers import SIGN, exact, from_words, words
from lowering.tosa.native import native
from lowering.tosa.views import bounds_of, relabelled


def cast(x: Tensor, dtype: DataType) -> Tensor:
    source = x.dtype
    if DOUBLE in (source, dtype):
        views.emitter_of(x).admit(DOUBLE)
    if dtype == BOOL:
        return x.ne(0)
    if source == BOOL:
        if dtype in FLOATS:
            return x.cast(INT32).cast(dtype)
        return native("cast", x, dtype=dtype, bounds=Interval(0, 1))
    if source not in FLOATS and dtype not in FLOATS:
        return _between_integers(x, dtype)
    if source in FLOATS and storage(source) == storage(dtype):
        return relabelled(x, dtype)
    if source not in FLOATS:
        return _to_float(x).cast(dtype)
    if dtype not in FLOATS:
        return _truncated(x, dtype)
    return native("cast", x, dtype=dtype) if FLOAT in (source, dtype) else x.cast(FLOAT).cast(dtype)


def _between_integers(x: Tensor, dtype: DataType) -> Tensor:
    known = bounds_of(x)
    if x.dtype.bitwidth == dtype.bitwidth < 32:
        return relabelled(x, dtype, known if known <= Interval.of_type(dtype) else None)
    return from_words(words(x), dtype, known)


def _to_float(x: Tensor) -> Tensor:
    x = exact(x)
    if x.dtype == UINT32 and not bounds_of(x) <= INT32_RANGE:  # Only the sum rounds.
        return (x >> 16).cast(FLOAT) * 2**16 + (x & 2**16 - 1).cast(FLOAT)
    return native("cast", words(x), dtype=FLOAT)


def _truncated(x: Tensor, dtype: DataType) -> Tensor:
    """CAST rounds to nearest, saturates, and is undefined for NaN."""
    real = x.cast(FLOAT)
    whole = (real > 0).where(real.floor(), (real < 0).where(real.ceil(), 0))
    if dtype == UINT32:
        is_large = whole >= 2**31
        low = native("cast", is_large.where(whole - 2**31, whole), dtype=INT32)
        return relabelled(is_large.where(low ^ SIGN, low), dtype)
    y = native("cast", whole, dtype=INT32)
    if dtype.bitwidth < 64:
        return from_words(y, dtype, INT32_RANGE)
    if x.dtype == FLOAT16:
        return relabelled(y, dtype, Interval(*map(int, finite_range(FLOAT16))))
    return relabelled(y, dtype, SATURATED)


def bitcast(x: Tensor, dtype: DataType) -> Tensor:
    if x.dtype.bitwidth == 64 and DOUBLE not in (x.dtype, dtype):
        return x.cast(dtype)
    if x.dtype not in FLOATS and dtype not in FLOATS:
        return relabelled(x, dtype)
    if x.dtype == FLOAT:
        return bits.to_bits(x).bitcast(dtype)
    if dtype == DOUBLE:
        raise Unsupported("TOSA cannot show the bits of double")
    if x.dtype in FLOATS:
        raise Unsupported(f"TOSA cannot show the bits of {x.dtype.name.lower()}")
    return bits.from_bits(words(x), dtype).cast(dtype)
