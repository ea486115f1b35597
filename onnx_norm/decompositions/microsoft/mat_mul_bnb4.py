"""A product with bitsandbytes' weights: 4-bit codes of levels, scaled for each block."""

from __future__ import annotations

import numpy as np

from lowering.common.dtypes import INT32
from onnx_norm.decompositions.microsoft._quantized import unpacked
from onnx_norm.decompositions.registry import Uncovered, microsoft
from onnx_norm.rewriter.expr import Expr, op

_FLOAT4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# Quantiles of the normal distribution, from the QLoRA paper.
_NORMAL_FLOAT4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_LEVELS = {0: (*_FLOAT4, *-_FLOAT4), 1: _NORMAL_FLOAT4}


@microsoft("MatMulBnb4", widen=True, fixed={"transB": 1})
def mat_mul_bnb4(
    a: Expr,
    packed: Expr,
    scales: Expr,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
) -> Expr:
    """`training_mode` only keeps a kernel from caching."""
    if quant_type not in _LEVELS:
        raise Uncovered(f"quant_type = {quant_type}")
    if block_size < 1:
        raise Uncovered(f"block_size = {block_size}")
    codes = unpacked(packed, 4, high_first=True).reshape(-1).slice(0, 0, N * K)
    levels = op.Gather(a.constant(_LEVELS[quant_type]), codes.cast(INT32))
    if missing := -(N * K) % block_size:
        levels = op.Pad(levels, pads=[0, missing])
    weights = (levels.reshape(-1, block_size) * scales.reshape(-1, 1)).reshape(-1)
    weights = weights.slice(0, 0, N * K).reshape(N, K)
    return a @ weights.transpose(1, 0)
