"""XLA and IREE take a subnormal float for zero. Where that would show, the run stops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lowering.common.errors import RunError
from lowering.common.ports import Port

if TYPE_CHECKING:
    from lowering.common.dtypes import Array

# For each type whose subnormals they flush. They compute float16 in float, where it has none.
_LEAST_NORMAL = {"bfloat16": 2.0**-126, "float": 2.0**-126, "double": 2.0**-1022}
_CHUNK = 1 << 15  # So many elements stay in the cache.
REMEDY = "which this engine takes for zero. The engine 'jit' keeps it, for linalg."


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
        raise RunError(f"the result depends on a subnormal float in '{names[0]}', {REMEDY}")
    return results


def _raised(port: Port, x: Array) -> Array:
    """With the least normal float for each subnormal; the array itself if it has none."""
    if port.element_type not in _LEAST_NORMAL:
        return x
    tiny = x.dtype.type(_LEAST_NORMAL[port.element_type])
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
    if port.element_type not in ("float16", *_LEAST_NORMAL) or a.shape != b.shape:
        return (a.shape, a.tobytes()) == (b.shape, b.tobytes())
    return np.allclose(a.astype(float), b.astype(float), equal_nan=True)
