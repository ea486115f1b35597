"""DepthToSpace and SpaceToDepth are transposes of blocks."""

from __future__ import annotations

from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr

_USES = "Concat Div Gather Mul Reshape Shape Transpose Unsqueeze"


@decomposition("DepthToSpace", uses=_USES)
def depth_to_space(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    batch, channels, height, width = map(x.size, range(4))
    left, n = channels // blocksize**2, blocksize
    if mode == "DCR":
        blocks = x.reshape_to(batch, n, n, left, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape_to(batch, left, n, n, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape_to(batch, left, height * n, width * n)


@decomposition("SpaceToDepth", uses=_USES)
def space_to_depth(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    batch, channels, height, width = map(x.size, range(4))
    rows, columns, n = height // blocksize, width // blocksize, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape_to(batch, channels, rows, n, columns, n).transpose(*order)
    return blocks.reshape_to(batch, channels * n * n, rows, columns)
