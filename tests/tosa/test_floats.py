import numpy as np
import pytest

import onnx_norm
from tests.lower.support import Stored, ints, scalar
from tests.support import bfloat16, floats, parse
from tests.tosa.support import check, check_model, ops, refusals, results

SPECIAL = np.float32(
    [np.nan, np.inf, -np.inf, -0.0, 0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, -3, 2]
)
WIDE = np.float32([sign * 1.37 * 10.0**n for n in range(-30, 31, 3) for sign in (1, -1)])
X = np.concatenate(
    [SPECIAL, WIDE, floats(40), np.float32([0.49999997, 0.999999, 1.000001, 89, -89])]
)
FUNCTIONS = {
    "Acos": np.arccos, "Acosh": np.arccosh, "Asin": np.arcsin, "Asinh": np.arcsinh, "Atan": np.arctan,
    "Atanh": np.arctanh, "Cosh": np.cosh, "Expm1": np.expm1, "Log1p": np.log1p, "Reciprocal": np.reciprocal,
    "Round": np.rint, "Sign": np.sign, "Sinh": np.sinh, "Sqrt": np.sqrt,
}  # fmt: skip


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_function_that_tosa_lacks_is_right_to_a_few_units(op):
    expected = FUNCTIONS[op](X.astype(float)).astype(np.float32)
    lowered = check(op, X, opset=29, expected=[expected])
    for [actual] in results(
        lowered, {"x0": X}
    ):  # With no absolute term, which hides small results.
        np.testing.assert_allclose(actual, expected, 2e-6)


def test_pow_of_every_kind_of_base_and_exponent():
    x, y = SPECIAL[:, None], SPECIAL[None, :]
    check("Pow", x, y, expected=[np.power(x, y)])


@pytest.mark.parametrize("base", [np.float16, np.float32])
@pytest.mark.parametrize("exponent", [np.int8, np.int32, np.int64, np.uint32])
def test_an_integer_exponent_needs_no_double(base, exponent):
    x = np.array([-1, -2, -0.0, 0, 0.5, 1, 3, -np.inf], base)[:, None]
    most = min(np.iinfo(exponent).max, 2**31 - 1)
    y = np.array([0, 1, 2, 3, most, most - 1, -3 * (exponent != np.uint32)], exponent)
    check("Pow", x, y, expected=[np.power(x.astype(float), y.astype(float)).astype(base)])


@pytest.mark.parametrize("opset", [15, 18])
def test_the_portable_form_of_a_mixed_pow_needs_no_flag(opset):
    model = parse("(float[3] x, int64[3] n) => (float[3] y) { y = Pow(x, n) }")
    model.opset_import[0].version = opset
    feeds = {"x": np.float32([-1, -2, 10]), "n": np.int64([2**24 + 1, -3, 2])}
    check_model(onnx_norm.normalize(model).model, feeds, [np.float32([-1, -0.125, 100])], 0)


def test_a_whole_quotient_or_root_is_not_floored_to_the_one_below():
    model = parse(
        """(float[60, 60] a, float[60] b) => (float[60, 60] y, int32[60, 60] z, float[60, 60] r) {
        q = Div(a, b)
        t = Transpose(q)
        y = Floor(t)
        z = Cast<to = 6>(q)
        s = Sqrt(a)
        r = Ceil(s) }"""
    )
    b = np.arange(1, 61, dtype=np.float32)
    check_model(model, {"a": np.outer(b, b), "b": b}, tolerance=0)


def test_a_quotient_that_nothing_rounds_is_not_corrected():
    a, b = np.float32([1e38, 3e-39, 5, -1e-40]), np.float32([-3e38, 1e-39, 7, 1e-44])
    assert {"add", "sub"}.isdisjoint(ops(check("Div", a, b)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_mod_is_exact_for_any_quotient(dtype):
    a, b = (each.astype(dtype) for each in (X[:, None], np.concatenate([SPECIAL, WIDE[::5]])))
    check("Mod", a, b, fmod=1, expected=[np.fmod(a, b)], tolerance=0)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ArgMax", "ArgMin"])
def test_extremes_with_infinities_nan_and_ties(op):
    most = np.finfo(np.float32).max
    x = np.float32([[-np.inf] * 3, [np.inf] * 3, [1, np.nan, 2], [3, 1, 3], [1, 3, 1]])
    x = np.concatenate([x, np.float32([[-np.inf, -most, -np.inf], [np.inf, most, np.inf]])])
    function = getattr(np, op.lower().removeprefix("reduce"))
    if op.startswith("Reduce"):
        check(op, x, ints(1), keepdims=0, expected=[function(x, 1)])
    else:
        check(op, x, axis=1, keepdims=0, expected=[function(x, 1)])
        check(
            op, x, axis=1, keepdims=0, select_last_index=1, expected=[2 - function(x[:, ::-1], 1)]
        )


def test_max_pool_keeps_minus_infinity_and_nan():
    x = np.float32([[[-np.inf, -np.inf, 1, np.nan, 2, 3]]])
    check(
        "MaxPool", x, kernel_shape=[2], strides=[2], expected=[np.float32([[[-np.inf, np.nan, 3]]])]
    )


@pytest.mark.parametrize("op", ["Relu", "IsNaN", "IsInf", "Sigmoid", "Softplus", "Abs", "Neg"])
def test_special_values(op):
    check(op, SPECIAL)


def test_clip():
    assert ops(check("Clip", SPECIAL, scalar(-1, np.float32), scalar(2, np.float32))) == ["clamp"]
    check("Clip", SPECIAL, scalar(2, np.float32), scalar(-1, np.float32))
    check("Clip", SPECIAL, np.float32(0), np.float32(1))


def test_bfloat16_is_an_extension_that_a_weight_does_not_need():
    x = floats(300).astype(bfloat16)
    lowered = check("Add", x, x, expected=[x + x])
    assert lowered.report.extensions == ["bf16"] and "extensions = [bf16]" in str(lowered)
    weight = np.resize(x, 40000)
    lowered = check(
        "Cast",
        Stored(weight),
        to=1,
        expected=[weight.astype(np.float32)],
        options={"forbid": ["bf16"]},
    )
    assert lowered.report.extensions == []
    [refusal] = refusals(
        parse("(bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"), "cannot-lower", forbid="bf16"
    )
    assert "'bf16', which is forbidden" in refusal.reason


def test_double_needs_consent_unless_it_is_constant():
    model = parse("(double[9] x) => (double[9] y) { s = Sqrt(x)\n y = Floor(s) }")
    assert "--allow precision" in refusals(model, "target-type")[0].remedy
    lowered = check_model(model, {"x": np.arange(9.0) ** 2}, allow={"precision"})
    assert {change.grade for change in lowered.report.changes} == {"lossy"}
    model = parse(
        """(float[2] x) => (float[2] y) <double[2] c = {0.1, 7.0}> {
        s = Sin(c)
        f = Cast<to = 1>(s)
        y = Add(x, f) }"""
    )
    check_model(model, {"x": floats(2)})
