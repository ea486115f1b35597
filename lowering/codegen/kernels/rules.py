"""Operators of other domains whose weights a kernel reads as they are packed."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from lowering.codegen.kernels.builder import KernelBuilder
from lowering.codegen.kernels.packing import FIELDS
from lowering.common.dtypes import FLOAT, FLOAT16, UINT8
from lowering.core.quantized import Quantized
from lowering.core.registry import SHARED, Registry
from lowering.core.tensor import Tensor

RULES = Registry(parent=SHARED)

_ROUNDS_TO_BYTES = 4


def takes(node: ir.Node) -> bool:
    """Whether this MatMulNBits has stored weights of the usual sizes. Others are decomposed."""
    a, packed, scales, zeros, groups, _ = [*node.inputs, *[None] * 6][:6]
    columns, depth, size = (node.attributes.get_int(name, 0) for name in ("N", "K", "block_size"))
    bits = node.attributes.get_int("bits", 4)
    if groups or bits not in FIELDS or min(columns, depth) < 1 or size < 16 or size % 16:
        return False
    blocks = -(-depth // size)
    has_zeros = _is_stored(zeros, (UINT8,), columns * -(-blocks * bits // 8)) or _is_stored(
        zeros, (FLOAT, FLOAT16), columns * blocks
    )
    return (
        a is not None
        and a.dtype in (FLOAT, FLOAT16)
        and not node.attributes.get_int("weight_prepacked", 0)
        and _is_stored(packed, (UINT8,), columns * blocks * size * bits // 8)
        and _is_stored(scales, (FLOAT, FLOAT16), columns * blocks)
        and (zeros is None or has_zeros)
    )


def _is_stored(value: ir.Value | None, types: tuple[DataType, ...], size: int) -> bool:
    tensor = None if value is None else value.const_value
    return tensor is not None and tensor.dtype in types and tensor.size == size


@RULES.rule("MatMulNBits", domain="com.microsoft")
def mat_mul_n_bits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    builder, blocks = a.builder, -(-K // block_size)
    assert isinstance(builder, KernelBuilder)
    if zeros is None:
        zeros = builder.constant(2 ** (bits - 1), FLOAT)
    elif zeros.dtype == UINT8:
        zeros = builder.fields(zeros, bits, N, blocks)
    else:
        zeros = zeros.reshape([N, blocks]).transpose([1, 0])
    weights = Quantized(
        builder.fields(packed, bits, N, K),
        zeros,
        scales.reshape([N, blocks]).transpose([1, 0]),
        axis=0,
        block_size=block_size,
        rounds_other=accuracy_level == _ROUNDS_TO_BYTES,
    )
    y = builder.quantized_matmul(a, weights)
    return (y if bias is None else y + bias.widened()).cast(a.dtype)
