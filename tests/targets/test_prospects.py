"""Whether a model runs on a target as it is."""

import json

import pytest

import onnx_norm
from onnx_norm.targets.prospects import Answer, Prospects
from tests.support import parse


@pytest.mark.parametrize(
    ("result", "answer"), [("float", Answer.RUNS), ("double", Answer.NEEDS_REWRITE)]
)
def test_a_rewrite_for_other_consumers_counts_for_nothing_and_hides_no_repair(result, answer):
    model = parse(f"(float[2] x, int64[2] n) => ({result}[2] y) {{ y = Pow(x, n) }}")
    report = onnx_norm.normalize(model, "ort").report
    assert "pow" in {change.code for change in report.changes}
    assert Prospects.of(report).answer is answer
    assert "for_others" not in json.loads(report.to_json())["changes"][0]


CUSTOM = "(float[3] x) => (float[3] y) { y = local.Foo(x) }"


@pytest.mark.parametrize("target", ["ort", "webgpu", "openvino", "onnx-mlir"])
def test_an_operator_of_the_users_own_is_not_known_to_run(target):
    report = onnx_norm.normalize(parse(CUSTOM), target).report
    assert Prospects.of(report).answer is Answer.UNMEASURED
    assert [warning.op_type for warning in report.warnings] == ["Foo"]


def test_a_local_function_needs_no_kernel():
    function = '<domain: "local", opset_import: ["" : 20]> Foo (v) => (w) { w = Neg(v) }'
    report = onnx_norm.normalize(parse(CUSTOM, functions=function), "ort").report
    assert Prospects.of(report).answer is Answer.RUNS
