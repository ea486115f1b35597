"""Whether cost grows faster than the model: `python benchmarks/growth.py [CASE ...]`.

Each case is a graph that repeats a few nodes. It is built at two sizes, each in a process of its
own. With linear growth, four times the size costs at most four times as much. Needs Linux.
"""

from __future__ import annotations

import argparse
import multiprocessing
import re
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import onnx

import onnx_norm

FACTOR = 4


class Case(NamedTuple):
    """In `step`, # is the step's number and @ the next. In `graph`, text between [[ and ]] is
    repeated likewise as a list, and $ is the number of steps."""

    goal: str
    size: int
    graph: str
    step: str


_CHAIN = "(float[4, 4] v0, float[4, 4] w) => "
_MASKED = (
    "(float[4] v0, bool[4] k) => (float[4] y) <[[float m# = {-1e9}]]> { STEPS y = Softmax(v$) }"
)
CASES = {
    "chain": Case("memref", 200, _CHAIN + "(float[4, 4] v$) { STEPS }", "v@ = MatMul(v#, w)"),
    "concat": Case(
        "memref",
        200,
        _CHAIN + "(float[?, 4] y) { STEPS y = Concat<axis = 0>([[v@]]) }",
        "v@ = MatMul(v#, w)",
    ),
    "live": Case(
        "memref",
        200,
        _CHAIN + "(float[4, 4] y) { STEPS y = Sum([[v@]]) }",
        "v@ = MatMul(v#, w)",
    ),
    "outputs": Case("memref", 200, _CHAIN + "([[float[4, 4] v@]]) { STEPS }", "v@ = MatMul(v#, w)"),
    "split": Case(
        "memref",
        200,
        "(float[$, 4] x) => ([[float[1, 4] v#]]) { [[s#]] = Split<num_outputs = $>(x) STEPS }",
        "v# = Neg(s#)",
    ),
    "scatters": Case(
        "memref",
        100,
        "(float[9, 4] v0, int64[1, 1] i, float[1, 4] u) => (float[9, 4] v$) { STEPS }",
        "v@ = ScatterND(v#, i, u)",
    ),
    "loops": Case(
        "object",
        100,
        "(float[4] v0, int64 n) => (float[4] v$) { STEPS }",
        "v@ = Loop(n, , v#) <body = b (int64 i#, bool c#, float[4] a#) => (bool d#, float[4] b#)"
        " { d# = Identity(c#) b# = Neg(a#) }>",
    ),
    "branches": Case(
        "memref",
        100,
        "(float[4] v0, bool k) => (float[4] v$) { STEPS }",
        "v@ = If(k) <then_branch = t () => (float[4] a#) { a# = Neg(v#) },"
        " else_branch = e () => (float[4] b#) { b# = Abs(v#) }>",
    ),
    "checks": Case(
        "object", 200, "(int32[4] v0, int32[4] w) => (int32[4] v$) { STEPS }", "v@ = Gather(w, v#)"
    ),
    "divisions": Case(
        "object", 200, "(int32[4] v0, int32[4] w) => (int32[4] v$) { STEPS }", "v@ = Div(w, v#)"
    ),
    "masks": Case("float16", 500, _MASKED, "v@ = Where(k, v#, m#)"),
    "scaled-masks": Case(
        "float16",
        500,
        "(float[4] v0, float[4] mask0) => (float[4] y) <[[float m# = {-1e9}]]>"
        " { STEPS y = Softmax(v$) }",
        "mask@ = Neg(mask#) p# = Mul(mask@, m#) v@ = Add(v#, p#)",
    ),
    "inputs": Case(
        "float16",
        500,
        "(float[4] v0, [[float[4] x#]]) => (float[4] y) { STEPS y = Softmax(v$) }",
        "v@ = Add(v#, x#)",
    ),
    "casts": Case(
        "float16",
        500,
        "(float[4] v0) => (float[4] y) { STEPS y = Sum([[n#]]) }",
        "d# = Cast<to = 11>(v#) v@ = Cast<to = 1>(d#) n# = Neg(v@)",
    ),
    "divisors": Case(
        "float16",
        500,
        "(float[4] v0, float[4] w) => (float[4] v$) { STEPS }",
        "r# = Sqrt(v#) v@ = Div(w, r#)",
    ),
}


def model_of(case: Case, size: int) -> onnx.ModelProto:
    def repeated(text: str, separator: str) -> str:
        return separator.join(
            text.replace("#", str(i)).replace("@", str(i + 1)) for i in range(size)
        )

    graph = re.sub(r"\[\[(.*?)\]\]", lambda found: repeated(found[1], ", "), case.graph)
    graph = graph.replace("STEPS", repeated(case.step, " ")).replace("$", str(size))
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {graph}')


def convert(case: Case, size: int) -> None:
    model = model_of(case, size)
    if case.goal == "float16":
        onnx_norm.normalize(model, floats="float16", allow={"precision"})
        return
    with tempfile.TemporaryDirectory() as folder:
        onnx_norm.lower(model, to=case.goal).save(Path(folder, "net"))


def cost(case: Case, size: int) -> tuple[float, float]:
    """CPU seconds and MiB of peak memory, beyond those of the imports."""

    def used() -> tuple[float, float]:
        return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    convert(case, 2)
    before = used()
    convert(case, size)
    after = used()
    return after[0] - before[0], after[1] - before[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(CASES)}")
    names = parser.parse_args().cases or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"there is no case '{unknown[0]}'")
    print("| Case | Steps | CPU seconds | MiB |\n| --- | --- | --- | --- |")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in names:
            sizes = CASES[name].size, CASES[name].size * FACTOR
            small, large = (pool.submit(cost, CASES[name], size).result() for size in sizes)
            seconds, memory = f"{small[0]:.1f}, {large[0]:.1f}", f"{small[1]:.0f}, {large[1]:.0f}"
            print(f"| {name} | {sizes[0]}, {sizes[1]} | {seconds} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
