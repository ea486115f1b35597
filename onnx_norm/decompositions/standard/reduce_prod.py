"""An integer product over static axes, as a tree of Muls, which is exact and wraps."""

from __future__ import annotations

from typing import Any

from lowering.common.dtypes import FLOAT, INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._axes import reduced_axes, without_axes
from onnx_norm.rewriter.expr import Expr, op


def _sizes(x: Expr, listed: Expr | None, attributes: dict[str, Any]) -> dict[int, int] | None:
    """Those of the reduced axes, if all are static."""
    if (reduced := reduced_axes(x, listed, attributes)) is None or (dims := x.dims) is None:
        return None
    sizes = {axis: size for axis in reduced if (size := dims[axis]) is not None}
    return sizes if len(sizes) == len(reduced) else None


def _is_static(x: Expr, listed: Expr | None = None, **attributes: Any) -> bool:
    return _sizes(x, listed, attributes) is not None


@decomposition("ReduceProd", types=INTEGERS, uses="Mul ReduceProd Slice Squeeze", when=_is_static)
def reduce_prod(x: Expr, listed: Expr | None = None, **attributes: Any) -> Expr:
    sizes = _sizes(x, listed, attributes) or {}
    if 0 in sizes.values():
        return op.ReduceProd(
            x.cast(FLOAT), axes=[*sizes], keepdims=attributes.get("keepdims")
        ).cast(x.dtype)
    for axis, size in sizes.items():
        x = _product(x, axis, size)
    return without_axes(x, [*sizes], attributes)


def _product(x: Expr, axis: int, size: int) -> Expr:
    if size == 1:
        return x

    def part(start: int, end: int) -> Expr:
        return op.Slice(x, starts=[start], ends=[end], axes=[axis])

    half = size // 2
    result = _product(part(0, half) * part(half, 2 * half), axis, half)
    return result * part(size - 1, size) if size % 2 else result
