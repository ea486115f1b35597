"""Every format of tile, in each set of instructions."""

import numpy as np
import pytest

from tests.codegen.machines import MACHINES, pretend
from tests.codegen.nbits import NBits
from tests.codegen.support import check, codes_of, sized, softmax
from tests.support import bfloat16, floats, values

DEPTH, COLUMNS = 300, 53
BLOCKS = {"y0": NBits(4, 128, "packed", 4), "y1": NBits(2, 16, None, 4)}
BLOCKS |= {"y2": NBits(4, 32, "float"), "y3": NBits(8, 32), "y4": NBits(2, 16, "packed")}


def _extreme_rows(feeds):
    feeds["u"][:1], feeds["i"][:1] = 255, -128


def _extreme_columns():
    w = codes_of(np.int8, DEPTH, COLUMNS)
    w[:, 0], w[:, -1] = -128, 127
    return w


# The graph, the reference, and the other keywords of `check`.
FORMATS = {
    "bytes": (
        f"""(uint8[M, {DEPTH}] u, int8[M, {DEPTH}] i, uint8[{DEPTH}, {COLUMNS}] b) => (x, y, z) {{
            x = MatMulInteger(u, w) y = MatMulInteger(i, w) z = MatMulInteger(i, b) }}""",
        lambda u, i, w, b: (u @ w, i @ w, i @ b),
        {"w": _extreme_columns(), "edit": _extreme_rows},
    ),
    "floats": (
        f"""(float[M, {DEPTH}] a) => (x, y, z) {{ x = MatMul(a, w)
            f = Cast<to = 1>(h) y = MatMul(a, f) g = Cast<to = 1>(b) z = MatMul(a, g) }}""",
        lambda a, w, h, b: (a @ w, a @ h, a @ b),
        {
            name: values(dtype, DEPTH, COLUMNS)
            for name, dtype in {"w": np.float32, "h": np.float16, "b": bfloat16}.items()
        },
    ),
    "wide": (
        """(double[M, 9] d, int32[M, 9] i, int64[M, 9] l) => (x, y, z) {
            x = MatMul(d, u) y = MatMul(i, v) z = MatMul(l, w) }""",
        lambda d, i, l, u, v, w: (d @ u, i @ v, l @ w),  # noqa: E741
        {
            "u": values(np.float64, 9, COLUMNS),
            "v": values(np.int32, 9, COLUMNS) << 27,
            "w": values(np.int64, 9, COLUMNS) << 40,
        },
    ),
    "blocks": (
        f"""(float[M, {DEPTH}] a) => ({", ".join(BLOCKS)}) {{
            {" ".join(case.node(name) for name, case in BLOCKS.items())} }}""",
        lambda a: tuple(case.product(a) for case in BLOCKS.values()),
        {"edit": lambda feeds: feeds["a"][:1].fill(-3)}
        | {n: x for name, case in BLOCKS.items() for n, x in case.weights(name).items()},
    ),
    "attention": (
        """(float[M, 10] q, float[10, 67] k) => (y) {
            s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }""",
        lambda q, k, v: softmax(q @ k) @ v,
        {"v": floats(67, 7)},
    ),
}


def cases():
    """The bytes differ most between machines, and always run."""
    for name in FORMATS:
        for machine in MACHINES:
            is_quick = name == "bytes" or (name, machine) == ("blocks", "avx2")
            yield pytest.param(name, machine, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "machine"), [*cases()])
def test_a_format_on_a_machine(name, machine, monkeypatch):
    pretend(monkeypatch, MACHINES[machine])
    graph, reference, keywords = FORMATS[name]
    check(graph, reference, *sized("M", (47,)), **keywords)


def test_the_machines_differ():
    assert len({machine.simd for machine in MACHINES.values()}) == len(MACHINES)
