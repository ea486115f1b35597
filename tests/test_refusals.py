"""One run names all of a model's refusals, and the flags in their remedies can be pasted."""

import shlex

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.support import assert_same, codes, parse, run_ort

CLASSIFIER = """<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 1]>
g (float[?, 2] x) => (string[?] label, seq(map(string, float)) scores) {
  label, p = ai.onnx.ml.LinearClassifier<classlabels_strings = ["a", "b"],
    coefficients = [1.0, 2.0, 3.0, 4.0], intercepts = [0.0, 0.0]>(x)
  scores = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(p) }"""
SUM = """(float[past] a, float[n] b, float["past + n"] mask) => (float["past + n"] y) {
    c = Concat<axis = 0>(a, b) y = Mul(c, mask) }"""


def refused(model, to, **options):
    with pytest.raises(onnx_norm.RefusedError) as caught:
        onnx_norm.lower(model, to, **options)
    return [(each.code, each.op_type) for each in caught.value.report.refusals]


def with_custom(text):
    model = parse(text)
    model.opset_import.add(domain="custom", version=1)
    return model


@pytest.mark.parametrize("to", ["tosa", "object"])
def test_a_classifier_as_skl2onnx_writes_it(to):
    assert refused(onnx.parser.parse_model(CLASSIFIER), to) == [
        ("interface", ""),
        ("interface", "ZipMap"),
        ("dynamic-dimension", ""),
    ]


def test_the_back_ends_refusals_come_with_those_of_the_inputs():
    model = with_custom(
        """(float[] u, float[n] x) => (float[n] y, float[] z) <float[n] t> {
        t = custom.First(x) y = custom.Second(t) r = Relu(u) z = custom.Third(r) }"""
    )
    assert sorted(refused(model, "tosa")) == [
        ("dynamic-dimension", ""),
        ("unknown-rank", ""),
        *(("unsupported-operator", name) for name in ("First", "Second", "Third")),
    ]


def test_what_follows_a_refused_node_is_only_refused_for_itself():
    model = with_custom(
        """(float[2] x) => (float[2] y, float[2] z) {
        t = ai.onnx.ml.Normalizer<norm = "L3">(x)
        y = Add(t, x) z = custom.Op(y) }"""
    )
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    assert [op_type for _, op_type in refused(model, "linalg") if op_type] == ["Normalizer", "Op"]


def test_a_double_hides_neither_behind_a_dimension_nor_an_overflow_behind_it():
    model = parse(
        """(double[n] x, int64[n] k) => (double[n] y, int64[n] z) { y = Neg(x) z = Mul(k, k) }"""
    )
    found = [code for code, _ in refused(model, "tosa")]
    assert found == ["dynamic-dimension", "target-type", "int32"]


def test_a_guessed_size_causes_no_refusal():
    model = parse("(float[n] x) => (float[2, 3] y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }")
    assert refused(model, "tosa") == [("dynamic-dimension", "")]


