"""`--interface`, and flags that contradict each other or the target."""

import numpy as np
import pytest

import onnx_norm
from tests.floats.support import types
from tests.support import DATA, assert_same, normalized, parse, refusals, run_ort

SUM = "(int64[N] a, int64[N] b) => (int64[N] y, int64[N] same) { y = Add(a, b) same = Identity(a) }"


def test_an_output_must_be_proved_to_fit():
    [refusal] = refusals(parse(SUM), "interface", interface=["int32"])
    assert "output 'y'" in refusal.reason and "--range a=" in refusal.remedy


@pytest.mark.parametrize(
    ("options", "grade"),
    [({"ranges": {"a": (-9, 2**30), "b": (0, 9)}}, "exact"), ({"allow": ["overflow"]}, "lossy")],
)
def test_ports_keep_their_names_and_the_report_lists_them(options, grade):
    result = normalized(parse(SUM), interface=["int32"], **options)
    assert {types(result.model)[name] for name in ("a", "b", "y", "same")} == {"int32"}
    said = {c.reason: c.grade for c in result.report.changes if c.code == "interface"}
    assert len(said) == 4 and said["output 'y' is now int32"] == grade
    a, b = np.int32([2**30, -9]), np.int32([9, 0])
    assert_same(run_ort(result.model, a=a, b=b), [a + b, a])


def test_the_inside_keeps_its_64_bits():
    model = parse("(int64[1] x) => (bool[1] y) { s = Mul(x, x) y = Greater(s, x) }")
    result = normalized(model, interface=["int32"])
    assert run_ort(result.model, x=np.int32([2**16])) == [[True]]
    assert onnx_norm.verify(model, result)
    with pytest.raises(onnx_norm.InputError, match="'x' leaves the range"):
        onnx_norm.verify(model, result, inputs={"x": np.int64([2**40])})


def test_a_default_must_fit():
    graph = "(int64[1] x = {{{}}}) => (float[1] y) {{ y = Cast<to = 1>(x) }}"
    assert run_ort(normalized(parse(graph.format(7)), interface=["int32"]).model) == [[7]]
    assert (
        "default"
        in refusals(parse(graph.format(2**40)), "interface", interface=["int32"])[0].reason
    )


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--interface floats", "needs --floats"),
        ("--floats float32 --keep-float32 Pow", "needs --floats float16"),
        ("--floats float16 --keep-float32 Matmul", "no operator or node 'Matmul'"),
        ("--floats float16 --target NO_HALF", "float16, which lacking lacks"),
        ("--interface int32 --target NO_HALF", "int32, which lacking lacks"),
        ("--interface int32 --range input_ids=0:5000000000", "does not fit"),
        ("--floats float16 --emit linalg --weights arguments", "leaves in their files"),
    ],
)
def test_contradictions(flags, said, command, tmp_path):
    (target := tmp_path / "lacking.toml").write_text(
        'version = 2\nunusable_types = ["float16", "int32"]'
    )
    arguments = [target if flag == "NO_HALF" else flag for flag in flags.split()]
    status, _, error = command(DATA / "models" / "bert" / "model.onnx", "--check", *arguments)
    assert status == 2 and said in error and error.count("\n") == 1


@pytest.mark.parametrize("name", ["llama_f16", "bert"])
@pytest.mark.parametrize(
    "lacking", ["float", "float16", "int64", 'float", "double', 'int64", "int32']
)
def test_a_target_that_lacks_a_common_type_is_no_internal_error(lacking, name, command, tmp_path):
    (target := tmp_path / "t.toml").write_text(f'version = 2\nunusable_types = ["{lacking}"]')
    allow = ["--allow", "precision", "--allow", "overflow", "--allow", "interface"]
    status, _, error = command(
        DATA / "models" / name / "model.onnx", "--check", "--target", target, *allow
    )
    assert status in (0, 1), error
