"""Models as ONNX Runtime's optimizer and quantizers, and skl2onnx, leave them."""

import json

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.support import DATA, assert_same, compiled, normalized, recorded_cases, run_ort
from tests.tosa import support as tosa

FOLDERS = {path.name: path for path in sorted((DATA / "deployed").iterdir())}
each_model = pytest.mark.parametrize("name", FOLDERS)


def load(name):
    return onnx.load(FOLDERS[name] / "model.onnx")


def check_recorded(name, run):
    """`run` gives the results of one or more runners."""
    facts = FOLDERS[name] / "facts.json"
    step = json.loads(facts.read_text())["tolerance"] if facts.exists() else None
    for feeds, answers in recorded_cases(FOLDERS[name]):
        expected = [answers[output.name] for output in load(name).graph.output]
        for actual in run(feeds):
            if step is None:
                assert_same(actual, expected, 2e-2 if "f16" in name else 1e-4)
            else:
                for ours, theirs in zip(actual, expected, strict=True):
                    np.testing.assert_allclose(ours, theirs, rtol=0, atol=step, strict=True)


def pinned(model, feeds):
    return {
        dim.dim_param or f"{value.name}:{axis}": feeds[value.name].shape[axis]
        for value in model.graph.input
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if not dim.HasField("dim_value")
    }


@each_model
def test_ort_keeps_the_operators(name):
    original = load(name)
    model = normalized(original, target="ort").model
    assert [n.op_type for n in model.graph.node if n.domain] == [
        n.op_type for n in original.graph.node if n.domain
    ]
    check_recorded(name, lambda feeds: [run_ort(model, **feeds)])


@pytest.mark.parametrize(
    "options",
    [{"expand_domains": True}, pytest.param({"target": "onnx-mlir"}, marks=pytest.mark.slow)],
    ids=str,
)
@each_model
def test_as_plain_onnx(name, options):
    model = normalized(load(name), **options).model
    assert {imported.domain for imported in model.opset_import} == {""}
    check_recorded(name, lambda feeds: [run_ort(model, **feeds)])


@pytest.mark.slow
@each_model
def test_in_linalg(name):
    program = compiled(load(name))
    check_recorded(name, lambda feeds: [program(feeds)])


@pytest.mark.slow
@pytest.mark.sweep
@each_model
def test_in_tosa(name):
    model = load(name)
    check_recorded(
        name,
        lambda feeds: tosa.results(
            onnx_norm.lower(model, "tosa", dims=pinned(model, feeds)), feeds
        ),
    )


@pytest.mark.slow
@pytest.mark.sweep
@each_model
def test_it_verifies_on_generated_inputs(name):
    outcome = onnx_norm.verify(load(name), onnx_norm.lower(load(name)))
    assert outcome, str(outcome)
