"""Rewrites inside subgraphs and local functions."""

import numpy as np
import onnx
import pytest

from tests.support import assert_same, floats, normalized, op_types, parse, run_jit, run_ort

SQUARE = """
<domain: "local", opset_import: ["" : 20]>
raise <n: int = 2> (v) => (w) {
    e = Constant<value_int: int = @n>()
    w = Pow(v, e)
}
<domain: "local", opset_import: ["local" : 1]>
outer (v) => (w) { w = local.raise<n = 3>(v) }
"""


def test_a_nested_node_is_rewritten_and_named_by_its_path():
    model = parse(
        """(int64 n, bool c, float[2] x) => (float[2] y) <int64 two = {2}> {
            [repeat] y = Loop(n, "", x) <body = b (int64 i, bool g, float[2] v) => (bool h, float[2] w) {
                h = Identity(g)
                [choose] w = If(c) <
                    then_branch = t () => (float[2] p) { [square] p = Pow(v, two) },
                    else_branch = e () => (float[2] q) { [grow] q = Pow(v, i) }>
            }>
        }"""
    )
    result = normalized(model)
    assert [change.node for change in result.report.changes] == [
        "repeat > body > choose > then_branch > square",
        "repeat > body > choose > else_branch > grow",
    ]
    for c in (True, False):
        feeds = {"n": np.int64(3), "c": np.bool_(c), "x": np.float32([-1.5, 2])}
        assert_same(run_ort(result.model, **feeds), run_ort(model, **feeds))
        assert_same(run_jit(model, **feeds), run_ort(model, **feeds))


def test_a_cast_in_one_branch_does_not_serve_the_other():
    model = parse(
        """(bool c, int32[2] x) => (float[2] y, float[2] z) {
            y = If(c) <
                then_branch = t () => (float[2] p) { p = Cast<to = 1>(x) },
                else_branch = e () => (float[2] q) { r = Cast<to = 1>(x) q = Neg(r) }>
            z = Cast<to = 1>(x)
        }"""
    )
    assert normalized(model).report.changes == []


@pytest.mark.parametrize("ir_version", [8, 10])
def test_a_function_gets_a_body_for_each_way_it_is_called(ir_version):
    model = parse(
        """(float[3] x, double[3] d, int64[3] i) => (float[3] a, double[3] b, int64[3] c, float[3] e) {
            a = local.raise(x)
            b = local.raise(d)
            c = local.raise(i)
            e = local.outer(x)
        }""",
        functions=SQUARE,
        ir_version=ir_version,
    )
    result = normalized(model).model
    assert op_types(result) == ["raise_float", "raise_double", "raise", "outer"]
    feeds = {"x": floats(3), "d": floats(3).astype(float), "i": np.int64([-2, 0, 5])}
    expected = [feeds["x"] ** 2, feeds["d"] ** 2, feeds["i"] ** 2, feeds["x"] ** 3]
    assert_same(run_ort(result, **feeds), expected)
    assert_same(run_jit(model, **feeds), expected)


def test_a_function_that_needs_nothing_is_kept_as_it_is():
    model = parse("(int64[3] i) => (int64[3] y) { y = local.outer(i) }", functions=SQUARE)
    after, before = normalized(model).model.functions, model.functions
    assert [*map(onnx.printer.to_text, after)] == [*map(onnx.printer.to_text, before)]


def test_constants_reach_into_a_function():
    model = parse(
        "(float[2] x) => (float[2] y, float[2] z) <int64 a = {2}, int64 b = {3}> { y = local.p(x, a) z = local.p(x, b) }",
        functions='<domain: "local", opset_import: ["" : 20]> p (v, e) => (w) { w = Pow(v, e) }',
    )
    result = normalized(model).model
    assert [op_types(function) for function in result.functions] == [["Constant", "Pow"]] * 2
    assert_same(run_ort(result, x=floats(2)), [floats(2) ** 2, floats(2) ** 3])


def test_types_pass_through_sequences():
    model = parse(
        """(double[2] x, int64 e) => (float[2] y) <int64 i = {0}> {
            s = SequenceConstruct(x)
            t = SequenceMap(s) <body = b (double[2] a) => (float[2] r) { r = Cast<to = 1>(a) }>
            u = SequenceAt(t, i)
            y = Pow(u, e)
        }"""
    )
    assert [change.types for change in normalized(model).report.changes] == [("float", "int64")]
