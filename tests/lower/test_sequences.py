"""Sequences and optionals inside a graph."""

import numpy as np
import pytest

import onnx_norm
from onnx_norm.runtimes.programs import ProgramError
from tests.support import assert_same, compiled, floats, parse, run_ort
from tests.tosa.support import check_model

LISTS = {
    "inserts": "(float[N, 3] x) => (float[A, 3] y, float[N, 3] z, int64 n) <int64 first = {0}, int64 back = {-2}> { a = Neg(x) b = Concat<axis = 0>(x, a) e = SequenceEmpty() s = SequenceInsert(e, x) t = SequenceInsert(s, b, first) u = SequenceInsert(t, a) y = ConcatFromSequence<axis = -2>(u) z = SequenceAt(u, back) n = SequenceLength(u) }",
    "erase": "(float[N, 3] x) => (float[N, 1, 3] y) <int64 first = {0}> { a = Neg(x) b = Abs(x) s = SequenceConstruct(x, a, b) t = SequenceErase(s) u = SequenceErase(t, first) y = ConcatFromSequence<axis = -2, new_axis = 1>(u) }",
    "unbind": "(float[N, 3] x) => (float[3, N] y, float[3] z) <int64 last = {-1}> { s = SplitToSequence<keepdims = 0>(x) t = Identity(s) y = ConcatFromSequence<axis = 1, new_axis = 1>(t) z = SequenceAt(t, last) }",
    "unbind as PyTorch writes it": '(float[N, 3] x) => (float[3] y) <int64 one = {1}, float[3] z = {0, 0, 0}> { s = SplitToSequence<keepdims = 0>(x, one) n = SequenceLength(s) y = Loop(n, "", z) <body = g (int64 i, bool c, float[3] a) => (bool d, float[A, B] b) { d = Identity(c) r = SequenceAt(s, i) m = Softmax<axis = 0>(r) b = Add(a, m) }> }',
    "each chunk": '(float[N, 3] x) => (float[A, 3] y) <int64 two = {2}> { s = SplitToSequence(x, two) n = SequenceLength(s) e = SequenceEmpty() t = Loop(n, "", e) <body = g (int64 i, bool c, seq(float[?, 3]) a) => (bool d, seq(float[?, 3]) b) { d = Identity(c) r = SequenceAt(s, i) m = Softmax<axis = 0>(r) b = SequenceInsert(a, m) }> y = ConcatFromSequence<axis = 0>(t) }',
    "chunks": "(float[N, 3] x) => (float[A, 3] y, int64 n) <int64 two = {2}, int64 first = {0}> { s = SplitToSequence(x, two) t = SequenceErase(s, first) y = ConcatFromSequence<axis = 0>(t) n = SequenceLength(s) }",
    "map": "(float[N, 3] x) => (float[N, 3] y) <int64[2] sizes = {1, 2}, float k = {3}> { s = SplitToSequence<axis = 1>(x, sizes) t = SequenceMap(s, k) <body = g (float[N, ?] a, float b) => (float[N, ?] c) { m = ReduceMax(a) c = Mul(m, a) }> y = ConcatFromSequence<axis = 1>(t) }",
    "growing pieces": "(float[N, 3] x) => (float[A, 3] y) <int64 n = {3}> { e = SequenceEmpty() s, v = Loop(n, \"\", e, x) <body = g (int64 i, bool c, seq(float[?, 3]) a, float[?, 3] p) => (bool d, seq(float[?, 3]) b, float[?, 3] q) { d = Identity(c) q = Concat<axis = 0>(p, x) b = SequenceInsert(a, q) }> y = ConcatFromSequence<axis = 0>(s) }",
    "long": "(float[N, 3] x) => (float[A, 3] y) <int64 n = {150}> { e = SequenceConstruct(x) s, v = Loop(n, \"\", e, x) <body = g (int64 i, bool c, seq(float[N, 3]) a, float[N, 3] p) => (bool d, seq(float[N, 3]) b, float[N, 3] q) { d = Identity(c) q = Add(p, x) m = SequenceInsert(a, q) r = Neg(q) b = SequenceInsert(m, r) }> y = ConcatFromSequence<axis = 0>(s) }",
}  # fmt: skip

