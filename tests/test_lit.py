"""Runs lit_tests/, one file at a time, and checks that nothing lacks a case there."""

import re
import subprocess
import sys

import pytest

from lowering import ops
from lowering.common.backends import BACKENDS
from onnx_norm import pipeline
from onnx_norm.decompositions.registry import all_decompositions
from onnx_norm.report import Code
from tests.support import ROOT, quick_share

LIT = ROOT / "lit_tests"
MODELS, SCRIPTS = sorted(LIT.glob("*/*.onnxtxt")), sorted(LIT.glob("*/*.py"))
TEXT = "".join(path.read_text() for path in MODELS + SCRIPTS)


@pytest.mark.parametrize(
    "path",
    [*quick_share(MODELS, 3), *(pytest.param(path, marks=pytest.mark.torch) for path in SCRIPTS)],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_lit(path, tmp_path):
    lit = [sys.executable, "-c", "from lit.main import main; main()", "-v", f"-Doutput={tmp_path}"]
    done = subprocess.run([*lit, path], capture_output=True, text=True)
    assert done.returncode == 0 and "PASS:" in done.stdout, done.stdout + done.stderr


def test_every_report_code_has_a_case():
    assert set(Code) <= set(re.findall(r"(?:change|warning|refused)\[([\w-]+)\]", TEXT))


def test_every_decomposition_has_a_case():
    assert {each.name for each in all_decompositions()} <= set(re.findall(r"rule '(\w+)'", TEXT))


def test_every_pass_and_target_has_a_file():
    passes = {*pipeline.PREPARE, "repair", *pipeline.PASSES} - {"decompose"}
    assert passes <= {path.stem for path in LIT.glob("passes/*.onnxtxt")}
    targets = {path.stem for path in ROOT.glob("onnx_norm/targets/*.toml")}
    assert targets <= {path.stem for path in LIT.glob("targets/*.onnxtxt")}


@pytest.mark.parametrize("dialect", [name for name, backend in BACKENDS.items() if backend.rules])
def test_every_operator_family_has_a_case(dialect):
    modules = {rule.function.__module__ for rules in ops.SHARED.rules.values() for rule in rules}
    labels = re.findall(r"@(\w+):", (LIT / dialect / "families.onnxtxt").read_text())
    assert {name.split(".")[-1] for name in modules if name.startswith(ops.__name__)} <= {*labels}
