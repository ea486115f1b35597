import os
import sys

import pytest

from lowering.common.dtypes import type_name
from onnx_norm.probe.__main__ import main
from onnx_norm.targets.file import load_target
from onnx_norm.targets.target import Pattern

# Crashes on int8, hangs on int16, and is wrong on int32 and for NonZero above rank 1.
FAULTY = """
import os, time
import numpy as np
from onnx.reference import ReferenceEvaluator

class prepare:
    def __init__(self, model):
        self.model = model

    def run(self, inputs):
        dtype, names = inputs[0].dtype, [value.name for value in self.model.graph.input]
        op = self.model.graph.node[0].op_type
        if op == "Neg" and dtype == np.int8:
            os._exit(9)
        if op == "Neg" and dtype == np.int16:
            time.sleep(600)
        if self.model.opset_import[0].version > 21 or self.model.ir_version > 10:
            raise ValueError("too new")
        results = ReferenceEvaluator(self.model).run(None, dict(zip(names, inputs)))
        is_wrong = dtype == np.int32 if op == "Neg" else op == "NonZero" and inputs[0].ndim > 1
        return [result + np.array(is_wrong, result.dtype) for result in results]
"""


def probe(tmp_path, *arguments):
    assert main([*arguments, "-o", str(tmp_path / "t.toml")]) == 0
    return load_target(tmp_path / "t.toml")


def types_of(target, op_type):
    [row] = target.rows(op_type, 21)
    return {type_name(dtype) for dtype in row.types["T"]}


def test_a_crash_a_hang_and_a_wrong_result_each_cost_one_cell(tmp_path, monkeypatch, capfd):
    (tmp_path / "faulty.py").write_text(FAULTY)
    monkeypatch.syspath_prepend(tmp_path)
    target = probe(
        tmp_path,
        "--backend",
        "faulty",
        "--operators",
        "Neg",
        "NonZero",
        "--opset",
        "21",
        "--timeout",
        "8",
    )
    assert types_of(target, "Neg") == {"int64", "float16", "bfloat16", "float", "double"}
    assert (target.opsets, target.max_ir_version) == ((7, 21), 10)
    assert target.avoid == {Pattern.NONZERO_ABOVE_RANK_1}
    assert "] NonZero" in capfd.readouterr().err


def test_a_command(tmp_path):
    """This one returns its input, which is right for Identity alone."""
    copy = 'sh -c \'cp "$0/input_0.pb" "$0/output_0.pb"\''
    target = probe(tmp_path, "--command", copy, "--operators", "Identity", "Neg", "--opset", "13")
    assert len(types_of(target, "Identity")) == 13 and types_of(target, "Neg") == set()


def test_onnx_mlir_through_its_compiler_and_its_runtime(tmp_path, monkeypatch):
    """Both are stand-ins, with the interface that onnx-mlir documents."""
    compiler = tmp_path / "onnx-mlir"
    compiler.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo "onnx-mlir version 0" || cp "$2" "$4.so"\n'
    )
    compiler.chmod(0o755)
    session = "class OMExecutionSession(prepare):\n    def __init__(self, path):\n        self.model = __import__('onnx').load(path)"
    (tmp_path / "PyRuntime.py").write_text(f"{FAULTY}\n{session}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    target = probe(tmp_path, "onnx-mlir", "--operators", "Sqrt")
    assert "onnx-mlir version 0" in target.measured_on and "double" in types_of(target, "Sqrt")


def test_our_ort_file_is_the_probes_output(tmp_path):
    shipped = load_target("ort")
    measured = probe(
        tmp_path, "ort", "--operators", "Where", "ReduceSum", "LeakyRelu", "Pow", "ScatterND"
    )
    assert "double" in types_of(measured, "Where")
    if measured.measured_on == shipped.measured_on:  # Another build may have other kernels.
        assert measured.operators == {op: shipped.operators[op] for op in measured.operators}


@pytest.mark.parametrize(
    "arguments",
    [
        ["--backend", "no_such_module"],
        ["--command", "no-such-program"],
        ["--command", f"{sys.executable} -c pass"],
    ],
)
def test_a_consumer_that_cannot_be_used(arguments, tmp_path, capfd):
    assert main([*arguments, "-o", str(tmp_path / "t.toml")]) == 2
    assert "error: " in capfd.readouterr().err and not list(tmp_path.iterdir())
