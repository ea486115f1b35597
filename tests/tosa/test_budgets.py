"""Past a budget the op or the loop is kept, and the results stay. Most tests shrink the budget."""

import numpy as np
import pytest

import onnx_norm
from lowering.core import limits
from tests.lower.support import Stored
from tests.support import floats, parse, values
from tests.tosa.support import check, check_model, ops, refusals

# Each computes `c` from r = 0, 1, ... 599, with the op that is left if nothing may be folded.
CONSTANTS = {
    "sub": "c = Sub(n, r)",
    "reciprocal": "f = Cast<to=1>(r) g = Exp(half) h = Add(f, g) c = Div(half, h)",
    "reduce_sum": "e = Expand(r, rows) c = ReduceSum(e)",
    "concat": "c = Concat<axis=0>(r, r)",
    "tile": "c = Tile(r, two)",
    "pad": "c = Pad(r, ends)",
    "gather": "i = Mod(r, seven) c = Gather(r, i)",
    "select": "b = Less(r, seven) c = Where(b, n, r)",
    "add": "c = CumSum(r, zero)",
}


@pytest.mark.parametrize("budget", [0, 600])
@pytest.mark.parametrize("op", CONSTANTS)
def test_what_is_not_folded_is_computed(op, budget, monkeypatch):
    # The normalizer would fold a CumSum of integers.
    body = CONSTANTS[op].replace("c = CumSum(r", "f = Cast<to=1>(r) c = CumSum(f")
    model = parse(f"""(float[1,1] x) => (float[?,?] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 seven = {{7}}, int64 n = {{600}},
         int64[1] two = {{2}}, int64[2] ends = {{2, 3}},
         int64[2] rows = {{2, 600}}, float half = {{0.5}}>
        {{ r = Range(zero, n, one) {body} real = Cast<to=1>(c) y = Sub(real, x) }}""")
    feeds = {"x": floats(1, 1)}
    folded = ops(check_model(model, feeds))
    monkeypatch.setattr(limits, "MAX_FOLDED_ELEMENTS", budget)
    assert ops(check_model(model, feeds)).count(op) > folded.count(op)


def test_weights_add_to_the_budget(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDED_ELEMENTS", 0)
    monkeypatch.setattr(limits, "MAX_STORED_ELEMENTS", 0)
    lowered = check("MatMulInteger", values(np.int8, 2, 40), Stored(values(np.int8, 40, 30)))
    assert "cast" not in ops(lowered)


def test_too_many_computed_constants_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STORED_ELEMENTS", 1000)
    model = parse("""(float[600] x) => (float[600] y) <float a = {0}, float b = {600}, float d = {1}>
        { r = Range(a, b, d) s = Neg(r) t = Mul(x, r) y = Add(t, s) }""")
    assert "over the limit of 1,000 elements" in refusals(model, "cannot-lower")[0].reason


def test_a_range_too_large_for_tosa_is_refused():
    model = parse("""(float[1] x) => (float[1] y) <int64 a = {0}, int64 b = {1073741824}, int64 d = {1}>
        { r = Range(a, b, d) f = Cast<to=1>(r) m = Mul(f, x) y = ReduceMax(m) }""")
    assert "'r' needs a tensor of 2 GiB or more" in refusals(model, "cannot-lower")[0].reason


def nested_loops(depth, turns):
    body = "o0 = Add(v1, x)"
    for d in range(1, depth + 1):
        body = f"""o{d} = Loop(n, "", {"x" if d == depth else f"v{d + 1}"}) <body =
            b{d}(int64 i{d}, bool c{d}, float[2] v{d}) => (bool k{d}, float[2] o{d - 1})
            {{ k{d} = Identity(c{d}) {body} }}>"""
    return parse(f"(float[2] x) => (float[2] o{depth}) <int64 n = {{{turns}}}> {{ {body} }}")


def test_only_the_innermost_of_long_loops_is_unrolled():
    found = ops(onnx_norm.lower(nested_loops(3, 1000), "tosa"))
    assert (found.count("while_loop"), found.count("add")) == (2, 1002)


@pytest.mark.parametrize(("steps", "loops"), [(0, 3), (300, 1), (10_000, 0)])
def test_loops_past_the_budget_are_kept(steps, loops, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNROLLED_STEPS", steps)
    model, x = nested_loops(3, 4), np.array([1, -3], np.float32)
    assert ops(check_model(model, {"x": x}, [65 * x])).count("while_loop") == loops
    if loops:
        assert (
            "unrolled, it is over"
            in refusals(model, "cannot-lower", forbid=["controlflow"])[0].reason
        )


@pytest.mark.parametrize("steps", [0, 30])
def test_operators_that_unroll_are_right_past_the_budget(steps, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNROLLED_STEPS", steps)
    rnn = check("GRU", floats(5, 2, 3), floats(1, 6, 3), floats(1, 6, 2), hidden_size=2, results=2)
    product = check("MatMul", abs(floats(2, 9000)), Stored(abs(floats(9000, 3))))
    assert "while_loop" in ops(rnn) and "while_loop" in ops(product)
    assert "conv2d" not in ops(check("Conv", floats(1, 16, 4), floats(8, 2, 3), group=8))
    check("TopK", floats(2, 13), Stored(np.array([5])), results=2)


def test_branches_inside_branches_run():
    model = parse("""(float[2] x, bool c, bool d) => (float[2] y) { y = If(c) <
        then_branch = a() => (float[2] p) { p = If(d) <
            then_branch = b() => (float[2] q) { q = Neg(x) },
            else_branch = e() => (float[2] r) { r = Exp(x) }> },
        else_branch = f() => (float[2] s) { s = Add(x, x) }> }""")
    for c, d in ((True, True), (True, False), (False, True)):
        check_model(model, {"x": floats(2), "c": np.array(c), "d": np.array(d)})
