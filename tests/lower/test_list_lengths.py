"""Axes and shapes whose length is known only at run time."""

import numpy as np
import pytest

import onnx_norm
from onnx_norm.runtimes.programs import ProgramError
from tests.support import assert_same, compiled, floats, parse, run_ort

X = floats(2, 1, 4)
# The node, the rank of its result, and the lists to feed. `a` and `b` have dynamic lengths.
CASES = [
    ("ReduceSum(x, a)", 3, [[0, 2], [-1], [], [2, -1, 0, 2]]),
    ("ReduceL1<noop_with_empty_axes = 1>(x, a)", 3, [[0], []]),
    ("ReduceMean<keepdims = 0>(x, a)", 1, [[0, 1], [-1, 1], [2, 0, -1]]),
    ("ReduceMax<keepdims = 0>(x, a)", 0, [[], [2, 1, 0]]),
    ("Squeeze(x, a)", 2, [[1], [-2]]),
    ("Unsqueeze(x, a)", 5, [[0, 4], [2, 1]]),
    ("Reshape(x, a)", 2, [[4, 2], [0, -1]]),
    ("Expand(x, a)", 3, [[], [3, 1], [2, 5, 4]]),
    ("Expand(x, a)", 4, [[2, 1, 3, 1]]),
    ("ConstantOfShape(a)", 2, [[2, 3]]),
    ("Tile(x, a)", 3, [[1, 2, 2]]),
    ("Pad(x, a)", 3, [[0, 1, 0, 1, 0, -1]]),
    ("Slice(x, a, b)", 3, [[1], [0, 0, 1], []]),
    ("Slice(x, a, b, a)", 3, [[2], [2, 0], []]),
]


def model_of(node, rank):
    inputs = "float[2, 1, 4] x, int64[n] a, int64[n] b"
    shape = f"[{', '.join('?' * rank)}]" if rank else ""
    return parse(f"({inputs}) => (float{shape} y) {{ y = {node} }}")


def feeds_of(numbers):
    return {"x": X, "a": np.int64(numbers), "b": np.int64(numbers) + 1}


@pytest.mark.parametrize(
    "engine", ["jit", pytest.param("iree", marks=[pytest.mark.iree, pytest.mark.sweep])]
)
@pytest.mark.parametrize(("node", "rank", "lists"), CASES)
def test_lists_of_any_length(node, rank, lists, engine):
    run = compiled(model := model_of(node, rank), engine)
    for feeds in map(feeds_of, lists):
        assert_same(run(feeds), run_ort(model, **feeds))


def test_a_length_that_gives_another_rank_stops_the_run():
    with pytest.raises(ProgramError, match="does not have the length 2"):
        compiled(model_of("Reshape(x, a)", 2))(feeds_of([8]))


@pytest.mark.parametrize(
    ("node", "numbers"),
    [
        ("Reshape(x, c)", [4, 2]),
        ("Expand(x, c)", [3, 4]),
        ("ConstantOfShape<value = float[1] {3}>(c)", [2, 3]),
        ("Unsqueeze(x, c)", [0, 4]),
        ("ReduceSum<keepdims = 0>(x, c)", [1, 0]),
    ],
)
def test_a_length_that_is_stated_for_the_list_is_checked(node, numbers):
    model = parse(f"""(float[2, 1, 4] x, int64[n] a) => (float[] y) <int64[2] c>
        {{ c = Abs(a) r = {node} y = Neg(r) }}""")
    run, feeds = compiled(model), {"x": X, "a": np.int64(numbers)}
    assert_same(run(feeds), run_ort(model, **feeds))
    with pytest.raises(ProgramError, match="does not have the length 2"):
        run({"x": X, "a": np.int64([1])})


def test_a_length_that_nothing_states_is_refused():
    model = parse(
        "(float[4] x, int64[n] a) => (float y) { r = Reshape(x, a) y = ReduceSum<keepdims = 0>(r) }"
    )
    with pytest.raises(onnx_norm.RefusedError, match=r"length .* is not static"):
        onnx_norm.lower(model)


def test_split_takes_an_empty_list_for_equal_parts():
    model = parse("(float[m] x, int64[n] a) => (float[?] y, float[?] z) { y, z = Split(x, a) }")
    run = compiled(model)
    for numbers in ([], [1, 5]):
        feeds = {"x": floats(6), "a": np.int64(numbers)}
        assert_same(run(feeds), run_ort(model, **feeds))
    for size, numbers, fault in [(5, [], "add up"), (6, [3], "length 2")]:
        with pytest.raises(ProgramError, match=fault):
            run({"x": floats(size), "a": np.int64(numbers)})


@pytest.mark.parametrize("engine", ["jit", pytest.param("iree", marks=pytest.mark.iree)])
def test_concat_skips_an_operand_that_turns_out_empty(engine):
    model = parse(
        "(float[a, b] x, float[2, 3] z) => (float[?, 3] y) { y = Concat<axis = 0>(x, z, x) }"
    )
    run = compiled(model, engine)
    for shape in [(0, 0), (0, 5), (4, 3)]:
        feeds = {"x": floats(*shape), "z": floats(2, 3)}
        assert_same(run(feeds), run_ort(model, **feeds))
    for shape in [(1, 5), (2, 0)] if engine == "jit" else []:
        with pytest.raises(ProgramError, match="differ in shape"):
            run({"x": floats(*shape), "z": floats(2, 3)})
