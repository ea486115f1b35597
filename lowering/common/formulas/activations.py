"""Activation functions."""

from __future__ import annotations

import math

from lowering.common.formulas.operands import T


def sigmoid(x: T) -> T:
    return 1 / (1 + (-x).exp())


def gelu(x: T) -> T:
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())
