"""Converting to float16, beside two other converters: `python -m benchmarks.float16`.

Needs Linux and `pip install ".[benchmarks,models]"`. Each converter keeps the interface, and has
its default settings.
"""

from __future__ import annotations

import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

import onnx_norm
from benchmarks.scale import measure
from lowering.common.dtypes import Array
from onnx_norm.runtimes.programs import ProgramError, in_onnx_runtime, in_reference_evaluator
from tests import real
from tests.floats.support import PRODUCTS, computed_in
from tests.support import DATA, MODELS, recorded

# Each gets the input and the output as `a` and `b`.
_CONVERT = "import onnx; onnx.save(convert_float_to_float16(onnx.load(a), keep_io_types=True), b)"
PEERS = {
    "onnxconverter-common": "onnxconverter_common.float16",
    "ONNX Runtime's converter": "onnxruntime.transformers.float16",
}
Feeds = Mapping[str, Array]


@dataclass
class Score:
    models: int = 0
    loaded: int = 0
    with_new_nans: int = 0
    error: float = 0
    products: list[str] = field(default_factory=list)
    seconds: float = 0
    mebibytes: float = 0

    def __str__(self) -> str:
        share = self.products.count("float16") / max(len(self.products), 1)
        results = f"{self.error:.1e} | {self.with_new_nans} | {share:.0%}" if self.loaded else "| |"
        costs = f"{self.seconds:.1f} | {self.mebibytes:.0f}"
        return f"{self.loaded} of {self.models} | {results} | {costs}"


def commands(source: Path, inputs: Path, out: Path) -> Iterator[tuple[str, list[str]]]:
    ours = [sys.executable, "-m", "onnx_norm", str(source), "-o", str(out)]
    ours += ["--floats", "float16", "--allow", "precision"]
    yield "onnx_norm", ours
    yield "onnx_norm --inputs", [*ours, "--inputs", str(inputs)]
    for name, module in PEERS.items():
        head = f"import sys; a, b = sys.argv[1:]; from {module} import convert_float_to_float16; "
        yield name, [sys.executable, "-c", head + _CONVERT, str(source), str(out)]


def judge(score: Score, path: Path, cases: Sequence[Feeds], right: list[list[Array]]) -> None:
    """ONNX Runtime's CPU provider hides overflows, as it keeps intermediates in float."""
    try:
        program = in_onnx_runtime(path)
        runs = [program(feeds) for feeds in cases]
    except ProgramError:
        return
    score.loaded += 1
    for actual, expected in zip(runs, right, strict=True):
        for ours, theirs in zip(actual, expected, strict=True):
            scale = max(np.abs(theirs.astype(float)).max(), 1)
            error = np.abs(ours.astype(float) - theirs).max() / scale
            score.error = max(score.error, np.nan_to_num(error, nan=np.inf))
    model = ir.load(path)
    model.graph.sort()  # ONNX Runtime's converter puts its casts last.
    ir.save(model, path)
    in_half = in_reference_evaluator(path)
    score.with_new_nans += any(
        (~np.isfinite(ours) & np.isfinite(theirs)).any()
        for feeds, expected in zip(cases, right, strict=True)
        for ours, theirs in zip(in_half(feeds), expected, strict=True)
    )
    score.products += computed_in(onnx.shape_inference.infer_shapes(onnx.load(path)), *PRODUCTS)


def scores(models: Sequence[tuple[Path, Sequence[Feeds]]]) -> dict[str, Score]:
    found: dict[str, Score] = {}
    for source, cases in models:
        original = in_onnx_runtime(onnx_norm.normalize(onnx.load(source)).model.SerializeToString())
        right = [original(feeds) for feeds in cases]
        with tempfile.TemporaryDirectory() as folder:
            # Only the first case is shown to the converter.
            np.savez(inputs := Path(folder, "inputs.npz"), **cases[0])
            for name, command in commands(source, inputs, out := Path(folder, "out.onnx")):
                score = found.setdefault(name, Score())
                score.models += 1
                if isinstance(cost := measure(command), tuple):
                    score.seconds += cost[0]
                    score.mebibytes = max(score.mebibytes, cost[1])
                    judge(score, out, cases, right)
    return found


def main() -> None:
    folders = [DATA / "models" / name for name in MODELS]
    small = [(f / "model.onnx", [recorded(c)[0] for c in sorted(f.glob("*.npz"))]) for f in folders]
    groups = {
        f"{len(small)} small models": small,
        "MiniLM": [real.minilm("onnx/model.onnx")],
        "DistilGPT2": [real.distilgpt2()],
        "T5-small": [real.t5_small()],
    }
    print(
        "| Models | Tool | Load | Error | New NaNs | Products in float16 | CPU seconds | Peak MiB |"
    )
    print("| --- " * 8 + "|")
    with warnings.catch_warnings(action="ignore"):
        for group, models in groups.items():
            for tool, score in scores(models).items():
                print(f"| {group} | {tool} | {score} |", flush=True)


if __name__ == "__main__":
    main()
