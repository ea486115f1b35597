import numpy as np
import pytest

import onnx_norm
from tests.support import assert_same, codes, compiled, floats, parse, run_ort


def check(text, *calls):
    model = parse(text)
    run = compiled(model)
    for feeds in calls:
        assert_same(run(feeds), run_ort(model, **feeds))


def test_branches_with_different_shapes():
    check(
        """(bool c, float[N] x) => (float[M] y, float[N] z) {
            t, z = If(c) <
                then_branch = a () => (float[M] p, float[N] q) { p = Concat<axis = 0>(x, x) q = Neg(x) },
                else_branch = b () => (float[2] r, float[N] s) <float[2] k = {1, 2}> {
                    r = Identity(k)
                    s = Identity(x)
                }>
            y = Exp(t)
        }""",
        *({"c": np.bool_(c), "x": floats(3)} for c in (True, False)),
    )


def test_a_known_condition_lowers_one_branch():
    check(
        """(float[3] x) => (float[3] y) <int64 three = {3}> {
            n = Size(x)
            c = Equal(n, three)
            y = If(c) <
                then_branch = a () => (float[3] p) { p = Neg(x) },
                else_branch = b () => (float[3] q) { k = Constant<value_int = 9>() w = Gather(x, k) q = Add(x, w) }>
        }""",
        {"x": floats(3)},
    )


def test_a_counted_loop_with_a_growing_value_and_a_collected_one():
    check(
        """(int64 n, float[2] x) => (float[M] y, float[K, 2] z) {
            y, z = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w, float[2] s) {
                d = Identity(c)
                f = Cast<to = 1>(i)
                s = Mul(x, f)
                w = Concat<axis = 0>(v, s)
            }>
        }""",
        *({"n": np.int64(n), "x": floats(2)} for n in (3, 0, 1)),
    )


def test_a_loop_that_ends_on_its_condition():
    check(
        """(bool go, float[N] x) => (float[N] y, float[K, N] z) <float limit = {100}> {
            y, z = Loop("", go, x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] w, float[N] s) {
                w = Add(v, v)
                top = ReduceMax<keepdims = 0>(w)
                d = Less(top, limit)
                s = Neg(w)
            }>
        }""",
        {"go": np.bool_(True), "x": np.float32([1, -2, 3])},
        {"go": np.bool_(True), "x": np.float32([70])},
    )


def test_scan_in_both_directions():
    check(
        """(float[3] first, float[3, N] a, float[N, 3] b) => (float[3] last, float[3, N] y) {
            last, y = Scan(first, a, b) <
                num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = g (float[3] s, float[3] p, float[3] q) => (float[3] t, float[3] o) {
                    m = Mul(p, q)
                    t = Add(s, m)
                    o = Sub(t, p)
                }>
        }""",
        {"first": floats(3), "a": floats(3, 4), "b": floats(4, 3)},
    )


def test_an_input_with_a_default_is_frozen():
    lowered = onnx_norm.lower(
        parse("(float x, float k) => (float y) <float k = {2}> { y = Mul(x, k) }")
    )
    assert codes(lowered.report.warnings) == ["frozen-input"]
    assert "%arg1" not in str(lowered)


def test_all_unsupported_operators_are_named_at_once():
    model = parse(
        """(bool c, float[2] x) => (float[2] y) <float[2] a> {
            a = local.Mystery(x)
            b = local.Riddle(a)
            y = If(c) <
                then_branch = t () => (float[2] p) { p = local.Puzzle(b) },
                else_branch = e () => (float[2] q) { q = Neg(b) }>
        }"""
    )
    with pytest.raises(onnx_norm.RefusedError) as raised:
        onnx_norm.lower(model)
    named = [(refusal.op_type, refusal.node) for refusal in raised.value.report.refusals]
    assert named == [
        ("Mystery", "a"),
        ("Riddle", "b"),
        ("Puzzle", "y > then_branch > p"),
    ]


def test_a_body_that_declares_its_turn_and_condition_as_vectors():
    model = parse(
        """(int64[1] n, bool[1] k) => (int64[?, ?] turns, bool[?, ?] conditions) {
        turns, conditions = Loop(n, k) <body = b(int64[1] i, bool[1] c) => (bool[1] d, int64[1] f, bool[1] q) {
            d = Identity(c)
            f = Identity(i)
            q = Identity(c)
        }>}"""
    )
    feeds = {"n": np.int64([3]), "k": np.array([True])}
    assert_same(compiled(model)(feeds), [np.int64([[0], [1], [2]]), np.ones((3, 1), bool)])
