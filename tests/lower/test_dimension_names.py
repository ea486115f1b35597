"""One dimension's name on inputs of different sizes, which ONNX Runtime runs."""

import numpy as np
import pytest

import onnx_norm
from onnx_norm.runtimes.programs import ProgramError
from tests.support import assert_same, compiled, floats, op_types, parse, run_ort

BROADCASTS = parse(
    """(float[batch, 2, 3] a, float[batch, 2, 3] b)
    => (float[?, 2, 3] sum, float[?, 2, 2] product, float[?, 2, 3] joined, int64[3] difference) {
        sum = Add(a, b)
        turned = Transpose<perm = [0, 2, 1]>(b)
        product = MatMul(a, turned)
        joined = Concat<axis = 0>(a, b)
        first = Shape(a)
        second = Shape(b)
        difference = Sub(first, second)
    }"""
)


def batches(first, second):
    return {"a": floats(first, 2, 3), "b": floats(second, 2, 3, seed=1)}


@pytest.mark.parametrize("engine", ["jit", pytest.param("iree", marks=pytest.mark.iree)])
def test_each_input_has_its_own_size(engine):
    program = compiled(BROADCASTS, engine)
    for sizes in [(4, 4), (1, 4), (4, 1), (1, 1)]:
        assert_same(program(batches(*sizes)), run_ort(BROADCASTS, **batches(*sizes)))


@pytest.mark.parametrize("engine", ["jit", pytest.param("iree", marks=pytest.mark.iree)])
def test_a_mask_whose_length_may_broadcast(engine):
    model = parse(
        """(float[n, 2, k] scores, float[n, 1, k] mask) => (float[n, 2, k] y) {
        masked = Sub(scores, mask) y = Softmax(masked) }"""
    )
    program = compiled(model, engine)
    for (n, k), (m, j) in [((3, 5), (3, 5)), ((3, 5), (3, 1)), ((1, 1), (3, 5)), ((3, 5), (1, 5))]:
        feeds = {"scores": floats(n, 2, k), "mask": floats(m, 1, j, seed=1)}
        assert_same(program(feeds), run_ort(model, **feeds))


def test_a_product_whose_batches_and_heads_may_each_broadcast():
    model = parse(
        "(float[n, h, 2, 3] a, float[n, h, 3, 5] b) => (float[n, h, 2, 5] y) { y = MatMul(a, b) }"
    )
    program = compiled(model)
    for left, right in [
        ((4, 2), (1, 2)),
        ((4, 1), (1, 3)),
        ((1, 3), (4, 1)),
        ((4, 3), (4, 3)),
        ((0, 2), (1, 2)),
    ]:
        feeds = {"a": floats(*left, 2, 3), "b": floats(*right, 3, 5, seed=1)}
        assert_same(program(feeds), [feeds["a"] @ feeds["b"]])


def test_a_cache_that_is_appended_to_needs_no_broadcast():
    model = parse(
        """(float[n, 1, 4] x, float[n, t, 4] past) => (float[n, ?, 4] y) {
        present = Concat<axis = 1>(past, x) y = Mul(present, x) }"""
    )
    assert "tensor.extract " not in str(onnx_norm.lower(model))
    feeds = {"x": floats(2, 1, 4), "past": floats(2, 3, 4, seed=1)}
    assert_same(compiled(model)(feeds), run_ort(model, **feeds))


@pytest.mark.parametrize(("other", "expands"), [("a", False), ("b", True)])
def test_a_name_does_not_prove_that_batches_are_equal(other, expands):
    model = parse(
        f"(float[n, 2, 2] a, float[n, 2, 2] b) => (float[n, 2, 2] y) {{ y = MatMul(a, {other}) }}"
    )
    result = onnx_norm.normalize(model, "onnx-mlir").model
    assert (op_types(result) != ["MatMul"]) == expands
    feeds = {"a": floats(1, 2, 2), "b": floats(4, 2, 2, seed=1)}
    assert_same(run_ort(result, **feeds), run_ort(model, **feeds))


def test_sizes_that_do_not_broadcast_stop_the_run():
    with pytest.raises(ProgramError, match="do not broadcast"):
        compiled(BROADCASTS)(batches(2, 3))


def test_the_batches_of_a_gather_broadcast_only_from_a_single_one():
    model = parse(
        """(float[n, k, 3] x, int64[n, k, 1] i) => (float[?, ?] y) {
        y = GatherND<batch_dims = 2>(x, i) }"""
    )
    program, i = compiled(model), np.int64([[[0], [2]], [[1], [0]]])
    for x in (floats(2, 2, 3), floats(1, 1, 3)):
        assert_same(program({"x": x, "i": i}), run_ort(model, x=x, i=i))
    with pytest.raises(ProgramError, match="batches differ"):
        program({"x": floats(1, 2, 3), "i": i})


def test_a_merged_decoder_takes_an_empty_cache():
    model = parse(
        """(float[b, frames, 4] hidden, float[b, frames, 4] past, bool[1] cached)
        => (float[b, ?, 4] y) {
            y = If(cached) <then_branch = t () => (float[b, ?, 4] p) { p = Relu(past) },
                            else_branch = e () => (float[b, ?, 4] q) { q = Relu(hidden) }>
        }"""
    )
    feeds = {"hidden": floats(1, 5, 4), "past": floats(1, 0, 4), "cached": np.array([False])}
    assert_same(compiled(model)(feeds), run_ort(model, **feeds))


@pytest.mark.parametrize(
    ("to", "dims"),
    [
        ("linalg", {"a:0": 1}),
        ("tosa", {"a:0": 1, "b:0": 4}),
        ("memref", {"a:0": 1, "batch": 4}),
        ("linalg", {"batch": 1, "b:0": 4}),
    ],
)
def test_an_input_is_pinned_apart_from_others_of_its_name(to, dims):
    model = parse(
        "(float[batch, 2, 3] a, float[batch, 2, 3] b) => (float[batch, 2, 3] y) {y = Add(a, b)}"
    )
    feeds = batches(1, 4)
    assert_same(compiled(model, to=to, dims=dims)(feeds), run_ort(model, **feeds))


def test_a_formula_follows_from_a_name_that_is_pinned_by_its_axis():
    model = parse('(float[n] a, float["2 * n"] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }')
    assert onnx_norm.normalize(model, dims={"a:0": 3}).report.dims == {"a:0": 3, "n": 3, "2 * n": 6}
