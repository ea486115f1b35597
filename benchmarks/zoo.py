"""How many architectures of transformers are right in linalg, beside torch-mlir's count.

Run `python -m benchmarks.zoo FOLDER [TOOL]` on what `python -m benchmarks.export_zoo` wrote there.
Each model is compiled once, with its dynamic shapes, and called on cases of different sizes.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

import onnx_norm
from benchmarks.lower import TORCH_MLIR
from lowering.common.dtypes import Array
from onnx_norm.runtimes import programs
from onnx_norm.runtimes.clock import Clock, TimeLimitError
from onnx_norm.runtimes.supervisor import isolated

TOLERANCE, PATIENCE_SECONDS = 1e-4, 120
Case = tuple[dict[str, Array], Array]


def cases_in(folder: Path) -> list[Case]:
    """Returns inputs with PyTorch's answer."""
    archives = [np.load(path) for path in sorted(folder.glob("case_*.npz"))]
    return [
        ({key.removeprefix("in:"): each[key] for key in each if key != "out:y"}, each["out:y"])
        for each in archives
    ]


def is_right(run: Callable[[Mapping[str, Array]], Sequence[Array]], case: Case) -> bool:
    feeds, expected = case
    actual = run(feeds)[0]
    scale = min(1, np.abs(expected).max())  # Random weights can leave every result tiny.
    return actual.shape == expected.shape and np.allclose(
        actual, expected, TOLERANCE, TOLERANCE * scale
    )


def runnable_cases(folder: Path) -> list[Case]:
    """Returns those that ONNX Runtime gets right: the exporter can fix an open size."""
    found = []
    for case in cases_in(folder):
        with contextlib.suppress(programs.ProgramError):
            if is_right(programs.in_onnx_runtime(folder / "model.onnx", threads=1), case):
                found.append(case)
    return found


def ours(model: Path) -> programs.LoadedProgram:
    return programs.in_engine(onnx_norm.lower(model))


def torch_mlir(model: Path) -> programs.LoadedProgram:
    """Its linalg has ops of its own, which IREE takes and upstream does not."""
    import iree.compiler
    import iree.runtime

    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "model.mlir")
        if subprocess.run(
            [sys.executable, "-c", TORCH_MLIR, model, text], stderr=subprocess.DEVNULL
        ).returncode:
            raise programs.ProgramError("it does not lower")
        try:
            code = iree.compiler.compile_file(
                str(text),
                target_backends=["llvm-cpu"],
                extra_args=[
                    "--iree-llvmcpu-target-cpu=host",
                    "--iree-input-demote-f64-to-f32=false",
                ],
            )
        except iree.compiler.CompilerToolError:
            raise programs.ProgramError("it lowers, but IREE does not compile that") from None
    module = iree.runtime.load_vm_flatbuffer(code, driver="local-sync")
    order = programs.required_inputs(model)
    return programs.LoadedProgram(
        "IREE", lambda feeds: [module["main_graph"](*(feeds[name] for name in order)).to_host()]
    )


TOOLS = {"onnx_norm": ours, "torch-mlir": torch_mlir}


def outcome(tool: str, model: Path, cases: Sequence[Case]) -> str:
    load = functools.partial(TOOLS[tool], model)
    try:
        with isolated(load, tool, Clock(PATIENCE_SECONDS, 0)) as program:
            return "right" if all(is_right(program, case) for case in cases) else "wrong"
    except (programs.ProgramError, TimeLimitError) as error:
        return str(error).splitlines()[0][:100]


def main(zoo: Path, tools: Sequence[str]) -> None:
    counts = collections.Counter[tuple[str, str]]()
    for model in sorted(zoo.glob("*/model.onnx")):
        cases = runnable_cases(model.parent)
        found = {tool: outcome(tool, model, cases) for tool in tools if cases}
        counts.update(found.items())
        cells = (f"{tool}: {result}" for tool, result in found.items())
        print(f"{model.parent.name}, {len(cases)} cases", *cells, sep="; ", flush=True)
    for (tool, result), count in sorted(counts.items()):
        print(f"{tool}: {count} {result}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(TOOLS))
