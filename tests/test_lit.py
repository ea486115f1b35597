"""Runs lit_tests/, one folder at a time."""

import subprocess
import sys

import pytest

from tests.support import ROOT

FOLDERS = sorted({path.parent.name for path in (ROOT / "lit_tests").glob("*/*.onnxtxt")})


@pytest.mark.parametrize("folder", FOLDERS)
def test_lit(folder, tmp_path):
    lit = [sys.executable, "-c", "from lit.main import main; main()", "-v", f"-Doutput={tmp_path}"]
    done = subprocess.run([*lit, ROOT / "lit_tests" / folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
