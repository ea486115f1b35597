"""activation(Gemm(a, b, c))."""

from __future__ import annotations

from typing import Any

from onnx_norm.decompositions.microsoft._activations import activated
from onnx_norm.decompositions.registry import microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("FusedGemm", widen=True)
def fused_gemm(
    a: Expr, b: Expr, c: Expr | None = None, *, activation: str = "", **attributes: Any
) -> Expr:
    prefix = "activation_"
    parameters = {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}
    product = {k: v for k, v in attributes.items() if not k.startswith(prefix)}
    return activated(op.Gemm(a, b, c, **product), activation, parameters)
