"""Decorators for decompositions that avoid a fault which kernels of several families share."""

from __future__ import annotations

import functools

from lowering.common.dtypes import FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.report import Grade

# A piecewise function as a choice, which keeps the NaN that a kernel's maximum may lose.
by_choice = functools.partial(decomposition, since=9, types=FLOATS, lifts="finite_only")

# A kernel that is right for finite values, with its other results put right.
finite_guard = functools.partial(by_choice, guards=True, grade=Grade.ROUNDING)

# An operator that a shift of its operand does not change, on an operand near 0. A variance that is
# taken as E[x²] - E[x]² has no digits left far from 0.
centring = functools.partial(
    decomposition,
    types=FLOATS,
    lifts="uncentred-values",
    guards=True,
    grade=Grade.ROUNDING,
    when=lambda x: x.rank > 0,
)
