import subprocess

import onnx
import pytest

import onnx_norm
from tests.support import MODELS, quick_share, recorded_cases
from tests.test_models import operations, path_of
from tests.tools import needs
from tests.tosa.support import check_model, ops, refusals


@pytest.mark.parametrize("name", quick_share([name for name in MODELS if name != "llava"], 3))
def test_strictly_valid_and_right(name, tmp_path):
    outputs = [output.name for output in onnx.load(path_of(name)).graph.output]
    for feeds, answers in recorded_cases(path_of(name).parent):
        dims = (
            dict(zip(("batch", "sequence"), feeds["input_ids"].shape, strict=True))
            if name == "llama"
            else {}
        )
        tolerance = 2e-2 if "f16" in name else 1e-4
        lowered = check_model(
            path_of(name), feeds, [answers[o] for o in outputs], tolerance, dims=dims
        )
    assert {op.name.split(".")[0] for op in operations(lowered.module.operation)} == {
        "builtin",
        "func",
        "tosa",
    }
    assert lowered.report.extensions == []
    lowered.save(tmp_path / "a.mlir", generic=True)
    passes = [
        "--tosa-attach-target=profiles=pro_int,pro_fp",
        "--tosa-validate=strict-op-spec-alignment",
    ]
    done = subprocess.run(
        [needs("mlir-opt-22"), tmp_path / "a.mlir", *passes], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[:2000]


def test_llava_is_refused_for_its_nonzero():
    assert [refusal.op_type for refusal in refusals(path_of("llava"), "cannot-lower")] == [
        "NonZero"
    ]


@pytest.mark.parametrize("name", ["resnet", "mobilenet_v2"])
def test_only_the_input_and_the_feature_map_are_transposed(name):
    assert ops(onnx_norm.lower(path_of(name), "tosa")).count("transpose") == 2


def test_the_command_verifies_within_stated_ranges(command, tmp_path):
    flags = ["--dim", "batch=2", "--dim", "sequence=5", "--range", "input_ids=3:9"]
    status, _, errors = command(
        path_of("llama"), "--emit", "tosa", "--verify", "-o", tmp_path / "a.mlirbc", *flags
    )
    assert status == 0 and "within 3:9" in errors and "Verified" in errors
