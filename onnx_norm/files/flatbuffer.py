"""TOSA's binary format, which Arm's own serializer writes."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

from lowering.bindings import Module
from lowering.common.backends import TOSA_ATTRIBUTE
from lowering.output import write_module
from lowering.weights import Weights
from onnx_norm.errors import InputError
from onnx_norm.files import atomic

_OPT, _TRANSLATE = "tosa-opt", "tosa-translate"


def write_flatbuffer(module: Module, weights: Weights, path: Path) -> None:
    if missing := [program for program in (_OPT, _TRANSLATE) if not shutil.which(program)]:
        raise InputError(
            f"--flatbuffer needs Arm's {' and '.join(missing)} on the path. They pin another "
            "ml_dtypes than onnx does, so install them apart: pipx install tosa-tools"
        )
    target = module.operation.attributes[TOSA_ATTRIBUTE].value
    with atomic.replacing(path) as file, tempfile.TemporaryDirectory() as folder:
        ours, targeted, serialized = (Path(folder, name) for name in ("a.mlir", "b.mlir", "c.tosa"))
        with ours.open("wb") as text:
            write_module(module, text, weights, bytecode=False, generic=True)
        _run(_OPT, ours, f"--tosa-attach-target={target}", output=targeted)
        _run(_TRANSLATE, "--serialize", targeted, output=serialized)
        with serialized.open("rb") as written:
            shutil.copyfileobj(written, file)


def _run(program: str, *arguments: str | Path, output: Path) -> None:
    command = [program, *arguments, "-o", output]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode or not output.exists():
        complaint = next(iter(done.stderr.strip().splitlines()), f"status {done.returncode}")
        raise InputError(f"Arm's {program} failed: {complaint[:400]}")
