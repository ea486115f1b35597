"""Shapes and pairs of nodes on which onnx-mlir is wrong, and our output is not."""

from typing import NamedTuple

import numpy as np
import pytest

from tests import consumers
from tests.support import assert_same, floats, normalized, parse, refusals, run_ort
from tests.tools import needs_consumer

TARGET = "onnx-mlir"


class Case(NamedTuple):
    graph: str
    # For each run, the inputs in order. A tuple is the shape of a float tensor.
    runs: list
    opset: int = 21


CASES = {
    "parallel_grouped_convolutions": Case(
        """(float[1, 3, 4, 4] x, float[6, 1, 2, 2] u, float[6, 1, 2, 2] v, float[6, 1, 2, 2] w)
        => (float[1, 6, 3, 3] a, float[1, 6, 3, 3] b, float[1, 6, 3, 3] c) { t = Identity(x)
        a = Conv<group = 3>(x, u) b = Conv<group = 3>(t, v) c = Conv<group = 3>(x, w) }""",
        [[(1, 3, 4, 4), *[(6, 1, 2, 2)] * 3]],
    ),
    "broadcast_0_and_1": Case(
        "(float[n, 3] a, float[m, 3] b) => (float[?, 3] y) { y = Add(a, b) }",
        [[(n, 3), (m, 3)] for n, m in [(0, 1), (1, 0), (0, 0), (1, 4), (4, 1), (4, 4)]],
    ),
    "broadcast_a_static_0": Case(
        "(float[0, 3] a, float[m, 3] b) => (float[0, 3] y) { y = Add(a, b) }", [[(0, 3), (1, 3)]]
    ),
    "broadcast_at_an_old_opset": Case(
        "(float[n] a, float[m] b) => (float[?] y) { y = Mul(a, b) }", [[(1,), (0,)]], opset=8
    ),
    "broadcast_twice": Case(
        "(float[n, k] a, float[m] b) => (float[n, ?] y) { t = Sub(a, b) y = Mul(t, b) }",
        [[(2, 0), (1,)], [(2, 1), (0,)], [(2, 3), (1,)], [(2, 1), (3,)]],
    ),
    "choice_of_three_sizes": Case(
        """(float[n] a, float[m] b) => (float[?] y) <float zero = {0}> {
        c = Less(a, zero) t = Where(c, a, b) y = Add(t, a) }""",
        [[(1,), (5,)], [(5,), (1,)], [(1,), (0,)]],
    ),
    "expand_by_a_list": Case(
        "(float[n, m] a, int64[3] s) => (float[?, ?, ?] y) { y = Expand(a, s) }",
        [[(0, 1), [2, 1, 3]], [(1, 2), [2, 0, 1]], [(3, 1), [1, 1, 2]]],
    ),
    "expand_by_a_shorter_shape": Case(
        """(float[n, m, k] a, float[p, q] b) => (float[?, ?, ?] y) {
        s = Shape(b) t = Expand(a, s) y = Add(t, b) }""",
        [[(2, 3, 1), (1, 4)], [(2, 1, 0), (3, 1)]],
    ),
    "batches_of_0_and_1": Case(
        "(float[n, 2, 3] a, float[m, 3, 2] b) => (float[?, 2, 2] y) { y = MatMul(a, b) }",
        [[(n, 2, 3), (m, 3, 2)] for n, m in [(0, 1), (1, 0), (1, 4), (4, 1)]],
    ),
    "one_name_for_two_sizes": Case(
        "(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { t = Max(a, b) y = Min(t, a) }",
        [[(n, 2), (m, 2)] for n, m in [(1, 4), (4, 1), (4, 4), (0, 1)]],
    ),
    "an_output_with_a_false_name": Case(
        """(float[n] a) => (float[n] top, int64[1] count, int64[1] all) <int64[1] zero = {0}, int64[1] one = {1}> {
        b = Neg(a) top = Slice(b, zero, one) count = Shape(top) all = Shape(b) }""",
        [[(5,)]],
    ),
    "reshape_by_a_list": Case(
        "(float[n, m, 4] a, int64[3] s) => (float[?, ?, ?] y) { y = Reshape(a, s) }",
        [[(2, 3, 4), [0, -1, 2]], [(0, 3, 4), [-1, 0, 2]], [(2, 0, 4), [0, 0, 7]]],
    ),
    "reshape_with_allowzero": Case(
        "(float[n, m, 4] a, int64[3] s) => (float[?, ?, ?] y) { y = Reshape<allowzero = 1>(a, s) }",
        [[(2, 3, 4), [4, -1, 2]], [(0, 3, 4), [3, 0, 2]], [(0, 3, 4), [-1, 0, 2]]],
    ),
    "reshape_to_swapped_sizes": Case(
        """(float[n, m, 4] a) => (float[?, ?, 2, 2] y) <int64[2] twos = {2, 2}> {
        n = Shape<end = 1>(a) m = Shape<start = 1, end = 2>(a) s = Concat<axis = 0>(m, n, twos)
        y = Reshape<allowzero = 1>(a, s) }""",
        [[(2, 3, 4)], [(0, 3, 4)], [(2, 0, 4)]],
    ),
    "reshape_into_heads": Case(
        """(float[n, m, 6] a) => (float[?, ?, 2, 3] y) <int64[2] heads = {2, 3}> {
        t = Shape<end = 2>(a) s = Concat<axis = 0>(t, heads) y = Reshape(a, s) }""",
        [[(2, 3, 6)], [(2, 0, 6)]],
    ),
    "reshape_of_a_static_0": Case(
        "(float[n, 0] a) => (float[0, 5] y) <int64[2] s = {0, 5}> { y = Reshape<allowzero = 1>(a, s) }",
        [[(3, 0)]],
    ),
    "last_size": Case(
        "(float[n, m, k] a) => (int64 y) <int64 i = {-1}> { s = Shape(a) y = Gather(s, i) }",
        [[(2, 3, 4)]],
    ),
    "matrix_of_sizes": Case(
        "(float[n, m] a) => (int64[2, 2] y) <int64[2, 2] i = {1, 0, -2, 1}> { s = Shape(a) y = Gather(s, i) }",
        [[(2, 3)]],
    ),
    "gather_of_matrices": Case(
        "(float[3, n, 2] a, int64[2, 1] i) => (float[2, n, 2] y) { y = GatherND(a, i) }",
        [[(3, 4, 2), [[2], [-3]]], [(3, 0, 2), [[2], [0]]]],
    ),
    "search_of_any_length": Case(
        "(int64[n] a) => (int64[1, ?] y) { y = NonZero(a) }", [[[0, 3, 0, -1]], [[0]]]
    ),
    "steps_without_axes": Case(
        "(float[5] a) => (float[2] y) <int64[1] s = {1}, int64[1] e = {9}, int64[1] d = {2}> { y = Slice(a, s, e, , d) }",
        [[(5,)]],
    ),
    "squeeze_beside_a_static_0": Case("(float[1, 2, 0] a) => (float[2, 0] y) { y = Squeeze(a) }", [[(1, 2, 0)]]),
    "kept_size_beside_a_static_0": Case(
        "(float[2, 3, 0] a) => (float[3, 3, 0] y) <int64[3] s = {3, 0, -1}> { y = Reshape(a, s) }", [[(2, 3, 0)]]
    ),
    "compress_by_its_own_size": Case(
        """(float[n, m] a) => (float[n, ?] y) <int64[1] first = {0}, float zero = {0}> {
        t = Add(a, a) s = ReduceMax<keepdims = 0>(t, first) c = Less(zero, s) y = Compress<axis = 1>(t, c) }""",
        [[(2, 9)]],
    ),
    "clip_before_there_was_where": Case(
        "(float[3] a) => (float[3] y) { y = Clip<max = -1.0>(a) }", [[np.float32([np.nan, 2, -3])]], opset=8
    ),
    "wrapped_constant": Case(
        "(int64[2] a) => (int64[2] y) <int64[2] c = {300, -129}> { s = Cast<to = 3>(c) t = Cast<to = 7>(s) y = Add(a, t) }",
        [[[1, 2]]],
    ),
    "input_against_a_computed_shape": Case(
        """(float[n, 6] a, float[m] b) => (float[?, 2, 3] y) <int64[2] split = {2, 3}> {
        n = Shape<end = 1>(a) s = Concat<axis = 0>(n, split) r = Reshape(a, s) t = Exp(r) y = Add(t, b) }""",
        [[(2, 6), (1,)]],
    ),
    "sums_of_any_number_of_updates": Case(
        '(float[n, 2] a, int64[m, k] i, float[m, 2] u) => (float[n, 2] y) { y = ScatterND<reduction = "add">(a, i, u) }',
        [[(3, 2), [[2], [0], [-1], [2], [2], [2]], (6, 2)], [(3, 2), [[1]], (1, 2)], [(3, 2), np.zeros((0, 1), int), (0, 2)]],
    ),
    "expand_by_an_empty_input": Case(
        "(float a, int64[0] s) => (float y) { y = Expand(a, s) }", [[(), np.zeros(0, int)]]
    ),
    "pad_of_a_static_0": Case(
        "(float[n, 0] a) => (float[?, 2] y) <int64[4] p = {1, 0, 0, 2}, float v = {7}> { y = Pad(a, p, v) }", [[(2, 0)]]
    ),
    "empty_part_of_a_shape": Case(
        "(float[n, 0] a) => (int64[0] y, int64[2] all) { y = Shape<start = 2>(a) all = Shape(a) }", [[(2, 0)]]
    ),
    "log_softmax_of_flattened_rows": Case(
        "(float[n, 2, 3] a) => (float[n, 2, 3] y) <float c = {90}> { t = Mul(a, c) y = LogSoftmax(t) }", [[(2, 2, 3)]], opset=11
    ),
    "two_empty_parts": Case(
        "(float[2, 3] a, float[2, 1] b) => (float[2, 4] y) <float[2, 0] e = {}> { y = Concat<axis = 1>(e, e, a, b) }",
        [[(2, 3), (2, 1)]],
    ),
    "uneven_split": Case(
        "(float[n] a) => (float[?] x, float[?] y, float[?] z) { x, y, z = Split<num_outputs = 3>(a) }",
        [[(7,)], [(6,)]],
        opset=18,
    ),
    "pads_that_turn_out_negative": Case(
        "(float[3, 4] a, int64[4] p) => (float[?, ?] y) { y = Pad(a, p) }",
        [[(3, 4), [-1, 2, 1, -2]]],
    ),
    "power_of_0": Case(
        "(float[n] a) => (float[n] y) <float zero = {0}> { y = Pow(a, zero) }", [[(3,)]]
    ),
    "dynamic_einsum": Case(
        '(float[b, i, j, k] x, float[b, k, j, m] w) => (float[?, m, i] y) { y = Einsum<equation = "bijk,bkjm->bmi">(x, w) }',
        [[(2, 3, 4, 5), (2, 5, 4, 2)], [(2, 3, 1, 5), (1, 5, 4, 2)]],
    ),
    "bias_larger_than_a_product": Case(
        "(float[1, 3] a, float[3, 2] b, float[4, 2] c) => (float[4, 2] y) { p = MatMul(a, b) y = Add(p, c) }",
        [[(1, 3), (3, 2), (4, 2)]],
    ),
    "bias_larger_than_a_normalization": Case(
        "(float[1, 3] a, float[3] s, float[4, 3] c) => (float[4, 3] y) { p = LayerNormalization(a, s) y = Add(p, c) }",
        [[(1, 3), (3,), (4, 3)]],
    ),
    "one_bias_for_all_channels": Case(
        "(float[1, 2, 3] a, float[3, 2, 1] w) => (float[1, 3, 3] y) <float[1, 1] c = {2}> { p = Conv(a, w) y = Add(p, c) }",
        [[(1, 2, 3), (3, 2, 1)]],
    ),
    "divided_integer_product": Case(
        "(int64[1, 2] a) => (int64[1, 1] y) <int64[2, 1] w = {3, 5}, int64 c = {2}> { p = MatMul(a, w) y = Div(p, c) }",
        [[[[7, 9]]]],
    ),
    "scaled_product_that_is_read_twice": Case(
        """(float[3, 2] a, float[2, 2] k) => (float[3, 2] p, float[3, 2] y)
        <float[2, 2] w = {1, 2, 3, 4}, float c = {0.25}> { q = Gemm(a, w) p = MatMul(q, k) y = Mul(p, c) }""",
        [[(3, 2), (2, 2)]],
    ),
    "reshaped_scalar_plus_a_list": Case(
        "(float[1, 1] a, float[1] b) => (float[1] y) <int64[0] s = {}> { t = Reshape(a, s) y = Add(t, b) }",
        [[(1, 1), (1,)]],
    ),
    "spelled_normalization": Case(
        """(float[2, 4] a, float[4] s) => (float[2, 4] y) <float epsilon = {0.5}> {
        q = Mul(a, a) m = ReduceMean<axes = [-1]>(q) v = Add(m, epsilon) r = Sqrt(v) t = Div(a, r) y = Mul(t, s) }""",
        [[(2, 4), (4,)]],
        opset=17,
    ),
    "quotient_by_a_root_before_two_products": Case(
        "(float[2, 3] a, float[3] b) => (float[2, 3] y) { q = Mul(b, b) r = Sqrt(q) t = Div(a, r) s = Mul(t, b) y = Mul(s, a) }",
        [[(2, 3), (3,)]],
    ),
    "compared_truncations": Case(
        "(float[2] a, float[2] b) => (bool[2] y) { i = Cast<to = 6>(a) j = Cast<to = 6>(b) y = Less(i, j) }",
        [[np.float32([1.25, 1]), np.float32([1.75, 2])]],
    ),
    "clips_that_do_not_overlap": Case(
        "(int64[3] a, int64 low, int64 high) => (int64[3] y) { t = Clip(a, , high) y = Clip(t, low) }",
        [[[-5, 1, 9], 3, 0]],
    ),
    "clip_of_a_constant": Case(
        "(int64[2] a) => (int64[2] y) <int64[2] c = {-4, 7}, int64 low = {-2}> { t = Clip(c, low) y = Add(a, t) }",
        [[[1, 2]]],
    ),
    "sizes_tested_for_0": Case(
        """(float[n, m] a) => (int64[2] y) <int64[2] zeros = {0, 0}, int64[2] ones = {1, 1}> {
        s = Shape(a) c = Equal(s, zeros) y = Where(c, ones, s) }""",
        [[(3, 0)]],
    ),
    "rounding_by_a_large_offset": Case(
        "(float[5] a) => (float[5] y) <float c = {12582912}> { t = Add(a, c) y = Sub(t, c) }",
        [[(5,)]],
    ),
    "cast_of_joined_bools": Case(
        """(bool[2] a) => (int32[3] y) <bool[1] c = {1}> { t = Concat<axis = 0>(c, a) y = Cast<to = 6>(t) }""",
        [[[False, True]]],
    ),
    "cast_between_transposes": Case(
        "(float[2, 3] a) => (int32[2, 3] y) { t = Transpose<perm = [1, 0]>(a) c = Cast<to = 6>(t) y = Transpose<perm = [1, 0]>(c) }",
        [[(2, 3)]],
    ),
    "joined_then_measured_and_transposed": Case(
        """(float[n, 3] a, float[m, 3] b) => (float[3, ?] y, int64[2] s) {
        t = Concat<axis = 0>(a, b) s = Shape<start = -5, end = 9>(t) y = Transpose<perm = [1, 0]>(t) }""",
        [[(2, 3), (1, 3)]],
    ),
    "outputs_in_one_buffer": Case(
        """(float[2, 3] a) => (float[2, 3] x, float[6] y, float[2, 3] z) <int64[1] s = {6}, float one = {1}> {
        x = Neg(a) y = Reshape(x, s) z = Mul(x, one) }""",
        [[(2, 3)]],
    ),
    "no_infinity_to_detect": Case(
        "(float[2] a) => (bool[2] y) { y = IsInf<detect_negative = 0, detect_positive = 0>(a) }",
        [[np.float32([np.inf, 1])]],
    ),
    "test_between_transposes": Case(
        "(float[2, 3] a) => (bool[2, 3] y) { t = Transpose<perm = [1, 0]>(a) c = IsNaN(t) y = Transpose<perm = [1, 0]>(c) }",
        [[(2, 3)]],
    ),
}  # fmt: skip


