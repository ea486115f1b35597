import os
import subprocess
import sys

import pytest

from tests.support import DATA, ROOT


@pytest.mark.parametrize(("package", "message"), [("absent", "do not load"), ("old", "too old")])
def test_bindings_that_cannot_be_used(package, message, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "ir.py").write_text("class Block: ...")
    environment = os.environ | {"ONNX_NORM_MLIR": package, "PYTHONPATH": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "onnx_norm",
        ROOT / "examples" / "llama.onnx",
        "--emit",
        "linalg",
        "-o",
        "-",
    ]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and message in done.stderr


def test_without_bindings_it_normalizes_and_says_what_lowering_lacks(tmp_path):
    hidden = "import sys; sys.modules['torch_mlir'] = None; from onnx_norm.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", hidden, DATA / "models" / "greedy_head" / "model.onnx"]
    subprocess.run([*command, "--verify", "-o", tmp_path / "m.onnx"], check=True)
    done = subprocess.run([*command, "--emit", "tosa", "-o", "-"], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install torch-mlir" in done.stderr
