"""ConvTranspose, in the forms that more consumers take."""

from __future__ import annotations

from typing import Any

from lowering.common.dtypes import FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import along
from onnx_norm.decompositions.standard._windows import transposed_pads
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op


def _has_static_weights(x: Expr, w: Expr) -> bool:
    return x.rank > 2 and w.dims is not None and None not in w.dims


@decomposition(
    "ConvTranspose",
    types=FLOATS,
    uses="Add Concat ConvTranspose Gather ReduceSum Reshape Shape Unsqueeze",
    lifts="merging-groups",
    grade=Grade.ROUNDING,
    when=lambda x, w: _has_static_weights(x, w) and w.size(1) == 1,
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
