"""Strings become indices. The files are skl2onnx's exports, and ONNX Runtime runs the originals."""

import ast
import dataclasses
import json
import re
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import onnx_norm
from tests.consumers import run_on
from tests.domains.test_kernels import CASES
from tests.support import DATA, assert_same, compiled, floats, refusals, run_ort
from tests.tools import needs, needs_consumer

INDEXED = {"allow": ["interface"]}
EXPANDED = {"target": "ort", "expand_domains": True, **INDEXED}
CITIES = np.array([["Zürich"], ["Oslo"], ["Rome"], [""], ["Paris"], ["S"]], object)
SIZES = np.array([["S"], [""], ["L"], ["XL"], ["Oslo"], ["M"]], object)
TABLE = {"city": CITIES, "size": SIZES, "age": floats(6, 1)}
EXPORTS = {
    "bayes_with_class_list": {"X": floats(6, 3)},
    "forest_of_two": {"X": floats(6, 3)},
    "logistic_with_maps": {"X": floats(6, 3)},
    "svc_of_two": {"X": floats(6, 3)},
    "imputed_one_hot": TABLE,
    "ordinal_by_column": TABLE,
    "strict_one_hot_matrix": {"X": np.hstack([CITIES[[0, 1, 4]], SIZES[:3]])},
}
ODD = ['say "no"', "a\nb\r", "*/ /*", "??/??=", "é1\\", "\x1b[2J[red]", "", "nul\0", "猫"]


def load(name):
    return onnx.load(DATA / "strings" / f"{name}.onnx")


def ml(text, version=3):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": {version}]> {text}'
    )


def assert_as_original(model, report, run, feeds):
    """It translates by the report alone, as a user would."""
    ports = {port.name: port for port in report.vocabularies}

    def indices(x, names):
        found = [names.index(each) if each in names else -1 for each in x.ravel()]
        return np.reshape(found, x.shape)

    given = {n: indices(x, ports[n].names) if n in ports else x for n, x in feeds.items()}
    original = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for output, ours, theirs in zip(model.graph.output, run(given), original, strict=True):
        if (port := ports.get(output.name)) is None:
            assert_same([ours], [theirs], 1e-4)
        elif port.of == "columns":
            assert_same(
                [ours], [np.array([[row[n] for n in port.names] for row in theirs], "f4")], 1e-4
            )
        else:
            assert np.array(port.names, object)[ours].tolist() == theirs.tolist()


