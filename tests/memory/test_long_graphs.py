"""Graphs long enough to be cut into pieces, so that their cost grows no faster than they do."""

import numpy as np
import pytest

from tests.support import assert_same, compiled, floats, parse, run_ort

COUNT = 50


@pytest.mark.parametrize(("rows", "to"), [("N", "linalg"), ("2", "memref")])
def test_a_concat_of_many_parts(rows, to):
    steps = " ".join(f"v{i + 1} = Add(v{i}, v0)" for i in range(COUNT))
    parts = ", ".join(f"v{i}" for i in range(COUNT + 1))
    model = parse(f"""(float[3, {rows}] v0) => (float[3, ?] y) {{
        {steps} y = Concat<axis = 1>({parts}) }}""")
    x = floats(3, 2)
    assert_same(compiled(model, to=to)({"v0": x}), run_ort(model, v0=x))


@pytest.mark.parametrize(("rows", "to"), [("N", "linalg"), (str(COUNT), "memref")])
def test_many_scatters_into_one_tensor(rows, to):
    places = ", ".join(f"int64[1, 1] i{i} = {{{i}}}" for i in range(COUNT))
    steps = " ".join(
        f'v{i + 1} = ScatterND<reduction = "add">(v{i}, i{i}, u)' for i in range(COUNT)
    )
    model = parse(f"""(float[{rows}, 2] v0, float[1, 2] u) => (float[{rows}, 2] v{COUNT})
        <{places}> {{ {steps} }}""")
    x, u = floats(COUNT, 2), floats(1, 2, seed=1)
    assert np.array_equal(compiled(model, to=to)({"v0": x, "u": u})[0], x + u)
