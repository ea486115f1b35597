"""Files that users stored with a released version keep their meaning."""

import json
import platform
import sys
import tomllib

import numpy as np
import onnx
import pytest
from onnx_ir import DataType

import onnx_norm
from lowering.memory.description import Memory, Space, read
from onnx_norm.targets.file import load_target
from onnx_norm.targets.migrate import migrate
from onnx_norm.targets.uses import Use
from tests.support import DATA, ROOT, assert_same, codes, floats, normalized, parse, run_ort

RELEASED = DATA / "released"
TARGET = RELEASED / "target-1.toml"


def verdict(op_type, dtype, opset=17, **attributes):
    return load_target(TARGET).check(Use(op_type, opset, {"T": dtype}, attributes))


def test_a_target_file_of_version_1():
    target = load_target(TARGET)
    assert (target.name, target.opsets, target.max_ir_version) == ("dsp", (13, 17), 9)
    assert (target.measured_on, target.unusable_types) == (
        "dspc 2.1, default flags",
        {DataType.BFLOAT16},
    )
    assert (target.avoid, target.domains) == ({"local-functions"}, None)
    assert target.can_cast(DataType.INT32, DataType.INT8)
    assert not target.can_cast(DataType.INT32, DataType.INT16)
    assert verdict("Add", DataType.INT32).runs and not verdict("Add", DataType.INT32, 13).runs
    assert not verdict("Erf", DataType.FLOAT).runs and not verdict("Neg", DataType.BFLOAT16).runs


def test_its_inexact_kernels_and_its_implied_limit_on_scatters():
    assert verdict("ReduceSum", DataType.INT64).row.exact_bits == 53
    assert verdict("ReduceSum", DataType.FLOAT).row.exact_bits is None
    assert verdict("ScatterND", DataType.FLOAT, reduction="add").runs
    assert verdict("ScatterND", DataType.FLOAT16, reduction="none").runs
    assert not verdict("ScatterND", DataType.FLOAT16, reduction="add").runs


def test_an_inexact_kernel_without_rows_is_still_unmeasured():
    assert verdict("ReduceProd", DataType.INT64).row.exact_bits == 53
    model = parse("(float[3] x) => (float[1] y) { y = ReduceProd(x) }", 17)
    assert codes(onnx_norm.normalize(model, target=TARGET).report.warnings) == ["unmeasured"]


def test_its_patterns(tmp_path):
    (path := tmp_path / "t.toml").write_text(
        'version = 1\navoid = ["int64", "nonzero-above-rank-1", "general-scatter-nd"]'
    )
    model = parse(
        """(float[2, 3] x, float[1] u) => (int64[2, N] places, float[2, 3] y) <int64[1, 2] i = {1, -1}> {
        places = NonZero(x) y = ScatterND(x, i, u) }"""
    )
    result, feeds = normalized(model, target=path), {"x": floats(2, 3), "u": floats(1)}
    reasons = " ".join(c.reason for c in result.report.changes if c.code == "target-form")
    assert "'flat_non_zero'" in reasons and "'scatter_rows'" in reasons
    assert "int32" in codes(result.report.changes) and "unmeasured" not in codes(
        result.report.warnings
    )
    assert_same(run_ort(result.model, **feeds), run_ort(model, **feeds))


def test_a_node_of_an_inexact_kernels_own_type_stays():
    model = parse("(int64[3] x) => (int64[1] y) { y = ReduceSum(x) }", 17, ir_version=9)
    report = onnx_norm.normalize(model, target=TARGET).report
    assert (report.changes, report.warnings) == ([], [])


def test_version_1_becomes_version_2():
    table = migrate(tomllib.loads(TARGET.read_text()))
    assert (table["version"], table["reference"], "inexact" in table) == (2, True, False)
    assert migrate(table) == table and load_target(TARGET).is_reference


def test_several_limits_on_one_operator_all_hold(tmp_path):
    text = TARGET.read_text().replace('"local-functions"', '"general-scatter-nd"')
    (path := tmp_path / "t.toml").write_text(text)
    rows = load_target(path).operators["ScatterND"]
    assert [(row.types["T"], row.attributes, row.avoid) for row in rows] == [
        ({DataType.FLOAT}, {}, ("general-scatter-nd",)),
        ({DataType.FLOAT16}, {"reduction": ("none",)}, ("general-scatter-nd",)),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("domains = []", "there is no key 'domains'"),
        ("operators = 3", "operators must be a table"),
        ("avoid = [[]]", "there is no pattern"),
        ('[inexact]\nAdd = ["int46"]', "inexact.Add: there is no type"),
        ("[inexact]\nAd = []", "inexact: there is no operator"),
    ],
)
def test_a_mistake_in_version_1_is_named_in_its_own_words(text, message, tmp_path):
    (path := tmp_path / "t.toml").write_text(f"version = 1\n{text}")
    with pytest.raises(onnx_norm.InputError, match=message):
        load_target(path)


def test_a_memory_file_of_version_1():
    spaces = (Space("main", 1 << 20, 16), Space("fast", 1 << 16, 64))
    expected = Memory(spaces, {"MatMul": 1, "Softmax": 1}, {"logits": 1}, uses_dma=True)
    assert read(RELEASED / "memory-1.toml", (), ["logits"]) == expected


def test_a_report_of_version_1_has_the_fields_of_todays():
    def stable(report):
        """The wording of reasons may change."""
        for entry in (*report["changes"], *report["warnings"], *report["refusals"]):
            entry["reason"] = entry["remedy"] = ""
        return report

    today = onnx_norm.normalize(ROOT / "examples" / "masks.onnxtxt", target=TARGET).report
    stored = (RELEASED / "report-1.json").read_text()
    assert stable(json.loads(today.to_json())) == stable(json.loads(stored))


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="its code is for Linux on x86-64",
)
def test_a_stored_model_of_version_1():
    """It has weights, threads, libm, a check, a default and a random state."""
    model = onnx_norm.backend.load(RELEASED / "model-1.compiled", threads=3)
    source = onnx.parser.parse_model((RELEASED / "model-1.onnxtxt").read_text())
    assert (model.input_names, model.output_names) == (["x", "i"], ["y", "positive", "noise"])
    noises = []
    for rows in (2, 50_000):
        feeds = {"x": floats(rows, 8), "i": np.int64([1])}
        *outputs, noise = model.run(feeds)
        assert_same(outputs, run_ort(source, **feeds)[:2], 1e-4)
        noises += noise.tolist()
    assert len(set(noises)) == 4 and all(0 <= x < 1 for x in noises)
    with pytest.raises(onnx_norm.InputError, match="out of range"):
        model.run(feeds | {"i": np.int64([rows])})
