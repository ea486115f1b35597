import numpy as np
import onnx
import pytest

import onnx_norm
from tests.support import assert_same, codes, normalized, op_types, parse, run_ort

X = np.int64([10, 20, 30])


def cumulative(source, inputs="", stored="", attributes=""):
    return parse(
        f"""(int64[3] x {inputs}) => (int64[3] y) <int64 axis = {{0}} {stored}> {{
            {source}
            sums = CumSum{attributes}(c, axis)
            y = Add(x, sums)
        }}"""
    )


@pytest.mark.parametrize("attributes", ["", "<exclusive = 1>", "<reverse = 1, exclusive = 1>"])
@pytest.mark.parametrize(
    "source",
    [
        "c = Constant<value = int64[3] {9007199254740993, -2, 5}>()",
        "m = Constant<value = bool[3] {1, 0, 1}>() c = Cast<to = 7>(m)",
        "t = Abs(x) s = Shape(t) c = ConstantOfShape<value = int64[1] {1}>(s)",
    ],
)
def test_a_constant_sum_is_folded(source, attributes):
    model = cumulative(source, attributes=attributes)
    result = normalized(model).model
    assert op_types(result) == ["Add"]
    assert_same(run_ort(result, x=X), run_ort(model, x=X))


@pytest.mark.parametrize(
    "model",
    [
        cumulative("", ", int64[3] c", ", int64[3] c = {1, 2, 3}"),
        cumulative("r = RandomUniform<shape = [3], high = 9.0>() c = Cast<to = 7>(r)"),
        cumulative(
            """c = If(t) <then_branch = a () => (int64[3] p) { p = Identity(x) },
                          else_branch = b () => (int64[3] q) { q = Identity(k) }>""",
            stored=", bool t = {1}, int64[3] k = {1, 2, 3}",
        ),
        cumulative(
            "d = DequantizeLinear(q, scale) c = Cast<to = 7>(d)",
            stored=", int8[3] q = {1, 2, 3}, float scale = {2}",
        ),
        parse(
            """(int64 n) => (int64[2] y) <int64 axis = {0}, int64[2] first = {1, 2}> {
                y = Loop(n, "", first) <body = b (int64 i, bool c, int64[2] v) => (bool d, int64[2] w) {
                    d = Identity(c)
                    w = CumSum(v, axis)
                }>
            }"""
        ),
        parse(
            """(float[N] x) => (int64[M] y) <int64 axis = {0}, float[3] t> {
                t = Abs(x)
                s = Shape(t)
                c = ConstantOfShape<value = int64[1] {1}>(s)
                y = CumSum(c, axis)
            }"""
        ),
    ],
    ids=["default", "random", "if", "dequantized", "carried", "stale shape"],
)
def test_what_is_never_constant(model):
    assert normalized(model).report.changes == []


def test_folding_has_a_cap():
    model = parse(
        """() => (int64[N] y) <int64 axis = {0}, int64[1] size = {100000000000}> {
            c = ConstantOfShape<value = int64[1] {1}>(size)
            y = CumSum(c, axis)
        }"""
    )
    report = normalized(model).report
    assert (report.changes, codes(report.warnings)) == ([], ["constant-cumsum"])


def test_a_cast_weight_stays_compressed():
    model = parse(
        "() => (int64[N] y) <int64 axis = {0}> { c = Cast<to = 7>(w) y = CumSum(c, axis) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(100_000, np.int8), "w"))
    assert op_types(normalized(model).model) == ["Cast", "CumSum"]


def test_a_folded_output_keeps_its_name():
    model = parse(
        "() => (int32[2] y) <int64 a = {0}, int32[2] c = {2147483647, 1}> { y = CumSum(c, a) }"
    )
    assert_same(run_ort(normalized(model).model), [np.int32([2147483647, -2147483648])])


@pytest.mark.parametrize(
    "source",
    [
        "c = Slice(k, start, end, zero, back)",
        "s = Add(big, one) d = Sub(s, big) c = Cast<to = 7>(d)",
        "c = Pow(k, k)",
    ],
)
def test_folding_agrees_with_onnx_runtime_where_the_evaluator_may_not(source):
    stored = """, int64[3] k = {1, 2, 3}, int64[1] start = {-10}, int64[1] end = {-20},
        int64[1] zero = {0}, int64[1] back = {-1}, float16[1] big = {26624}, float16[1] one = {15360}"""
    model = cumulative(source, stored=stored)
    assert_same(run_ort(normalized(model).model, x=X), run_ort(model, x=X))


def test_folding_has_a_budget_for_the_whole_model(monkeypatch):
    monkeypatch.setattr("onnx_norm.analysis.facts.MAX_FOLDED_IN_ALL", 2500)
    sums = (
        f"c{i} = ConstantOfShape<value = int64[1] {{{i}}}>(s) u{i} = CumSum(c{i}, axis)"
        for i in (1, 2)
    )
    model = parse(f"""(int64[1] x) => (int64[1000] y) <int64 axis = {{0}}, int64[1] s = {{1000}}>
        {{ {" ".join(sums)} t = Add(u1, x) y = Add(t, u2) }}""")
    result = onnx_norm.normalize(model)
    assert op_types(result.model).count("CumSum") == 1
    assert codes(result.report.warnings) == ["constant-cumsum"]
    assert_same(run_ort(result.model, x=X[:1]), [np.arange(1, 1001) * 3 + 10])
