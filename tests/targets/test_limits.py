"""The limits of a target file's rows, other than of types."""

import numpy as np
import pytest

from tests.support import assert_same, floats, normalized, op_types, parse, refusals, run_ort


@pytest.fixture
def target(tmp_path):
    def written(text):
        (path := tmp_path / "limits.toml").write_text(f"version = 2\n{text}")
        return path

    return written


def test_a_rank_past_the_limit_is_decomposed_or_quoted(target):
    limited = target("[operators]\nSigmoid = [{ max_rank = 2 }]\nErf = [{ max_rank = 2 }]")
    low = parse("(float[2, 3] x) => (float[2, 3] y) { y = Sigmoid(x) }")
    assert op_types(normalized(low, target=limited).model) == ["Sigmoid"]

    high = parse("(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Sigmoid(x) }")
    result, x = normalized(high, target=limited).model, floats(2, 3, 4)
    assert "Sigmoid" not in op_types(result)
    assert_same(run_ort(result, x=x), run_ort(high, x=x))

    erf = parse("(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Erf(x) }")
    assert "up to rank 2" in refusals(erf, target=limited)[0].reason


@pytest.mark.parametrize(("attribute", "is_kept"), [("", True), ("<transB = 1>", False)])
def test_an_attribute_past_the_limit(attribute, is_kept, target):
    limited = target("[operators]\nGemm = [{ attributes = { transB = [0] } }]")
    model = parse(
        f"(float[3, 3] a, float[3, 3] b) => (float[3, 3] y) {{ y = Gemm{attribute}(a, b) }}"
    )
    result, feeds = (
        normalized(model, target=limited).model,
        {"a": floats(3, 3), "b": floats(3, 3, seed=1)},
    )
    assert ("Gemm" in op_types(result)) == is_kept
    assert_same(run_ort(result, **feeds), run_ort(model, **feeds))


def test_a_limit_on_a_list_holds_for_each_element(target):
    limited = target("[operators]\nMaxPool = [{ attributes = { strides = [1, 2] } }]")
    graph = "(float[1, 1, 6, 6] x) => (float[1, 1, H, W] y) {{ y = MaxPool<kernel_shape = [2, 2], strides = {}>(x) }}"
    assert not normalized(parse(graph.format([2, 1])), target=limited).report.changes
    assert "strides = 1 or 2" in refusals(parse(graph.format([2, 3])), target=limited)[0].reason


def test_a_mean_does_not_go_through_a_kernel_of_few_bits(target):
    limited = target('[operators]\nReduceMean = [{ T = ["int64"], exact_bits = 24 }]')
    model = parse("(int32[2] x) => (int32[1] y) { y = ReduceMean(x) }")
    assert "--allow overflow" in refusals(model, target=limited)[0].remedy


def test_a_sum_does_not_go_through_a_kernel_that_would_round_it(target):
    """ONNX Runtime's int64 sum is such a kernel, so it shows a careless result."""
    limited = target('[operators]\nReduceSum = [{ T = ["int64"], exact_bits = 53 }]')
    model = parse("(uint64[3] x) => (uint64[1] y) { y = ReduceSum(x) }")
    x = np.uint64([2**60 + 1, 2**63 + 2, 4])
    assert_same(run_ort(normalized(model, target=limited).model, x=x), [x.sum(keepdims=True)])


@pytest.mark.parametrize(("domains", "is_kept"), [('["com.microsoft"]', True), ("[]", False)])
def test_a_domain_that_is_not_listed_is_expanded(domains, is_kept, target):
    model = parse("(float[4] x) => (float[4] y) { y = com.microsoft.QuickGelu(x) }")
    model.opset_import.add(domain="com.microsoft", version=1)
    result = normalized(model, target=target(f"domains = {domains}")).model
    assert ("QuickGelu" in op_types(result)) == is_kept
    assert_same(run_ort(result, x=floats(4)), run_ort(model, x=floats(4)))
