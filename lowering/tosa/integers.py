"""Integer primitives. TOSA computes in int32 alone, and leaves overflow undefined.

Every integer has bounds. Where they show that nothing overflows, an operation is one op. Elsewhere
it wraps as ONNX's does, by longer ways. A 64-bit value that may not fit is still good for its low
half, which is all that a narrower cast or an index needs; any other use of it is refused.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from lowering.common.dtypes import BOOL, INT8, INT32, UINT8, UINT32, UNSIGNED
from lowering.common.errors import Overflow, Unsupported
from lowering.common.intervals import INT32_RANGE, Interval
from lowering.core.tensor import COMPARISONS, Tensor
from lowering.tosa import bounds, views
from lowering.tosa.agreement import Note
from lowering.tosa.native import native, recall, reduced, remember
from lowering.tosa.views import bounds_of, relabelled

SIGN: int = INT32_RANGE.low

# The low half of these results follows from the low halves of the operands.
_MODULAR = frozenset({"add", "and", "mul", "neg", "not", "or", "shl", "sub", "xor"})
_OPS = {
    "and": "bitwise_and",
    "div": "intdiv",
    "max": "maximum",
    "min": "minimum",
    "mul": "mul",
    "not": "bitwise_not",
    "or": "bitwise_or",
    "shl": "logical_left_shift",
    "xor": "bitwise_xor",
}


def exact(x: Tensor) -> Tensor:
    """Refuse a 64-bit integer that may not fit in the 32 bits that hold it."""
    known = bounds_of(x)
    if x.dtype.bitwidth < 64 or known <= INT32_RANGE:
        return x
    emitter = views.emitter_of(x)
    if not emitter.agreement.allows_overflow:
        low, high = Interval.of_type(x.dtype) & known
        raise Overflow(f"a value in it ranges from {low} to {high}, which int32 does not hold")
    emitter.note(Note.IN_INT32)
    return relabelled(x, x.dtype, Interval.of_type(x.dtype) & INT32_RANGE & known)


def words(x: Tensor) -> Tensor:
    """As int32, modulo 2**32."""
    if bounds.may_be_saturated(bounds_of(x)):
        x = exact(x)
    known = bounds_of(x)
    if x.dtype.bitwidth >= 32 or views.array_of(x) is not None:
        return relabelled(x, INT32, known if known <= INT32_RANGE else INT32_RANGE)
    if (found := recall(x, f"words of {x.dtype}")) is not None:
        return relabelled(found[0], INT32, known)
    y = native("cast", x, dtype=INT32, bounds=known)
    if x.dtype in UNSIGNED and known.high >> x.dtype.bitwidth - 1:
        y = native("bitwise_and", y, y.lift(2**x.dtype.bitwidth - 1), bounds=known)
    if x.dtype == UINT8:
        return remember(y, "bytes", flipped(x, INT8), -128)
    return remember(y, "bytes", x, 0) if x.dtype == INT8 else y


def from_words(y: Tensor, dtype: DataType, known: Interval) -> Tensor:
    """The inverse of `words`, for a result that has these bounds unless it wraps."""
    fits = known <= Interval.of_type(dtype)
    known = known if fits else Interval.of_type(dtype)
    if dtype.bitwidth >= 32 or views.array_of(y) is not None:
        return relabelled(y, dtype, known)
    x = native("cast", y, dtype=dtype, bounds=known)
    return remember(x, f"words of {dtype}", y) if fits else x


def flipped(x: Tensor, dtype: DataType) -> Tensor:
    """With the top bit inverted. That maps unsigned onto signed and back, in order."""
    if (found := recall(x, "flipped")) is not None:
        return relabelled(found[0], dtype)
    top = x.lift(min(Interval.of_type(x.dtype).low, 0) or 2 ** (x.dtype.bitwidth - 1))
    return remember(native("bitwise_xor", x, top, dtype=dtype), "flipped", x)


def apply(name: str, operands: Sequence[Tensor]) -> Tensor:
    dtype = operands[0].dtype
    if (decided := _decided(name, operands)) is not None:
        return decided
    if name not in _MODULAR and dtype.bitwidth == 64:
        joint = Interval.around(end for x in operands for end in bounds_of(x))
        if joint <= Interval.of_type(UINT32) and not joint <= INT32_RANGE:
            first, *rest = (x.cast(UINT32) for x in operands)
            y = (
                first.apply(name, *rest)
                if name != "shr"
                else (rest[0] < 32).where(first >> rest[0].minimum(31), 0)
            )
            return y if y.dtype == BOOL else y.cast(dtype)
        operands = [*map(exact, operands)]
    ranges = [*map(bounds_of, operands)]
    if name not in _MODULAR and not all(each <= INT32_RANGE for each in ranges) and dtype == UINT32:
        return _of_uint32(name, *operands)
    if name in COMPARISONS:
        return compare(name, *map(words, operands))
    if name not in _MODULAR and name not in ("abs", "div", "max", "min", "rem", "shr"):
        raise Unsupported(f"{name} is not defined for {dtype.name.lower()}")
    known = bounds.after(name, dtype.bitwidth, *ranges)
    emitter = views.emitter_of(operands[0])
    is_assumed = dtype.bitwidth == 64 and emitter.agreement.allows_overflow
    if name == "shl" and dtype.bitwidth == 64 and bounds_of(amount := exact(operands[1])).high > 31:
        shifted = (amount < 32).where(operands[0] << amount.minimum(31), 0)
        return relabelled(shifted, dtype, Interval.of_type(dtype) & known)
    fits = all(each <= INT32_RANGE for each in (known, *ranges))
    y = _of_words(name, [*map(words, operands)], cannot_overflow=fits or is_assumed)
    y = from_words(y, dtype, known)
    if name == "sub" and fits and ranges[1].low == ranges[1].high:
        if (found := recall(operands[0], "bytes")) is not None:
            remember(y, "bytes", found[0], found[1] + ranges[1].low)
    return exact(y) if is_assumed else y


def _decided(name: str, operands: Sequence[Tensor]) -> Tensor | None:
    """The result, if the bounds leave no choice. This is how INT64_MAX drops out as a limit."""
    x, *others = operands
    if name in COMPARISONS:
        outcome = bounds.outcome(name, *map(bounds_of, operands))
        return None if outcome is None else x.builder.constant(outcome, BOOL)
    if name in ("min", "max"):
        for lesser, greater in ((x, others[0]), (others[0], x)):
            if bounds_of(lesser).high <= bounds_of(greater).low:
                return lesser if name == "min" else greater
    return x if name == "abs" and bounds_of(x).low >= 0 else None


def compare(name: str, a: Tensor, b: Tensor) -> Tensor:
    """For int32, and for floats."""
    if name in ("eq", "ne"):
        equal = native("equal", a, b, dtype=BOOL)
        return equal if name == "eq" else ~equal
    return native("greater" if name == "lt" else "greater_equal", b, a, dtype=BOOL)


def _of_words(name: str, operands: Sequence[Tensor], *, cannot_overflow: bool) -> Tensor:
    a, b = operands[0], operands[-1]
    if name in _OPS:
        return native(_OPS[name], *operands)
    if name == "shr":  # A 64-bit value that fits has nothing but its sign beyond bit 31.
        return native("arithmetic_right_shift", a, b.minimum(31), round="false")
    if name == "rem":
        return native("sub", a, native("mul", native("intdiv", a, b), b))
    if cannot_overflow:
        return native("negate" if name == "neg" else name, *operands)
    if name in ("neg", "abs"):  # Only MUL is defined to wrap.
        return a * -1 if name == "neg" else a.maximum(a * -1)
    # Numbers of opposite signs cannot overflow in a sum, nor those of one sign in a difference.
    if name == "add":
        return native("add", a | SIGN, b & ~SIGN) ^ (~(a ^ b) & SIGN)
    return native("sub", a & ~SIGN, b & ~SIGN) ^ ((a ^ b) & SIGN)


def _of_uint32(name: str, a: Tensor, b: Tensor) -> Tensor:
    known = None if name in COMPARISONS else bounds.after(name, 32, bounds_of(a), bounds_of(b))
    if name == "shr":
        return native("logical_right_shift", a, b, bounds=known)
    if name not in ("div", "rem"):
        y = flipped(a, INT32).apply(name, flipped(b, INT32))
        return y if known is None else relabelled(flipped(y, UINT32), UINT32, known)
    # Halving the dividend makes it fit. That loses at most one from the quotient.
    is_huge = b > INT32_RANGE.high
    guess = is_huge.where(0, (a >> 1) / is_huge.where(1, b).within(0, INT32_RANGE.high) << 1)
    quotient = guess + (a - guess * b >= b).cast(UINT32)
    return relabelled(quotient if name == "div" else a - quotient * b, UINT32, known)


def reduce(combine: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The axes stay, with size 1."""
    if combine == "mul":
        for axis in axes:
            x = _product(x, axis)
        return x
    if combine != "add":
        known = bounds_of(x := exact(x))
        if x.dtype == INT8:
            return reduced(combine, x, axes, known)
        if x.dtype == UINT32 and not known <= INT32_RANGE:
            return flipped(reduced(combine, flipped(x, INT32), axes), UINT32)
        return from_words(reduced(combine, words(x), axes), x.dtype, known)
    count, each = math.prod(views.static(x.shape[axis] for axis in axes)), bounds_of(x)
    known = Interval(count * each.low, count * each.high)
    is_assumed = x.dtype.bitwidth == 64 and views.emitter_of(x).agreement.allows_overflow
    if known <= INT32_RANGE or is_assumed:
        y = from_words(reduced("sum", words(x), axes), x.dtype, known)
        return exact(y)
    # A few bits at a time, so that no sum overflows.
    width, total = max(31 - count.bit_length(), 1), x.builder.constant(0, INT32)
    for shift in range(0, 32, width):
        piece = words(x) >> shift & 2**width - 1
        total += reduced("sum", piece, axes, Interval(0, INT32_RANGE.high)) << shift
    return from_words(total, x.dtype, known)


def _product(x: Tensor, axis: int) -> Tensor:
    """TOSA's REDUCE_PRODUCT is for floats."""
    while (count := views.static(x.shape)[axis]) > 1:
        half = (count + 1) // 2
        odd = [count % 2 if each == axis else 0 for each in range(x.rank)]
        x = x.slice(axis, 0, half) * x.slice(axis, half, count - half).pad([0] * x.rank, odd, 1)
    return x
