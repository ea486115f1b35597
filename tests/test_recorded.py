"""The reported faults in data/cases, and the faulty exports in data/exports."""

import onnx
import pytest

import onnx_norm
from tests.pairs import assert_onnx_mlir_runs, run_anywhere
from tests.support import (
    DATA,
    assert_same,
    compiled,
    described_case,
    normalized,
    recorded_cases,
    refusals,
    run_ort,
)

CASES = sorted(path.stem for path in (DATA / "cases").glob("*.json"))
EXPORTS = sorted(path.name for path in (DATA / "exports").iterdir())


def prepared(model, consumer):
    """A function from feeds to results."""
    if consumer == "linalg":
        return compiled(model)
    result = normalized(model, target=consumer).model
    if consumer == "ort":
        return lambda feeds: run_ort(result, **feeds)
    assert_onnx_mlir_runs(result)
    return lambda feeds: run_anywhere(result, feeds)


@pytest.mark.parametrize("consumer", ["ort", "onnx-mlir", "linalg"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, consumer):
    model, case = described_case(DATA / "cases", name)
    if case.get("refuse"):
        assert len(refusals(model, "ambiguous")) == 1
    elif consumer in case.get("skip", ()):
        assert onnx_norm.normalize(model, consumer).report.changes == []
    elif consumer == "onnx-mlir" and name == "matmul_bf16":
        assert refusals(model, "interface", target=consumer)
    else:
        expected = [case["outputs"][output.name] for output in model.graph.output]
        assert_same(prepared(model, consumer)(case["inputs"]), expected)


@pytest.mark.parametrize("consumer", ["ort", "onnx-mlir", "linalg"])
@pytest.mark.parametrize("name", EXPORTS)
def test_export(name, consumer):
    model = onnx.load(DATA / "exports" / name / "model.onnx")
    run = prepared(model, consumer)
    for feeds, answers in recorded_cases(DATA / "exports" / name):
        expected = [answers[output.name] for output in model.graph.output]
        assert_same(run(feeds), expected, 2e-2 if "f16" in name else 1e-4)
