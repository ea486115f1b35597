"""Convolutions, plain and transposed. Those of integers are in `quantization`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowering.common.dtypes import FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.decompositions.standard._windows import slidings, spatial_sizes, transposed_pads
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op

# The positions, after X, of the weights and of the value that stands for zero.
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
    """Spells out the amounts that SAME padding stands for."""
    weights_at, zero_at = _OPERANDS[op_type]
    weights = others[weights_at]
    assert weights is not None and weights.dims is not None
    ways = slidings(spatial_sizes(x), [size or 0 for size in weights.dims[2:]], attributes)
    before, after = [way.before for way in ways], [way.after for way in ways]
    attributes = {name: given for name, given in attributes.items() if name != "auto_pad"}
    if all(isinstance(amount, int) for amount in (*before, *after)):
        return op[op_type](x, *others, **attributes | {"pads": [*before, *after]})
    zero = others[zero_at] if zero_at is not None and others[zero_at:] else None
    padded = op.Pad(x, x.vector(0, 0, *before, 0, 0, *after), zero)
    return op[op_type](padded, *others, **attributes)


def has_static_weights(x: Expr, w: Expr) -> bool:
    return x.rank > 2 and w.dims is not None and None not in w.dims


@decomposition(
    "ConvTranspose",
    types=FLOATS,
    uses="Add Concat ConvTranspose Gather ReduceSum Reshape Shape Unsqueeze",
    lifts="merging-groups",
    grade=Grade.ROUNDING,
    when=lambda x, w: has_static_weights(x, w) and w.size(1) == 1,
)
def depthwise_then_sum(
    x: Expr, w: Expr, bias: Expr | None = None, *, group: int, **attributes: Any
) -> Expr:
    channels = w.size(0)
    each = op.ConvTranspose(x, w, group=channels, **attributes)
    grouped = each.reshape_to(
        x.size(0), group, channels // group, *map(each.size, range(2, x.rank))
    )
    y = op.ReduceSum(grouped, axes=[2], keepdims=0)
    return y if bias is None else y + along(bias, 1, x.rank)


def _crops(x: Expr, w: Expr, **attributes: Any) -> list[int] | None:
    return transposed_pads(x.dims or [], w.dims or [], attributes)


@decomposition(
    "ConvTranspose",
    uses="ConvTranspose",
    lifts="auto_pad output_shape",
    when=lambda x, w, **attributes: _crops(x, w, **attributes) is not None,
)
def explicit_crops(x: Expr, w: Expr, *bias: Expr, **attributes: Any) -> Expr:
    """The pads of a transposed convolution are what it cuts from its full result."""
    spelled = {"pads": _crops(x, w, **attributes), "auto_pad": None, "output_shape": None}
    return op.ConvTranspose(x, w, *bias, **attributes | spelled)
