"""The forms of com.microsoft's operators that WebGPU's own kernels ignore, get wrong or fail on.

The provider claims a node by its types alone, so these never fall back to the CPU. They were
measured with the provider that `targets/webgpu.toml` names.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from lowering.common.dtypes import UINT8, element_type
from onnx_norm.analysis.facts import Facts
from onnx_norm.types.domains import MICROSOFT


@dataclass(frozen=True)
class _Call:
    node: ir.Node
    facts: Facts

    def operand(self, index: int) -> ir.Value | None:
        return next(iter(self.node.inputs[index:]), None)

    def has(self, index: int) -> bool:
        return self.operand(index) is not None

    def gives(self, index: int) -> bool:
        return any(value.name for value in self.node.outputs[index : index + 1])

    def dims(self, index: int) -> list[int | None]:
        """Empty if the operand is absent, or its rank is not known."""
        value = self.operand(index)
        return (self.facts.dims(value) if value is not None else None) or []

    def may_differ_in_length(self, first: int, second: int) -> bool:
        """For [batch, length, width]. Operands of unknown rank count as equal."""
        a, b = (self.facts.shape_apart(x) for x in map(self.operand, (first, second)))
        if a is None or b is None:
            return False
        return (len(a), len(b)) != (3, 3) or a.is_unknown_dim(1) or a[1] != b[1]

    def get(self, name: str, default: float = 0) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default


def gap_of(node: ir.Node, facts: Facts) -> str | None:
    """What the node has that WebGPU's kernel does not get right, as a phrase."""
    if node.domain != MICROSOFT or node.op_type not in _GAPS:
        return None
    call = _Call(node, facts)
    gaps = {"an empty operand": 0 in call.dims(0), **_GAPS[node.op_type](call)}
    return next((phrase for phrase, is_there in gaps.items() if is_there), None)


def _attention(call: _Call) -> Mapping[str, bool]:
    return {
        "no bias": not call.has(2),
        "a present without a past": call.gives(1) and not call.has(4),
    }


def _multi_head_attention(call: _Call) -> Mapping[str, bool]:
    is_causal = call.get("unidirectional") == 1
    return {
        "causal keys of another length": is_causal and call.may_differ_in_length(0, 1),
        "key_padding_mask": call.has(4),
        "a present without a past": call.gives(1) and not call.has(6),
        "a past without a present": call.has(6) and not call.gives(1),
        "a past before keys that are split already": call.has(6) and len(call.dims(1)) == 4,
    }


def _group_query_attention(call: _Call) -> Mapping[str, bool]:
    window, is_smooth = call.get("local_window_size", -1), call.get("smooth_softmax") == 1
    is_plain = window < 0 and not (is_smooth or call.has(10) or call.has(11) or call.gives(1))
    # Keys that the model projects itself are as long as its queries.
    is_given = (keys := call.operand(1)) is not None and keys.is_graph_input()
    may_share = 0 in call.dims(1) or (is_given and call.may_differ_in_length(0, 1))
    return {
        "shared keys, with these options": may_share and not is_plain,
        "position_ids": call.has(9) and call.get("do_rotary") == 1,
        "query_seqlens": call.has(16),
        "causal = 0": not call.get("causal", 1),
        "a window of 0": window == 0,
        "softcap": call.get("softcap") > 0,
        "output_qk": call.gives(3),
    }


def _rotary_embedding(call: _Call) -> Mapping[str, bool]:
    turned = call.get("rotary_embedding_dim")
    return {"tables that may be too wide": bool(turned) and call.dims(2)[1:] != [turned / 2]}


def _gather_block_quantized(call: _Call) -> Mapping[str, bool]:
    axes = call.get("gather_axis"), call.get("quantize_axis", 1)
    dtype, blocks = element_type(call.operand(0)), [None, *call.dims(2)][-1]
    fills_bytes = blocks is not None and not blocks * call.get("bits", 4) % 8
    return {
        "a table that is not in rows": len(call.dims(0)) != 2 or axes not in ((0, 1), (0, -1)),
        "a table of floats": dtype is not None and dtype.is_floating_point(),
        "zero points that end within a byte": call.has(3) and dtype == UINT8 and not fills_bytes,
    }


def _skip_layer_norm(call: _Call) -> Mapping[str, bool]:
    return {"its statistics as results": call.gives(1) or call.gives(2)}


def _experts(call: _Call, third_layer: int = 6) -> Mapping[str, bool]:
    is_unfused = call.get("activation_type") == "swiglu" and call.get("swiglu_fusion") != 1
    runs_on_cpu = not is_unfused and not call.has(third_layer)
    return {"equal logits, of which the CPU chooses the last": runs_on_cpu}


def _quantized_experts(call: _Call) -> Mapping[str, bool]:
    bits, last = call.get("expert_weight_bits", 4), call.dims(5)[1:]
    widths = [last[0], last[1] and last[1] * 8 // bits] if len(last) == 2 else [None]
    return {
        **_experts(call, third_layer=8),
        "zero points by row": any(call.has(i) and len(call.dims(i)) != 3 for i in (11, 12)),
        "widths that are not multiples of 32": any(not width or width % 32 for width in widths),
    }


def _linear_attention(call: _Call) -> Mapping[str, bool]:
    return {
        "one beta for all heads": call.has(5) and call.dims(5)[2:] != [call.get("kv_num_heads")]
    }


def _gated_delta_net(call: _Call) -> Mapping[str, bool]:
    by_head = len(call.dims(0)) - 1 if call.has(1) else len(call.dims(0))
    return {
        "a decay for each key dimension": call.has(4) and len(call.dims(4)) != by_head,
        "this gate_activation": call.get("gate_activation") not in (0, "none", "qwen"),
    }


def _packed_ngram_hashes(call: _Call) -> Mapping[str, bool]:
    captures = call.has(9) and call.get("state_update_capacity") > 0
    return {"an empty state_update": call.gives(3) and not captures}


_GAPS: Mapping[str, Callable[[_Call], Mapping[str, bool]]] = {
    "Attention": _attention,
    "BiasGelu": lambda _: {},
    "CausalConvWithState": lambda call: {"a kernel of one tap": call.dims(1)[2:] == [1]},
    "FastGelu": lambda _: {},
    "FusedConv": lambda call: {"Z": call.has(3), "three dimensions": len(call.dims(1)) > 4},
    "GatedDeltaNet": _gated_delta_net,
    "GatherBlockQuantized": _gather_block_quantized,
    "GroupQueryAttention": _group_query_attention,
    "LinearAttention": _linear_attention,
    "MatMulNBits": lambda call: {"g_idx": call.has(4), "empty weights": 0 in call.dims(1)},
    "MoE": _experts,
    "MultiHeadAttention": _multi_head_attention,
    "QLinearConv": lambda call: {"channels_last": bool(call.get("channels_last"))},
    "QMoE": _quantized_experts,
    "QuickGelu": lambda _: {},
    "RotaryEmbedding": _rotary_embedding,
    "SkipLayerNormalization": _skip_layer_norm,
    "SkipSimplifiedLayerNormalization": _skip_layer_norm,
    "VarlenNGramHashMapping": _packed_ngram_hashes,
}
