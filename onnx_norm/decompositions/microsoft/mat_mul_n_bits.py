"""A product with weights of 2, 4 or 8 bits, in blocks that each have a scale and a zero point."""

from __future__ import annotations

from lowering.common.dtypes import UINT8
from onnx_norm.decompositions.microsoft._common import plus, runtime_differs
from onnx_norm.decompositions.microsoft._quantized import unpacked
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("MatMulNBits", widen=True, fixed={"weight_prepacked": 0})
def mat_mul_n_bits(
    a: Expr,
    packed: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
    *,
    site: Site,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Expr:
    """`accuracy_level` allows a kernel to round `a`, and does not require it."""
    if block_size < 1:
        raise Uncovered(f"block_size = {block_size}")
    blocks = -(-K // block_size)
    if 0 in (packed.dims or ()):  # This stands for a projection that is left out.
        shape = op.Concat(op.Shape(a).slice(0, 0, -1), a.vector(N), axis=0)
        return plus(op.Expand(a.constant(0), shape), bias)
    if groups is not None and bits == 2:
        runtime_differs(site, "reads 4 bits for each weight where there is a g_idx")
    codes, scales = unpacked(packed, bits).reshape(N, -1), scales.reshape(N, blocks)
    if zeros is None:
        zeros = op.Expand(a.constant(2 ** (bits - 1)), a.vector(N, blocks))
    elif zeros.dtype == UINT8:
        if groups is not None:
            runtime_differs(site, "drops packed zero points where there is a g_idx")
        zeros = unpacked(zeros, bits).reshape(N, -1).slice(1, 0, blocks)
    zeros = zeros.cast(a.dtype).reshape(N, blocks)
    if groups is None:
        centered = codes.reshape(N, blocks, block_size).cast(a.dtype) - zeros.unsqueeze(2)
        weights = (centered * scales.unsqueeze(2)).reshape(N, -1).slice(1, 0, K)
    else:
        zeros, scales = (op.Gather(x, groups.slice(0, 0, K), axis=1) for x in (zeros, scales))
        weights = (codes.slice(1, 0, K).cast(a.dtype) - zeros) * scales
    return plus(a @ weights.transpose(1, 0), bias)
