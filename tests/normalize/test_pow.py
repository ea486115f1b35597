import itertools

import numpy as np
import onnx
import pytest

from tests.support import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    UNSIGNED,
    assert_same,
    bfloat16,
    codes,
    compiled,
    name_of,
    normalized,
    op_types,
    parse,
    run_jit,
    run_ort,
)

PAIRS = list(itertools.product([*FLOATS, np.int32, np.int64], NUMBERS))


def power(base, exponent):
    t, t1 = name_of(base), name_of(exponent)
    return parse(f"({t}[N] x, {t1}[N] e) => ({t}[N] y) {{ y = Pow(x, e) }}")


def operands(base, exponent):
    """Negative bases, zero, and fractional and large exponents, as far as the types hold them."""
    pairs = [(-2, 3), (-3, 2), (0, 0), (0, 2), (5, 1), (7, 3), (-1, 127), (1, 100)]
    if exponent not in UNSIGNED:
        pairs += [(2, -2), (-1, -3), (1, -5)]
    if exponent in FLOATS:
        pairs += [(10, 2.5), (9, 1.5), (4, 0.5)]
    if exponent in FLOATS and base in FLOATS:
        pairs += [(-2, 0.5), (0.5, np.inf), (-0.0, -1), (-1, np.inf), (np.nan, 0), (-np.inf, 0.5)]
    for odd in (255, 257, 2049, 2**24 + 1, 2**32 - 1, 2**32 + 1):
        if odd <= (np.iinfo(exponent).max if exponent in INTEGERS else 60000):
            pairs.append((-1, odd))
    if exponent == np.float64:
        pairs.append((-1, 2**24 + 1))
    x, e = zip(*pairs, strict=True)
    return np.array(x).astype(base), np.array(e).astype(exponent)


def expected(x, e):
    with np.errstate(all="ignore"):
        return np.power(x.astype(float), e.astype(float)).astype(x.dtype)


def pow_types(model):
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    types = {v.name: v.type.tensor_type.elem_type for v in [*graph.input, *graph.value_info]}
    return [{types[name] for name in node.input} for node in graph.node if node.op_type == "Pow"]


def test_there_are_72_pairs():
    assert len(PAIRS) == 72


@pytest.mark.parametrize(("base", "exponent"), PAIRS)
def test_every_pair_leaves_with_one_type_and_its_result(base, exponent):
    model, (x, e) = power(base, exponent), operands(base, exponent)
    result = normalized(model).model
    [types] = pow_types(result)
    assert len(types) == 1
    if base in INTEGERS and exponent in INTEGERS:
        assert types <= {onnx.TensorProto.INT32, onnx.TensorProto.INT64}
    assert_same(run_jit(result, x=x, e=e), [expected(x, e)])
    if types != {onnx.TensorProto.BFLOAT16}:  # ONNX Runtime has no kernel for that.
        assert_same(run_ort(result, x=x, e=e), [expected(x, e)])
    if base is not bfloat16 and exponent in (
        np.float16,
        np.float32,
        np.float64,
        np.int32,
        np.int64,
    ):
        assert_same(run_ort(model, x=x, e=e), [expected(x, e)])


@pytest.mark.parametrize("exponent", INTEGERS)
@pytest.mark.parametrize("base", [np.int32, np.int64])
def test_integer_powers_are_exact_and_wrap(base, exponent):
    x = np.array([3, 3, -7, 2, 3, -1, 6], base)
    e = np.array([39, 21, 101, 70, *[np.iinfo(exponent).max] * 3], exponent)
    wrapped = [pow(int(a), int(b), 2**64) for a, b in zip(x, e, strict=True)]
    assert_same(
        run_jit(power(base, exponent), x=x, e=e), [np.array(wrapped, np.uint64).astype(base)]
    )


@pytest.mark.parametrize(
    "exponent",
    [
        "<int64 e = {2}> {",
        "{ e = Constant<value_int = 2>()",
        "<int32 i = {2}> { e = Cast<to = 11>(i)",
    ],
)
def test_an_exact_constant_is_retyped(exponent):
    model = parse(f"(float[3] x) => (float[3] y) {exponent} y = Pow(x, e) }}")
    result = normalized(model).model
    assert op_types(result) == ["Pow"]
    [stored] = map(onnx.numpy_helper.to_array, result.graph.initializer)
    assert (stored.dtype, stored) == (np.float32, 2)
    x = np.array([-1.5, 0, 3], np.float32)
    assert_same(run_ort(result, x=x), run_ort(model, x=x))


