"""XLA and IREE take a subnormal float for zero. Where that would show, the run stops."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from lowering.common.dtypes import FLOATS, Array
from lowering.common.errors import RunError
from lowering.common.ports import Port
from lowering.fallbacks.rounding import LEAST_NORMAL
from lowering.mlir.module import element_name

_SMALL_SCALAR = re.compile(r"(\d\.\d+[eE]-\d+)>? : (?:tensor<(?:\d+x)*)?(bf16|f32|f64)")
_CHUNK = 1 << 15  # So many elements stay in the cache.
_REMEDY = "which this engine takes for zero. The engine 'jit' keeps it, for linalg."


def check_constants(text: str) -> None:
    """A subnormal among weights does no harm. One on its own is meant to differ from zero."""
    least = {element_name(dtype): tiny for dtype, tiny in LEAST_NORMAL.items()}
    for number, kind in _SMALL_SCALAR.findall(text):
        if 0 < float(number) < least[kind] * (1 - 1e-5):  # It is printed with few digits.
            raise RunError(f"the model has the subnormal constant {float(number):.3g}, {_REMEDY}")


def run_checked(
    run: Callable[[Sequence[Array]], list[Array]],
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    arrays: Sequence[Array],
) -> list[Array]:
    """A subnormal lies between zero and the least normal float, so both must give one result."""
    raised = [*map(_raised, inputs, arrays)]
    names = [port.name for port, a, b in zip(inputs, arrays, raised, strict=True) if a is not b]
    results = run(arrays)
    if names and not all(map(_agree, outputs, results, run(raised))):
        raise RunError(f"the result depends on a subnormal float in '{names[0]}', {_REMEDY}")
    return results


def _raised(port: Port, x: Array) -> Array:
    """With the least normal float for each subnormal; the array itself if it has none."""
    if port.dtype not in LEAST_NORMAL:
        return x
    tiny = x.dtype.type(LEAST_NORMAL[port.dtype])
    if not _has_one_below(tiny, x):
        return x
    with np.errstate(invalid="ignore"):
        return np.where((abs(x) < tiny) & (x != 0), np.copysign(tiny, x), x)


def _has_one_below(tiny: np.generic, x: Array) -> bool:
    """Whether a magnitude other than zero is. It costs about as much as a copy of `x`."""
    unsigned = f"u{x.itemsize}"

    def ranks(floats: Array) -> Array:
        """The bits without the sign, less one: zero wraps around to the top."""
        return np.asarray((floats.view(unsigned) << 1) - 1)

    flat, [limit] = x.reshape(-1), ranks(np.array([tiny]))
    return any(ranks(flat[i : i + _CHUNK]).min() < limit for i in range(0, flat.size, _CHUNK))


def _agree(port: Port, a: Array, b: Array) -> bool:
    if port.dtype not in FLOATS or a.shape != b.shape:
        return (a.shape, a.tobytes()) == (b.shape, b.tobytes())
    return np.allclose(a.astype(float), b.astype(float), equal_nan=True)
