import json
from xml.etree import ElementTree

import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes import programs
from tests.memory.support import memory_file
from tests.support import MODELS, ROOT, assert_same, recorded_cases
from tests.test_models import path_of

STATIC = [name for name in MODELS if name != "llava"]
HEAVY = ["ArgMax", "Conv", "CumSum", "Gather", "Gemm", "MatMul", "Softmax"]


def check_model(name, memory=None):
    outputs = [output.name for output in onnx.load(path_of(name)).graph.output]
    cases = recorded_cases(path_of(name).parent)
    dims = {"batch": 2, "sequence": 8} if name == "llama" else {}
    lowered = onnx_norm.lower(path_of(name), "memref", dims=dims, memory=memory)
    run = programs.in_engine(lowered)
    for feeds, answers in [*(cases[:1] if dims else cases), cases[0]]:
        assert_same(run(feeds), [answers[o] for o in outputs], 2e-2 if "f16" in name else 1e-4)
    return lowered


@pytest.mark.parametrize("name", MODELS)
def test_right_and_within_a_tenth_of_the_lower_bound(name):
    [use] = check_model(name).report.memory
    assert use.lower_bound <= use.peak <= 1.1 * use.lower_bound


@pytest.mark.slow
@pytest.mark.parametrize("name", STATIC)
def test_with_dma(name, tmp_path):
    lowered = check_model(name, memory_file(tmp_path, "dma", operators=HEAVY))
    assert "memref.dma_wait" in str(lowered)
    main, fast = lowered.report.memory
    assert all(use.peak <= 1.1 * use.lower_bound for use in (main, fast))


def test_the_command_reports_and_plots(command, tmp_path):
    files = [tmp_path / name for name in ("a.mlir", "a.json", "a.svg")]
    flags = ["--emit", "memref", "--memory", ROOT / "examples" / "memory.toml", "--verify"]
    status, _, errors = command(
        path_of("gpt2"), *flags, "-o", files[0], "--report", files[1], "--plot", files[2]
    )
    assert status == 0 and "Lower bound" in errors
    uses = json.loads(files[1].read_text())["memory"]
    assert [(use["space"], use["capacity"]) for use in uses] == [
        ("main", 1 << 20),
        ("fast", 1 << 16),
    ]
    assert (
        f'memref<{uses[1]["peak"]}xi8, 1> {{onnx.alignment = 64 : i64, onnx.name = "fast"'
        in files[0].read_text()
    )
    titles = ElementTree.parse(files[2]).iter("{http://www.w3.org/2000/svg}title")
    assert any(title.text.startswith("logits: 8,192 bytes") for title in titles)
