"""The models in data/faults: none gives a wrong value or an internal error."""

import pytest

import onnx_norm
from tests.support import DATA, assert_same, codes, compiled, described_case, normalized, run_ort

FOLDER = DATA / "faults"
CASES = {path.stem: described_case(FOLDER, path.stem) for path in sorted(FOLDER.glob("*.json"))}


def assert_right(actual, model, case):
    assert_same(actual, [case["outputs"][output.name] for output in model.graph.output])


def assert_clear(error):
    """It says what is wrong with the model, and not only that the checker rejects our result."""
    if isinstance(error, onnx_norm.RefusedError):
        assert error.report.refusals
        assert not error.report.changes or "invalid-model" not in codes(error.report.refusals)


@pytest.mark.parametrize("name", CASES)
def test_onnx_runtime_is_right(name):
    model, case = CASES[name]
    assert_right(run_ort(normalized(model, target="ort").model, **case["inputs"]), model, case)


@pytest.mark.parametrize("dialect", ["linalg", "tosa"])
@pytest.mark.parametrize("name", CASES)
def test_linalg_is_right_and_tosa_right_or_refused(name, dialect):
    model, case = CASES[name]
    try:
        program = compiled(model, to=dialect)
    except onnx_norm.OnnxNormError as error:
        assert dialect == "tosa" or "linalg" in case.get("skip", ()), error
        assert_clear(error)
    else:
        assert_right(program(case["inputs"]), model, case)


@pytest.mark.parametrize("name", [name for name, (_, case) in CASES.items() if "target" in case])
def test_an_older_opset_is_right(name):
    model, case = CASES[name]
    try:
        result = normalized(model, target=FOLDER / case["target"])
    except onnx_norm.RefusedError as error:
        assert "ort" in case.get("may_refuse", ())
        assert {refusal.code for refusal in error.report.refusals} == {"opset"}
    else:
        assert_right(run_ort(result.model, **case["inputs"]), model, case)
