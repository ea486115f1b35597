import dataclasses

import numpy as np
import pytest

import onnx_norm
from onnx_norm.targets.file import as_toml, load_target
from tests.pairs import OPSET, TYPES, WORKS, cell_of
from tests.support import assert_same, normalized, op_types, parse, run_ort


@pytest.mark.parametrize("name", ["portable", "ort", "onnx-mlir"])
def test_a_target_reads_back_as_it_was_written(name, tmp_path):
    target = load_target(name)
    (tmp_path / "t.toml").write_text(as_toml(target))
    assert dataclasses.astuple(load_target(tmp_path / "t.toml")) == dataclasses.astuple(target)
    assert target.measured_on


def test_the_onnx_mlir_file_allows_just_what_was_measured_to_work():
    target = load_target("onnx-mlir")
    for (op, types), works in WORKS.items():
        dtypes = [TYPES[name] for name in types.split(",")]
        if op == "Cast":
            assert target.can_cast(*dtypes) == works
        elif op not in ("NonZero", "ScatterND"):
            assert target.has_kernel(op, OPSET, cell_of(op, types).binding) == (
                works and len(set(dtypes)) == 1
            )


def test_a_new_consumer_is_a_new_file(tmp_path):
    path = tmp_path / "dsp.toml"
    path.write_text(
        'version = 1\nopsets = [13, 17]\n[operators]\nReduceMax = [{ T = ["float"] }]\n'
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
        ("version = 1\nname =", "line 2|end of document"),
        ("version = 1\nopset = [7, 9]", "did you mean 'opsets'"),
        ("version = 1\nopsets = [9, 7]", "first, last"),
        ("version = 1\n[operators]\nMatmul = []", "did you mean 'MatMul'"),
        ('version = 1\n[operators]\nAdd = ["float"]', "each row of operators.Add must be a table"),
        (
            'version = 1\n[operators]\nAdd = [{ V = ["float"] }]',
            "operators.Add: there is no type variable",
        ),
        ('version = 1\n[casts]\nfloat = ["float32"]', "did you mean 'float'"),
        ("version = 1\ndomains = []", "domains"),
        ("version = 2\n[inexact]", "inexact"),
        ("version = 2\n[operators]\nAdd = [{ maxrank = 4 }]", "did you mean 'max_rank'"),
        (
            "version = 2\n[operators]\nGemm = [{ attributes = { transb = [0] } }]",
            "did you mean 'transB'",
        ),
        (
            "version = 2\n[operators]\nGemm = [{ attributes = { alpha = [1.0] } }]",
            "integers or strings",
        ),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    (tmp_path / "t.toml").write_text(text)
    with pytest.raises(onnx_norm.InputError, match=message):
        load_target(tmp_path / "t.toml")
