"""XLA and IREE take a subnormal float for zero. Where that would show, the run stops."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from lowering.common.dtypes import FLOATS, Array
from lowering.common.errors import RunError
from lowering.fallbacks.rounding import LEAST_NORMAL
from lowering.mlir.module import element_name
from lowering.mlir.signature import Port

_SMALL_SCALAR = re.compile(r"(\d\.\d+[eE]-\d+)>? : (?:tensor<(?:\d+x)*)?(bf16|f32|f64)")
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
    with np.errstate(invalid="ignore"):
        is_subnormal = (abs(x) < tiny) & (x != 0)
    return np.where(is_subnormal, np.copysign(tiny, x), x) if is_subnormal.any() else x


def _agree(port: Port, a: Array, b: Array) -> bool:
    if port.dtype not in FLOATS or a.shape != b.shape:
        return (a.shape, a.tobytes()) == (b.shape, b.tobytes())
    return np.allclose(a.astype(float), b.astype(float), equal_nan=True)
