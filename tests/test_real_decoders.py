"""`ONNX_NORM_DECODERS` names the folder that `.ci/export-decoders` has filled."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_norm.backend
from tests.memory.test_object import call
from tests.real_decoders import DECODERS, InOnnxRuntime, first_tokens
from tests.support import ROOT
from tests.tools import needs

pytestmark = pytest.mark.download


@pytest.fixture
def path(name):
    if not (folder := os.environ.get("ONNX_NORM_DECODERS")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ONNX_NORM_DECODERS is not set")
    return Path(folder, DECODERS[name])


@pytest.mark.parametrize("name", DECODERS)
def test_greedy_decoding_gives_onnx_runtimes_tokens(path):
    ours = first_tokens(onnx_norm.backend.prepare(path), path, 6)
    assert ours == first_tokens(InOnnxRuntime(path), path, 6)
    assert len(set(ours)) > 2


@pytest.mark.parametrize("name", ["smol_genai"])
def test_rounded_activations_stray_as_little_as_onnx_runtimes(path):
    """Prose has near ties, so this judges the logits, by those of the model that rounds nothing."""
    from tokenizers import Tokenizer

    unrounded = onnx.load(path)
    for node in unrounded.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    text = "The capital of France is Paris. It is the largest city in the country, on the Seine."
    ids = np.int64([Tokenizer.from_file(str(path.with_name("tokenizer.json"))).encode(text).ids])
    models = InOnnxRuntime(unrounded.SerializeToString()), InOnnxRuntime(path)
    feeds = dict.fromkeys(models[0].input_names, np.zeros((1, 3, 0, 64), np.float32))
    feeds |= {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    exact, theirs, ours = (
        model.run(feeds)["logits"] for model in (*models, onnx_norm.backend.prepare(path))
    )
    assert np.linalg.norm(ours - exact) < 2 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize(
    ("name", "emit"), [("smol_optimum", "onnx"), ("smol_genai", "onnx"), ("whisper", "linalg")]
)
def test_verify_needs_no_other_flag(path, emit, command, tmp_path):
    output = tmp_path / ("out.onnx" if emit == "onnx" else "out.mlirbc")
    status, _, said = command(path, "--emit", emit, "-o", output, "--verify")
    said = " ".join(said.split())
    assert status == 0, said
    assert "on a cache of 3" in said and "on an empty cache" in said
    if "whisper" in path.parts:
        assert "with use_cache_branch" in said and "without use_cache_branch" in said


@pytest.mark.parametrize("name", ["smol_genai"])
def test_the_c_example_writes_onnx_runtimes_text_with_no_heap(path, tmp_path):
    from tokenizers import Tokenizer

    prompt, script = "1, 2, 3, 4, 5,", ROOT / "examples" / "c" / "generate.sh"
    tokenizer = Tokenizer.from_file(str(path.with_name("tokenizer.json")))
    expected = tokenizer.decode(first_tokens(InOnnxRuntime(path), path, 6))
    assert call(script, path.parent, prompt, "6", folder=tmp_path) == f"{prompt}{expected}\n"
    assert "alloc" not in call(needs("nm"), "-u", "generate", folder=tmp_path)
