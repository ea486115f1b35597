"""Legalization of inputs that the sweep of all pairs does not reach: empty, dynamic, nested, in runs."""

import numpy as np
import onnx
import pytest

from tests.pairs import assert_onnx_mlir_runs, run_anywhere
from tests.support import (
    INTEGERS,
    assert_same,
    bfloat16,
    edges,
    floats,
    name_of,
    normalized,
    op_types,
    parse,
    refusals,
    run_ort,
    run_reference,
    values,
)

TARGETS = ["ort", "onnx-mlir"]


def run(model, target, feeds, **options):
    result = normalized(model, target=target, **options).model
    if target == "ort":
        return run_ort(result, **feeds)
    assert_onnx_mlir_runs(result)
    if "ReduceProd" in op_types(result):  # ONNX Runtime takes integers through double.
        return run_reference(result, **feeds)
    return run_anywhere(result, feeds)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceSum"])
def test_reducing_nothing_gives_the_neutral_value_of_the_nodes_own_type(op, dtype, target):
    t, limits = name_of(dtype), np.iinfo(dtype)
    model = parse(f"({t}[N] x) => ({t}[1] y) {{ y = {op}(x) }}")
    neutral = {"ReduceMax": limits.min, "ReduceMin": limits.max, "ReduceSum": 0}[op]
    assert_same(run(model, target, {"x": np.zeros(0, dtype)}), [np.array([neutral], dtype)])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint32, np.uint64])
def test_sums_and_products_wrap(dtype, target):
    t, x = name_of(dtype), np.tile(edges(dtype) | 1, (2, 7))
    model = parse(
        f"""({t}[N, 84] x, int64[1] axes) => ({t}[M] s, {t}[N] p) <int64[1] last = {{-1}}> {{
            s = ReduceSum<keepdims = 0>(x, axes)
            p = ReduceProd<keepdims = 0>(x, last)
        }}"""
    )
    expected = [x.sum(1, dtype), x.prod(1, dtype)]
    feeds = {"x": x, "axes": np.int64([1])}
    assert_same(run(model, target, feeds), expected)


def test_the_channels_of_float16_are_resized_in_float():
    model = parse(
        """(float16[1, 2, 2, 2] x) => (float16[1, 5, 4, 4] y) <float[4] s = {1, 2.5, 2, 2}> {
        y = Resize<mode = "linear">(x, "", s) }"""
    )
    x = floats(1, 2, 2, 2).astype(np.float16)
    assert_same(run(model, "ort", {"x": x}), run_reference(model, x=x))


def test_a_product_of_unknown_length_needs_consent():
    model = parse("(uint32[N] x) => (uint32[1] y) { y = ReduceProd(x) }")
    assert "--allow overflow" in refusals(model, "target-type", target="ort")[0].remedy
    assert run(model, "ort", {"x": np.uint32([3, 5])}, allow={"overflow"}) == [[15]]


@pytest.mark.parametrize("op", ["Div", "Mod", "Max", "Less"])
def test_every_pair_of_uint64_edges_on_onnx_mlir(op):
    a, b = edges(np.uint64)[:, None], edges(np.uint64)[edges(np.uint64) != 0]
    expected = {"Div": np.floor_divide, "Mod": np.mod, "Max": np.maximum, "Less": np.less}[op](a, b)
    model = parse(
        f"(uint64[M, 1] a, uint64[N] b) => ({name_of(expected.dtype)}[M, N] y) {{ y = {op}(a, b) }}"
    )
    assert_same(run(model, "onnx-mlir", {"a": a, "b": b}), [expected])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_powers_stay_exact_on_onnx_mlir(dtype):
    t, x, e = name_of(dtype), edges(dtype)[:, None], edges(dtype)
    model = parse(f"({t}[M, 1] x, {t}[N] e) => ({t}[M, N] y) {{ y = Pow(x, e) }}")

    def power(base, n):
        return pow(base, abs(n), 2**64) if n >= 0 or abs(base) == 1 else 0

    expected = np.frompyfunc(power, 2, 1)(x.astype(object), e.astype(object))
    assert_same(
        run(model, "onnx-mlir", {"x": x, "e": e}), [expected.astype(np.uint64).astype(dtype)]
    )


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Sinh", np.sinh),
        ("Cosh", np.cosh),
        ("Expm1", np.expm1),
        ("Log1p", np.log1p),
    ],
)
def test_double_formulas_are_precise_near_zero_and_overflow_late(op, reference):
    x = np.array([1e-20, -1e-9, 0.5, -0.5, -40, 40, 709.5, -709.5, 710.4, 800, np.inf, np.nan])
    model = parse(
        f"(double[N] x) => (double[N] y) {{ y = {op}(x) }}", opset=29 if "1" in op else 20
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(model, "ort", {"x": x})[0], reference(x), rtol=1e-13)


