"""The verifier must fail when it should."""

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.verification import run
from tests.support import DATA, parse, quick_share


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
    found = onnx_norm.verify(model, inputs={"in:a": [True, False], "out:y": [True, True]})
    assert not found and "The mismatch is in or before Mul at y" in str(found)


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
        ({"x": [[1], [1, 2]]}, "'x' is no tensor"),
        ([np.int32([1])], "mappings of arrays"),
        ("missing.npz", "No such file"),
    ],
)
def test_inputs_that_do_not_fit(inputs, message):
    with pytest.raises(onnx_norm.InputError, match=message):
        onnx_norm.verify(parse("(int32[1] x) => (int32[1] y) { y = Neg(x) }"), inputs=inputs)


def test_a_damaged_archive(tmp_path):
    np.savez_compressed(path := tmp_path / "a.npz", x=np.arange(999.0))
    path.write_bytes(path.read_bytes()[:70] + b"\xff" * 20 + path.read_bytes()[90:])
    with pytest.raises(onnx_norm.InputError, match="cannot read"):
        onnx_norm.verify(parse("(double[N] x) => (double[N] y) { y = Neg(x) }"), inputs=path)


def test_the_evaluator_keeps_the_digits_of_a_double_erf():
    model = parse(
        """(double[9] x) => (double[9] a, double[9] b, double[9] c) {
        a = Erf(x) b = Gelu(x) c = Gelu<approximate = "tanh">(x) }"""
    )
    assert onnx_norm.verify(model, onnx_norm.lower(model))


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


CHAIN = "(float[4] x) => (float[4] y) { a = Neg(x)\n [middle] b = OP(a)\n c = Exp(b)\n y = Sin(c) }"


@pytest.mark.parametrize("to", [None, "linalg", "tosa"])
def test_the_first_node_that_differs_is_named_with_its_worst_element(to):
    original, other = (parse(CHAIN.replace("OP", op)) for op in ("Abs", "Relu"))
    result = onnx_norm.lower(other, to) if to else onnx_norm.normalize(other)
    found = onnx_norm.verify(original, result, inputs={"x": [-1, 0.5, 3, 1]})
    assert (found.fault.node, found.fault.op_type, found.fault.value) == ("middle", "Abs", "b")
    assert "Abs at middle: 'b' at [2]: 0.0, expected 3.0" in str(found)


def test_tolerances_have_flags(command, tmp_path):
    header = "(float[9] x) => (float[9] y) <float k = {1.01}>"
    original, other = f"{header} {{ y = Identity(x) }}", f"{header} {{ y = Mul(x, k) }}"
    assert not outcome(original, other) and not outcome(original, other, rtol=0.009, atol=0)
    assert outcome(original, other, rtol=0.011) and outcome(original, other, rtol=0, atol=0.1)
    onnx.save(parse("(float[99] x) => (float[99] y) { y = Atan(x) }"), path := tmp_path / "a.onnx")
    flags = [path, "--emit", "tosa", "--verify", "--seed", "3"]
    assert [command(*flags, *more)[0] for more in ([], ["--rtol", "0"], ["--rtol", "-1"])] == [
        0,
        1,
        2,
    ]


def test_edge_values_reach_a_changed_node():
    model = parse("(float[2] x, int64[2] e) => (float[2] y) { y = Pow(x, e) }")
    assert onnx_norm.verify(model) and onnx_norm.verify(model, onnx_norm.lower(model, "tosa"))
    found = onnx_norm.verify(model, onnx_norm.normalize(model, pow="cast-exponent"))
    assert not found and found.fault.op_type == "Pow"


def test_generated_inputs_keep_an_integer_power_defined():
    model = parse("(int32[50] x, float[50] e) => (int32[50] y) { y = Pow(x, e) }")
    assert onnx_norm.verify(model, onnx_norm.lower(model))


