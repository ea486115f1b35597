"""What stays in float32, on values that overflow, underflow or stall in float16.

ONNX Runtime keeps float16 intermediates in float, so the evaluator runs these.
"""

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.floats.support import computed_in, to_half, types
from tests.support import assert_same, floats, parse, refusals, run_ort, run_reference

WEIGHT = "float[2, 2] w = {1, 0.5, -0.25, 1}"


def checked(model, feeds, **options):
    result = to_half(model, **options)
    expected = run_ort(model, **feeds)
    assert_same(run_reference(result.model, **feeds), expected, 2e-2)
    assert_same(run_ort(result.model, **feeds), expected, 2e-2)
    return result


def why(result):
    return " ".join(warning.reason for warning in result.report.warnings)


def test_it_needs_consent():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert "--allow precision" in refusals(model, "floats", floats="float16")[0].remedy


@pytest.mark.parametrize("square", ["Pow(h, two)", "Mul(h, h)"])
def test_the_statistics_of_a_norm(square):
    model = parse(
        f"""(float[3, 2] x) => (float[3, 2] y) <{WEIGHT}, float two = {{2}}, float eps = {{1e-12}}, int64[1] a = {{1}}> {{
        h = MatMul(x, w) s = {square} m = ReduceMean(s, a) e = Add(m, eps) r = Sqrt(e) n = Div(h, r) y = MatMul(n, w) }}"""
    )
    result = checked(model, {"x": np.float32([[3000, -900], [0, 0], [1e-3, 2e-3]])})
    assert computed_in(result.model, "MatMul") == ["float16"] * 2
    assert "it is a power" in why(result)


def test_a_long_sum():
    model = parse(
        "(float[N] x) => (float[1] y) <float k = {1000}> { s = ReduceSum(x) y = Div(s, k) }"
    )
    assert "long sum" in why(checked(model, {"x": np.full(5000, 30, np.float32)}))


def test_what_a_loop_carries():
    model = parse(
        f"""(float[1, 2] x, int64 n) => (float[1, 2] y) <{WEIGHT}, bool yes = {{1}}> {{ y = Loop(n, yes, x) <body = b (int64 i, bool c, float[1, 2] s) => (bool d, float[1, 2] t) {{
        d = Identity(c) step = MatMul(x, w) t = Add(s, step) }}> }}"""
    )
    result = checked(model, {"x": np.float32([[1, 0]]), "n": np.array(2300)})
    assert computed_in(result.model, "MatMul", "Add") == ["float16", "float"]


def test_angles_from_positions():
    model = parse(
        """(int64[N, 1] p) => (float[N, 2] y) <float[1, 2] rates = {1.0001, 0.3337}> {
        f = Cast<to = 1>(p) angles = MatMul(f, rates) y = Sin(angles) }"""
    )
    checked(model, {"p": np.int64([[4099], [70001]])})


def test_the_scales_of_a_resize():
    model = parse(
        """(float[1, 1, 3] x, float[3] s) => (float[1, 1, N] y) <float[3] k = {1, 1, 1000.4}> {
        scales = Mul(s, k) y = Resize(x, "", scales) }"""
    )
    result = checked(model, {"x": floats(1, 1, 3), "s": np.ones(3, np.float32)})
    assert computed_in(result.model, "Mul", "Resize") == ["float", "float16"]


@pytest.mark.parametrize("lowest", ["-3.4e38", "-1e9", "-65504"])
def test_the_sums_of_masks_stay_finite(lowest):
    model = parse(
        f"""(float[2, 3] x, bool[2, 3] a, int64[2, 3] b) => (float[2, 3] y)
        <float zero = {{0}}, float one = {{1}}, float low = {{{lowest}}}> {{
        first = Where(a, zero, low) f = Cast<to = 1>(b) hidden = Sub(one, f) second = Mul(hidden, low)
        both = Add(first, second) t = Tanh(x) scores = Add(t, both) y = Softmax(scores) }}"""
    )
    result = to_half(model).model
    kept = np.array([[1, 0, 1], [0, 0, 0]])
    feeds = {"x": floats(2, 3), "a": kept.astype(bool), "b": kept}
    [y] = run_reference(result, **feeds)
    assert np.isfinite(y).all() and computed_in(result, "Softmax") == ["float16"]
    assert_same([y[0]], [run_ort(model, **feeds)[0][0]], 2e-2)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Where(c, x, big)",
        "s = Mul(x, big) y = Softmax(s)",
        "m = Where(c, x, big) s = Mul(m, m) y = Softmax(s)",
        "m = Where(c, x, big) hit = Equal(m, same) s = Where(hit, x, m) p = Softmax(s) q = Div(same, same) y = Mul(p, q)",
    ],
)
def test_a_large_constant_whose_value_matters_is_no_mask(nodes):
    model = parse(
        f"(float[3] x, bool[3] c) => (float[3] y) <float big = {{-1e5}}, float same = {{-1e5}}> {{ {nodes} }}"
    )
    checked(model, {"x": np.float32([1e-5, 2e-5, 0]), "c": np.array([True, False, True])})


