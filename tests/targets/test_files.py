import dataclasses

import numpy as np
import pytest

import onnx_norm
from onnx_norm.targets.file import load_target
from onnx_norm.targets.uses import Use
from onnx_norm.targets.writer import as_toml
from tests.pairs import OPSET, TYPES, WORKS, cell_of
from tests.support import assert_same, normalized, op_types, parse, run_ort


@pytest.mark.parametrize("name", ["portable", "ort", "onnx-mlir", "openvino", "webgpu"])
def test_a_target_reads_back_as_it_was_written(name, tmp_path):
    target = load_target(name)
    (tmp_path / "t.toml").write_text(as_toml(target))
    assert dataclasses.astuple(load_target(tmp_path / "t.toml")) == dataclasses.astuple(target)
    assert target.measured_on


def test_the_onnx_mlir_file_allows_nothing_that_another_measurement_saw_fail():
    """That one ran NonZero and ScatterND in forms that the file rules out."""
    target = load_target("onnx-mlir")
    for op, types in (pair for pair, works in WORKS.items() if not works):
        if op == "Cast":
            assert not target.can_cast(*(TYPES[name] for name in types.split(",")))
        elif op not in ("NonZero", "ScatterND"):
            verdict = target.check(Use(op, OPSET, cell_of(op, types).binding))
            assert not verdict.runs or verdict.row.exact_bits or verdict.row.computed_as, (
                op,
                types,
            )


def test_amendments_by_hand(tmp_path):
    (path := tmp_path / "t.toml").write_text(
        """version = 2
        opsets = [7, 25]
        [operators]
        Neg = [{ T = ["float"] }]
        Abs = [{ T = ["float"] }]
        Pad = [{ T = ["float"], without = ["axes"] }, { T = ["int32"] }]
        [by_hand]
        opsets = [9, 21]
        operators = { Abs = [] }
        limits = { Pad = { without = ["constant_value"] } }"""
    )
    target = load_target(path)
    assert target.opsets == (9, 21) and target.operators["Neg"] and not target.operators["Abs"]
    limits = [row.without for row in target.operators["Pad"]]
    assert limits == [("axes", "constant_value"), ("constant_value",)]


def test_a_new_consumer_is_a_new_file(tmp_path):
    path = tmp_path / "dsp.toml"
    path.write_text(
        'version = 2\nopsets = [13, 17]\n[operators]\nReduceMax = [{ T = ["float"] }]\n'
    )
    result = normalized(
        parse("(int8[N] x) => (int8[1] y) <int64[1] a = {0}> { y = ReduceMax(x, a) }"), target=path
    )
    assert (result.report.target, result.model.opset_import[0].version) == ("dsp", 17)
    assert op_types(result.model) == ["Cast", "ReduceMax", "Max", "Cast"]
    assert_same(run_ort(result.model, x=np.int8([-5, -3])), [np.int8([-3])])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "version = 2"),
        ("version = 3", "upgrade"),
        ("version = 2\nname =", "line 2|end of document"),
        ("version = 2\nopset = [7, 9]", "did you mean 'opsets'"),
        ("version = 2\nopsets = [9, 7]", "first, last"),
        ("version = 2\n[operators]\nMatmul = []", "did you mean 'MatMul'"),
        ('version = 2\n[operators]\nAdd = ["float"]', "each row of operators.Add must be a table"),
        (
            'version = 2\n[operators]\nAdd = [{ V = ["float"] }]',
            "operators.Add: there is no type variable",
        ),
        ('version = 2\n[casts]\nfloat = ["float32"]', "did you mean 'float'"),
        ("version = 2\n[inexact]", "inexact"),
        ("version = 2\n[operators]\nAdd = [{ maxrank = 4 }]", "did you mean 'max_rank'"),
        (
            "version = 2\n[operators]\nGemm = [{ attributes = { transb = [0] } }]",
            "did you mean 'transB'",
        ),
        (
            "version = 2\n[operators]\nGemm = [{ attributes = { alpha = [true] } }]",
            "numbers or strings",
        ),
        ('version = 2\n[operators]\nPad = [{ without = ["axis"] }]', "did you mean 'axes'"),
        ('version = 2\n[operators]\nPad = [{ avoid = ["wide-pad"] }]', "did you mean 'wide-pads'"),
        (
            'version = 2\n[operators]\nPad = [{ fallback = "gpu" }]',
            "expected cpu|did you mean 'cpu'",
        ),
        ("version = 2\n[operators]\nPad = [{ finite_only = 1 }]", "true or false"),
        ("version = 2\n[operators]\nAdd = [{ exact_bits = -1 }]", "0 or more"),
        ("version = 2\n[operators]\nAdd = [{ exact_bits = 9999999999 }]", "at most"),
        ('version = 2\nunlisted = "fails"', "did you mean 'fail'"),
        ('version = 2\nconsumer = "open-vino"', "did you mean 'openvino'"),
        ('version = 2\nheld_as = { int64 = "float" }', "both be integers"),
        ("version = 2\n[by_hand.limits]\nPad = { since = 3 }", "by_hand.limits.Pad"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    (tmp_path / "t.toml").write_text(text)
    with pytest.raises(onnx_norm.InputError, match=message):
        load_target(tmp_path / "t.toml")
