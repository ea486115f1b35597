"""What ONNX Runtime takes and the checker does not, and the opsets before 7."""

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.support import (
    assert_same,
    codes,
    compiled,
    floats,
    normalized,
    op_types,
    parse,
    refusals,
    run_ort,
)

X, V = floats(2, 3, 3, 3), floats(3, seed=1)
EARLY = {
    "Add<broadcast = 1, axis = 1>(x, v)": X + V[:, None, None],
    "Sub<broadcast = 1, axis = 2, consumed_inputs = [0]>(x, v)": X - V[:, None],
    "Mul<broadcast = 1>(x, v)": X * V,
    "PRelu(x, v)": np.where(X < 0, X * V[:, None, None], X),
    "Concat(x, x)": np.concatenate([X, X], 1),
    "Reshape<shape = [0, 9, 1, -1]>(x)": X.reshape(2, 9, 1, 3),
    "Pad<paddings = [0, 0, 1, 0, 0, 0, 0, 2]>(x)": np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)]),
    "Dropout<is_test = 1>(x)": X,
    "Upsample<height_scale = 2.0, width_scale = 1.0>(x)": X.repeat(2, 2),
    "Tile(x, two, one)": np.tile(X, (1, 2, 1, 1)),
    "GlobalLpPool<p = 1.0>(x)": np.abs(X).sum((2, 3), keepdims=True),
    "Selu(x)": np.float32(1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))),
    'Cast<to = "FLOAT">(x)': X,
    "BatchNormalization<is_test = 1, epsilon = 4.0, consumed_inputs = [0]>(x, v, v, v, v)": ((X.T - V[:, None]) / np.sqrt(V[:, None] + 4) * V[:, None] + V[:, None]).T,
}  # fmt: skip


@pytest.mark.parametrize("call", EARLY)
def test_opset_1(call):
    graph = f"(float[2, 3, 3, 3] x, float[3] v) => (float[A, B, C, D] y) <float one = {{1}}, float two = {{2}}> {{ y = {call} }}"
    assert_same(run_ort(normalized(parse(graph, opset=1)).model, x=X, v=V), [EARLY[call]])


def test_an_early_dropout_in_training_is_refused():
    [refusal] = refusals(parse("(float[2] x) => (float[2] y) { y = Dropout(x) }", opset=6), "opset")
    assert "is_test" in refusal.reason


def test_branches_that_return_outer_values():
    model = parse(
        """(bool c, float[3] x) => (float[3] y, float[3] z) { n = Neg(x)
        y, z = If(c) <then_branch = a () => (float[3] n, float[3] x) { }, else_branch = b () => (float[3] x, float[3] t) { t = Abs(x) }> }"""
    )
    result = normalized(model).model
    assert_same(run_ort(result, c=np.array(True), x=V), [-V, V])
    assert_same(run_ort(result, c=np.array(False), x=V), [V, np.abs(V)])


def test_an_input_that_only_one_rank_suits_gets_it():
    model = parse("(float[] x, float[3, 2] w) => (float[N, 2] y) { r = Relu(x) y = Gemm(r, w) }")
    assert len(normalized(model).model.graph.input[0].type.tensor_type.shape.dim) == 2


UNRANKED = "(float[] x, int64[] k) => (float[] y) { y = Mul(x, k) }"


def test_any_other_keeps_its_unknown_rank():
    result = onnx_norm.normalize(parse(UNRANKED))
    assert set(codes(result.report.warnings)) == {"unknown-rank"}
    for x in (X, V):
        assert_same(run_ort(result.model, x=x, k=np.array(2)), [x * 2])


def test_to_lower_it_needs_a_shape(command, tmp_path):
    onnx.save(parse(UNRANKED), path := tmp_path / "a.onnx")
    status, _, errors = command(path, "--emit", "linalg")
    assert status == 1 and "--shape x=" in errors
    program = compiled(path, shapes={"x": ["n", 3], "k": []})
    assert_same(program({"x": X[0, 0], "k": np.array(2)}), [X[0, 0] * 2])


def test_a_stated_shape_serves_verification_too(command, tmp_path):
    onnx.save(parse("(float[] x) => (float[] y) { y = Tanh(x) }"), path := tmp_path / "a.onnx")
    assert command(path, "--emit", "tosa", "--shape", "x=n,3", "--dim", "n=2", "--verify")[0] == 0
    assert command(path, "--shape", "z=3")[0] == 2


def test_an_if_that_pinned_sizes_decide_is_replaced_by_its_branch():
    """The other branch is invalid at that size, and this one's names stand again later."""
    model = parse(
        """(float[N] x) => (float[N] y) <int64[1] one = {1}> { s = Shape(x) c = Equal(s, one)
        z = If(c) <then_branch = a () => (float[1] u) <int64[1] zero = {0}> { q = Squeeze(x, zero) u = Unsqueeze(q, zero) },
            else_branch = b () => (float[N] v) <float k = {2}> { t = Mul(x, k) v = Neg(t) }>
        k = Abs(z) t = Add(k, x) y = Identity(t) }"""
    )
    before, result = model.SerializeToString(), onnx_norm.normalize(model, dims={"N": 3}).model
    assert model.SerializeToString() == before
    assert "If" not in op_types(result)
    assert_same(run_ort(result, x=V), [np.abs(2 * V) + V])
