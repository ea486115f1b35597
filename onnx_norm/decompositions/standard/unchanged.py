"""Operators that change no integer of these types."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr
from onnx_norm.types.elements import INTEGERS, UNSIGNED


@decomposition("Ceil Floor Round", types=INTEGERS, uses="")
@decomposition("Abs PRelu Relu", types=UNSIGNED, uses="")
def unchanged(x: Expr, *_: Expr) -> Expr:
    return x
