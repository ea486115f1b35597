"""Arm's TOSA reference model, the outside judge. Its programs come from the package tosa-tools."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from lowering.common.dtypes import BFLOAT16, LOW_PRECISION, UNSIGNED
from lowering.mlir.signature import ports
from lowering.tosa.emitter import storage
from lowering.tosa.validation import TOSA_ATTRIBUTE
from tests.tools import needs


def _call(program, *arguments):
    done = subprocess.run([needs(program), *arguments], capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == 0 and "UNPREDICTABLE" not in output, f"{program}: {output[:1500]}"


def _signless(dtype):
    """The NumPy type of the files."""
    held = storage(dtype)
    return (
        np.dtype(f"i{held.numpy().itemsize}") if held in UNSIGNED + LOW_PRECISION else held.numpy()
    )


def run_in_arm(lowered, feeds):
    """Validate strictly with Arm's own build of MLIR, serialize, and run."""
    inputs, outputs = ports(lowered.module)
    target = lowered.module.operation.attributes[TOSA_ATTRIBUTE].value
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lowered.save(folder / "a.mlir", generic=True)
        checks = [f"--tosa-attach-target={target}", "--tosa-validate=strict-op-spec-alignment"]
        _call("tosa-opt", folder / "a.mlir", *checks, "-o", folder / "b.mlir")
        _call("tosa-translate", "--serialize", folder / "b.mlir", "-o", folder / "model.tosa")
        for index, port in enumerate(inputs):
            with np.errstate(over="ignore"):
                array = port.accept(feeds).astype(storage(port.dtype).numpy())
            array = array.view(_signless(port.dtype))
            np.save(folder / f"in{index}.npy", array)
        description = {
            "tosa_file": "model.tosa",
            "ifm_name": [f"TosaInput_{i}" for i in range(len(inputs))],
            "ifm_file": [f"in{i}.npy" for i in range(len(inputs))],
            "ofm_name": [f"TosaOutput_{i}" for i in range(len(outputs))],
            "ofm_file": [f"out{i}.npy" for i in range(len(outputs))],
        }
        (folder / "test.json").write_text(json.dumps(description))
        _call("tosa_reference_model", "--test_desc", folder / "test.json")
        return [_result(np.load(folder / f"out{i}.npy"), port) for i, port in enumerate(outputs)]


def _result(array, port):
    if port.dtype == BFLOAT16 and array.dtype.kind == "V":
        array = array.view(BFLOAT16.numpy())
    held = array.astype(_signless(port.dtype)).view(storage(port.dtype).numpy())
    return held.astype(port.dtype.numpy()).reshape(port.shape)
