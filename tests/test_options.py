"""Each option is one field, from which its keyword and its flag follow."""

import re
import subprocess
import sys
from importlib import metadata

import pytest

import onnx_norm
from onnx_norm import options
from tests.support import ROOT, parse

SETS = (options.TypeOptions, options.EmitOptions, options.VerifyOptions)
ALL = {name: option for each in SETS for name, option in each.options().items()}
MODEL = "(float[2] x) => (float[2] y) { y = Neg(x) }"


def test_type_checkers_know_every_keyword():
    types, emit, verify = (set(each.options()) for each in SETS)
    assert {"target", *options.TypeKeywords.__annotations__} == types
    assert set(options.LowerKeywords.__annotations__) == types | emit
    assert set(options.VerifyKeywords.__annotations__) == verify


def test_the_manual_has_every_flag_with_its_keyword(command):
    page = (ROOT / "docs" / "interface.md").read_text()
    rows = [line for line in page.splitlines() if line.startswith("| `-")]
    for name, option in ALL.items():
        [row] = (row for row in rows if re.match(rf"\| `{option.flag}[ `]", row))
        assert f"`{name}=" in row
    flags = set(re.findall(r"^  (?:-o OUT, |-o, )?(--[\w-]+)", command("--help")[1], re.MULTILINE))
    assert flags - {"--output"} == set(re.findall(r"^\| `(--[\w-]+)", page, re.MULTILINE))


@pytest.mark.parametrize("name", sorted(ALL.keys() - {"expand_domains"}))
def test_every_entry_point_checks_every_keyword(name):
    model = parse(MODEL)
    if name in options.VerifyOptions.options():
        functions = [onnx_norm.verify]
    elif name in options.EmitOptions.options():
        functions = [onnx_norm.lower, onnx_norm.backend.prepare]
    else:
        functions = [onnx_norm.normalize, onnx_norm.lower, onnx_norm.backend.prepare]
        functions.append(lambda _, **keywords: onnx_norm.NormalizeTypesPass(**keywords))
    for function in functions:
        with pytest.raises(onnx_norm.InputError, match=name):
            function(model, **{name: -1.5})


@pytest.mark.parametrize("function", ["normalize", "lower", "verify"])
def test_an_unknown_keyword_is_named(function):
    with pytest.raises(TypeError, match="'dim'"):
        getattr(onnx_norm, function)(parse(MODEL), dim={"N": 1})


def test_the_version(command):
    assert command("--version")[:2] == (0, f"onnx-norm {onnx_norm.__version__}\n")
    assert onnx_norm.__version__ == metadata.version("onnx-norm")


def test_the_examples_in_help_run(command, tmp_path, monkeypatch):
    examples = re.findall(r"^    onnx-norm (.*)", command("--help")[1], re.MULTILINE)
    assert len(examples) >= 3
    monkeypatch.chdir(tmp_path)
    model = parse("(float[batch, 2] x) => (float[batch, 2] y) { y = Neg(x) }")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    for example in examples:
        assert command(*example.split())[0] == 0, example


def test_help_imports_neither_onnx_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "onnx_norm", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported and not {"onnx", "numpy", "rich"} & imported
