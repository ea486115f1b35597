# ruff: noqa: F821  (lit provides config and lit_config)
import importlib.util
import os
import sys
from pathlib import Path

import lit.formats

config.name = "onnx_norm"
config.test_format = lit.formats.ShTest()
config.suffixes = [".onnxtxt", ".py"]
config.excludes = ["lit.cfg.py"]
if importlib.util.find_spec("torch") and importlib.util.find_spec("onnxscript"):
    config.available_features.add("torch")
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = lit_config.params.get(
    "output", str(Path(__file__).parent.parent / "build/lit")
)
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.environment["PYTHONPATH"] = str(Path(__file__).parent.parent)  # This checkout, not another.
config.substitutions += [
    ("%onnx-norm", f'"{sys.executable}" -m onnx_norm'),
    ("%opt", f'"{sys.executable}" -m onnx_norm.opt'),
    ("%python", f'"{sys.executable}"'),
    ("FileCheck", "filecheck"),
]