def test_an_opset_that_the_target_lacks_refuses_each_node_that_needs_it(tmp_path):
    (target := tmp_path / "old.toml").write_text("version = 2\nopsets = [11, 11]\ndomains = []")
    model = parse(
        """(float[2] x) => (float[2] y, float[2] z) {
        y = com.microsoft.Gelu(x) z = com.microsoft.QuickGelu(x) }""",
        11,
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    with pytest.raises(onnx_norm.RefusedError) as caught:
        onnx_norm.normalize(model, target)
    assert [(r.code, r.node) for r in caught.value.report.refusals] == [("opset", n) for n in "yz"]


def test_the_checker_is_asked_though_the_interface_is_refused():
    model = parse("(float[n, 2] a, float[3, 3] b) => (float[n, 3] y) { y = MatMul(a, b) }")
    assert refused(model, "tosa") == [("dynamic-dimension", ""), ("invalid-model", "")]


@pytest.mark.parametrize(
    "text",
    [
        SUM,
        """(float["-n", "it's $many", ?] "a b") => (float[?, ?, ?] y) { y = Neg("a b") }""",
        """(float[] "a b") => (float[] y) { y = Neg("a b") }""",
        "(float[] x) => (float[?, ?] y) { y = Gemm(x, x) }",
        f"(float[{', '.join(c * 40 for c in 'abcd')}] x) => (float[?, ?, ?, ?] y) {{ y = Neg(x) }}",
    ],
)
def test_a_hint_works_as_it_is_printed(text, command, tmp_path):
    onnx.save(parse(text), path := tmp_path / "m.onnx")
    status, _, said = command(path, "--emit", "tosa")
    [hint] = (line.partition("as in ")[2] for line in said.splitlines() if "as in " in line)
    assert status == 1 and "+" not in hint
    assert command(path, "--emit", "tosa", *shlex.split(hint))[0] == 0


def test_a_sum_follows_from_its_terms():
    result = onnx_norm.normalize(parse(SUM), dims={"past": 3, "n": 2})
    assert result.report.dims == {"past": 3, "n": 2, "past + n": 5}
    assert result.model.graph.input[2].type.tensor_type.shape.dim[0].dim_value == 5
    x = np.float32([1, 2, 3, 4, 5])
    assert_same(run_ort(result.model, a=x[:3], b=x[3:], mask=x), [x * x])


def test_a_sum_that_contradicts_its_terms_is_reported():
    with pytest.raises(onnx_norm.RefusedError) as caught:
        onnx_norm.normalize(parse(SUM), dims={"past": 3, "n": 2, "past + n": 9})
    [warning] = caught.value.report.warnings
    assert warning.reason == "'past + n' is pinned to 9, but its terms give 5"
    assert codes(caught.value.report.refusals) == ["invalid-model"]


@pytest.mark.parametrize("formula", ["n - 5", "n / 2", "4 // (n - 3)"])
def test_a_formula_that_gives_no_size_is_never_pinned(formula):
    model = parse(f'(float[n] a, float["{formula}"] b) => (float[?] y) {{ y = Neg(b) }}')
    result, b = onnx_norm.normalize(model, dims={"n": 3}), np.float32([1, 2])
    assert result.report.dims == {"n": 3}
    assert_same(run_ort(result.model, a=np.float32([1, 2, 3]), b=b), [-b])


@pytest.mark.parametrize("dims", [{"past": 3}, {"past": 3, "n": 2}, {"past": 3, "past + 1": 5}])
def test_a_mask_named_for_one_new_token_still_takes_several(dims):
    result = onnx_norm.normalize(parse(SUM.replace("past + n", "past + 1")), dims=dims)
    assert result.report.dims == dims and not result.report.warnings
    x = np.float32([1, 2, 3, 4, 5])
    assert_same(run_ort(result.model, a=x[:3], b=x[3:], mask=x), [x * x])


@pytest.mark.parametrize(("formula", "size"), [("past + 1", 2), ("past / 2", 1), ("past - 2", 1)])
def test_a_hint_asks_for_a_formula_that_does_not_follow(formula, size):
    model = parse(f'(float[past] a, float["{formula}"] b) => (float[?] y) {{ y = Neg(b) }}')
    with pytest.raises(onnx_norm.RefusedError) as caught:
        onnx_norm.lower(model, "memref")
    [refusal] = caught.value.report.refusals
    assert f"--dim past=1 --dim '{formula}={size}', or" in refusal.remedy
    assert not onnx_norm.lower(model, "memref", dims={"past": 1, formula: size}).report.warnings


def test_an_open_dimension_hides_no_refusal_of_a_node_that_it_does_not_reach():
    model = parse(
        """(float[n] x, float[6] k, int64[2] s) => (float[2, 3] y, float[?, ?] z)
        <int64[2] fixed = {2, 3}> { y = Reshape(x, fixed) z = Reshape(k, s) }"""
    )
    run_ort(model, x=np.ones(6, "f4"), k=np.ones(6, "f4"), s=np.int64([3, 2]))
    pinned = refused(model, "tosa", dims={"n": 6})
    assert pinned == [("cannot-lower", "Reshape")]
    assert refused(model, "tosa") == [("dynamic-dimension", ""), *pinned]


def test_non_zero_is_refused_whatever_the_size():
    model = parse("(float[n] x) => (int64[1, ?] y) { y = NonZero(x) }")
    assert refused(model, "tosa") == [("dynamic-dimension", ""), ("cannot-lower", "NonZero")]


def test_a_branch_that_only_the_guessed_size_takes_causes_no_refusal():
    model = parse(
        """(float[n] x) => (int64 y) <int64 one = {1}> { s = Size(x) c = Equal(s, one) y = If(c) <
            then_branch = t () => (int64 a) { i = NonZero(x) a = Size(i) },
            else_branch = e () => (int64 b) { b = Identity(s) }> }"""
    )
    onnx_norm.lower(model, "tosa", dims={"n": 3})
    assert refused(model, "tosa") == [("dynamic-dimension", "")]


def test_a_string_input_is_named_and_hides_nothing():
    model = parse(
        """(string[2] text, double[2] x, int64[2] k) => (float[2] w, double[2] y, int64[2] z) {
        w = Cast<to = 1>(text) y = Neg(x) z = Mul(k, k) }"""
    )
    assert {code for code, _ in refused(model, "tosa")} == {"cannot-lower", "target-type", "int32"}
    with pytest.raises(onnx_norm.RefusedError, match=r"(?s)input 'text'.*string.*convert"):
        onnx_norm.lower(model)
