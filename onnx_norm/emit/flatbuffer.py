"""TOSA's binary format, which Arm's own serializer writes."""

from __future__ import annotations

import io
import shutil
import subprocess
from pathlib import Path

from lowering.core.weights import Weights
from lowering.mlir.bindings import Module
from lowering.mlir.output import write_module
from lowering.tosa.validation import TOSA_ATTRIBUTE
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
    write_module(module, text := io.BytesIO(), weights, bytecode=False, generic=True)
    targeted = _run(_OPT, f"--tosa-attach-target={target}", text.getvalue())
    with atomic.replacing(path) as file:
        file.write(_run(_TRANSLATE, "--serialize", targeted))


def _run(program: str, flag: str, source: bytes) -> bytes:
    """Through pipes, since these programs abort on a full disk."""
    done = subprocess.run([program, flag], input=source, capture_output=True)
    if done.returncode or not done.stdout:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        complaint = next(iter(lines), f"status {done.returncode}")
        raise InputError(f"Arm's {program} failed: {complaint[:400]}")
    return done.stdout