def test_a_run_of_bfloat16_operators_stays_in_float_and_weights_stay_stored():
    model = parse(
        "(bfloat16[2, 2] x) => (bfloat16[2, 2] y) { a = MatMul(x, w) t = Transpose(a) b = Mul(t, t) y = Tanh(b) }"
    )
    w, x = values(bfloat16, 2, 2, seed=1), values(bfloat16, 2, 2)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    result = normalized(model, target="ort").model
    assert op_types(result) == ["Cast", "Cast", "MatMul", "Transpose", "Mul", "Tanh", "Cast"]
    assert result.graph.initializer == model.graph.initializer
    assert_same(run_ort(result, x=x), run_reference(model, x=x))


@pytest.mark.parametrize("reader", ["Equal(s, a)", "Less(a, s)"])
def test_a_comparison_sees_the_rounded_value(reader):
    model = parse(f"(bfloat16[1] a, bfloat16[1] b) => (bool[1] y) {{ s = Add(a, b) y = {reader} }}")
    feeds = {"a": np.array([256], bfloat16), "b": np.array([0.5], bfloat16)}
    assert_same(run(model, "ort", feeds), run_reference(model, **feeds))


def test_bfloat16_rounding_by_arithmetic_is_exact():
    """Every bfloat16, and around each the tie and its neighbours."""
    bits = (np.arange(2**16, dtype=np.uint32)[:, None] << 16) + np.uint32(
        [0, 0x7FFF, 0x8000, 0x8001]
    )
    x = bits.ravel().view(np.float32)
    model = parse("(float[N] x) => (float[N] y) { h = Cast<to = 16>(x) y = Cast<to = 1>(h) }")
    [y] = run(model, "onnx-mlir", {"x": x})
    with np.errstate(all="ignore"):
        expected = x.astype(bfloat16).astype(np.float32)
    np.testing.assert_array_equal(y, expected)


def test_bfloat16_in_a_loop_and_a_function_on_onnx_mlir():
    model = parse(
        """(int64 n, float[2] x) => (float[2] y) {
            first = Cast<to = 16>(x)
            last = Loop(n, "", first) <body = b (int64 i, bool c, bfloat16[2] v) => (bool d, bfloat16[2] w) {
                d = Identity(c)
                w = local.twice(v)
            }>
            y = Cast<to = 1>(last)
        }""",
        functions='<domain: "local", opset_import: ["" : 20]> twice (v) => (w) { w = Add(v, v) }',
    )
    x = np.float32([1.001, -3])
    assert_same(run(model, "onnx-mlir", {"n": np.int64(3), "x": x}), [np.float32([8, -24])])
    assert not normalized(model, target="onnx-mlir").report.warnings


@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 5, 1), (2, 0, 3)])
@pytest.mark.parametrize("dims", ["A, B, C", None])
def test_non_zero_on_onnx_mlir(shape, dims):
    model = parse(f"(uint8[{dims or str(shape)[1:-1]}] x) => (int64[3, N] y) {{ y = NonZero(x) }}")
    x = values(np.uint8, *shape) % 2 * 128
    assert_same(run(model, "onnx-mlir", {"x": x}), [np.stack(np.nonzero(x))])


@pytest.mark.parametrize(
    "indices", [[[0, -1], [-2, 1]], [[-1]], [[[1, 2, -3]], [[0, 0, 0]]], [1, -1], np.zeros((0, 2))]
)
def test_scatter_nd_on_onnx_mlir(indices):
    indices, x = np.int64(indices), floats(2, 3, 4)
    updates = floats(*indices.shape[:-1], *x.shape[indices.shape[-1] :], seed=1)
    listed = ", ".join(["?"] * (indices.ndim - 1) + [str(indices.shape[-1])])
    model = parse(
        f"""(float[A, B, C] x, int64[{listed}] i, float[{", ".join("?" * updates.ndim)}] u) => (float[A, B, C] y) {{
            y = ScatterND(x, i, u)
        }}"""
    )
    feeds = {"x": x, "i": indices, "u": updates}
    assert_same(run(model, "onnx-mlir", feeds), run_ort(model, **feeds))


def test_a_lossy_route_is_graded_so():
    model = parse("(double[2] x) => (double[2] y) { y = Atan(x) }")
    assert len(refusals(model, "target-type", target="ort", allow={"overflow"})) == 1
    assert [
        c.grade for c in normalized(model, target="ort", allow={"precision"}).report.changes
    ] == ["lossy"]


def test_a_scatter_with_more_indices_than_axes_is_refused():
    model = parse(
        "(float[3] x, int64[2, 2] i, float[2] v) => (float[3] y) { y = ScatterND(x, i, v) }"
    )
    assert refusals(model, "target-form", target="onnx-mlir")[0].op_type == "ScatterND"
