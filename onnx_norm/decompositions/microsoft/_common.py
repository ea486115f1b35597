"""Steps that many fused operators share."""

from __future__ import annotations

from onnx_norm.decompositions.registry import Site
from onnx_norm.report import Code
from onnx_norm.rewriter.expr import Expr, op


def plus(x: Expr, term: Expr | None) -> Expr:
    return x if term is None else x + term


def scalar(x: Expr) -> Expr:
    """Where ONNX takes only a scalar, ONNX Runtime's operators take any tensor of one element."""
    if x.rank == 0:
        return x
    return x.reshape() if (known := x.elements) is None else x.constant(known.reshape(()))


def runtime_differs(site: Site, fault: str) -> None:
    """Report a node where we keep to the operator's text, and ONNX Runtime does not."""
    reason = f"it is computed as specified, but ONNX Runtime {fault}"
    site.context.warn(site.node, Code.RUNTIME_DIFFERS, reason)


def softmax_of_rows(x: Expr, axis: int) -> Expr:
    """Takes the softmax over all axes from `axis` on, as Softmax did before opset 13."""
    if axis in (-1, x.rank - 1):
        return op.Softmax(x, axis=-1)
    return op.Softmax(op.Flatten(x, axis=axis), axis=-1).reshape_like(x)
