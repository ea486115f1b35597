"""com.microsoft's operators on quantized tensors.

No product has a depth of 0, where ONNX Runtime leaves its result unwritten.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from onnx_norm.generator.draft import FLOAT, Draft, Operand
from onnx_norm.generator.microsoft import (
    HALF_OR_FLOAT,
    family,
    loose_flag,
    node,
    optional,
    undisputed,
)
from onnx_norm.generator.quantization import BYTES, codes, scale, zero_point
from onnx_norm.generator.windows import filters, image, window

_ACTIVATIONS = "Affine Elu HardSigmoid LeakyRelu ScaledTanh Sigmoid Softsign tanh".split()  # noqa: SIM905


def _bytes(d: Draft, shape: list[int]) -> Operand:
    return d.stored(d.between(shape, 0, 255, np.uint8))


def _any_codes(d: Draft, shape: list[int], dtype: Any) -> Operand:
    limits = np.iinfo(dtype)
    return d.input(d.between(shape, limits.min, limits.max, dtype))


def _parameters(d: Draft, dtype: Any) -> tuple[Operand, Operand]:
    return scale(d), zero_point(d, dtype)


@family("MatMulNBits", weight=2)
def mat_mul_n_bits(d: Draft, op: str) -> None:
    bits, block, rows = d.pick(2, 4, 4, 8), d.pick(16, 32), d.integer(1, 4)
    depth, dtype = d.pick(block, 2 * block, d.integer(1, 70)), d.pick(*HALF_OR_FLOAT)
    blocks = -(-depth // block)
    shape = [rows, blocks, block * bits // 8]
    if d.chance(0.05):
        shape[d.integer(0, 2)] = 0
    each_block = d.pick([rows, blocks], [rows * blocks])
    zeros, groups = optional(d, each_block, dtype), None
    # With g_idx, ONNX Runtime misreads 2 bits, and drops packed zero points.
    if bits == 4 and d.chance(0.3):
        groups = d.given(d.between([d.pick(depth, blocks * block)], 0, blocks - 1, np.int32))
    elif d.chance(0.5):
        zeros = _bytes(d, [rows, -(-blocks * bits // 8)])
    node(
        d,
        op,
        d.input(d.values([*d.integers(d.integer(0, 2), 0, 3), depth], dtype)),
        _bytes(d, shape),
        d.given(d.between(each_block, -0.05, 0.05, dtype)),
        zeros,
        groups,
        optional(d, [rows], dtype),
        K=depth,
        N=rows,
        bits=d.maybe(4) if bits == 4 else bits,
        block_size=block,
        accuracy_level=d.maybe(0, 1),
    )


@family("MatMulBnb4")
def mat_mul_bnb4(d: Draft, op: str) -> None:
    a, rows, block = d.data(range(1, 4), HALF_OR_FLOAT, least=1, most=9), d.integer(1, 9), 16
    count = a.shape[-1] * rows
    weights = _bytes(d, [-(-count // 2)]), d.tensor([-(-count // block)], a.dtype)
    sizes = {"K": a.shape[-1], "N": rows, "block_size": block}
    node(d, op, a, *weights, quant_type=d.integer(0, 1), training_mode=d.flag(), **sizes)


@family("GatherBlockQuantized", weight=2)
def gather_block_quantized(d: Draft, op: str) -> None:
    narrow = (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
    dtype = d.pick(np.uint8, *(narrow if d.opset >= 21 else ()))
    is_packed, is_float = dtype == np.uint8, dtype in narrow[2:]
    rank, bits = d.integer(1 + is_packed, 3), d.pick(2, 4, 8) if is_packed else 4
    gathered, quantized = (0, rank - 1) if is_packed else d.integers(2, 0, rank - 1)
    block, shape = d.pick(16, 32, 128, 0 if is_float else 16), d.integers(rank, 1, 3)
    shape[quantized] = 4 * d.integer(1, 12) if is_packed else d.integer(1, 40)
    blocks = [1 if is_float and d.chance(0.3) else size for size in shape]
    blocks[quantized] = -(-shape[quantized] // block) if block else 1

    def table(sizes: list[int]) -> Operand:
        if is_packed:
            return _bytes(d, [*sizes[:-1], -(-sizes[-1] * bits // 8)])
        least = 0 if dtype == ml_dtypes.uint4 else -8
        return d.stored(d.between(sizes, least, least + 15, np.int8).astype(dtype))

    reach, places = shape[gathered] + d.pick(0, 0, 2), d.integers(d.integer(0, 2), 0, 3)
    node(
        d,
        op,
        table(shape),
        d.input(d.between(places, -reach, reach - 1, d.pick(np.int32, np.int64))),
        d.tensor(blocks, d.pick(*HALF_OR_FLOAT)),
        table(blocks) if not is_float and d.chance(0.5) else None,
        gather_axis=None if is_packed else d.signed(gathered, rank),
        quantize_axis=d.signed(quantized, rank),
        block_size=None if block == 128 else block,
        bits=bits,
    )


@family("DynamicQuantizeMatMul MatMulIntegerToFloat")
def integer_mat_mul(d: Draft, op: str) -> None:
    is_dynamic = op == "DynamicQuantizeMatMul"
    a = d.data(range(1, 5), FLOAT if is_dynamic else BYTES, least=1, exact=True)
    batch, width = d.pick([], [], d.broadcastable(a.shape[:-2])), d.integer(1, 4)
    b = codes(d, [*batch, a.shape[-1], width], d.pick(*BYTES))
    columns = d.pick([], [1], [*batch, 1, width] if batch else [width])
    b_scale, b_zero, bias = (
        scale(d, columns),
        d.maybe(zero_point(d, b.dtype, columns)),
        optional(d, [width]),
    )
    if is_dynamic:
        node(d, op, a, b, b_scale, b_zero, bias)
        return
    # ONNX Runtime would scale the bias by each row's scale.
    rows = [*a.shape[:-1], 1] if bias is None and d.chance(0.4) else d.pick([], [1])
    node(d, op, a, b, scale(d, rows), b_scale, d.maybe(zero_point(d, a.dtype)), b_zero, bias)


@family("QGemm", weight=2)
def gemm(d: Draft, op: str) -> None:
    a, flip_a, flip_b = d.data([2], BYTES, least=1), loose_flag(d), loose_flag(d)
    (rows, depth), width = a.shape[:: -1 if flip_a else 1], d.integer(1, 4)
    b = codes(d, [depth, width][:: -1 if flip_b else 1], d.pick(*BYTES))
    columns = d.pick([], [1], [width])
    node(
        d,
        op,
        a,
        *_parameters(d, a.dtype),
        b,
        scale(d, columns),
        zero_point(d, b.dtype, columns),
        optional(d, d.broadcastable([rows, width]), np.int32),
        *map(d.maybe, _parameters(d, a.dtype)),
        transA=flip_a,
        transB=flip_b,
        alpha=d.maybe(0.5, -2.0),
    )
    d.steps = 1


@family("DynamicQuantizeLSTM")
def lstm(d: Draft, op: str) -> None:
    x = d.data([3], FLOAT, least=1, most=3, exact=True)
    direction = d.maybe("forward", "reverse", "bidirectional")
    (length, batch, width), size, dtype = x.shape, d.integer(1, 3), d.pick(*BYTES)
    ways = 2 if direction == "bidirectional" else 1
    columns = d.pick([ways], [ways, 4 * size])

    def parameters() -> tuple[Operand, Operand]:
        zeros = np.full(columns, 30 if dtype == np.uint8 else 0, dtype)
        return d.stored(d.between(columns, 0.002, 0.02, np.float32)), d.stored(zeros)

    names = d.maybe([d.pick(*_ACTIVATIONS) for _ in range(3 * ways)])
    alphas, betas = ([d.pick(0.3, 0.7, 1.2) for _ in names] if names else None for _ in range(2))
    node(
        d,
        op,
        x,
        *(codes(d, [ways, depth, 4 * size], dtype) for depth in (width, size)),
        optional(d, [ways, 8 * size]),
        d.input(d.between([batch], 0, length, np.int32)) if d.chance(0.5) else None,
        *(optional(d, [ways, batch, size]) for _ in range(2)),
        optional(d, [ways, 3 * size]),
        *parameters(),
        *parameters(),
        hidden_size=size,
        direction=direction,
        activations=names,
        activation_alpha=alphas,
        activation_beta=betas,
        clip=d.maybe(0.8),
        input_forget=loose_flag(d),
        results=d.integer(1, 3),
    )


@family("DequantizeLinear QuantizeLinear")
def linear_quantization(d: Draft, op: str) -> None:
    is_forward, dtype = op == "QuantizeLinear", d.pick(*BYTES, np.uint16, np.int16)
    x = d.data(range(1, 4), FLOAT if is_forward else (dtype,), edges="finite", exact=True)
    axis = d.maybe(d.axis(x.rank))
    shape = d.pick([], [1], x.shape[1:2] if axis is None else [x.shape[axis]])
    node(d, op, x, scale(d, shape), d.maybe(zero_point(d, dtype, shape)), axis=axis)


@family("QLinearAdd QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearWhere")
def elementwise(d: Draft, op: str) -> None:
    """ONNX Runtime crashes without most zero points."""
    x = d.data(range(5), BYTES, edges="finite")

    def parameters() -> tuple[Operand, Operand]:
        if op != "QLinearWhere":
            return _parameters(d, x.dtype)
        # It also crashes if only some of these are stored.
        return d.stored(d.between([], 0.02, 0.5, np.float32)), d.stored(d.values([], x.dtype))

    operands: list[Operand | None] = [x, *parameters()]
    if op in ("QLinearLeakyRelu", "QLinearSigmoid") and d.chance(0.3):
        operands[2] = None
    if op in ("QLinearAdd", "QLinearMul", "QLinearWhere"):
        operands += [_any_codes(d, d.broadcastable(x.shape), x.dtype), *parameters()]
    if op == "QLinearWhere":
        operands.insert(0, d.tensor(d.broadcastable(x.shape), np.bool_))
    alpha = d.maybe(0.3, -2.0) if op == "QLinearLeakyRelu" else None
    node(d, op, *operands, *parameters(), alpha=alpha)
    d.steps = 1


@family("QLinearConcat")
def concat(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), BYTES, edges="finite")
    axis, shape, operands = d.axis(x.rank), x.shape, [x, *_parameters(d, x.dtype)]
    for _ in range(d.integer(0, 2)):
        shape[axis] = d.integer(0, 3)
        operands += [_any_codes(d, shape, x.dtype), *_parameters(d, x.dtype)]
    node(d, op, *_parameters(d, x.dtype), *operands, axis=axis)
    d.steps = 1


@family("QLinearSoftmax")
def softmax(d: Draft, op: str) -> None:
    x = d.data(range(1, 5), BYTES, least=1, edges="finite")
    result = d.pick(1 / 256, 0.0071, 0.03), d.parameter(d.pick(np.iinfo(x.dtype).min, 5), x.dtype)
    operands = x, scale(d), d.maybe(zero_point(d, x.dtype)), *result
    node(d, op, *operands, axis=d.maybe(d.axis(x.rank)), opset=d.pick(1, 11, 13, 21))
    d.steps = 1


@family("NhwcMaxPool QLinearAveragePool QLinearConv", weight=2)
@family("QLinearGlobalAveragePool")
def windows(d: Draft, op: str) -> None:
    x, is_last = image(d, BYTES), 1 if op == "NhwcMaxPool" else loose_flag(d)
    planar = Operand(x.name, np.moveaxis(x.array, -1, 1)) if is_last else x
    shape, attributes = (
        filters(d, planar) if op == "QLinearConv" else ([], window(d, planar.shape[2:]))
    )
    attributes = undisputed(d, attributes)
    if op == "QLinearAveragePool":
        attributes["dilations"] = None
    if op == "NhwcMaxPool":
        node(d, op, x, ceil_mode=d.flag(), **attributes)
        return
    operands: list[Operand | None] = [x, *_parameters(d, x.dtype), *_parameters(d, x.dtype)]
    if op == "QLinearConv":
        weights = codes(d, shape, d.pick(*BYTES))
        operands[3:3] = weights, scale(d, d.pick([], shape[:1])), zero_point(d, weights.dtype)
        operands.append(optional(d, shape[:1], np.int32))
    elif op == "QLinearAveragePool":
        attributes |= {"ceil_mode": d.flag(), "count_include_pad": loose_flag(d)}
    else:
        attributes = {}
    node(d, op, *operands, channels_last=is_last, **attributes)
    d.steps = 1
