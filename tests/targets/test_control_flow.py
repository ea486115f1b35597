"""Sequences, optionals, If, Loop and Scan, for the targets that lack them or some of their forms."""

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.consumers import run_on
from tests.support import assert_same, floats, quick_share, refusals, run_ort
from tests.targets.control_cases import CASES, SQUEEZED, WIDE, YES, X, with_constants
from tests.tools import needs_consumer

MLIR = "onnx-mlir"


def assert_right(name, target, consumer):
    model, runs = CASES[name]
    ranges = {port: (-99, 99) for port, x in runs[0].items() if x.dtype == np.int64}
    result = onnx_norm.normalize(model, target, ranges=ranges if target == "openvino" else {}).model
    for actual, feeds in zip(run_on(consumer, result, runs), runs, strict=True):
        assert_same(actual, run_ort(model, **feeds))
    return onnx.printer.to_text(result)


@pytest.mark.parametrize("name", quick_share(CASES, 2))
def test_the_results_stay_the_same(name):
    text = assert_right(name, MLIR, "ort")
    assert not any(f"= {op}" in text for op in ("Sequence", "SplitToSeq", "Optional", "Scan"))


@pytest.mark.parametrize("name", ["append_to_a_list", "counts_out_of_the_ordinary"])
def test_a_loop_is_skipped_if_it_has_no_iteration(name):
    assert "= If" in assert_right(name, "openvino", "ort")


def test_a_body_gets_its_own_constant():
    assert assert_right("constant_on_both_sides", "webgpu", "ort").count("{1,2,3}") == 2


def test_the_sizes_of_a_branch_need_none_of_its_products():
    assert assert_right("attention_in_branches", MLIR, "ort").count("= Softmax") == 1


@pytest.mark.consumers
@pytest.mark.parametrize("target", [MLIR, "openvino"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep
def test_on_the_consumer(name, target):
    needs_consumer(target)
    assert_right(name, target, target)


@pytest.mark.consumers
def test_a_shared_constant_on_webgpu():
    needs_consumer("webgpu")
    assert_right("constant_on_both_sides", "webgpu", "webgpu")


def test_an_outputs_rank_may_not_depend_on_the_branch():
    model = with_constants(f"(float[n,3] x) => (float[] y) {{ {SQUEEZED} y = Neg(s) }}")
    [refusal] = refusals(model, "target-form", target=MLIR)
    assert "rank depends on the branch" in refusal.reason


def test_a_position_may_not_choose_among_ranks():
    model = with_constants("""(float[3] x, float[4,3] y, int64 i) => (float z) {
        both = SequenceConstruct(x, y)
        chosen = SequenceAt(both, i)
        z = ReduceSum<keepdims = 0>(chosen)
    }""")
    [refusal] = refusals(model, "target-form", target=MLIR)
    assert "different ranks" in refusal.reason


def test_containers_at_the_interface():
    model = with_constants("""(seq(float[?,3]) s, optional(float[4,3]) o)
        => (seq(float[?,3]) longer, bool has) {
        x = OptionalGetElement(o)
        longer = SequenceInsert(s, x, zero)
        has = OptionalHasElement(o)
    }""")
    reasons = [each.reason for each in refusals(model, "interface", target=MLIR)]
    assert reasons[0] == "input 's' is a sequence, which onnx-mlir lacks"
    assert len(reasons) == 3

    result = onnx_norm.normalize(model, MLIR, allow=["interface"]).model
    assert [port.name for port in result.graph.output] == ["longer", "longer_sizes_0", "has"]
    feeds = {"s": np.stack([WIDE, floats(2, 3)]), "s_sizes_0": np.array([2, 1])}
    rows, sizes, has = run_ort(result, **feeds, o=X, o_present=YES)
    parts = [row[:size] for row, size in zip(rows, sizes, strict=True)]
    assert_same([*parts, has], [X, WIDE, floats(2, 3)[:1], YES])