def test_onnxs_test_data_is_found_beside_the_model(command, tmp_path):
    onnx.save(parse("(int32[2] x) => (int32[2] y) { y = Neg(x) }"), path := tmp_path / "model.onnx")
    for number, answer in enumerate(([-1, -2], [-1, 2])):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        for name, numbers in (("input_0.pb", [1, 2]), ("output_0.pb", answer)):
            onnx.save_tensor(onnx.numpy_helper.from_array(np.int32(numbers)), folder / name)
    assert command(path, "--verify", "--inputs", tmp_path / "test_data_set_0")[0] == 0
    for flags in ([], ["--inputs", tmp_path]):
        status, _, errors = command(path, "--verify", *flags)
        assert status == 1 and "at [1]: -2, expected 2" in errors
    (tmp_path / "test_data_set_0" / "input_0.pb").write_text("not a tensor")
    status, _, errors = command(path, "--verify", "--inputs", tmp_path)
    assert status == 2 and "as a tensor" in errors


def test_given_inputs_must_keep_to_stated_ranges():
    model = parse("(int64[1] x) => (int64[1] y) { y = Neg(x) }")
    with pytest.raises(onnx_norm.InputError, match="leaves the range"):
        onnx_norm.verify(
            model, onnx_norm.normalize(model, "int32", ranges={"x": (0, 1)}), inputs={"x": [2]}
        )


def test_a_result_without_a_kernel_runs_in_the_evaluator_unless_it_is_for_ort():
    model = parse("(int16[3] x) => (int16[3] y) { y = Relu(x) }")
    found = onnx_norm.verify(model)
    assert found and found.engine == "ONNX's reference evaluator"
    (result := onnx_norm.normalize(model)).report.target = "ort"
    assert "does not run" in onnx_norm.verify(model, result).obstacle


def test_a_crash_in_compiled_code_is_reported():
    """TOSA does not check this index, and the answers stand in for a baseline that would."""
    model = parse(
        "(float[2, 4096] t, int32[1] i) => (float[1, 4096] y) { j = Mul(i, i)\n y = Gather(t, j) }"
    )
    case = {
        "t": np.zeros((2, 4096), np.float32),
        "i": [46000],
        "out:y": np.zeros((1, 4096), np.float32),
    }
    found = onnx_norm.verify(model, onnx_norm.lower(model, "tosa"), inputs=case)
    assert not found and "it crashed (Segmentation fault" in str(found)


@pytest.mark.parametrize("to", quick_share([None, "linalg"], 2))
def test_a_model_that_is_too_big_is_checked_node_by_node(to, monkeypatch):
    monkeypatch.setattr(run, "_memory", lambda: 1)
    model = parse(
        """(float[n, 4096] x, int64[4096] e) => (float[n, 4096] y) <int64 two = {2}, int64[1] last = {-1}> {
        s = Pow(x, two)
        m = ReduceMean(s, last)
        t = Pow(m, two)
        y = Pow(t, e) }"""
    )

    def verified(**options):
        result = (
            onnx_norm.lower(model, to, **options) if to else onnx_norm.normalize(model, **options)
        )
        return onnx_norm.verify(model, result)

    found = verified()
    assert (
        found
        and "Each of the 3 changed nodes was checked on its own, on small operands"
        in " ".join(str(found).split())
    )
    assert verified(pow="cast-exponent").fault.node == "y"


@pytest.mark.parametrize(
    ("name", "target"),
    [("llama_unoptimized", "ort"), ("llava", "onnx-mlir"), ("llama", "int32")],
    ids=["merged-values", "static-sizes", "proved-ranges"],
)
def test_a_node_alone_keeps_what_its_rewrite_rests_on(name, target, monkeypatch):
    monkeypatch.setattr(run, "_memory", lambda: 1)
    path = DATA / "models" / name / "model.onnx"
    assert onnx_norm.verify(path, onnx_norm.normalize(path, target))


def test_an_object_is_said_to_run_its_own_code():
    model = parse("(float[2] x) => (float[2] y) { y = Abs(x) }")
    found = onnx_norm.verify(model, onnx_norm.lower(model, "object"), inputs={"x": [1, -2]})
    assert found and "in its own machine code." in str(found)