def test_a_mask_that_is_an_input():
    model = parse(
        "(float[2] x, float[2] m) => (float[2] y) { t = Tanh(x) s = Add(t, m) y = Softmax(s) }"
    )
    checked(model, {"x": np.float32([0, 0]), "m": np.float32([-3e38, -3e38])})


_LOWEST = np.finfo(np.float32).min
_FORETOLD = {
    "bound_below_one": ("p = Clip(x, small, nearly) q = Sub(one, p) y = Log(q)", [0.5, 1]),
    "bound_of_atanh": ("p = Min(x, nearly) y = Atanh(p)", [0.5, 1]),
    "small_variance": ("s = Sqrt(variance) y = Div(x, s)", [0, 1]),
    "small_divisor": ("q = Div(x, variance) a = Abs(q) y = Sqrt(a)", [1, 1]),
    "negative_power": ("p = Softmax(x) m = Neg(one) y = Pow(p, m)", [-18, 0]),
    "log_of_softmax": ("p = Softmax(x) y = Log(p)", [0, -18]),
    "mask_then_scale": ("c = Less(x, one) m = Where(c, x, low) s = Mul(m, small) y = Softmax(s)", [0, 2]),
    "mask_then_divisor": ("c = Less(x, one) m = Where(c, x, low) s = Div(m, k) t = Div(s, k) y = Softmax(t)", [0, 2]),
    "mask_input_then_divisor": ("m = Add(x, one) s = Div(m, k) y = Softmax(s)", [_LOWEST] * 2),
    "mask_input_then_factor": ("n = Size(x) f = Cast<to = 1>(n) t = Tanh(f) s = Mul(x, t) y = Softmax(s)", [_LOWEST] * 2),
    "two_factors": ("a = Mul(x, k) b = Mul(a, k) c = Relu(b) y = Sqrt(c)", [1, 2]),
    "two_small_factors": ("a = Mul(x, small) b = Mul(a, small) c = Div(b, small) y = Div(c, small)", [1, 2]),
    "large_alpha": ("r = Unsqueeze(x, axis) p = Gemm<alpha = 1e6>(r, w) q = Squeeze(p) y = Abs(q)", [1, 2]),
    "two_large_terms": ("b = Add(x, wide) c = Add(b, wide) y = Sub(c, wide)", [1, 2]),
    "two_large_weights": ("a = MatMul(x, heavy) b = MatMul(a, heavy) y = Sqrt(b)", [1, 2]),
    "large_slope": ("p = LeakyRelu<alpha = 1e6>(x) y = Abs(p)", [-1, 2]),
    "in_a_sequence": ("s = SequenceConstruct(x, low) n = Constant<value_int = 1>() c = SequenceAt(s, n) y = Add(x, c)", [1, 2]),
    "large_fill": ("s = Shape(x) c = ConstantOfShape<value = float[1] {1e9}>(s) y = Min(x, c)", [1, 2]),
}  # fmt: skip


@pytest.mark.parametrize("name", _FORETOLD)
def test_what_the_constants_foretell(name):
    nodes, x = _FORETOLD[name]
    model = parse(
        f"""(float[2] x) => (float[2] y) <{WEIGHT}, float one = {{1}}, float small = {{1e-4}}, float nearly = {{0.9999}},
        float wide = {{6e4}}, float[2, 2] heavy = {{300, 0, 0, 300}},
        float k = {{300}}, float low = {{-1e9}}, float[2] variance = {{1e-9, 1}}, int64[1] axis = {{0}}> {{ {nodes} }}"""
    )
    checked(model, {"x": np.float32(x)})