def check(model, **feeds):
    result = onnx_norm.normalize(model, **EXPANDED)
    assert_as_original(model, result.report, lambda given: run_ort(result.model, **given), feeds)
    return {port.name: port.names for port in result.report.vocabularies}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export(name):
    assert check(load(name), **EXPORTS[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTS)
def test_in_linalg(name):
    report = onnx_norm.lower(load(name), "linalg", **INDEXED).report
    assert_as_original(load(name), report, compiled(load(name), **INDEXED), EXPORTS[name])


@pytest.mark.consumers
@pytest.mark.parametrize("name", ["logistic_with_maps", "imputed_one_hot", "ordinal_by_column"])
def test_in_openvino(name):
    needs_consumer("openvino")
    result = onnx_norm.normalize(load(name), "openvino", **INDEXED)

    def run(feeds):
        return run_on("openvino", result.model, [feeds])[0]

    assert_as_original(load(name), result.report, run, EXPORTS[name])


def test_inputs_share_names_only_if_their_strings_meet():
    apart = check(load("ordinal_by_column"), **TABLE)
    assert (apart["city"], apart["size"]) == (["Oslo", "Paris", "Zürich"], ["", "L", "M", "S"])
    together = check(load("imputed_one_hot"), **TABLE)
    assert together["city"] == together["size"] != together["output_label"] == ["no", "yes"]


def test_without_the_flag_the_refusal_names_it_and_each_port():
    found = refusals(load("ordinal_by_column"), "interface", target="openvino")
    assert all("--allow interface" in refusal.remedy for refusal in found)
    ports = ["input 'city'", "input 'size'", "output 'output_label'"]
    assert [refusal.reason.partition(" has")[0] for refusal in found[:3]] == ports


def test_strings_in_standard_operators_change_only_on_request():
    model, x = load("label_binarizer"), np.array(["émeu", "cow", "cat"], object)
    assert onnx_norm.normalize(model, "openvino").model.graph.input == model.graph.input
    result = onnx_norm.normalize(model, "openvino", **INDEXED)
    assert result.report.vocabularies[0].names == ["cat", "dog", "émeu"]
    assert_as_original(model, result.report, lambda given: run_ort(result.model, **given), {"X": x})


def test_a_target_with_strings_keeps_them():
    result = onnx_norm.normalize(load("imputed_one_hot"), "ort", **INDEXED)
    assert result.model.graph.input[0] == load("imputed_one_hot").graph.input[0]
    assert "vocabularies" not in json.loads(result.report.to_json())


def test_an_unknown_category_still_fails_where_it_did():
    model = onnx_norm.normalize(load("strict_one_hot_matrix"), **EXPANDED).model
    with pytest.raises(Exception, match="out of data bounds"):
        run_ort(model, X=np.array([[-1, 4]]))


LISTS = 'cats_strings = ["b", "a", "b", "c"], cats_int64s = [5, 7, 8, 7]'
WORDS, NUMBERS = np.array(["a", "b", "c", "d", "_Unused"], object), np.array([0, 5, 7, 8, 2])
STRINGS = 'string[3] {"b", "a", "b"}'


@pytest.mark.parametrize(
    ("version", "call", "x", "result"),
    [
        (1, f"CategoryMapper<{LISTS}, default_int64 = 3>", WORDS, "int64"),
        (1, f'CategoryMapper<{LISTS}, default_string = "a">', NUMBERS, "string"),
        (1, 'LabelEncoder<classes_strings = ["b", "a", "b"]>', WORDS, "int64"),
        (1, 'LabelEncoder<classes_strings = ["b", "a", "b"]>', NUMBERS, "string"),
        (2, 'LabelEncoder<keys_strings = ["b", "a", "b"], values_floats = [1.0, 2.0, 3.0]>', WORDS, "float"),
        (2, 'LabelEncoder<keys_strings = ["b", "a"], values_strings = ["a", "z"]>', WORDS, "string"),
        (4, f"LabelEncoder<keys_tensor = {STRINGS}, values_tensor = int16[3] {{1, 2, 3}}, default_tensor = int16[1] {{9}}>", WORDS, "int16"),
        (4, f'LabelEncoder<keys_int64s = [5, 7, 8], values_tensor = {STRINGS}, default_tensor = string[1] {{"z"}}>', NUMBERS, "string"),
        (1, 'OneHotEncoder<cats_strings = ["b", "a", "b"]>', WORDS, "float"),
    ],
)  # fmt: skip
def test_an_encoder(version, call, x, result):
    operand, shape = "string" if x is WORDS else "int64", "5, 3" if "OneHot" in call else "5"
    check(
        ml(f"g ({operand}[5] x) => ({result}[{shape}] y) {{ y = ai.onnx.ml.{call}(x) }}", version),
        x=x,
    )


def classifier(labels):
    model = ml("""g (float[n, 2] x) => (string[n] y, float[n, m] p) {
        y, p = ai.onnx.ml.LinearClassifier(x) }""")
    numbers = floats(3, len(labels)).tolist()
    lists = {
        "classlabels_strings": labels,
        "coefficients": numbers[0] + numbers[1],
        "intercepts": numbers[2],
    }
    model.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in lists.items())
    return model


def with_string_labels(each):
    lists = {n: x for n, x in each.attributes.items() if not n.startswith("classlabels")}
    [labels] = (x for name, x in each.attributes.items() if name not in lists)
    lists["classlabels_strings"] = [f"class {label}" for label in labels]
    return dataclasses.replace(each, attributes=lists)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [n for n, each in CASES.items() if "Classifier" in n and not each.answers]
)
def test_each_kind_of_classifier(name):
    each = with_string_labels(CASES[name])
    assert check(each.model(), **each.feeds)["y0"] == each.attributes["classlabels_strings"]


