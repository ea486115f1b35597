"""The limits of a target file's rows, other than of types."""

import numpy as np
import pytest

import onnx_norm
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
    assert "up to rank 2" in refusals(erf, "target-form", target=limited)[0].reason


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
    [change] = normalized(parse(graph.format([2, 3])), target=limited).report.changes
    assert "strides = 1 or 2" in change.reason


def test_a_mean_does_not_go_through_a_kernel_of_few_bits(target):
    limited = target(
        'reference = true\n[operators]\nReduceMean = [{ T = ["int64"], exact_bits = 24 }]\nReduceSum = []\nCumSum = []'
    )
    model = parse("(int32[2] x) => (int32[1] y) { y = ReduceMean(x) }")
    assert "--allow overflow" in refusals(model, "target-type", target=limited)[0].remedy


def test_a_sum_does_not_go_through_a_kernel_that_would_round_it(target):
    """ONNX Runtime's int64 sum is such a kernel, so it shows a careless result."""
    limited = target(
        'reference = true\n[operators]\nReduceSum = [{ T = ["int64"], exact_bits = 53 }]\nCumSum = []'
    )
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


def test_an_optional_operand_that_it_lacks(target):
    limited = target('[operators]\nPad = [{ without = ["axes"] }]')
    model = parse(
        """(float[2, N] x, int64[2] pads) => (float[2, M] y) <int64[1] axes = {-1}> {
        y = Pad(x, pads, "", axes) }"""
    )
    result, feeds = (
        normalized(model, target=limited).model,
        {"x": floats(2, 3), "pads": np.int64([1, 2])},
    )
    assert [len(node.input) for node in result.graph.node if node.op_type == "Pad"] == [2]
    assert_same(run_ort(result, **feeds), run_ort(model, **feeds))


def test_an_optional_result_that_it_lacks(target):
    limited = target('[operators]\nMaxPool = [{ without = ["Indices"] }]\nArgMax = []')
    model = parse(
        "(float[1, 1, 4] x) => (float[1, 1, 3] y, int64[1, 1, 3] i) { y, i = MaxPool<kernel_shape = [2]>(x) }"
    )
    assert "only without 'Indices'" in refusals(model, "target-form", target=limited)[0].reason
    able = target('[operators]\nMaxPool = [{ without = ["Indices"] }]')
    assert "MaxPool" not in op_types(normalized(model, target=able).model)


def test_an_operand_that_must_be_constant_is_folded_or_quoted(target):
    limited = target('[operators]\nExpand = [{ constant = ["shape"] }]')
    folded = parse(
        "(float[3] x) => (float[3] y) <int64[1] a = {-3}> { b = Abs(a) y = Expand(x, b) }"
    )
    assert op_types(normalized(folded, target=limited).model) == ["Expand"]
    fed = parse("(float[3] x, int64[1] a) => (float[3] y) { y = Expand(x, a) }")
    assert "with a constant 'shape'" in refusals(fed, "target-form", target=limited)[0].reason


def test_a_node_on_an_empty_tensor_becomes_its_result(target):
    limited = target('[operators]\nReduceSum = [{ avoid = ["empty-tensors"] }]')
    model = parse("(float[2, 0] x) => (float[2, 1] y) <int64[1] a = {1}> { y = ReduceSum(x, a) }")
    result = normalized(model, target=limited).model
    assert "ReduceSum" not in op_types(result)
    assert_same(run_ort(result, x=floats(2, 0)), [np.zeros((2, 1), np.float32)])


def test_the_branches_of_an_if_that_is_folded_are_not_legalized(target):
    limited = target(
        '[operators]\nIf = [{ avoid = ["empty-tensors"] }]\nNeg = [{ avoid = ["empty-tensors"] }]'
    )
    model = parse(
        """(float[2, 0] x, bool c) => (float[2, 0] y) { y = If(c) <
        then_branch = a () => (float[2, 0] p) { p = Neg(x) },
        else_branch = b () => (float[2, 0] q) { q = Abs(x) }> }"""
    )
    result = normalized(model, target=limited).model
    assert_same(run_ort(result, x=floats(2, 0), c=np.array(True)), [floats(2, 0)])


def test_unlisted_operators_warn_or_fail_but_constant_does_neither(target):
    model = parse(
        "(float[2] x) => (float[2] y) { c = Constant<value_float = 2.0>() s = Sin(x) y = Mul(s, c) }"
    )
    [warning] = normalized(model, target=target("[operators]\nMul = [{}]")).report.warnings
    assert (warning.code, warning.op_type) == ("unmeasured", "Sin")
    [refusal] = refusals(
        model, "target-type", target=target('unlisted = "fail"\n[operators]\nMul = [{}]')
    )
    assert refusal.op_type == "Sin"


def test_a_type_that_is_computed_narrower(target):
    limited = target('[operators]\nMul = [{ T = ["int64"], computed_as = "int32" }]')
    model = parse("(int64[N] x) => (int64[N] y) <int64 k = {1000}> { y = Mul(x, k) }")
    assert "--range x=-2097151:2097151" in refusals(model, "target-type", target=limited)[0].remedy
    assert not normalized(model, target=limited, ranges={"x": (0, 2_000_000)}).report.warnings
    [refusal] = refusals(model, "target-type", target=limited, ranges={"x": (0, 3_000_000)})
    assert "--allow overflow" in refusal.remedy


def test_what_falls_back_is_moved_or_named_and_never_refused(target):
    limited = target(
        """[operators]
        Shape = [{}]
        Cast = [{}]
        NonZero = [{ fallback = "cpu" }]
        Neg = [{ T = ["int32"] }, { T = ["int64"], fallback = "cpu" }]"""
    )
    model = parse(
        """(bool[N] x, int64[N] n) => (int64[N] small, int64[N] any, int64[1] size, int64[1, M] places) {
        ones = Cast<to = 7>(x) small = Neg(ones) any = Neg(n) s = Shape(x) size = Neg(s) places = NonZero(x) }"""
    )
    result = normalized(model, target=limited)
    assert [change.node for change in result.report.changes if change.code == "fallback"] == [
        "small"
    ]
    assert [w.node for w in result.report.warnings if w.code == "fallback"] == ["any", "places"]
    feeds = {"x": np.array([True, False]), "n": np.int64([2**40, -1])}
    assert_same(run_ort(result.model, **feeds), run_ort(model, **feeds))


@pytest.mark.parametrize("target", ["onnx-mlir", "openvino"])
@pytest.mark.parametrize(
    "call",
    [
        "y = Concat<axis = 9>(x, x)",
        "y, z = Split<axis = 9, num_outputs = 2>(x)",
        "y, z = TopK<axis = 9>(x, k)",
        "y = Unique<axis = 9>(x)",
    ],
)
def test_an_axis_out_of_range_is_refused(call, target):
    model = parse(f"(float[4] x) => (float[N] y) <int64[1] k = {{2}}> {{ {call} }}")
    with pytest.raises(onnx_norm.RefusedError, match=r"[Aa]xis"):
        onnx_norm.normalize(model, target)
