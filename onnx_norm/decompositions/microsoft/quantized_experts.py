"""A mixture of experts whose weights have a few bits. Only the chosen experts' are unpacked."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import BFLOAT16, FLOAT, FLOAT16, INT32, UINT8
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.decompositions.microsoft._experts import (
    FIXED,
    Function,
    Layer,
    Routes,
    activation,
    best_routes,
    mixture,
)
from onnx_norm.decompositions.microsoft._quantized import unpacked
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft, one_of, rank_of
from onnx_norm.report import Code
from onnx_norm.rewriter.expr import Expr, op

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


@microsoft("QMoE", fixed=FIXED)
def quantized_mixture_of_experts(
    x: Expr,
    logits: Expr,
    codes1: Expr,
    scales1: Expr,
    bias1: Expr | None,
    codes2: Expr,
    scales2: Expr,
    bias2: Expr | None = None,
    codes3: None = None,
    scales3: None = None,
    bias3: None = None,
    zeros1: Expr | None = None,
    zeros2: Expr | None = None,
    zeros3: None = None,
    shares: Expr | None = None,
    global_scales1: Expr | None = None,
    global_scales2: Expr | None = None,
    *,
    site: Site,
    k: int = 1,
    normalize_routing_weights: int = 0,
    activation_type: str = "relu",
    swiglu_fusion: int = 0,
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_limit: float = math.inf,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    block_size: int = 0,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
) -> Expr:
    """`accuracy_level` allows a kernel to round the activations, and does not require it."""
    bits = expert_weight_bits
    is_float = one_of("quant_type", quant_type, ("int", "fp4", "nvfp4")) != "int"
    if bits not in ((4,) if is_float else (2, 3, 4, 8)):
        raise Uncovered(f"expert_weight_bits = {bits}")
    if weights_prepacked not in ((1,) if is_float else (-1, 0, 1)):
        raise Uncovered(f"weights_prepacked = {weights_prepacked} with quant_type = '{quant_type}'")
    widths = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits
    for layer, width in enumerate(widths, 1):
        if width not in (0, bits):
            raise Uncovered(f"attribute 'fc{layer}_expert_weight_bits'")
    if swiglu_fusion and activation_type != "swiglu":
        raise Uncovered(f"swiglu_fusion with activation_type = '{activation_type}'")
    # The CPU reads other widths in plain rows, whatever `weights_prepacked` says.
    is_tiled = not is_float and weights_prepacked == 1 and bits in (2, 4)
    is_newer = is_float or is_tiled or bits == 3
    if is_newer and (zeros1 is not None or zeros2 is not None):
        raise Uncovered("zero points for weights that are prepacked, of 3 bits or of 4-bit floats")
    if not is_float and (global_scales1 is not None or global_scales2 is not None):
        raise Uncovered("global scales with quant_type = 'int'")

    if is_float:
        # The kernel rounds their scales and then the weights to 16 bits, even for an input of 32.
        narrow = FLOAT16 if x.dtype == FLOAT16 else BFLOAT16
        first = _float_weights(codes1, scales1, global_scales1, narrow)
        last = _float_weights(codes2, scales2, global_scales2, narrow)
    elif is_tiled:
        first = _tiled_weights(codes1, scales1, bits, block_size)
        last = _tiled_weights(codes2, scales2, bits, block_size)
    else:
        hidden = {x.size(-1), codes1.size(2) * 8 // bits, codes2.size(1)}
        if sum(isinstance(size, int) for size in hidden) > 1:
            raise Uncovered("weights whose shape is not [experts, outputs, packed inputs]")
        first = _integer_weights(codes1, scales1, zeros1, bits, block_size)
        last = _integer_weights(codes2, scales2, zeros2, bits, block_size)
    route = _routes_of_newer_kernel if is_newer else _routes_of_older_kernel
    if not is_newer and shares is None and normalize_routing_weights != 1:
        reason = "ONNX Runtime's CPU kernel ignores normalize_routing_weights = 0, and so do we"
        site.context.warn(site.node, Code.AMBIGUOUS, reason)
    return mixture(
        site,
        x,
        logits,
        route(logits, k, shares, normalize_routing_weights == 1),
        Layer(first, bias1),
        activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit),
        Layer(last, bias2),
    )


def _routes_of_older_kernel(logits: Expr, k: int, given: Expr | None, normalizes: bool) -> Routes:
    """It normalizes its own shares in any case, and skips any that is not positive."""
    choices, shares = best_routes(logits, k, normalized=True, last_wins=True)
    if given is not None:
        shares = op.GatherElements(given, choices, axis=1).widened()
        if normalizes:
            total = op.ReduceSum(shares, axes=[1])
            shares = op.Where(total.eq(0), 0, shares / total)
    return Routes(choices, shares).only_positive()


def _routes_of_newer_kernel(logits: Expr, k: int, given: Expr | None, normalizes: bool) -> Routes:
    """It takes given shares as they are."""
    choices, shares = best_routes(logits, k, normalized=normalizes, last_wins=False)
    if given is not None:
        shares = op.GatherElements(given, choices, axis=1).widened()
    return Routes(choices, shares)


def _integer_weights(
    codes: Expr, scales: Expr, zeros: Expr | None, bits: int, block_size: int
) -> Function:
    """A row has one scale and one zero point, or one of each for every block."""
    rows, columns = codes.size(1), codes.size(2) * 8 // bits
    blocks = scales.size(2) if rank_of(scales, "scales") == 3 else 1
    if isinstance(blocks, int) and isinstance(columns, int):
        if blocks != 1 and blocks * block_size != columns:
            raise Uncovered(f"{blocks} scales for {columns} weights with block_size = {block_size}")

    def zero_points(expert: Expr) -> Expr | int:
        if zeros is None:
            return 1 << (bits - 1)
        points = unpacked(zeros.at(0, expert), bits)
        if rank_of(zeros, "zero_points") == 3:
            points = points.reshape(rows, -1).slice(1, 0, blocks)
        else:
            points = points.reshape(-1).slice(0, 0, rows)
        return points.reshape(rows, -1, 1).cast(FLOAT)

    def weights_of(expert: Expr) -> Expr:
        own = codes.at(0, expert)
        fields = _three_bit_fields(own) if bits == 3 else unpacked(own, bits)
        fields = fields.reshape(rows, blocks, columns // blocks)
        return _dequantized(fields, zero_points(expert), scales.at(0, expert))

    return weights_of


def _tiled_weights(codes: Expr, scales: Expr, bits: int, block_size: int) -> Function:
    """CUDA's layout for SM80, whatever the shape says: tiles of a few rows and 64 columns.

    Within a row, each run of 16 bytes is a matrix with 8 columns, and is stored transposed.
    """
    if rank_of(scales, "scales") != 3 or block_size < 1:
        raise Uncovered("prepacked weights whose scales are not by block")
    rows, blocks, height = scales.size(1), scales.size(2), 16 // bits

    def weights_of(expert: Expr) -> Expr:
        runs = unpacked(codes.at(0, expert), bits).reshape(-1, 8, height).transpose(0, 2, 1)
        tiles = runs.reshape(rows // height, -1, height, 64)
        fields = tiles.transpose(0, 2, 1, 3).reshape(rows, blocks, block_size)
        return _dequantized(fields, 1 << (bits - 1), scales.at(0, expert))

    return weights_of


def _dequantized(fields: Expr, zeros: Expr | int, scales: Expr) -> Expr:
    """From [row, block, element] to rows of floats."""
    steps = scales.cast(FLOAT).reshape(*fields.leading_sizes(2), 1)
    return op.Flatten((fields.cast(FLOAT) - zeros) * steps)


def _three_bit_fields(packed: Expr) -> Expr:
    """Three bytes hold eight fields, with the lowest bits first."""
    triples = packed.reshape(-1, 3).cast(INT32)
    words = triples.slice(1, 0, 1) + 2**8 * triples.slice(1, 1, 2) + 2**16 * triples.slice(1, 2, 3)
    return op.Mod(words // words.constant(8 ** np.arange(8)), 8)


def _float_weights(
    codes: Expr, scales: Expr, global_scales: Expr | None, rounded_to: DataType
) -> Function:
    """The codes are 4-bit floats in rows, whatever their shape says. Scales are 8-bit floats."""
    if global_scales is None:
        raise Uncovered("4-bit floats without global scales")
    stored = stored_tensor(scales.value)
    if stored is None or not scales.builder.facts.is_constant(scales.value):
        raise Uncovered("scales of 4-bit floats that are not stored")
    if scales.dtype.bitwidth != 8:
        raise Uncovered("scales of 4-bit floats that are not 8-bit floats")
    # Gather takes no 8-bit floats, and a Cast would convert every expert's.
    scale_codes = codes.constant(stored.numpy().view(np.uint8), UINT8)
    scale_values = np.arange(256, dtype=np.uint8).view(scales.dtype.numpy()).astype(np.float32)
    rows, blocks = scales.size(1), scales.size(2)

    def rounded(x: Expr) -> Expr:
        return x.cast(rounded_to).cast(FLOAT)

    def weights_of(expert: Expr) -> Expr:
        fields = unpacked(codes.at(0, expert), 4).reshape(rows, blocks, -1).cast(INT32)
        levels = op.Gather(codes.constant([*_E2M1, *-_E2M1], FLOAT), fields)
        steps = op.Gather(levels.constant(scale_values), scale_codes.at(0, expert).cast(INT32))
        steps = rounded(steps * global_scales.at(0, expert))
        return rounded(levels * steps.unsqueeze(2)).reshape(rows, -1)

    return weights_of
