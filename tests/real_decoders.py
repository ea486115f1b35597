"""Real decoders, as `.ci/export-decoders FOLDER` exports them."""

import itertools
import runpy
from pathlib import Path

import numpy as np

greedy = runpy.run_path(Path(__file__).parent.parent / "examples" / "decode.py")["greedy"]

DECODERS = {
    "smol_optimum": "smol_optimum/model.onnx",
    "smol_genai": "smol_genai/model.onnx",
    "whisper": "whisper/decoder_model_merged.onnx",
}


class InOnnxRuntime:
    """A session with its default options, and the interface of a prepared model."""

    def __init__(self, path):
        import onnxruntime  # Not before: a benchmark counts the memory of a process without it.

        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self.input_names = [port.name for port in self._session.get_inputs()]

    def run(self, feeds):
        names = [port.name for port in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, feeds), strict=True))


def tokens(model, path):
    """Returns an iterator of what `model`, which was loaded from `path`, decodes."""
    if path.parent.name == "smol_genai":
        # It rounds activations, so ONNX Runtime's own choice in a near tie depends on the processor.
        prompt = [33, 28, 216, 34, 28, 216, 35, 28, 216, 36, 28, 216, 37, 28]  # "1, 2, 3, 4, 5,"
        return greedy(model, prompt, heads=3, head_size=64)
    if path.parent.name != "whisper":
        prompt = [504, 3575, 282, 4649, 314]  # "The capital of France is"
        return greedy(model, prompt, heads=3, head_size=64)
    features = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)
    encoder = InOnnxRuntime(path.with_name("encoder_model.onnx"))
    [heard] = encoder.run({"input_features": features}).values()
    # Transcribe English without timestamps, and go on from " The capital of": noise has no words.
    prompt = [50258, 50259, 50359, 50363, 440, 4238, 295]
    return greedy(model, prompt, heads=6, head_size=64, encoder_hidden_states=heard)


def first_tokens(model, path, count):
    return list(itertools.islice(tokens(model, path), count))
