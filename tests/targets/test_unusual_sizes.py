"""Models that only look like the usual ways to compute a size, or to run a Loop."""

import numpy as np
import pytest

import onnx_norm
from tests.consumers import run_on
from tests.support import assert_same, floats, parse, refusals, run_ort
from tests.targets.control_cases import YES, with_constants
from tests.tools import needs_consumer

MLIR = "onnx-mlir"


def in_a_branch(nodes):
    return f"""(float[a] x, int64[1] k, bool c) => (float[?] y) {{
        y = If(c) <then_branch = t () => (float[?] o) {{ {nodes} }},
            else_branch = e () => (float[?] p) {{ p = Neg(x) }}>
    }}"""


CASES = {
    "choice_of_sizes_that_do_not_broadcast": (
        in_a_branch("""s = Shape(x)
            first = ConstantOfShape(k)
            t = Shape(first)
            is_one = Equal(t, one)
            size = Where(is_one, s, t)
            o = ConstantOfShape(size)"""),
        [(floats(3), [5], YES), (floats(3), [1], YES)],
    ),
    "negative_end_that_is_also_raised": (
        in_a_branch("""is_small = Less(k, one)
            size = Where(is_small, one, k)
            whole = Slice(x, front, size)
            again = ConstantOfShape(size)
            cut = Slice(again, front, k)
            o = Concat<axis = 0>(whole, cut)"""),
        [(floats(3), [-1], YES), (floats(3), [2], YES)],
    ),
    "free_size_beside_a_zero": (
        """(float[a,b] x, int64[1] k) => (float[?,?] y) {
            s = Shape<end = 1>(x)
            sizes = Concat<axis = 0>(s, k)
            y = Reshape(x, sizes)
        }""",
        [(floats(0, 5), [7]), (floats(4, 5), [-1]), (floats(4, 5), [0])],
    ),
    "rank_from_an_iteration_number_in_a_vector": (
        """(float x, int64 count) => (float y, int64 rank) {
            sum = Loop(count, on, x) <body = f (int64[1] i, bool go, float[] v)
                => (bool again, float[] u) {
                step = Cast<to = 1>(i)
                u = Add(v, step)
                again = Identity(go)
            }>
            y = ReduceSum<keepdims = 0>(sum)
            s = Shape(sum)
            rank = Size(s)
        }""",
        [(np.float32(2), count) for count in (0, 1, 3)],
    ),
    "ragged_list_that_nothing_reads": (
        """(float[5] x, int64 count) => (float[1] y) {
            none = SequenceEmpty()
            start = ReduceSum(x)
            list, y = Loop(count, on, none, start)
                <body = f (int64 i, bool go, seq(float[]) q, float[1] v)
                => (bool again, seq(float[]) p, float[1] u) {
                end = Unsqueeze(i, front)
                part = Slice(x, front, end)
                p = SequenceInsert(q, part)
                sum = ReduceSum(part)
                u = Add(v, sum)
                again = Identity(go)
            }>
        }""",
        [(floats(5), 3)],
    ),
}


@pytest.mark.parametrize("consumer", ["ort", pytest.param(MLIR, marks=pytest.mark.consumers)])
@pytest.mark.parametrize("name", CASES)
def test_the_results_stay_the_same(name, consumer):
    if consumer == MLIR:
        needs_consumer(MLIR)
    text, inputs = CASES[name]
    model = with_constants(text, 18)
    names = [port.name for port in model.graph.input]
    runs = [dict(zip(names, map(np.asarray, run), strict=True)) for run in inputs]
    result = onnx_norm.normalize(model, MLIR).model
    for actual, feeds in zip(run_on(consumer, result, runs), runs, strict=True):
        assert_same(actual, run_ort(model, **feeds))


def test_strings_of_several_lengths_are_not_padded():
    model = with_constants("""(int64 i) => (int64 y) {
        a = Constant<value = string[1] {"a"}>()
        b = Constant<value = string[2] {"a", "b"}>()
        both = SequenceConstruct(a, b)
        chosen = SequenceAt(both, i)
        y = Size(chosen)
    }""")
    [refusal] = refusals(model, "target-form", target=MLIR)
    assert "strings cannot be padded" in refusal.reason


def test_strings_in_dynamic_branches_are_refused():
    model = with_constants("""(string[a] x, string[b] w, bool c) => (string[?] y) {
        y = If(c) <then_branch = t () => (string[?] o) { o = Identity(x) },
            else_branch = e () => (string[?] p) { p = Identity(w) }>
    }""")
    [refusal] = refusals(model, "target-form", target=MLIR)
    assert "static shapes" in refusal.reason


def test_a_size_that_is_squared_many_times_is_not_taken_apart():
    squares = " ".join(f"n{i + 1} = Mul(n{i}, n{i})" for i in range(60))
    model = parse(
        f"(float[N] x, int64[M] k) => (int64[M] y) {{ n0 = Size(x) {squares} y = Add(k, n60) }}"
    )
    result = onnx_norm.normalize(model, "onnx-mlir").model
    assert run_ort(result, x=np.zeros(1, np.float32), k=np.int64([4, 5]))[0].tolist() == [5, 6]
