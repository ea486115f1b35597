"""Widening to float32, narrowing double to it, and the weights on their way."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnx_norm
from onnx_norm.files import converted, weights
from tests.floats.support import run_converted, types
from tests.support import (
    assert_same,
    floats,
    normalized,
    op_types,
    parse,
    refusals,
    run_ort,
    run_reference,
)

GRAPH = """({t}[2] x, bool c) => ({t}[2] y) <int64 n = {{3}}, int64[1] size = {{2}}> {{
    one = Cast<to = {code}>(n) wide = Cast<to = 1>(x) back = Cast<to = {code}>(wide)
    empty = SequenceEmpty<dtype = {code}>() list = SequenceInsert(empty, back) all = ConcatFromSequence<axis = 0>(list)
    chosen = If(c) <then_branch = a () => ({t}[2] p) {{ p = local.Twice(all) }}, else_branch = b () => ({t}[2] q) {{ q = Neg(all) }}>
    y = Loop(n, "", chosen) <body = l (int64 i, bool go, {t}[2] s) => (bool on, {t}[2] u) {{ on = Identity(go) u = Add(s, one) }}> }}"""
TWICE = '<domain: "local", opset_import: ["" : 20]> Twice(v) => (w) { w = Add(v, v) }'


@pytest.mark.parametrize(("name", "code"), [("float16", 10), ("bfloat16", 16), ("double", 11)])
def test_no_other_float_is_left_anywhere(name, code):
    graph = GRAPH.format(t=name, code=code)
    if name == "bfloat16":  # Sequences do not take it.
        graph = re.sub("empty = .*", "all = Identity(back)", graph)
    model = parse(graph, functions=TWICE)
    allow = ["precision"] if name == "double" else []
    result = normalized(model, floats="float32", interface=["floats"], allow=allow).model
    assert set(types(result).values()) == {"float", "bool", "int64"}
    assert op_types(result).count("Cast") == 1
    x = np.float32([0.3, -70000])
    assert_same(run_ort(result, x=x, c=np.array(True)), [2 * x + 9])


def test_without_the_flag_the_interface_stays():
    model = parse("(float16[2] x) => (float16[2] y) { s = Mul(x, x) y = Div(s, x) }")
    result = normalized(model, floats="float32").model
    assert op_types(result) == ["Cast", "Mul", "Div", "Cast"]
    assert_same(run_ort(result, x=np.float16([300, 1])), [np.float16([300, 1])])


@pytest.mark.parametrize(
    ("dtype", "nodes"),
    [
        ("int64", "m = Min(x, k) h = Cast<to = 10>(m) y = Cast<to = 7>(h)"),
        ("bool", "h = Cast<to = 10>(x) y = IsInf(h)"),
        ("float", "h = Cast<to = 10>(x) t = Transpose(h) y = Cast<to = 1>(t)"),
        ("float", "z = Constant<value = float16 {0}>() h = CastLike(x, z) y = CastLike(h, x)"),
        ("float", "h = Cast<to = 16>(x) y = Cast<to = 1>(h)"),
        ("float", "n = Cast<to = 6>(x) h = Cast<to = 10>(n) y = Cast<to = 1>(h)"),
        ("float16", "h = Cast<to = 10>(x) d = Add(h, h) y = Floor(d)"),
    ],
)
def test_a_rounding_that_shows_is_kept(dtype, nodes):
    model = parse(f"(float[3] x) => ({dtype}[3] y) <float k = {{4096}}> {{ {nodes} }}")
    result, x = normalized(model, floats="float32"), np.float32([1.9999, 2049, 70000])
    assert_same(run_reference(result.model, x=x), run_reference(model, x=x), 0)
    assert "rounds on purpose" in result.report.warnings[0].reason


def test_a_cast_into_a_16_bit_region_goes():
    model = parse(
        """(float[2, 2] x) => (int64[1, 2] y) { h = Cast<to = 10>(x) p = MatMul(h, h) y = ArgMax(p) }"""
    )
    assert op_types(normalized(model, floats="float32").model) == ["MatMul", "ArgMax"]


def test_double_needs_consent_and_must_fit():
    graph = "(double[2] x) => (double[2] y) <double k = {{{}}}> {{ y = Min(x, k) }}"
    assert (
        "--allow precision"
        in refusals(parse(graph.format(2)), "floats", floats="float32")[0].remedy
    )
    options = {"floats": "float32", "allow": ["precision"]}
    assert "too large" in refusals(parse(graph.format(1e300)), "floats", **options)[0].reason
    unbounded = normalized(parse(graph.format(np.finfo(float).max)), **options).model
    assert_same(run_ort(unbounded, x=np.float64([3, 2**100])), [np.float64([3, 2**100])])


@pytest.fixture
def external(tmp_path, monkeypatch):
    """A model whose weight is in a file, and is read in several pieces."""
    monkeypatch.setattr(weights, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(converted, "CHUNK_BYTES", 4096)
    model, w = parse("(float[1, 50] x) => (float[1, 70] y) { y = MatMul(x, w) }"), floats(50, 70)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    return tmp_path / "in.onnx", w


@pytest.mark.parametrize("way", ["ours", "onnx_ir"])
def test_weights_in_a_file_are_converted_and_not_shared(way, external):
    path, w = external
    before = path.with_name("in.data").read_bytes()
    result = onnx_norm.normalize(path, floats="float16", allow=["precision"])
    if way == "ours":
        result.save(path.with_name("out.onnx"))
        assert path.with_name("out.onnx.data").stat().st_size == w.nbytes / 2
    else:
        ir.save(result.model, path.with_name("out.onnx"))
    saved = onnx.load(path.with_name("out.onnx"))
    assert_same([onnx.numpy_helper.to_array(saved.graph.initializer[0])], [w.astype(np.float16)], 0)
    assert_same(run_converted(saved, {"x": floats(1, 50)}), [floats(1, 50) @ w], 2e-2)
    assert path.with_name("in.data").read_bytes() == before
