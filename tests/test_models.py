"""Real architectures, end to end."""

import functools
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes import programs
from tests.pairs import assert_onnx_mlir_runs
from tests.support import (
    DATA,
    MODELS,
    ROOT,
    assert_same,
    compiled,
    normalized,
    quick_share,
    recorded_cases,
    run_ort,
)
from tests.tools import needs

UPSTREAM_DIALECTS = {"affine", "arith", "builtin", "cf", "func", "linalg", "math", "scf", "tensor"}
_FROM_BUFFERS = [
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--arith-expand",
    "--convert-math-to-libm",
    "--finalize-memref-to-llvm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]
_FROM_TENSORS = ["--one-shot-bufferize=bufferize-function-boundaries", *_FROM_BUFFERS]
_FROM_TOSA = ["--tosa-to-linalg-pipeline", "--tosa-to-arith", "--tosa-to-tensor"]
TO_LLVM = {"memref": _FROM_BUFFERS, "linalg": _FROM_TENSORS, "tosa": _FROM_TOSA + _FROM_TENSORS}


def path_of(name):
    return DATA / "models" / name / "model.onnx"


@functools.cache
def in_linalg(name):
    """Shared between tests, which must not change it."""
    return onnx_norm.lower(path_of(name))


def check_recorded(name, run):
    outputs = [output.name for output in onnx.load(path_of(name)).graph.output]
    for feeds, answers in recorded_cases(path_of(name).parent):
        assert_same(run(feeds), [answers[o] for o in outputs], 2e-2 if "f16" in name else 1e-4)


def operations(op):
    yield op
    for region in op.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield from operations(inner.operation)


@pytest.mark.parametrize("name", MODELS)
def test_normalized_model_gives_the_recorded_outputs(name):
    model = normalized(onnx.load(path_of(name))).model
    check_recorded(name, lambda feeds: run_ort(model, **feeds))


@pytest.mark.parametrize("name", MODELS)
def test_one_compiled_module_gives_all_recorded_outputs(name):
    check_recorded(name, programs.in_engine(in_linalg(name)))


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("name", MODELS)
def test_the_native_engine_gives_all_recorded_outputs(name):
    check_recorded(name, compiled(path_of(name), "native", to="native"))


@pytest.mark.parametrize("name", ["llama", "llava", "llama_opset23", "resnet"])
def test_only_upstream_dialects_and_every_op_names_its_node(name):
    graph = onnx.load(path_of(name)).graph
    places = {"main", *(n.name for n in graph.node), *(o.name for o in graph.output)}
    module = in_linalg(name).module
    for op in operations(module.operation):
        assert op.name.split(".")[0] in UPSTREAM_DIALECTS
        assert op.location.name_str in places


@pytest.mark.parametrize("to", ["linalg", "memref", "tosa"])
@pytest.mark.parametrize("name", quick_share(MODELS, 4))
def test_mlir_22_takes_what_we_emit_to_llvm_ir(name, to, tmp_path):
    dims = {"batch": 2, "sequence": 8} if name == "llama" and to != "linalg" else {}
    if name == "llava" and to == "tosa":
        with pytest.raises(onnx_norm.RefusedError, match="depends on data"):
            onnx_norm.lower(path_of(name), to)
        return
    lowered = in_linalg(name) if to == "linalg" else onnx_norm.lower(path_of(name), to, dims=dims)
    lowered.save(tmp_path / "a.mlir", generic=to == "tosa")
    steps = [
        [needs("mlir-opt-22"), "a.mlir", *TO_LLVM[to], "-o", "b.mlir"],
        [needs("mlir-translate-22"), "--mlir-to-llvmir", "b.mlir", "-o", "c.ll"],
    ]
    for step in steps:
        done = subprocess.run(step, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr[:2000]
    text = (tmp_path / "c.ll").read_text()
    assert re.search(r"^define .*@main\(", text, re.M)
    assert to != "memref" or not re.search("@(memrefCopy|malloc)", text)


@pytest.mark.parametrize("name", MODELS)
def test_mlir_22_parses_what_we_emit(name, tmp_path):
    tool = needs("mlir-opt-22")
    lowered = in_linalg(name)
    for file, generic in (("a.mlir", False), ("b.mlir", True)):
        lowered.save(tmp_path / file, generic=generic)
        done = subprocess.run([tool, tmp_path / file], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:2000]


@pytest.mark.parametrize("name", quick_share(["llama", "llama_f16"], 2))
def test_generated_inputs_suit_a_language_model(name):
    lowered = in_linalg(name)
    assert onnx_norm.verify(path_of(name), lowered)
    assert onnx_norm.verify(path_of(name), lowered, inputs=path_of(name).with_name("case_0.npz"))


@pytest.mark.parametrize("target", ["ort", "onnx-mlir"])
@pytest.mark.parametrize("name", MODELS)
def test_every_model_for_every_target(name, target):
    model = normalized(onnx.load(path_of(name)), target=target).model
    if target == "onnx-mlir":
        assert_onnx_mlir_runs(model)
    check_recorded(name, lambda feeds: run_ort(model, **feeds))


def test_a_model_that_needs_nothing_keeps_its_nodes():
    model = onnx.load(path_of("bert"))
    assert onnx_norm.normalize(model).model.graph.node == model.graph.node


def test_a_second_call_with_more_valid_tokens():
    """A CumSum that kept state from the first call would be wrong in the second."""
    cases = [
        {
            "pad_masks": np.arange(816) < np.array([[n], [n - 9]]),
            "att_masks": np.eye(2, 816, n // 2) > 0,
        }
        for n in (300, 816)
    ]
    path = path_of("pi0_masks")
    for result in (onnx_norm.normalize(path), onnx_norm.lower(path)):
        outcome = onnx_norm.verify(path, result, inputs=cases)
        assert outcome.passed and outcome.runs == 2
    run = compiled(path)
    assert [run(case)[2].tolist() for case in cases] == [[300, 291], [816, 807]]


def test_a_llama_with_mixed_powers_and_external_weights(tmp_path):
    path = tmp_path / "in" / "model.onnx"
    tool = ROOT / "benchmarks" / "make_large_model.py"
    subprocess.run([sys.executable, tool, path, "--layers", "4", "--hidden", "64"], check=True)
    assert onnx_norm.verify(path, onnx_norm.lower(path))
    result = onnx_norm.normalize(path)
    powers = [node for node in result.model.graph if node.op_type == "Pow"]
    assert len(powers) == len(result.report.changes) == 9
    assert {value.dtype.name for node in powers for value in node.inputs} == {"FLOAT"}
    assert onnx_norm.verify(path, result)
    result.save(tmp_path / "out.onnx")
    shutil.rmtree(path.parent)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
