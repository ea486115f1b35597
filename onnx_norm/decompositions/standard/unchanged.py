"""Operators that change no integer of these types."""

from __future__ import annotations

from lowering.common.dtypes import INTEGERS, UNSIGNED
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr


@decomposition("Ceil Floor Round", types=INTEGERS, uses="")
@decomposition("Abs PRelu Relu", types=UNSIGNED, uses="")
def unchanged(x: Expr, *_: Expr) -> Expr:
    return x