COUNTED = {
    "appends": "{ e = SequenceEmpty() s, v = Loop(n, \"\", e, x) <body = g (int64 i, bool c, seq(float[2]) a, float[2] p) => (bool d, seq(float[2]) b, float[2] q) { d = Identity(c) q = Add(p, p) b = SequenceInsert(a, q) }> y = ConcatFromSequence<axis = 0>(s) }",
    "reads the last": "<int64 last = {-1}> { e = SequenceConstruct(x) s = Loop(n, \"\", e) <body = g (int64 i, bool c, seq(float[2]) a) => (bool d, seq(float[2]) b) { d = Identity(c) p = SequenceAt(a, last) q = Mul(p, x) b = SequenceInsert(a, q) }> y = ConcatFromSequence<axis = 0>(s) }",
    "indexes": "{ a = Neg(x) b = Abs(x) c = Exp(x) s = SequenceConstruct(x, a, b, c, x) y = SequenceAt(s, n) }",
    "inserts there": "{ a = Neg(x) b = Abs(x) s = SequenceConstruct(x, a, x, a) t = SequenceInsert(s, b, n) y = ConcatFromSequence<axis = 0>(t) }",
    "appends sometimes": "<int64 two = {2}> { e = SequenceConstruct(x) k = Greater(n, two) s = If(k) <then_branch = t () => (seq(float[2]) u) { m = Neg(x) u = SequenceInsert(e, m) }, else_branch = f () => (seq(float[2]) w) { w = Identity(e) }> y = ConcatFromSequence<axis = 0>(s) }",
    "stops early": "<int64 most = {9}> { e = SequenceEmpty() go = Equal(n, n) s = Loop(most, go, e) <body = g (int64 i, bool c, seq(float[2]) a) => (bool d, seq(float[2]) b) { d = Less(i, n) f = Cast<to = 1>(i) q = Mul(f, x) b = SequenceInsert(a, q) }> y = ConcatFromSequence<axis = 0>(s) }",
    "grows": '{ e = SequenceEmpty() s, v = Loop(n, "", e, x) <body = g (int64 i, bool c, seq(float[?]) a, float[?] p) => (bool d, seq(float[?]) b, float[?] q) { d = Identity(c) m = Neg(p) q = Concat<axis = 0>(m, x) b = SequenceInsert(a, q) }> y = ConcatFromSequence<axis = -1>(s) }',
    "prepends": '<int64 first = {0}, int64[1] flat = {-1}> { e = SequenceEmpty() s, v = Loop(n, "", e, x) <body = g (int64 i, bool c, seq(float[2]) a, float[2] p) => (bool d, seq(float[2]) b, float[2] q) { d = Identity(c) q = Add(p, p) b = SequenceInsert(a, q, first) }> m = ConcatFromSequence<axis = 1, new_axis = 1>(s) y = Reshape(m, flat) }',
    "filters": '<int64 one = {1}> { e = SequenceEmpty() s = Loop(n, "", e) <body = g (int64 i, bool c, seq(float[2]) a) => (bool d, seq(float[2]) b) { d = Identity(c) k = Equal(i, one) b = If(k) <then_branch = t () => (seq(float[2]) w) { w = Identity(a) }, else_branch = f () => (seq(float[2]) u) { r = Cast<to = 1>(i) m = Add(r, x) u = SequenceInsert(a, m) }> }> y = ConcatFromSequence<axis = 0>(s) }',
    "optional": "{ none = Optional<type = float[2]>() o = Loop(n, \"\", none) <body = g (int64 i, bool c, optional(float[2]) a) => (bool d, optional(float[2]) b) { d = Identity(c) has = OptionalHasElement(a) r = If(has) <then_branch = t () => (float[2] u) { h = OptionalGetElement(a) u = Mul(h, x) }, else_branch = f () => (float[2] w) { w = Neg(x) }> b = Optional(r) }> y = OptionalGetElement(o) }",
}  # fmt: skip


@pytest.mark.parametrize("name", LISTS)
def test_a_list(name):
    model = parse(LISTS[name])
    program = compiled(model)
    for rows in (4, 5):
        assert_same(program({"x": (x := floats(rows, 3))}), run_ort(model, x=x))
    check_model(model, {"x": x}, dims={"N": 5})


@pytest.mark.parametrize("name", COUNTED)
def test_a_count_that_is_known_only_at_run_time(name):
    model = parse("(float[2] x, int64 n) => (float[A] y) " + COUNTED[name])
    program = compiled(model)
    for n in (1, 2, 4):
        feeds = {"x": floats(2), "n": np.array(n)}
        assert_same(program(feeds), run_ort(model, **feeds))


def test_an_optional_that_stays_empty_stops_the_run():
    model = parse("(float[2] x, int64 n) => (float[A] y) " + COUNTED["optional"])
    with pytest.raises(ProgramError, match="the optional is empty"):
        compiled(model)({"x": floats(2), "n": np.array(0)})


def test_an_optional_of_a_dynamic_shape():
    model = parse(
        "(float[N] x, int64 n) => (float[N] y) " + COUNTED["optional"].replace("[2]", "[N]")
    )
    feeds = {"x": floats(3), "n": np.array(3)}
    assert_same(compiled(model)(feeds), run_ort(model, **feeds))


def test_a_sequence_as_an_output_is_refused():
    with pytest.raises(onnx_norm.RefusedError, match="output 's' is a sequence"):
        onnx_norm.lower(parse("(float[2] x) => (seq(float[2]) s) { s = SequenceConstruct(x) }"))
