import numpy as np
import pytest

import onnx_norm
from onnx_norm.verification import programs
from tests.real import REAL
from tests.support import compiled

pytestmark = pytest.mark.download


@pytest.mark.parametrize("name", ["minilm", "resnet50", "distilgpt2", "piper"])
def test_matches_onnx_runtime(name):
    path, cases = REAL[name]()
    outcome = onnx_norm.verify(path, onnx_norm.lower(path), inputs=cases, engine="jit")
    assert outcome, str(outcome)


def test_minilm_in_iree():
    path, cases = REAL["minilm"]()
    outcome = onnx_norm.verify(path, onnx_norm.lower(path), inputs=cases)
    assert outcome and outcome.engine == "IREE", str(outcome)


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
