"""Cases of com.microsoft's expert layers, linear attention, gates and hashes."""

# fmt: off
import itertools

import ml_dtypes
import numpy as np

from tests.domains.support import RNG, Stored, case, codes, real, weight
from tests.domains.transformers import i32

EXPERTS, HIDDEN, INNER = 6, 32, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = SWIGLU | {"activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.6}
HALF = {"tolerance": 4e-3}


def between(low, high, *shape, dtype="f4"):
    return RNG.uniform(low, high, shape).astype(dtype)


def experts():
    def moe(x, logits, *, biased=True, older=False, **attributes):
        rows, dtype = INNER * (2 if "swiglu_fusion" in attributes else 1), x.dtype
        shapes = [(rows, HIDDEN), (HIDDEN, INNER)]
        first, second = (Stored(real(EXPERTS, *shape[::-1 if older else 1]) / 6, dtype) for shape in shapes)
        biases = [weight(EXPERTS, n, dtype=dtype) if biased else None for n, _ in shapes]
        return case("MoE", x, logits, first, biases[0], second, biases[1], **attributes)

    x, logits = real(11, HIDDEN), real(11, EXPERTS)
    yield moe(x, logits, biased=False)
    for k, name in enumerate(("gelu", "silu", "identity"), 2):
        yield moe(x, logits, k=k, activation_type=name, normalize_routing_weights=k - 2)
    yield moe(real(2, 7, HIDDEN), real(14, EXPERTS), k=EXPERTS, **CLAMPED)
    yield moe(real(1, 1, HIDDEN), real(1, EXPERTS), k=2, older=True, **SWIGLU)
    yield moe(x, np.round(logits / 2), k=2)  # Ties.
    yield moe(x, logits + np.float32([0, 9, 0, 0, 9, 0]), k=2)  # Two experts take all.
    yield moe(x.astype("f2"), logits.astype("f2"), k=2, **HALF)


def quantized_experts():
    def qmoe(bits, block=0, *, zeros=False, shares=None, dtype="f4", tokens=9, fed=False, **attributes):
        def layer(rows, columns):
            blocks = [columns // block] if block else []
            points = [rows, -(-blocks[0] * bits // 8)] if block else [rows * bits // 8]
            packed = codes("u1", EXPERTS, rows, columns * bits // 8)
            scales = Stored(between(0.2, 0.5, EXPERTS, rows, *blocks) / 2**bits, dtype)
            operands = packed if fed else Stored(packed), scales, weight(EXPERTS, rows, dtype=dtype)
            return operands, Stored(codes("u1", EXPERTS, *points)) if zeros else None

        first, zeros1 = layer(INNER * (2 if "swiglu_fusion" in attributes else 1), HIDDEN)
        second, zeros2 = layer(HIDDEN, INNER)
        inputs = real(tokens, HIDDEN, dtype=dtype), np.round(2 * real(tokens, EXPERTS, dtype=dtype))
        sizes = {"k": 2, "expert_weight_bits": bits} | ({"block_size": block} if block else {})
        return case("QMoE", *inputs, *first, *second, None, None, None, zeros1, zeros2, None, shares, **sizes, **attributes)

    for bits in (2, 4, 8):
        yield qmoe(bits, zeros=bits != 4, **CLAMPED)
    yield qmoe(4, zeros=True, activation_type="gelu", weights_prepacked=0, fc2_expert_weight_bits=4)
    yield qmoe(4, 16, tokens=1, **SWIGLU)
    yield qmoe(4, 32, **CLAMPED, normalize_routing_weights=1, use_sparse_mixer=0)  # As onnxruntime-genai writes it.
    yield qmoe(8, weights_prepacked=1, swiglu_limit_after_activation=0)
    yield qmoe(4, 32, zeros=True, activation_type="silu")
    # With stored weights of these widths in blocks, the kernel rounds the activations to 8 bits.
    yield qmoe(8, 16, zeros=True, fed=True)
    yield qmoe(2, 16, zeros=True, fed=True)
    for normalize in (0, 1):
        yield qmoe(4, shares=between(0, 2, 9, EXPERTS), normalize_routing_weights=normalize)
        yield qmoe(4, shares=np.round(real(40, EXPERTS)), tokens=40, normalize_routing_weights=normalize)
    yield qmoe(4, 16, dtype="f2", **SWIGLU, **HALF)


def experts_of_other_formats():
    def qmoe(bits, block, scales, global_scales=(), *, shares=None, dtype="f2", **attributes):
        operands = [real(9, HIDDEN, dtype=dtype), np.round(real(9, EXPERTS, dtype=dtype))]
        for rows, columns in ((2 * INNER, HIDDEN), (HIDDEN, INNER)):
            shape = (columns, rows // 2) if attributes.get("quant_type") == "nvfp4" else (rows, columns * bits // 8)
            steps = between(0.02, 0.07, EXPERTS, rows, columns // block, dtype=scales)
            operands += Stored(codes("u1", EXPERTS, *shape)), Stored(steps), weight(EXPERTS, rows, dtype=dtype)
        sizes = {"k": 2, "expert_weight_bits": bits, "block_size": block, "weights_prepacked": int(bits == 4)}
        return case("QMoE", *operands, *[None] * 6, shares, *global_scales, **sizes, **attributes, **CLAMPED, **HALF if dtype == "f2" else {})

    global_scales = [Stored(between(0.5, 1.5, EXPERTS)) for _ in range(2)]
    yield qmoe(3, 32, "f2")
    yield qmoe(3, 32, "f2", shares=real(9, EXPERTS, dtype="f2"), normalize_routing_weights=1)
    yield qmoe(4, 32, ml_dtypes.float8_e8m0fnu, global_scales, quant_type="fp4", opset=24, normalize_routing_weights=1)
    yield qmoe(4, 32, ml_dtypes.float8_e8m0fnu, global_scales, quant_type="fp4", opset=24, shares=real(9, EXPERTS, dtype="f2"), normalize_routing_weights=1)
    yield qmoe(4, 16, ml_dtypes.float8_e4m3fn, global_scales, quant_type="nvfp4")
    yield qmoe(4, 16, ml_dtypes.float8_e4m3fn, global_scales, quant_type="nvfp4", dtype="f4")


def prepacked_experts():
    def qmoe(bits, block, *, swapped=False, shares=None, **attributes):
        operands = [real(5, 64, dtype="f2"), np.round(real(5, 3, dtype="f2"))]
        for rows, columns in ((256, 64), (64, 128)):
            shape = (columns, rows * bits // 8) if swapped else (rows, columns * bits // 8)
            steps = between(-0.4, 0.4, 3, rows, columns // block) / 2**bits
            operands += Stored(codes("u1", 3, *shape)), Stored(steps, "f2"), weight(3, rows, dtype="f2")
        sizes = {"k": 2, "expert_weight_bits": bits, "block_size": block, "weights_prepacked": 1}
        return case("QMoE", *operands, *[None] * 6, shares, **sizes, **attributes, **CLAMPED, **HALF)

    yield qmoe(4, 32, swapped=True)
    yield qmoe(2, 64, shares=real(5, 3, dtype="f2"), normalize_routing_weights=1)


def routers():
    logits, bias = real(2, 3, 12), Stored(real(12) / 4)
    yield case("MoEGroupRouter", logits, bias, top_k=3)
    yield case("MoEGroupRouter", logits, bias, top_k=3, n_group=4, topk_group=2, router_sentinel=-50.0)
    yield case("MoEGroupRouter", logits, bias, top_k=5, n_group=4, group_topk=9)
    yield case("MoEGroupRouter", np.round(logits), np.zeros(12, "f4"), top_k=4, n_group=3, topk_group=2, group_topk=1)
    yield case("MoEGroupRouter", logits.astype("f2"), bias, top_k=2, n_group=2, **HALF)
    yield case("MoEGroupRouter", logits, bias, top_k=2, results="-yy")
    yield case("MoEGroupRouter", real(3, 256, dtype="f2"), bias, Stored(real(12, 256) / 16, "f2"), top_k=2, results="-yy")


def linear_attention():
    def attend(queries, keys, heads, *, decays=None, betas=None, past=True, length=5, dtype="f4", **attributes):
        q, k, v = (real(2, length, n, dtype=dtype) / 2 for n in (4 * queries, 4 * keys, 3 * heads))
        decay = decays and between(-1, 0, 2, length, decays, dtype=dtype)
        beta = betas and between(0, 1, 2, length, betas, dtype=dtype)
        state = real(2, heads, 4, 3, dtype=dtype) if past else None
        return case("LinearAttention", q, k, v, state, decay, beta, q_num_heads=queries, kv_num_heads=heads, results=2, **attributes)

    yield attend(2, 2, 2, update_rule="linear", past=False)
    yield attend(2, 2, 2, update_rule="linear", decays=2, betas=2, chunk_size=16)
    yield attend(6, 2, 2, update_rule="gated", decays=8, scale=0.7)
    yield attend(2, 2, 6, update_rule="delta", betas=1)
    yield attend(4, 2, 4, decays=4, betas=4, length=1)
    yield attend(2, 1, 2, decays=8, betas=2, length=40)
    yield attend(2, 2, 2, decays=2, betas=2, dtype="f2", **HALF)
    a, bias, rates = 9 * real(2, 3, 4), weight(4), Stored(between(-3, -1, 4))
    yield case("LinearAttentionGate", a, bias, rates)
    yield case("LinearAttentionGate", 20 * a, bias, rates, a, results=2)
    yield case("LinearAttentionGate", a.astype("f2"), bias, rates, a.astype("f2"), results=2, **HALF)


def delta_net():
    def net(tokens, *, offsets=None, by_key=False, rule="gated_delta", past=True, packed=False, bias=None, capture=(), dtype="f4", gate_type="f4", **attributes):
        q, k, v = (real(*tokens, *shape, dtype=dtype) / 2 for shape in ((2, 5), (2, 5), (4, 3)))
        if packed:
            q, k, v = np.concatenate([x.reshape(*tokens, -1) for x in (q, k, v)], -1), None, None
        decay = between(-1, 0, *tokens, 4, *[5] * by_key, dtype=gate_type) if "gated" in rule else None
        beta = between(0, 1, *tokens, 4, dtype=gate_type) if "delta" in rule else None
        state = real(3, 4, 3, 5) if past else None
        gate = (weight(4), weight(*bias)) if bias else (None, None)
        attributes |= {"state_update_capacity": 3, "results": 3} if capture else {}
        return case("GatedDeltaNet", q, k, v, offsets, decay, beta, state, *gate, *capture, update_rule=rule, **{"results": 2} | attributes)

    ragged, counts = i32(0, 5, 5, 7), i32(9, 1, 1)
    yield net([6], results=3, in_tosa=False)
    yield net([3, 2], rule="linear", past=False, scale=0.3, results=1)
    yield net([3, 1], rule="gated", by_key=True, packed=True)
    yield net([6], rule="delta", packed=True, qk_l2_norm=1, beta_activation="sigmoid")
    yield net([7], offsets=ragged, gate_activation="qwen", bias=[4], chunk_size=32)
    yield net([7], offsets=ragged, past=False, by_key=True, gate_activation="softplus", bias=[20])
    yield net([3, 2], by_key=True, gate_activation="kda", bias=[4, 5], gate_lower_bound=-2.0, qk_l2_norm=1)
    yield net([3, 2], by_key=True, gate_activation="sigmoid", bias=[4])
    yield net([7], offsets=ragged, by_key=True, capture=[counts], qk_l2_norm=1)
    yield net([3, 2], rule="delta", capture=[i32(2, -1, 1), i32(1)])
    yield net([6], capture=[counts, i32(0)])
    yield net([6], dtype="f2", **HALF)
    yield net([6], dtype="f2", gate_type="f2", **HALF)


def causal_convolutions():
    kernel, bias = weight(6, 1, 4), weight(6)
    yield case("CausalConvWithState", real(2, 6, 5), kernel, results=2)
    yield case("CausalConvWithState", real(2, 6, 1), kernel, bias, real(2, 6, 3), activation="silu", results=2)
    yield case("CausalConvWithState", real(2, 6, 5), kernel, None, real(2, 6, 6), dilation=2, activation="swish", results=2)
    yield case("CausalConvWithState", real(2, 6, 5), weight(6, 1, 1), bias, results=2, in_tosa=False)
    yield case("CausalConvWithState", real(2, 5, 6), kernel, bias, channels_last=1, results=2)
    yield case("CausalConvWithState", real(2, 5, 2, 3), kernel, bias, real(2, 9, 2, 3), channels_last=1, dilation=3, results=2)
    yield case("CausalConvWithState", real(2, 6, 5, dtype="f2"), weight(6, 1, 4, dtype="f2"), results=2, **HALF)
    x, offsets = real(9, 6), i32(0, 1, 7, 9)
    yield case("VarlenCausalConvWithState", x, kernel, offsets, None, real(3, 6, 3), results=2)
    yield case("VarlenCausalConvWithState", x, kernel, offsets, bias, real(3, 6, 6), dilation=2, activation="silu", results=3, in_tosa=False)
    yield case("VarlenCausalConvWithState", x, kernel, offsets, bias, real(3, 6, 3), i32(2, 9, -1), state_update_capacity=4, results=3)
    yield case("VarlenCausalConvWithState", x, weight(6, 1, 1), offsets, bias, real(3, 6, 0), results=2, in_tosa=False)
    yield case("VarlenCausalConvWithState", x.astype("f2"), weight(6, 1, 2, dtype="f2"), offsets, None, real(3, 6, 1, dtype="f2"), results=2, **HALF)


def gates():
    for dtype, close in (("f4", {}), ("f2", HALF)):
        x, y = real(2, 3, 12, dtype=dtype), real(2, 3, 12, dtype=dtype)
        yield case("GatedAdd", x, y, real(2, 3, 1, dtype=dtype), **close)
        yield case("ScaledSiLU", 3 * x, alpha=0.3, **close)
        yield case("ScaledSiLU", 3 * x, np.array(-0.7, "f2"), alpha=0.3, **close)
        yield case("GatedRMSNorm", x, weight(4, dtype=dtype), y, **close)
        key, query = real(2, 3, 5, 12, dtype=dtype), real(2, 3, 5, 12, dtype=dtype)
        key[0, 0] = 0
        scales = [weight(5, 12, dtype=dtype) for _ in range(3)]
        yield case("EngramGate", key, query, x, *scales, epsilon=0.1, results=2, **close)
        yield case("BranchwiseRMSNorm", x, weight(12), num_branches=3, **close)
    x, flat = real(2, 5, 3, 4), real(5, 12)
    yield case("GatedRMSNorm", flat, weight(12), real(5, 12), activation="sigmoid", epsilon=0.5)
    yield case("EngramGate", x, real(*x.shape), real(2, 5, 4), weight(3, 4), weight(3, 4))
    for scale in (None, weight(4), weight(12), weight(3, 4, dtype="f2")):
        yield case("BranchwiseRMSNorm", x, scale, epsilon=0.3)
    for shape in ([3], [3, 1], [3, 4]):
        yield case("HyperConnectionPreMix", x, real(2, 5, *shape), reduction_scale=0.3)
        yield case("HyperConnectionPostMix", flat, real(5, 4), real(5, *shape), num_branches=3)
    yield case("HyperConnectionPreMix", flat, real(5, 12, dtype="f2"), num_branches=3)
    yield case("HyperConnectionPostMix", x, real(2, 5, 4), real(2, 5, 3), real(2, 5, 3, 3))
    yield case("HyperConnectionPostMix", flat.astype("f2"), real(5, 4, dtype="f2"), real(5, 3), real(5, 3, 3), num_branches=3, **HALF)


def ngram_hashes():
    sizes = {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 7, "in_tosa": False}
    for dtype, (has_past, has_eos, resets, has_segments) in zip(itertools.cycle(["i8", "i4", "i8"]), [(0, 0, 1, 0), (1, 1, 0, 0), (1, 1, 1, 0), (0, 1, 1, 1), (1, 0, 0, 1), (1, 1, 0, 1)]):
        ids, segments = codes(dtype, 3, 9, within=(0, 4)), codes("i4", 3, 9, within=(-2, 9)) // 8
        tables = Stored(codes(dtype, 5)), Stored(codes(dtype, 6, within=(50, 10**9)))
        options = codes(dtype, 3, 3, within=(0, 4)) if has_past else None, Stored(codes(dtype, 6, within=(0, 10**9))) if resets else None, Stored(2, dtype) if has_eos else None
        attributes = sizes | {"reset_on_eos": resets}
        yield case("NGramHashMapping", ids, *tables, *options, segments if has_segments else None, results=2, **attributes)
        packed = ids.ravel(), *tables, i32(0, 2, 20, 27), *options
        if not has_segments:
            yield case("VarlenNGramHashMapping", *packed, results="yy-y", **attributes)
            continue
        earlier = codes("i4", 3, 3, within=(-1, 1)) if has_eos and has_past else None
        yield case("VarlenNGramHashMapping", *packed, segments.ravel() + 1, earlier, i32(5, 9, 1), state_update_capacity=4, results=4, **attributes)


def multimodal_rotary():
    positions = codes("i8", 3, 2, 5, within=(0, 9))
    tables = real(10, 6), real(10, 6)
    yield case("MRotaryEmbedding", real(2, 5, 36), positions, *tables, mrope_section=[1, 3, 2], num_heads=3)
    yield case("MRotaryEmbedding", real(2, 3, 5, 12), positions, *tables, mrope_section=[3, 2, 1], mrope_layout=1, interleaved=1, scale=0.5)
    yield case("MRotaryEmbedding", real(2, 5, 32), positions, *tables, mrope_section=[0, 5, 1], mrope_layout=1, num_heads=2, rotary_embedding_dim=12, is_packed_batching=1)
    yield case("MRotaryEmbedding", real(2, 5, 24, dtype="f2"), positions, *(x.astype("f2") for x in tables), mrope_section=[6, 0, 0], num_heads=2, **HALF)


def masked_decoder():
    def attend(*operands, **attributes):
        return case("DecoderMaskedMultiHeadAttention", *operands, num_heads=2, result_type=np.float32, **attributes)

    (q, k, v), bias = real(3, 4, 1, 16), weight(48)
    encoded = real(4, 2, 5, 8), real(4, 2, 5, 8)
    yield attend(q, *encoded, scale=0.5)
    yield attend(q, *encoded, codes("i4", 4, 5, within=(0, 1)), *[None] * 6, bias, mask_filter_value=-3.0, output_qk=1, results="y--y")
    pasts, shared = (real(4, 2, 7, 8), real(4, 2, 7, 8)), {"past_present_share_buffer": 1, "in_tosa": False}
    mask, beams = codes("i4", 4, 4, within=(0, 1)), (i32(2), codes("i4", 2, 2, 7, within=(0, 1)))
    yield attend(q, k, v, None, None, *pasts, i32(0), results=3, **shared)
    yield attend(q, k, v, mask, real(1, 2, 1, 4), *pasts, i32(3), None, None, bias, results=4, output_qk=1, mask_filter_value=-3.0, **shared)
    yield attend(q, k, v, None, None, *pasts, i32(6), *beams, results=3, **shared)
    yield attend(q, k, v, mask, real(4, 2, 1, 4), *pasts, i32(3), *beams, bias, results=4, output_qk=1, mask_filter_value=-3.0, **shared)


def sparse_attention():
    offsets, columns = Stored([[0, 1, 3, 5, 7], [0, 1, 2, 5, 8]], "i4"), Stored([[0, 0, 1, 1, 2, 0, 3, -1], [0, 1, 0, 1, 2, 1, 2, 3]], "i4")

    def attend(new, lengths, *tables, packed=False, dtype="f4", **attributes):
        q, k, v = (real(2, new, 16 * heads, dtype=dtype) for heads in (4, 2, 2))
        inputs = (np.concatenate([q, k, v], 2), None, None) if packed else (q, k, v)
        pasts = real(2, 2, 64, 16, dtype=dtype), real(2, 2, 64, 16, dtype=dtype)
        sizes = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16}
        return case("SparseAttention", *inputs, *pasts, offsets, columns, np.array(max(lengths), "i4"), i32(*lengths), *tables, results=3, in_place={1: 3, 2: 4}, **sizes, **attributes)

    tables = Stored(real(64, 8)), Stored(real(64, 8))
    yield attend(52, (52, 52), scale=0.2)
    yield attend(1, (60, 60))
    yield attend(35, (35, 35), *tables, do_rotary=1, packed=True)
    yield attend(1, (49, 49), *tables, do_rotary=1, rotary_interleaved=1)
    yield attend(3, (50, 50))
    yield attend(3, (50, 50), *tables, do_rotary=1)
    yield attend(1, (35, 35), dtype="f2", **HALF)


FAMILIES = (experts, quantized_experts, experts_of_other_formats, prepacked_experts, routers, linear_attention, delta_net, causal_convolutions, gates, ngram_hashes, multimodal_rotary, masked_decoder, sparse_attention)
