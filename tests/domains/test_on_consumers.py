"""com.microsoft on the real consumers: expanded, or kept where WebGPU's kernel is right."""

import numpy as np
import pytest

import onnx_norm
from tests.consumers import run_on
from tests.domains import test_corners, test_kernels
from tests.support import op_types
from tests.tools import needs_consumer

ON_WEBGPU = "Attention CausalConvWithState FusedConv GatedDeltaNet GatherBlockQuantized GroupQueryAttention LinearAttention MatMulNBits MultiHeadAttention QLinearConv RotaryEmbedding SkipLayerNormalization"  # fmt: skip


def is_comparable(x):
    """The software driver crashes on float16. Kernels disagree on a row of the lowest float."""
    return x.dtype != "f2" and np.finfo("f4").min not in x


KERNELS = {
    name: each
    for name, each in test_kernels.CASES.items()
    if each.op_type in ON_WEBGPU.split() and all(map(is_comparable, each.feeds.values()))
}
# Equal logits, negative router weights, and an empty result.
for name in ("MoE-experts-6", "QMoE-quantized_experts-13", "VarlenNGramHashMapping-ngram_hashes-3"):
    KERNELS[name] = test_kernels.CASES[name]
REFUSED = {
    ("block_gather_one_block_per_row", "onnx-mlir"): "does not cast float8e4m3fn",
    ("block_gather_one_scale_for_all", "onnx-mlir"): "does not cast float8e4m3fn",
    ("ms_gridsample", "onnx-mlir"): "does not run GridSample",
    ("ngram_hash_from_start", "openvino"): "too few bits",
    ("varlen_ngram_hash_two_requests", "openvino"): "too few bits",
}


@pytest.mark.consumers
@pytest.mark.sweep
@pytest.mark.parametrize("target", ["onnx-mlir", "openvino", "webgpu"])
@pytest.mark.parametrize("name", test_corners.COVERED)
def test_a_corner(name, target):
    needs_consumer(target)
    model = test_corners.CASES[name][0]
    if refusal := REFUSED.get((name, target)):
        with pytest.raises(onnx_norm.RefusedError, match=refusal):
            onnx_norm.normalize(model, target)
        return
    # Kept, this one would run only with its buffers bound.
    expands = name == "sparse_attention_prompt"
    result = onnx_norm.normalize(model, target, expand_domains=expands).model
    test_corners.assert_right(lambda feeds: run_on(target, result, [feeds])[0], name)


@pytest.mark.consumers
@pytest.mark.sweep
@pytest.mark.parametrize("name", KERNELS)
def test_on_webgpu(name):
    needs_consumer("webgpu")
    each = KERNELS[name]
    [actual] = run_on("webgpu", onnx_norm.normalize(each.model(), "webgpu").model, [each.feeds])
    if each.op_type == "GroupQueryAttention":  # A cache is unspecified past each sequence's end.
        for index, expected in enumerate(each.expected()[1:3], 1):
            is_past_end = np.arange(expected.shape[2]) > each.operands[5][:, None]
            actual[index] = np.where(is_past_end[:, None, :, None], expected, actual[index])
    each.assert_right(actual)


def test_webgpu_keeps_a_usual_decoder_and_expands_a_capped_one():
    grouped = [each for each in KERNELS.values() if each.op_type == "GroupQueryAttention"]
    usual = next(e for e in grouped if e.attributes.get("do_rotary") and len(e.operands) == 9)
    capped = next(each for each in grouped if "softcap" in each.attributes)
    assert op_types(onnx_norm.normalize(usual.model(), "webgpu").model) == [usual.op_type]
    assert (
        "not right with softcap"
        in onnx_norm.normalize(capped.model(), "webgpu").report.changes[0].reason
    )


def test_ids_into_a_quantized_table_need_no_range():
    model = test_corners.CASES["block_gather_index_out_of_range"][0]
    assert "Gather" in op_types(onnx_norm.normalize(model, "openvino").model)
