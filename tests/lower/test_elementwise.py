import numpy as np
import pytest

from onnx_norm.runtimes.programs import ProgramError
from tests.lower.support import check, scalar
from tests.support import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    STANDARD,
    assert_same,
    bfloat16,
    edges,
    floats,
    name_of,
    onnx_type,
    parse,
    run_jit,
    values,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FUNCTIONS = """Abs Neg Sqrt Exp Log Erf Floor Ceil Round Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh
    Asinh Acosh Atanh Reciprocal Sign Relu Sigmoid Softplus IsNaN IsInf"""


@pytest.mark.parametrize("op", FUNCTIONS.split())
def test_functions(op):
    check(op, np.concatenate([edges(np.float32), floats(20)]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("op", "reference"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_functions_that_onnx_runtime_lacks(op, reference, dtype):
    x = edges(dtype)
    check(op, x, opset=29, expected=[reference(x.astype(float)).astype(dtype)])


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_gelu(approximate, dtype):
    check("Gelu", values(dtype, 3, 7), approximate=approximate)


def test_is_inf_of_one_sign():
    check("IsInf", edges(np.float32), detect_negative=0)


ARITHMETIC = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
BITWISE = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


@pytest.mark.parametrize("dtype", NUMBERS)
def test_binary_operators_on_every_pair_of_edge_values(dtype):
    a, b, t = edges(dtype)[:, None], edges(dtype), name_of(dtype)
    references = ARITHMETIC | (BITWISE if dtype in INTEGERS else {"Div": np.divide})
    expected = [reference(a, b) for reference in references.values()]
    outputs = [
        f"{name_of(y.dtype)}[12, 12] {op}_y" for op, y in zip(references, expected, strict=True)
    ]
    nodes = " ".join(f"{op}_y = {op}(a, b)" for op in references)
    model = parse(f"({t}[12, 1] a, {t}[12] b) => ({', '.join(outputs)}) {{ {nodes} }}")
    assert_same(run_jit(model, a=a, b=b), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division(dtype):
    a, b = edges(dtype)[:, None], edges(dtype)[edges(dtype) != 0]
    wide_a, wide_b = a.astype(object), b.astype(object)
    quotient = abs(wide_a) // abs(wide_b) * np.where((a < 0) == (b < 0), 1, -1)

    def wrapped(exact):
        return [(exact % 2**64).astype(np.uint64).astype(dtype)]

    check("Div", a, b, expected=wrapped(quotient))
    check("Mod", a, b, expected=wrapped(wide_a % wide_b))
    check("Mod", a, b, fmod=1, expected=wrapped(wide_a - quotient * wide_b))


def test_float_mod():
    a, b = edges(np.float32)[:, None], edges(np.float32)
    check("Mod", a, b, fmod=1)
    check("Mod", a, b, opset=28, expected=[np.mod(a, b)])


def test_division_by_zero_stops_the_run():
    with pytest.raises(ProgramError, match="y0: integer division by zero"):
        check("Div", np.int32([1]), np.int32([0]), expected=[np.int32([0])])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions(dtype):
    x = edges(dtype)
    check("Abs", x, expected=[np.abs(x)])
    check("Sign", x, expected=[np.sign(x)])
    check("BitwiseNot", x, expected=[~x])


@pytest.mark.parametrize("op", ["And", "Or", "Xor", "Equal"])
def test_logic(op):
    check(op, np.array([[True], [False]]), np.array([True, False]))


def test_not_and_where():
    check("Not", values(np.bool_, 5))
    check("Where", values(np.bool_, 3, 1), floats(4), floats(2, 1, 1))


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min"])
def test_variadic(op):
    check(op, floats(3, 1), floats(4), floats())


@pytest.mark.parametrize(
    ("a", "b"), [((1, 3), (4, 3)), ((4, 1), (1, 3)), ((), ()), ((0, 3), (1, 3)), ((2, 0), (2, 1))]
)
def test_a_dynamic_dimension_of_one_broadcasts(a, b):
    check("Sub", floats(*a), floats(*b, seed=1))


def test_shapes_that_do_not_broadcast_stop_the_run():
    model = parse("(float[N] a, float[M] b) => (float[K] y) { y = Add(a, b) }")
    with pytest.raises(ProgramError, match="do not broadcast"):
        run_jit(model, a=floats(2), b=floats(3))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, 0.5, -0.5])
def test_constant_exponents(exponent):
    check("Pow", edges(np.float32), scalar(exponent, np.float32))


def test_power_of_every_pair_of_edge_values():
    x = np.concatenate([edges(np.float32), np.float32([-3, 3])])
    check("Pow", x[:, None], x, expected=[np.power(x[:, None], x)])


@pytest.mark.parametrize("bounds", [(None, None), (-1, None), (None, 1), (2, 1), (np.nan, 1)])
def test_clip(bounds):
    check("Clip", edges(np.float32), *(b if b is None else np.float32(b) for b in bounds))


@pytest.mark.parametrize("source", STANDARD)
def test_casts(source):
    """A float that an integer type cannot hold has no defined result, so those are left out."""
    x, fitting = edges(source), np.array([0, 0.9, 1.5, 2.5, 100.7, -0.9] * 2).astype(source)
    operands = ["f" if source in FLOATS and dtype in INTEGERS else "x" for dtype in STANDARD]
    pairs = list(zip(STANDARD, operands, strict=True))
    outputs = ", ".join(f"{name_of(t)}[12] to_{name_of(t)}" for t in STANDARD)
    nodes = " ".join(f"to_{name_of(t)} = Cast<to = {onnx_type(t)}>({name})" for t, name in pairs)
    model = parse(
        f"({name_of(source)}[12] x, {name_of(source)}[12] f) => ({outputs}) {{ {nodes} }}"
    )
    feeds = {"x": x, "f": fitting}
    assert_same(run_jit(model, **feeds), [feeds[n].astype(t) for t, n in pairs], tolerance=0)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_narrowing_rounds_to_nearest_even(dtype):
    x = np.concatenate([1 + np.arange(64) / 2048, 1 + np.arange(64) / 256]).astype(np.float32)
    check("Cast", x, to=onnx_type(dtype), tolerance=0)


def test_double_to_float16_rounds_once():
    x = np.array([1 + 2**-11 + 2**-40])
    check("Cast", x, to=onnx_type(np.float16), expected=[np.float16([1 + 2**-10])], tolerance=0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("op", ["Elu", "Selu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid"])
def test_activations_with_alpha(op, dtype):
    check(op, np.concatenate([edges(dtype)[1:], values(dtype, 20)]), alpha=0.3)


@pytest.mark.parametrize(
    ("op", "opset"),
    [("Celu", 12), ("HardSwish", 22), ("Mish", 18), ("Softsign", 22), ("Swish", 24)],
)
def test_other_activations(op, opset):
    check(op, floats(40) * 9, opset=opset)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
def test_shrink(dtype):
    check("Shrink", values(dtype, 30), lambd=1.5, bias=1.0)


def test_parametric_relu_and_dropout():
    check("PRelu", floats(2, 3, 4), floats(3, 1))
    check("Dropout", floats(2, 3), np.float32(0.5), np.bool_(False), results=2)


def test_random_operators_have_their_distributions():
    model = parse(
        """(float[N] x) => (float[N] a, float[N] b, double[N] u) {
            a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
            b = RandomNormalLike(x)
            u = RandomUniformLike<low = -1.0, high = 3.0, dtype = 11>(x)
        }"""
    )
    a, b, u = run_jit(model, x=floats(1_000_000))
    quantiles = np.quantile(b, [0.0228, 0.5, 0.8413])
    np.testing.assert_allclose([a.mean(), a.std(), *quantiles], [3, 2, -2, 0, 1], atol=0.03)
    np.testing.assert_allclose(np.quantile(u, [0, 0.25, 1]), [-1, 0, 3], atol=0.03)
    assert abs(np.corrcoef([a[1:], b[1:], u[1:], b[:-1]]) - np.eye(4)).max() < 0.02


def test_old_dropout_has_a_float_mask():
    check("Dropout", x := floats(2, 3), opset=7, results=2, expected=[x, np.ones_like(x)])


@pytest.mark.parametrize(
    ("given", "attribute", "result"),
    [
        ("float", "", "float"),
        ("float16", "<dtype = 9>", "bool"),
        ("double", "<dtype = 6>", "int32"),
    ],
)
def test_bernoulli_gives_one_with_probability_p(given, attribute, result):
    model = parse(f"({given}[4,n] p) => ({result}[4,n] y) {{ y = Bernoulli{attribute}(p) }}")
    p = np.array([0, 0.25, 0.9, 1], "float32" if given == "float" else given)
    [y] = run_jit(model, p=p[:, None].repeat(20_000, 1))
    assert set(np.unique(y)) == {0, 1} and not y[0].any() and y[3].all()
    np.testing.assert_allclose(y.mean(1), p, atol=0.01)
