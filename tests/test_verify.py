"""The verifier must fail when it should."""

import pytest

import onnx_norm
from tests.support import DATA, parse


def outcome(original, other, **options):
    return onnx_norm.verify(parse(original), onnx_norm.normalize(parse(other)), **options)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("(float[N] x) => (float[N] y) { y = Relu(x) }", "expected"),
        ("(float[N] x) => (double[N] y) { t = Abs(x) y = Cast<to = 11>(t) }", "expected float"),
        ("(float[N] x) => (float[N, 1] y) { t = Abs(x) y = Flatten(t) }", "expected float"),
        ("(float[N] x) => (float[N] y) { t = Sqrt(x) y = Mul(t, t) }", "nan"),
    ],
    ids=["value", "type", "shape", "nan"],
)
def test_a_difference_is_found(other, message):
    found = outcome("(float[N] x) => (float[N] y) { y = Abs(x) }", other)
    assert not found and "DIFFERENT" in str(found) and message in str(found)


def test_large_integers_are_compared_exactly():
    found = outcome(
        "(int64[1] x) => (int64[1] y) { y = Identity(x) }",
        "(int64[1] x) => (int64[1] y) { t = Cast<to = 11>(x) y = Cast<to = 7>(t) }",
        inputs={"x": [2**53 + 1]},
    )
    assert not found
    assert [difference.error for difference in found.differences.values()] == [1]


def test_an_invalid_original_is_no_baseline():
    model = parse("(bool[2] a) => (bool[2] y) { y = Mul(a, a) }")
    assert not onnx_norm.verify(model) and "no baseline" in str(onnx_norm.verify(model))
    assert onnx_norm.verify(model, inputs={"in:a": [True, False], "out:y": [True, False]})
    assert not onnx_norm.verify(model, inputs={"in:a": [True, False], "out:y": [True, True]})


def test_one_given_case_is_followed_by_a_different_one():
    folder = DATA / "models" / "llava"
    found = onnx_norm.verify(folder / "model.onnx", inputs=folder / "case_0.npz")
    assert found and found.runs == 2


def test_lowered_integer_powers_are_judged_by_numpy():
    model = parse("(int64[1] x, int64[1] e) => (int64[1] y) { y = Pow(x, e) }")
    found = onnx_norm.verify(model, onnx_norm.lower(model), inputs={"x": [3], "e": [39]})
    assert found and "reference evaluator" in str(found)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": [1]}, "no array for 'x'"),
        ({"x": [1, 2]}, "has shape"),
        ({"x": [1], "out:Y": [1]}, "no 'out:Y'"),
        ({"x": [0.5]}, "not int32"),
    ],
)
def test_inputs_that_do_not_fit(inputs, message):
    with pytest.raises(onnx_norm.InputError, match=message):
        onnx_norm.verify(parse("(int32[1] x) => (int32[1] y) { y = Neg(x) }"), inputs=inputs)


def test_small_outputs_and_unrelated_halves_do_not_loosen_the_check():
    header = "(float[1000] x, float16 u) => (float[1000] y) <float k = {1.01}>"
    assert not outcome(
        f"{header} {{ y = Softmax(x) }}", f"{header} {{ t = Softmax(x) y = Mul(t, k) }}"
    )


def test_inputs_that_cannot_be_varied_are_followed_by_generated_ones():
    header = "(int64[2] x) => (int64[2] y) <int64[2] k = {-1, -1}>"
    assert not outcome(
        f"{header} {{ y = Neg(x) }}", f"{header} {{ y = Identity(k) }}", inputs={"x": [1, 1]}
    )


def test_integer_powers_pass_on_generated_inputs():
    model = parse("(int32[40] x, int64[40] e) => (int32[40] y) { t = Mul(x, x) y = Pow(t, e) }")
    assert onnx_norm.verify(model, onnx_norm.lower(model))
