"""The low-precision types, on consumers that lack them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_ir import DataType

import onnx_norm
from lowering.common.dtypes import BFLOAT16, LOW_PRECISION, LOW_PRECISION_INTEGERS, type_name
from tests.lower.test_casts import (
    E4M3,
    E8M0,
    SIGNED_FLOATS,
    each,
    every_value,
    magnitudes_and_ties,
    with_neighbours,
)
from tests.support import floats, normalized, refusals, run_ort, run_reference
from tests.targets.stand_ins import assert_identical, each_consumer, newest, run_at, sampled

E5M2 = DataType.FLOAT8E5M2
pytestmark = [pytest.mark.sweep, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def there_and_back(dtype, source, size, *settings):
    results = ", ".join(f"float[{size}] y{i}" for i in range(len(settings)))
    nodes = (
        f"t{i} = Cast<to = {dtype.value}{text}>(x) y{i} = Cast<to = 1>(t{i})"
        for i, text in enumerate(settings)
    )
    return newest(f"({source}[{size}] x) => ({results}) {{ {' '.join(nodes)} }}", 28)


@each_consumer
@sampled("dtype", SIGNED_FLOATS, 2)
def test_floats_round_and_overflow(dtype, place):
    x = with_neighbours(np.concatenate(magnitudes_and_ties(dtype)).astype(np.float32))
    x = np.concatenate([x, -x, every_value(BFLOAT16)[::16].astype(np.float32)])
    greatest = float(ml_dtypes.finfo(dtype.numpy()).max)
    if dtype.bitwidth < 8:  # These have no NaN, and ONNX does not say which zero it becomes.
        x = x[x == x]
    expected = [y.astype(dtype.numpy()).astype(x.dtype) for y in (x.clip(-greatest, greatest), x)]
    model = there_and_back(dtype, "float", "N" if dtype % 2 else x.size, "", ", saturate = 0")
    assert_identical(run_at(place, model, {"x": x}), expected)


@pytest.mark.parametrize(
    "consumer", ["ort", pytest.param("onnx-mlir", marks=pytest.mark.consumers)]
)
@each([E4M3, BFLOAT16])
def test_a_double_rounds_once(dtype, consumer):
    levels, ties = magnitudes_and_ties(dtype)
    x = np.concatenate([np.nextafter(ties[:-1], 0), np.nextafter(ties[:-1], np.inf), [0]])
    y = np.concatenate([levels[:-2], levels[1:-1], [0]]).astype(np.float32)
    model = there_and_back(dtype, "double", "N", "")
    actual = run_at(("onnx-mlir", consumer), model, {"x": np.append(x, -x)})
    assert_identical(actual, [np.append(y, -y)])


@each_consumer
@pytest.mark.parametrize("size", ["N", 1561])
def test_powers_of_two(size, place):
    x = np.outer(2.0 ** np.arange(-130, 129), [1, 1.5]).ravel().astype(np.float32)
    x = np.append(with_neighbours(x), np.float32([0, -0.0, -3, -np.inf, np.inf, np.nan, 3e38]))
    modes = ("up", "down", "nearest")
    settings = (f', round_mode = "{mode}", saturate = {flag}' for mode in modes for flag in (0, 1))
    model = there_and_back(E8M0, "float", size, *settings)
    assert_identical(run_at(place, model, {"x": x}), run_ort(model, x=x))


@each_consumer
@sampled("dtype", LOW_PRECISION_INTEGERS)
@pytest.mark.parametrize("source", ["float", "int32"])
def test_integers_wrap_and_floats_round_as_in_onnx_runtime(dtype, source, place):
    x = np.append(np.arange(-300, 300), [2**31 - 1, -(2**31)]).astype(np.int32)
    if source == "float":
        x = with_neighbours(np.arange(-80, 80, dtype=np.float32) / 4)
    model = there_and_back(dtype, source, "N" if dtype.is_signed() else x.size, "")
    assert_identical(run_at(place, model, {"x": x}), run_ort(model, x=x))


@each_consumer
@sampled("dtype", LOW_PRECISION)
@pytest.mark.parametrize("repeats", [1, 100])
def test_every_value_of_a_weight_is_read(dtype, repeats, place):
    w = np.tile(every_value(dtype)[dtype == E8M0 :], repeats)  # Its least is a subnormal float.
    text = f"(float[1] x) => (float[{w.size}] y) {{ t = Cast<to = 1>(w) y = Mul(t, x) }}"
    actual = run_at(place, newest(text, w=w), {"x": np.float32([1])})
    assert_identical(actual, [w.astype(np.float32)])


@each([E4M3, DataType.FLOAT4E2M1, DataType.INT4])
def test_a_weight_takes_a_byte_for_each_element_however_many_read_it(dtype):
    model = newest(
        """(float a, float b) => (float[64, 1024] y, float[64, 1024] z) {
        y = DequantizeLinear(w, a) z = DequantizeLinear(w, b) }""",
        w=floats(64, 1024).astype(dtype.numpy()),
    )
    assert normalized(model, target="onnx-mlir").model.ByteSize() < 1.1 * 64 * 1024


MOVES = """(T[2, N] x, bool flag) => (T[M] y, T[2, N] z, float[2] c, int64[2] s) <int64[2] pads = {1, 0}, int64[1] flat = {-1}, int64 count = {2}, int64[1] two = {2}> {
    t = Transpose(x)
    r = Reshape(t, flat)
    y = Pad(r, pads)
    i = If(flag) <then_branch = a () => (T[2, N] p) { p = Identity(x) }, else_branch = b () => (T[2, N] q) { q = Identity(x) }>
    z = Loop(count, "", i) <body = turn (int64 n, bool go, T[2, N] old) => (bool on, T[2, N] new) { on = Identity(go) new = Identity(old) }>
    f = ConstantOfShape(two)
    c = Cast<to = 1>(f)
    s = Shape(x)
}"""  # fmt: skip


@each_consumer
@sampled("dtype", [E5M2, E8M0, DataType.FLOAT4E2M1, DataType.INT4, DataType.UINT2])
def test_values_are_only_moved(dtype, place):
    """An infinity would not survive a Cast that saturates, and float8e8m0 has no 0 to pad with."""
    model, x = newest(MOVES.replace("T[", f"{type_name(dtype)}[")), every_value(dtype)
    fill = np.array([np.inf if dtype == E5M2 else 2]).astype(x.dtype)
    value = onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(fill))
    model.graph.node[5].attribute.append(value)
    x = x.reshape(2, -1)
    actual = run_at(place, model, {"x": x, "flag": np.array(True)}, allow={"interface"})
    padded = np.append(x[0, :1], x.T.ravel())
    assert_identical(actual, [padded, x, fill.repeat(2).astype(np.float32), np.array(x.shape)])


@each_consumer
def test_tests_of_floats_and_casts_between_narrow_types(place):
    model = newest(
        """(float8e5m2[N] x) => (bool[N] a, bool[N] b, bool[N] c, float8e4m3fn[N] d, float8e5m2[N] e) {
        a = IsNaN(x) b = IsInf(x) c = Cast<to = 9>(x) d = Cast<to = 17>(x) e = Cast<to = 19>(x) }"""
    )
    x = every_value(E5M2)
    real = x.astype(np.float32)
    saturated = real.clip(-448, 448).astype(E4M3.numpy()), real.clip(-57344, 57344).astype(x.dtype)
    actual = run_at(place, model, {"x": x}, allow={"interface"})
    assert_identical(actual, [np.isnan(real), np.isinf(real), real != 0, *saturated])


@sampled("dtype", [*LOW_PRECISION, BFLOAT16])
def test_ports_change_only_on_request_and_are_reported(dtype):
    name = type_name(dtype)
    new = "float" if dtype.is_floating_point() else "int8" if dtype.is_signed() else "uint8"
    model = newest(
        f"""({name}[N] x, float[N] u) => (float[N] y, {name}[N] v) {{
        y = Cast<to = 1>(x) v = Cast<to = {dtype.value}>(u) }}""",
        28,
    )
    remedies = [each.remedy for each in refusals(model, "interface", target="onnx-mlir")]
    assert remedies == [f"Pass --allow interface to make it {new}."] * 2
    result = onnx_norm.normalize(model, "onnx-mlir", allow={"interface"})
    assert [each.reason for each in result.report.changes if each.code == "interface"] == [
        f"{port} is {name}, which onnx-mlir lacks; it is now {new}"
        for port in ("input 'x'", "output 'v'")
    ]


@pytest.mark.slow
@each([*LOW_PRECISION, BFLOAT16])
def test_changed_ports_are_verified(dtype, tmp_path):
    name = type_name(dtype)
    (target := tmp_path / "t.toml").write_text(f'version = 2\nunusable_types = ["{name}"]')
    model = newest(
        f"""({name}[N] x, float[N] u) => (float[N] y, {name}[N] v) {{
        y = Cast<to = 1>(x) v = Cast<to = {dtype.value}>(u) }}""",
        28,
    )
    result = normalized(model, target=target, allow={"interface"})
    assert (found := onnx_norm.verify(model, result)), str(found)
    [cast] = (node for node in model.graph.node if node.output == ["v"])
    cast.input[0] = "y"
    assert not onnx_norm.verify(model, result)


CODES = [DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16, *LOW_PRECISION]
# The attributes, and the shape of the scale, for data of 3 x 10.
FORMS = [("axis = 1", ()), ("axis = 0", (1,)), ("axis = 0", (3,)), ("axis = -1", (10,))]
FORMS += [("axis = 1, block_size = 4", (3, 3)), ("axis = 0, block_size = 3", (1, 10))]


@each_consumer
@sampled("dtype", set(CODES) - {E8M0})
def test_quantization_in_every_form(dtype, place):
    """Scales are powers of two, so that many quotients are ties."""
    rng, weights, nodes = np.random.default_rng(0), {}, []
    for i, (form, shape) in enumerate(FORMS):
        weights[f"s{i}"] = (2.0 ** rng.integers(-2, 2, shape)).astype(np.float32)
        if has_zero := i != 3:
            weights[f"z{i}"] = (rng.integers(0, 2, shape) * dtype.is_integer()).astype(
                dtype.numpy()
            )
        operands = f"s{i}, z{i}" if has_zero else f"s{i}"
        stated = "" if has_zero else f", output_dtype = {dtype.value}"
        nodes.append(f"q{i} = QuantizeLinear<{form}{stated}>(x, {operands})")
        nodes.append(f"y{i} = DequantizeLinear<{form}>(q{i}, {operands})")
    shape = "N, M" if dtype % 2 else "3, 10"
    results = ", ".join(f"float[{shape}] y{i}" for i in range(len(FORMS)))
    model = newest(f"(float[{shape}] x) => ({results}) {{ {' '.join(nodes)} }}", 28, **weights)
    x = (rng.integers(-40, 40, (3, 10)) / 8).astype(np.float32)
    x[:, 0] = 1e6, -1e6, 300.5
    actual = run_at(place, model, {"x": x})
    np.testing.assert_array_equal(actual, run_reference(model, x=x), strict=True)


@each_consumer
@pytest.mark.parametrize(
    ("opset", "source", "setting"),
    [(21, "float16", ""), (23, "float16", ""), (25, "float16", "<precision = 1>"), (23, "float", "<precision = 10>")],
)  # fmt: skip
def test_a_quotient_is_rounded_to_16_bits_only_from_opset_23(opset, source, setting, place):
    dtype = DataType[source.upper()].numpy()
    x, scale = np.linspace(-900, 900, 5000).astype(dtype), np.array(0.1, dtype)
    text = f"({source}[N] x) => (int16[N] y) {{ y = QuantizeLinear{setting}(x, s, z) }}"
    working = np.float32 if opset < 23 or "= 1>" in setting else np.float16
    expected = np.rint(x.astype(working) / scale.astype(working)).astype(np.int16)
    actual = run_at(place, newest(text, opset, s=scale, z=np.int16(0)), {"x": x})
    assert_identical(actual, [expected])


@each_consumer
def test_wide_codes_are_scaled_before_they_are_rounded(place):
    model = newest(
        "(int32[N] x) => (float16[N] y, float16[2] v) { y = DequantizeLinear(x, s) v = DequantizeLinear(w, s) }",
        21,
        s=np.float16(2**-10),
        w=np.int32([10**6, -(10**7)]),
    )
    feeds = {"x": np.int32([70000, -(10**6), 3])}
    assert_identical(run_at(place, model, feeds), run_ort(model, **feeds))


@each_consumer
def test_a_quantized_product_saturates(place):
    model = newest(
        """(int8[3, 4] a, int8[4, 2] b) => (int8[3, 2] y) <float s = {0.5}, int8 z = {1}> {
        p = DequantizeLinear(a, s, z) q = DequantizeLinear(b, s, z) r = MatMul(p, q)
        y = QuantizeLinear(r, s, z) }""",
        21,
    )
    feeds = {"a": (floats(3, 4) * 9).astype(np.int8), "b": (floats(4, 2) * 9).astype(np.int8)}
    assert_identical(run_at(place, model, feeds), run_ort(model, **feeds))


@each_consumer
@pytest.mark.parametrize("shapes", [[(4,), (4, 3)], [(2, 3, 4), (4,)], [(4,), (4,)], [(2, 3, 4), (4, 3)]])  # fmt: skip
@each([DataType.INT8, E4M3])
def test_quantized_products_of_vectors_and_of_floats(dtype, shapes, place):
    a, b = (np.rint(floats(*shape) * 2).astype(dtype.numpy()) for shape in shapes)
    name, zero = type_name(dtype), np.zeros((), dtype.numpy())
    exact = (a.astype(np.float32) @ b.astype(np.float32)) / 4
    y = np.asarray(np.rint(exact) if dtype.is_integer() else exact).astype(a.dtype)
    result = f"{name}{list(y.shape)}" if y.ndim else name
    model = newest(
        f"""({name}{list(a.shape)} a) => ({result} y) <float s = {{0.25}}> {{
        y = QLinearMatMul(a, s, z, b, s, z, s, z) }}""",
        21,
        b=b,
        z=zero,
    )
    [actual] = run_at(place, model, {"a": a}, allow={"interface"})
    np.testing.assert_array_equal(actual.astype(float), y.astype(float), strict=True)


@each_consumer
def test_a_branch_reads_a_packed_weight(place):
    branch = "() => (float[3, 5] R) { R = DequantizeLinear(w, S) }"
    then, otherwise = (branch.replace("R", y).replace("S", s) for y, s in ("pa", "qb"))
    model = newest(
        f"""(bool flag, float a, float b) => (float[3, 5] y) {{
        y = If(flag) <then_branch = one {then}, else_branch = other {otherwise}> }}""",
        21,
        w=every_value(DataType.INT4)[1:].reshape(3, 5),
    )
    feeds = {"flag": np.array(False), "a": np.array(2, np.float32), "b": np.array(3, np.float32)}
    assert_identical(run_at(place, model, feeds), run_ort(model, **feeds))