@pytest.mark.parametrize(
    ("base", "exponent", "x", "y"),
    [
        (np.float32, "int64 e = {16777217}", -1, -1),
        (np.float16, "int64 e = {2049}", -1, -1),
        (np.float32, "int64 e = {9223372036854775807}", 0.5, 0),
        (np.int32, "float e = {2.5}", 10, 316),
        (np.int64, "double e = {1.5}", 9, 27),
    ],
)
def test_an_inexact_constant_is_not_retyped(base, exponent, x, y):
    t = name_of(base)
    result = normalized(parse(f"({t} x) => ({t} y) <{exponent}> {{ y = Pow(x, e) }}")).model
    assert_same(run_ort(result, x=np.array(x, base)), [np.array(y, base)])


def test_a_shared_constant_keeps_its_type_for_other_readers():
    model = parse(
        "(float[3] x) => (float[3] y, float z) <int64 e = {2}> { y = Pow(x, e) z = Gather(x, e) }"
    )
    x = np.array([1, 2, 3], np.float32)
    assert_same(run_ort(normalized(model).model, x=x), run_ort(model, x=x))


def test_a_default_for_an_input_is_not_a_constant():
    model = parse("(float x, int64 e) => (float y) <int64 e = {2}> { y = Pow(x, e) }")
    result = normalized(model).model
    assert run_ort(result, x=np.float32(-1), e=np.int64(2**24 + 1)) == [-1]


def test_one_integer_type_is_left_alone():
    assert normalized(power(np.int64, np.int64)).report.changes == []


def test_cast_exponent_warns_only_where_a_value_can_change():
    lossy = normalized(power(np.int32, np.float32), pow="cast-exponent")
    assert op_types(lossy.model) == ["Cast", "Pow"]
    assert codes(lossy.report.warnings) == ["pow"]
    assert run_ort(lossy.model, x=np.int32([10]), e=np.float32([2.5])) == [100]
    assert normalized(power(np.float32, np.int8), pow="cast-exponent").report.warnings == []


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("exponent", [np.int32, np.int64, np.uint64])
def test_a_float_base_stays_in_float(exponent, opset):
    model = parse(
        f"(float[N] x, {name_of(exponent)}[N] e) => (float[N] y) {{ y = Pow(x, e) }}", opset
    )
    x = np.float32([-1, -0.0, -0.0, -np.inf, 1 + 2**-23, -(1 - 2**-24), -0.5, np.nan])
    e = np.array([2**24 + 1, 3, 2, 5, 2**24 + 1, 2**28 + 1, 2**30, 0], exponent)
    result = normalized(model).model
    assert result.opset_import[0].version == opset
    assert onnx.TensorProto.DOUBLE not in {
        v.type.tensor_type.elem_type for v in result.graph.value_info
    }
    [y] = run_ort(result, x=x, e=e)
    np.testing.assert_allclose(y, expected(x, e), 1e-5, 0)
    assert np.array_equal(np.signbit(y), np.signbit(expected(x, e)))


def test_an_exponent_past_double_is_even_as_in_onnx_runtime():
    model = power(np.float32, np.int64)
    feeds = {
        "x": -np.ones(5, "f4"),
        "e": np.array([2**53 - 1, 2**53 + 1, 1 - 2**53, -1 - 2**53, 2**63 - 1]),
    }
    assert_same(run_ort(normalized(model).model, **feeds), run_ort(model, **feeds))


@pytest.mark.parametrize("exponent", [np.int32, np.int64])
def test_what_takes_a_mixed_power_takes_our_output(exponent):
    result, (x, e) = normalized(power(np.float32, exponent)).model, operands(np.float32, np.int32)
    program = compiled(result, to="tosa", dims={"N": len(x)})
    assert_same(program({"x": x, "e": e.astype(exponent)}), [expected(x, e)])
    assert normalized(result, target="openvino", ranges={"e": (-(2**31), 2**31 - 1)}).model


@pytest.mark.parametrize(
    ("target", "exponent", "verdict"),
    [
        ("ort", np.int64, "runs right"),
        ("ort", np.int8, "may fail"),
        ("onnx-mlir", np.int64, "may fail"),
    ],
)
def test_check_knows_where_a_mixed_power_is_right(target, exponent, verdict, command, tmp_path):
    onnx.save(power(np.float32, exponent), tmp_path / "m.onnx")
    assert verdict in "".join(command(tmp_path / "m.onnx", "--check", "--target", target)[1:])
