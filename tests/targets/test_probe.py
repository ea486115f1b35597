import sys

import pytest

from lowering.common.dtypes import DOUBLE, FLOAT, INT8, INT32, INT64, UINT8, type_name
from onnx_norm.probe import node_tests
from onnx_norm.probe.__main__ import main
from onnx_norm.targets.file import load_target
from tests import standard

# Crashes on int8, hangs on int16, and is wrong on int32 and for NonZero above rank 1.
FAULTY = """
import os, time
import numpy as np
import onnx.reference.ops  # Slow, so not within the first case's time.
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


# Has a fault of each kind that the probe must find.
QUIRKY = """
import numpy as np, onnx
from onnx.reference import ReferenceEvaluator

class prepare:
    loaded = 0

    def __init__(self, model):
        prepare.loaded += 1
        self.model, node = model, model.graph.node[0]
        if node.op_type == "Pad" and node.input[3:]:
            raise ValueError("no axes")
        if node.op_type == "MatMulInteger" and len({x.type.tensor_type.elem_type for x in model.graph.input[:2]}) > 1:
            raise ValueError("mixed signs")
        if node.op_type == "ArgMax":
            for attribute in node.attribute:
                attribute.i *= attribute.name != "select_last_index"

    def run(self, inputs):
        op, dtype = self.model.graph.node[0].op_type, inputs[0].dtype
        if op == "Sub" and dtype == np.int64:
            inputs = [x.astype(np.int32).astype(dtype) for x in inputs]
        if op == "Sub" and dtype in (np.int32, np.float64):
            inputs = [x.astype(np.float32).astype(dtype) for x in inputs]
        names = [value.name for value in self.model.graph.input]
        [y] = ReferenceEvaluator(self.model).run(None, dict(zip(names, inputs)))
        if op == "Sub" and dtype == np.float64:
            y = y.astype(np.float32).astype(dtype)
        if op == "Relu":
            y = np.nan_to_num(y, posinf=np.inf) if y.dtype == np.float32 else y
        return [-y if op == "Abs" and prepare.loaded > 1 else y]
"""


@pytest.fixture(autouse=True)
def cached_node_tests(monkeypatch):
    monkeypatch.setattr(node_tests, "collected", standard.cases)


@pytest.fixture
def quirky(tmp_path, monkeypatch):
    (tmp_path / "quirky.py").write_text(QUIRKY)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda *more: probe(tmp_path, "--backend", "quirky", "--opset", "21", *more)


def row_of(target, op_type, dtype):
    [row] = [row for row in target.rows(op_type, 21) if row.admits({"T": dtype})]
    return row


def test_it_finds_limits_other_than_types(quirky):
    target = quirky("--operators", "ArgMax", "MatMulInteger", "Pad", "Relu", "Sub", "--jobs", "2")
    assert row_of(target, "ArgMax", FLOAT).attributes == {"select_last_index": (0,)}
    assert row_of(target, "Pad", FLOAT).without == ("axes",)
    assert (
        row_of(target, "Relu", FLOAT).finite_only and not row_of(target, "Relu", DOUBLE).finite_only
    )
    assert row_of(target, "Sub", INT32).exact_bits == 24
    assert [row_of(target, "Sub", t).computed_as for t in (INT64, DOUBLE, FLOAT)] == [
        INT32,
        FLOAT,
        None,
    ]
    mixes = [target.has_kernel("MatMulInteger", 21, {"T1": INT8, "T2": t}) for t in (INT8, UINT8)]
    assert mixes == [True, False] and not target.held_as


def test_a_consumer_that_keeps_state_gets_a_fresh_process(quirky):
    assert "float" not in types_of(quirky("--operators", "Abs"), "Abs")
    assert "float" in types_of(quirky("--operators", "Abs", "--fresh"), "Abs")


def test_it_keeps_what_was_added_by_hand(quirky, tmp_path):
    (tmp_path / "t.toml").write_text("version = 2\n[by_hand]\n# Why.\ndomains = []\n")
    assert quirky("--operators", "Not").domains == frozenset()
    assert "# Why." in (tmp_path / "t.toml").read_text()


def probe(tmp_path, *arguments):
    assert main([*arguments, "--generated", "0", "-o", str(tmp_path / "t.toml")]) == 0
    return load_target(tmp_path / "t.toml")


def types_of(target, op_type):
    rows = target.rows(op_type, 21)
    return {type_name(dtype) for row in rows for dtype in row.types.get("T", row.types.get("V"))}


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
        "4",
    )
    assert types_of(target, "Neg") == {"int64", "float16", "bfloat16", "float", "double"}
    assert (target.opsets, target.max_ir_version) == ((7, 21), 10)
    assert {row.max_rank for row in target.operators["NonZero"]} == {1}
    assert "] NonZero" in capfd.readouterr().err


def test_a_command(tmp_path):
    """This one returns its input, which is right for Identity alone."""
    copy = 'sh -c \'cp "$0/input_0.pb" "$0/output_0.pb"\''
    target = probe(tmp_path, "--command", copy, "--operators", "Identity", "Neg", "--opset", "13")
    assert len(types_of(target, "Identity")) == 13 and types_of(target, "Neg") == set()


def test_our_ort_file_is_the_probes_output(tmp_path):
    shipped = load_target("ort")
    measured = probe(
        tmp_path, "ort", "--operators", "Where", "ReduceSum", "LeakyRelu", "Conv", "GRU"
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
