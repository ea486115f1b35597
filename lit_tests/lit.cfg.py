# ruff: noqa: F821  (lit provides config and lit_config)
import os
import sys
from pathlib import Path

import lit.formats

config.name = "onnx_norm"
config.test_format = lit.formats.ShTest()
config.suffixes = [".onnxtxt"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = lit_config.params.get(
    "output", str(Path(__file__).parent.parent / "build/lit")
)
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.substitutions += [
    ("%onnx-norm", f'"{sys.executable}" -m onnx_norm'),
    ("FileCheck", "filecheck"),
]