def test_equal_labels_have_one_index():
    assert check(classifier(["b", "b", "a", "c"]), x=9 * floats(40, 2))["y"] == ["b", "a", "c"]


def test_strings_inside_a_model_need_no_flag():
    model = ml("""g (int64[5] x) => (bool[5] y) {
        s = ai.onnx.ml.LabelEncoder<keys_int64s = [5, 7, 8], values_strings = ["a", "b", "a"]>(x)
        a = Constant<value_string = "a">()
        y = Equal(s, a) }""")
    result = onnx_norm.normalize(model, "ort", expand_domains=True).model
    assert run_ort(result, x=NUMBERS)[0].tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("other", ["y = Equal(a, b)", "t = StringConcat(a, b) y = Equal(t, t)"])
def test_strings_that_no_index_can_stand_for_are_refused(other):
    model = ml(f"""g (string[2] a, string[2] b) => (float[2, 1] hot, bool[2] y) {{
        hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["x"]>(a) {other} }}""")
    [refusal] = refusals(model, "unsupported-operator", **EXPANDED)
    assert "strings" in refusal.reason


@pytest.mark.parametrize("name", ["strict_one_hot_matrix", "imputer", "logistic_with_maps"])
def test_verify_makes_up_strings_that_the_model_takes(name):
    assert onnx_norm.verify(load(name), onnx_norm.normalize(load(name), **EXPANDED))


@pytest.mark.parametrize("port", range(3))
def test_verify_finds_wrong_names(port):
    result = onnx_norm.normalize(load("ordinal_by_column"), **EXPANDED)
    right = result.report.vocabularies[port]
    result.report.vocabularies[port] = dataclasses.replace(right, names=right.names[::-1])
    assert "DIFFERENT" in str(onnx_norm.verify(load("ordinal_by_column"), result, inputs=TABLE))


def test_odd_names_stay_text_in_the_report():
    result = onnx_norm.normalize(classifier(ODD), **EXPANDED)
    assert json.loads(result.report.to_json())["vocabularies"][0]["names"] == ODD
    assert json.loads(result.model.graph.output[0].metadata_props[0].value) == ODD
    assert '1="a\\nb\\r"' in (shown := str(result.report)) and "[red]" in shown
    assert shown.replace("\n", "").isprintable()


@pytest.mark.slow
def test_the_header_of_a_normalized_model_has_its_names(tmp_path):
    original = load("logistic_with_maps")
    indexed = onnx_norm.normalize(original, **EXPANDED).model
    headers = []
    for model in (original, indexed):
        onnx_norm.lower(model, "object", dims={"X:0": 6}, **INDEXED).save(tmp_path / "model.o")
        text = (tmp_path / "model.h").read_text()
        headers.append(re.findall(r"(?s)#define \w+_NAMES \{.*?\}", text))
    assert len(headers[0]) == 2 and headers[1] == headers[0]
    names = [ast.literal_eval(f"b{each}").decode() for each in re.findall('".*"', headers[1][0])]
    labels, indices = (run_ort(model, X=floats(6, 3))[0] for model in (original, indexed))
    assert [names[index] for index in indices] == list(labels)
    indexed.graph.output[0].metadata_props[0].value = "[1"
    with pytest.raises(onnx_norm.InputError, match="JSON list"):
        onnx_norm.lower(indexed, "object", dims={"X:0": 6}).save(tmp_path / "model.o")


@pytest.mark.slow
def test_odd_names_stay_text_in_c(tmp_path):
    lowered = onnx_norm.lower(classifier(ODD), "object", dims={"n": 1}, **INDEXED)
    lowered.save(tmp_path / "model.o")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "model.h"
        int main(void) {
            const char *names[MODEL_Y_NAME_COUNT] = MODEL_Y_NAMES;
            for (int i = 0; i < MODEL_Y_NAME_COUNT; i++) printf("%s|", names[i]);
        }\n""")
    strict = ["-std=c99", "-trigraphs", "-Wall", "-pedantic", "-Werror"]
    subprocess.run([needs("gcc"), *strict, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
    assert printed.decode().split("|")[:-1] == [name.rstrip("\0") for name in ODD]
