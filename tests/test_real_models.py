import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes import programs
from tests.real import REAL, kokoro, minilm_after
from tests.support import assert_same, compiled

pytestmark = pytest.mark.download


@pytest.mark.parametrize("name", ["minilm", "resnet50", "distilgpt2", "piper"])
def test_matches_onnx_runtime(name):
    path, cases = REAL[name]()
    outcome = onnx_norm.verify(path, onnx_norm.lower(path), inputs=cases, engine="jit")
    assert outcome, str(outcome)


@pytest.mark.xla
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_in_xla(name):
    path, (feeds, *_) = REAL[name]()
    dims = {"batch_size": 1, "sequence_length": 128} if name == "minilm" else {}
    ours = compiled(path, "xla", to="stablehlo", dims=dims)
    assert_same(ours(feeds), programs.in_onnx_runtime(path)(feeds), 1e-4)


def test_minilm_in_iree():
    path, cases = REAL["minilm"]()
    outcome = onnx_norm.verify(path, onnx_norm.lower(path), inputs=cases)
    assert outcome and outcome.engine == "IREE", str(outcome)


@pytest.mark.parametrize(
    ("tool", "fused"),
    [("optimizer", "Attention"), ("session", "BiasGelu"), ("4 bits", "MatMulNBits")],
)
def test_minilm_as_onnx_runtimes_tools_leave_it(tool, fused, tmp_path):
    path, cases = minilm_after(tool, tmp_path)
    assert fused in {node.op_type for node in onnx.load(path).graph.node}
    ours, theirs = compiled(path), programs.in_onnx_runtime(path)
    for feeds in cases:
        assert_same(ours(feeds), theirs(feeds), 1e-4)


@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_kokoro_lowers(file):
    path = kokoro(f"onnx/{file}")
    assert "STFT" in {change.op_type for change in onnx_norm.normalize(path, "ort").report.changes}
    assert onnx_norm.lower(path).module.operation.verify()


def test_quantized_minilm():
    """One activation that rounds the other way moves all that follow, so outputs cannot be compared closely.

    We must be nearer to ONNX Runtime than quantizing brought that to the float model.
    """
    path, cases = REAL["minilm_quantized"]()
    ours, theirs = compiled(path), programs.in_onnx_runtime(path)
    unquantized = programs.in_onnx_runtime(REAL["minilm"]()[0])
    for feeds in cases:
        [a], [b], [exact] = ours(feeds), theirs(feeds), unquantized(feeds)
        assert np.linalg.norm(a - b) < np.linalg.norm(exact - b)
