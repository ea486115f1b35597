"""Keeping XLA's algebra from changing results.

Its simplifier takes floats for real numbers: 41 / 41 becomes 41 * (1 / 41), whose floor is 0, and
(x + c) - c becomes x. So an elementwise op reads each float through a `select` whose mask is true
but lies behind an `optimization_barrier`, and no rewrite can tell where the float came from.
XLA's CPU back end drops the barriers before it fuses, and LLVM then drops the selects.

A barrier on the float itself would do for XLA, but IREE would compile each op as a kernel.
"""

from __future__ import annotations

import functools
import math

from lowering.common.dtypes import BOOL, FLOATS
from lowering.core.tensor import Tensor
from lowering.stablehlo.dimensions import is_static
from lowering.stablehlo.emitter import emitter_of


def hidden(x: Tensor) -> Tensor:
    """The same elements, of which a simplifier knows nothing."""
    emitter = emitter_of(x)
    if x.dtype not in FLOATS or emitter.is_in_combiner:
        return x
    if not is_static(x.shape):
        # IREE loses a size at a barrier, and XLA sees through a mask that is broadcast. So this one
        # is made of every axis's positions. Those of a dynamic axis come from behind a barrier.
        places = functools.reduce(Tensor.__add__, map(x.positions, range(x.rank)))
        return (places >= 0).where(x, math.nan)
    always = x.builder.constant(True, BOOL).broadcast(x.shape)
    mask = emitter.hlo("optimization_barrier", BOOL, x.shape, always)
    return Tensor(x.builder, BOOL, x.shape, mask).where(x, math.nan)
