"""SAME padding, as the amounts that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._windows import slidings
from onnx_norm.rewriter.expr import Expr, op

# The position of the weights, and of the value that stands for zero.
_OPERANDS = {"Conv": (0, None), "ConvInteger": (0, 1), "QLinearConv": (2, 1)}


def _has_static_kernel(x: Expr, *others: Expr | None, op_type: str) -> bool:
    weights = others[_OPERANDS[op_type][0]]
    return weights is not None and weights.dims is not None and None not in weights.dims[2:]


def _convolution(op_type: str) -> Callable[..., Any]:
    return decomposition(
        op_type,
        since=11,
        uses=f"Add Concat Div Gather Max Mul Pad Shape Sub Unsqueeze {op_type}",
        lifts="auto_pad dilated-same-padding",
        when=_has_static_kernel,
    )


@_convolution("Conv")
@_convolution("ConvInteger")
@_convolution("QLinearConv")
def explicit_pads(x: Expr, *others: Expr | None, op_type: str, **attributes: Any) -> Expr:
    weights_at, zero_at = _OPERANDS[op_type]
    weights = others[weights_at]
    assert weights is not None and weights.dims is not None
    ways = slidings(x, [size or 0 for size in weights.dims[2:]], attributes)
    before, after = [way.before for way in ways], [way.after for way in ways]
    attributes = {name: given for name, given in attributes.items() if name != "auto_pad"}
    if all(isinstance(amount, int) for amount in (*before, *after)):
        return op[op_type](x, *others, **attributes | {"pads": [*before, *after]})
    zero = others[zero_at] if zero_at is not None and others[zero_at:] else None
    padded = op.Pad(x, x.vector(0, 0, *before, 0, 0, *after), zero)
    return op[op_type](padded, *others, **attributes)