def test_a_weight_that_would_overflow():
    model = parse(
        f"""(float[1, 2] x) => (float[1, 2] y, float[1, 2] z) <{WEIGHT}, float[2, 2] big = {{1e6, 1, 2, 3}}> {{
        h = MatMul(x, w) y = MatMul(h, big) z = Tanh(h) }}"""
    )
    result = checked(model, {"x": floats(1, 2)})
    assert computed_in(result.model, "MatMul") == ["float16", "float"]
    followed = to_half(model, interface=["floats"])
    assert [types(followed.model)[name] for name in "xyz"] == ["float16", "float", "float16"]
    assert "output 'y' stays float32" in why(followed)


_GROWING = "h = MatMul(x, big) r = Relu(h) s = MatMul(r, small) {} = MatMul(s, w)"


@pytest.mark.parametrize(
    "nodes",
    [
        _GROWING.format("y"),
        f"y = If(c) <then_branch = a () => (float[1, 2] t) {{ {_GROWING.format('t')} }}, else_branch = b () => (float[1, 2] e) {{ e = Neg(x) }}>",
        f"y = Loop(n, c, x) <body = a (int64 i, bool go, float[1, 2] u) => (bool on, float[1, 2] t) {{ on = Identity(go) {_GROWING.format('t')} }}>",
        "y = local.Grow(x, big, small, w)",
    ],
    ids=["main", "branch", "loop", "function"],
)
def test_given_inputs_show_what_overflows(nodes):
    function = f'<domain: "local", opset_import: ["" : 20]> Grow(x, big, small, w) => (y) {{ {_GROWING.format("y")} }}'
    model = parse(
        f"""(float[1, 2] x, bool c) => (float[1, 2] y)
        <{WEIGHT}, float[2, 2] big = {{900, 0, 0, 900}}, float[2, 2] small = {{0.001, 0, 0, 0.001}}, int64 n = {{2}}> {{ {nodes} }}""",
        functions=function if "local" in nodes else "",
    )
    feeds = {"x": np.float32([[300, 1]]), "c": np.array(True)}
    assert not np.isfinite(run_reference(to_half(model).model, **feeds)[0]).all()
    result = checked(model, feeds, inputs=[{**feeds, "x": floats(1, 2)}, feeds])
    assert computed_in(result.model, "MatMul") == ["float", "float", "float16"]
    assert "on the given inputs" in why(result)


@pytest.mark.parametrize(
    ("name", "expected"), [("MatMul", ["float"] * 2), ("second", ["float16", "float"])]
)
def test_the_user_keeps_an_operator_or_a_node(name, expected):
    model = parse(
        f'(float[1, 2] x) => (float[1, 2] y) <{WEIGHT}> {{ h = MatMul(x, w) ["second"] y = MatMul(h, w) }}'
    )
    result = checked(model, {"x": floats(1, 2)}, keep_float32=[name])
    assert computed_in(result.model, "MatMul") == expected
    assert [tensor.name for tensor in result.model.graph.initializer] == ["w"]


def test_what_the_model_widens_on_purpose():
    model = parse(
        """(float16[2] x) => (float16[2] y) <float k = {1000}> {
        wide = Cast<to = 1>(x) up = Mul(wide, k) down = Div(up, k) y = Cast<to = 10>(down) }"""
    )
    result = checked(model, {"x": np.float16([300, 1])})
    assert not result.report.changes and "on purpose" in why(result)


def test_what_the_target_lacks_in_float16(tmp_path):
    (target := tmp_path / "dsp.toml").write_text(
        'version = 2\n[operators]\nTanh = [{ T = ["float"] }]'
    )
    model = parse("(float[2] x) => (float[2] y) { h = Neg(x) y = Tanh(h) }")
    assert "dsp lacks it" in why(checked(model, {"x": floats(2)}, target=target))


def test_an_unknown_operator_keeps_its_types():
    model = parse(
        "(float[2] x) => (float[2] y) <float[2] u> { h = Neg(x) u = custom.Op(h) y = Abs(u) }"
    )
    model.opset_import.add(domain="custom", version=1)
    result = to_half(model).model
    [custom] = (node for node in result.graph.node if node.domain)
    assert {types(result)[name] for name in (*custom.input, *custom.output)} == {"float"}


def test_the_weights_of_an_old_model_are_inputs_only_in_name():
    model = parse(
        f"(float[1, 2] x, {WEIGHT}) => (float[1, 2] y) {{ y = MatMul(x, w) }}", 8, ir_version=3
    )
    result = onnx_norm.normalize(model, floats="float16", allow=["precision"]).model
    assert result.graph.initializer[0].data_type == onnx.TensorProto.FLOAT16
    assert_same(run_ort(result, x=floats(1, 2)), run_ort(model, x=floats(1, 2)), 2e-3)
