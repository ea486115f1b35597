"""Files that users stored with a released version keep their meaning."""

import json

from onnx_ir import DataType

import onnx_norm
from lowering.memory.description import Memory, Space, read
from onnx_norm.targets.file import load_target
from onnx_norm.targets.target import Use
from tests.support import DATA, ROOT, codes, parse

RELEASED = DATA / "released"
TARGET = RELEASED / "target-1.toml"


def verdict(op_type, dtype, opset=17, **attributes):
    return load_target(TARGET).check(Use(op_type, opset, {"T": dtype}, attributes))


def test_a_target_file_of_version_1():
    target = load_target(TARGET)
    assert (target.name, target.opsets, target.max_ir_version) == ("dsp", (13, 17), 9)
    assert (target.avoid, target.domains) == ({"local-functions"}, None)
    assert target.can_cast(DataType.INT32, DataType.INT8)
    assert not target.can_cast(DataType.INT32, DataType.INT16)
    assert verdict("Add", DataType.INT32).runs and not verdict("Add", DataType.INT32, 13).runs
    assert not verdict("Erf", DataType.FLOAT).runs and not verdict("Neg", DataType.BFLOAT16).runs


def test_its_inexact_kernels_and_its_implied_limit_on_scatters():
    assert verdict("ReduceSum", DataType.INT64).exact_bits == 53
    assert verdict("ReduceSum", DataType.FLOAT).exact_bits is None
    assert verdict("ScatterND", DataType.FLOAT, reduction="add").runs
    assert verdict("ScatterND", DataType.FLOAT16, reduction="none").runs
    assert not verdict("ScatterND", DataType.FLOAT16, reduction="add").runs


def test_an_inexact_kernel_without_rows_is_still_unmeasured():
    assert verdict("ReduceProd", DataType.INT64).exact_bits == 53
    model = parse("(float[3] x) => (float[1] y) { y = ReduceProd(x) }", 17)
    assert codes(onnx_norm.normalize(model, target=TARGET).report.warnings) == ["unmeasured"]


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
