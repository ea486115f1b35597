"""CPU time and peak memory on large models, beside the peers: `python benchmarks/scale.py`.

Each figure is that of a whole process, the best of several runs taken in turn. Needs Linux, 3 GB
of disk, and for the peers `pip install ".[benchmarks]"`.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

MODELS = {
    "28 GB": ("--layers", "35", "--hidden", "4096", "--sparse"),
    "1 GB": ("--layers", "20", "--hidden", "1024"),
    "650 MB in one file": ("--layers", "13", "--hidden", "1024", "--single-file"),
    "3,000 nodes": ("--layers", "81", "--hidden", "16"),
    "30,000 nodes": ("--layers", "811", "--hidden", "16"),
}
# Each gets the input and the output as `a` and `b`.
BASELINES = {
    "onnx.load + save": "import onnx; onnx.save(onnx.load(a, load_external_data=False), b)",
    "onnx-ir + shape inference": (
        "import onnx_ir as ir, onnx_shape_inference as s; "
        "ir.save(s.infer_symbolic_shapes(ir.load(a)), b)"
    ),
}
PEERS = {
    "onnxslim": "import onnxslim; onnxslim.slim(a, b)",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(a))[0], b)",
    "onnxscript optimizer": (
        "import onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(a)), b)"
    ),
}


def measure(command: list[str]) -> tuple[float, float] | str:
    """CPU seconds and peak MiB, or what went wrong."""
    launcher = [sys.executable, str(Path(__file__).with_name("cost.py"))]
    found = json.loads(subprocess.check_output([*launcher, *command]))
    return found if isinstance(found, str) else tuple(found)


def cells(found: tuple[float, float] | str) -> str:
    return f"{found} | " if isinstance(found, str) else f"{found[0]:.1f} | {found[1]:.0f}"


def commands(name: str, path: Path, peers_python: str | None) -> dict[str, list[str]]:
    ours, out = [sys.executable, "-m", "onnx_norm", str(path)], str(path.with_name("out.onnx"))

    def scripts(python: str, table: dict[str, str]) -> dict[str, list[str]]:
        head = "import sys; a, b = sys.argv[1:]; "
        return {label: [python, "-c", head + code, str(path), out] for label, code in table.items()}

    found = {"onnx_norm": [*ours, "-o", out]} | scripts(sys.executable, BASELINES)
    if "nodes" in name:
        found |= {f"onnx_norm --target {t}": [*ours, "--target", t] for t in ("ort", "onnx-mlir")}
    if name in ("1 GB", "650 MB in one file"):
        bytecode = str(path.with_suffix(".mlirbc"))
        found["onnx_norm to bytecode"] = [*ours, "--emit", "linalg", "-o", bytecode]
        half = ["--floats", "float16", "--allow", "precision"]
        found["onnx_norm --floats float16"] = [*ours, *half, "-o", out]
    if name == "28 GB":
        found["onnx_norm to linalg"] = [*ours, "--emit", "linalg", "--weights", "arguments"]
    if peers_python and name in ("1 GB", "30,000 nodes"):
        found |= scripts(peers_python, PEERS)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="'' for none")
    parser.add_argument("--model", action="append", choices=MODELS, help="default: all")
    given = parser.parse_args()
    print("| Model | Tool | CPU seconds | Peak MiB |\n| --- | --- | --- | --- |")
    for name in given.model or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            path, maker = Path(folder, "m.onnx"), Path(__file__).with_name("make_large_model.py")
            flags = MODELS[name]
            subprocess.run([sys.executable, maker, path, *flags], check=True, capture_output=True)
            work = commands(name, path, given.peers)
            best = {label: measure(command) for label, command in work.items()}
            for label in [label for label in work if label not in PEERS] * (given.runs - 1):
                again, before = measure(work[label]), best[label]
                if isinstance(again, tuple) and isinstance(before, tuple):
                    best[label] = min(again, before)
        for label, found in best.items():
            print(f"| {name} | {label} | {cells(found)} |", flush=True)


if __name__ == "__main__":
    main()