def model_and_feeds(name):
    graph, runs, opset = CASES[name]
    model = parse(graph, opset)
    feeds = [
        {
            port.name: floats(*x, seed=seed) if isinstance(x, tuple) else np.asarray(x)
            for seed, (port, x) in enumerate(zip(model.graph.input, run, strict=True))
        }
        for run in runs
    ]
    return model, feeds


@pytest.mark.parametrize("name", CASES)
def test_the_rewrite_gives_the_same_results(name):
    model, all_feeds = model_and_feeds(name)
    result = normalized(model, target=TARGET)
    assert result.report.changes
    for feeds in all_feeds:
        assert_same(run_ort(result.model, **feeds), run_ort(model, **feeds))


@pytest.mark.consumers
@pytest.mark.parametrize("name", CASES)
def test_the_consumer_runs_it_right(name):
    needs_consumer(TARGET)
    model, all_feeds = model_and_feeds(name)
    results = consumers.run_on(TARGET, normalized(model, target=TARGET).model, all_feeds)
    for actual, feeds in zip(results, all_feeds, strict=True):
        assert_same(actual, run_ort(model, **feeds))


def test_a_rank_that_depends_on_a_size_is_refused():
    model = parse("(float[n, 1, 3] a) => (float[n, 3] y) { y = Squeeze(a) }")
    assert "with its axes stated" in refusals(model, "target-form", target=TARGET)[0].reason
