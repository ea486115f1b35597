"""Layer normalization, fused with the sums before it."""

from __future__ import annotations

from lowering.common.dtypes import INT32
from onnx_norm.decompositions._shared import layer_norm, rms_norm
from onnx_norm.decompositions.microsoft._common import plus
from onnx_norm.decompositions.microsoft._quantized import dequantized
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft
from onnx_norm.rewriter.expr import Expr, op


@microsoft("SkipLayerNormalization", widen=True)
def skip_layer_norm(
    x: Expr,
    skip: Expr,
    scale: Expr,
    shift: Expr | None = None,
    bias: Expr | None = None,
    *,
    site: Site,
    epsilon: float = 1e-12,
) -> list[Expr | None]:
    """Normalizes x + skip + bias, which is also the last result."""
    total = plus(x + skip, bias)
    statistics = site.needs(1) or site.needs(2)
    return [*layer_norm(total, scale, shift, epsilon, statistics=statistics), total]


@microsoft("SkipSimplifiedLayerNormalization", widen=True)
def skip_rms_norm(
    x: Expr, skip: Expr, scale: Expr, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> list[Expr | None]:
    total = plus(x + skip, bias)
    return [*rms_norm(total, scale, epsilon), total]


@microsoft("EmbedLayerNormalization")
def embed_layer_norm(
    ids: Expr,
    segment_ids: Expr | None,
    words: Expr,
    positions: Expr,
    segments: Expr | None,
    scale: Expr,
    shift: Expr,
    mask: Expr | None = None,
    position_ids: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Expr]:
    """Returns BERT's embeddings, a normalized sum of three lookups, and each sequence's length.

    `mask_index_type` matters only to shape inference.
    """
    places = ids.arange(ids.size(1)) if position_ids is None else position_ids
    total = op.Gather(words, ids).widened() + op.Gather(positions, places).widened()
    if segments is not None and segment_ids is not None:
        total += op.Gather(segments, segment_ids).widened()
    y = layer_norm(total, scale.widened(), shift.widened(), epsilon).y
    return [y.cast(words.dtype), _lengths(ids, mask), total.cast(words.dtype)]


@microsoft("QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    ids: Expr, segment_ids: Expr | None, *operands: Expr | None, epsilon: float = 1e-12
) -> list[Expr]:
    """`operands` are five quantized tensors, the mask, their scales and their zero points."""
    if len(operands) != 16:
        raise Uncovered("this number of operands")

    def real(index: int, rows: Expr | None = None) -> Expr:
        codes, scale, zero = operands[index], operands[6 + index], operands[11 + index]
        if codes is None or scale is None:
            raise Uncovered(f"a node without operand {index + 2} or its scale")
        return dequantized(codes if rows is None else op.Gather(codes, rows), scale, zero)

    total = real(0, ids) + real(1, ids.arange(ids.size(1)))
    if segment_ids is not None:
        total += real(2, segment_ids)
    return [layer_norm(total, real(3), real(4), epsilon).y, _lengths(ids, operands[5])]


def _lengths(ids: Expr, mask: Expr | None) -> Expr:
    if mask is None:
        return ids.zeros(ids.size(0))
    return op.ReduceSum(op.Equal(mask, 1).cast(INT32), axes=[1], keepdims=0)
