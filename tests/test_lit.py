"""Runs lit_tests/, and checks that nothing lacks a case there."""

import re
import subprocess
import sys

import onnx
import pytest

from lowering import ops
from onnx_norm import pipeline
from onnx_norm.decompositions.registry import all_decompositions
from onnx_norm.report import Code
from tests import run_lines
from tests.support import ROOT, parse

LIT = ROOT / "lit_tests"
MODELS, SCRIPTS = sorted(LIT.glob("*/*.onnxtxt")), sorted(LIT.glob("*/*.py"))
TEXT = "".join(path.read_text() for path in MODELS + SCRIPTS)


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


@pytest.mark.parametrize("path", MODELS, ids=name_of)
def test_lit(path, tmp_path, capfd):
    run_lines.run_file(path, tmp_path, capfd)


@pytest.mark.parametrize(
    "path",
    [LIT / "command" / "opt.onnxtxt", *(pytest.param(p, marks=pytest.mark.torch) for p in SCRIPTS)],
    ids=name_of,
)
def test_in_lit_itself(path, tmp_path):
    lit = [sys.executable, "-c", "from lit.main import main; main()", "-v", f"-Doutput={tmp_path}"]
    done = subprocess.run([*lit, path], capture_output=True, text=True)
    assert done.returncode == 0 and "PASS:" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("# CHECK: Neg", "no RUN line"),
        ("# RUN: %opt %s | FileCheck %s\n# CHECK: Abs", "FileCheck fails"),
        ("# RUN: %opt %s | FileCheck %s --check-prefix OTHER\n# CHECK: Neg", "FileCheck fails"),
        ("# RUN: not %opt %s | FileCheck %s\n# CHECK: Neg", "exit status 0"),
        ("# RUN: %opt %s --target none 2>&1 | FileCheck %s\n# CHECK: error", "exit status 2"),
        ("# RUN: %onnx-norm %s -o %t.onnx\n# RUN: not test -e %t.onnx", "exit status 0"),
    ],
)
def test_a_faulty_case_fails(lines, complaint, tmp_path, capfd):
    model = onnx.printer.to_text(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"))
    (path := tmp_path / "case.onnxtxt").write_text(f"{lines}\n{model}")
    with pytest.raises(AssertionError, match=complaint):
        run_lines.run_file(path, tmp_path, capfd)


def test_every_report_code_has_a_case():
    assert set(Code) <= set(re.findall(r"(?:change|warning|refused)\[([\w-]+)\]", TEXT))


def test_every_decomposition_has_a_case():
    assert {each.name for each in all_decompositions()} <= set(re.findall(r"rule '(\w+)'", TEXT))


def test_every_pass_and_target_has_a_file():
    prepare = {each.name for each in pipeline.TABLE if each.phase is pipeline.Phase.PREPARE}
    passes = {*prepare, "repair", *pipeline.REWRITES} - {"decompose"}
    assert passes <= {path.stem for path in LIT.glob("passes/*.onnxtxt")}
    targets = {path.stem for path in ROOT.glob("onnx_norm/targets/*.toml")}
    assert targets <= {path.stem for path in LIT.glob("targets/*.onnxtxt")}


@pytest.mark.parametrize("dialect", ["linalg", "tosa", "stablehlo"])
def test_every_operator_family_has_a_case(dialect):
    modules = {rule.function.__module__ for rules in ops.SHARED.rules.values() for rule in rules}
    labels = re.findall(r"@(\w+):", (LIT / dialect / "families.onnxtxt").read_text())
    assert {name.split(".")[-1] for name in modules if name.startswith(ops.__name__)} <= {*labels}
