import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_norm
from lowering.common.intervals import Interval
from lowering.tosa import bounds
from onnx_norm.runtimes.programs import ProgramError, in_engine
from tests.lower.support import ints
from tests.support import edges, name_of, onnx_type, parse
from tests.tosa.support import check, check_model, ops, refusals

LOW_PRECISION = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def check_all(dtype, feeds, answers, opset=22):
    """One module for many expressions, as compiling takes the time."""
    inputs = ", ".join(f"{name_of(x.dtype)}{list(x.shape)} {name}" for name, x in feeds.items())
    outputs = ", ".join(
        f"{name_of(y.dtype)}{list(y.shape) or ''} y{i}" for i, y in enumerate(answers.values())
    )
    nodes = "\n".join(f"y{i} = {call}" for i, call in enumerate(answers))
    model = parse(
        f"({inputs}) => ({outputs}) <int64[1] zero = {{0}}, int64 axis = {{0}}> {{ {nodes} }}",
        opset,
    )
    check_model(model, feeds, list(answers.values()))


@pytest.mark.parametrize("dtype", LOW_PRECISION)
def test_arithmetic_wraps_and_unsigned_values_keep_their_order(dtype):
    a, b = edges(dtype)[:, None], edges(dtype)[None, :]
    d = np.where(b == 0, 3, b).astype(dtype)
    exact = (
        np.abs(a.astype(object)) // np.abs(d.astype(object)) * np.where((a < 0) ^ (d < 0), -1, 1)
    )
    answers = {
        "Add(a, b)": a + b,
        "Sub(a, b)": a - b,
        "Mul(a, b)": a * b,
        "Div(a, d)": exact.astype(np.int64).astype(dtype),
        "Mod(a, d)": np.mod(a, d),
        "Mod<fmod = 1>(a, d)": np.fmod(a, d),
        "Abs(a)": np.abs(a),
        "Sign(a)": np.sign(a),
        "Max(a, b)": np.maximum(a, b),
        "Min(a, b)": np.minimum(a, b),
        "Less(a, b)": a < b,
        "GreaterOrEqual(a, b)": a >= b,
        "Equal(a, b)": a == b,
        "BitwiseXor(a, b)": a ^ b,
        "BitwiseNot(a)": ~a,
        "ArgMax<keepdims = 0>(a)": a.argmax(0),
        "ArgMin<keepdims = 0>(a)": a.argmin(0),
        "Concat<axis = 0>(a, a)": np.concatenate([a, a]),
    }
    if np.iinfo(dtype).min:
        answers["Neg(a)"] = -a
    else:
        shift = np.minimum(b, 63).astype(np.uint64)
        answers['BitShift<direction = "LEFT">(a, b)'] = (a.astype(np.uint64) << shift).astype(dtype)
        answers['BitShift<direction = "RIGHT">(a, b)'] = (a.astype(np.uint64) >> shift).astype(
            dtype
        )
    check_all(dtype, {"a": a, "b": b, "d": d}, answers)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_sums_and_products_wrap(dtype):
    a = np.stack([np.roll(edges(dtype), shift) | 1 for shift in range(12)])
    answers = {
        "ReduceSum(a, zero)": a.sum(0, dtype, keepdims=True),
        "ReduceProd(a, zero)": a.prod(0, dtype, keepdims=True),
        "ReduceMax(a, zero)": a.max(0, keepdims=True),
        "CumSum(a, axis)": a.cumsum(0, dtype),
        "MatMul(a, a)": a @ a,
    }
    check_all(dtype, {"a": a}, answers)


def test_an_integer_power_is_exact():
    x, y = np.int32([[3], [-3], [0], [1], [-1]]), np.int32([0, 1, 19, 21, -2, -3])
    expected = [
        [pow(a, abs(b), 2**32) if b >= 0 or abs(a) == 1 else 0 for b in y.tolist()]
        for [a] in x.tolist()
    ]
    check("Pow", x, y, expected=[np.uint32(expected).astype(np.int32)])


@pytest.mark.parametrize("source", [np.bool_, *LOW_PRECISION])
def test_casts_from_integers(source):
    a, types = edges(source), [np.bool_, *LOW_PRECISION, np.float16, np.float32]
    types += [np.int64] * (source != np.uint32)
    check_all(source, {"a": a}, {f"Cast<to = {onnx_type(t)}>(a)": a.astype(t) for t in types})


def test_a_cast_of_a_float_truncates():
    a, big = np.float32([0.5, 0.99, 1.5, 2.5, 126.9, -0.0, 7]), np.float32([2**31, 4e9, 3.7])
    answers = {f"Cast<to = {onnx_type(t)}>(a)": a.astype(t) for t in LOW_PRECISION}
    answers |= {f"Cast<to = {onnx_type(t)}>(n)": (-a).astype(t) for t in LOW_PRECISION[::2]}
    answers |= {
        "Cast<to = 12>(big)": big.astype(np.uint32),
        "Cast<to = 9>(s)": edges(np.float32) != 0,
    }
    check_all(np.float32, {"a": a, "n": -a, "big": big, "s": edges(np.float32)}, answers)


def test_bools():
    a, b = np.array([[False], [True]]), np.array([[False, True]])
    answers = {
        "Xor(a, b)": a ^ b,
        "Equal(a, b)": a == b,
        "ReduceMax(a)": a[1:],
        "ReduceMin(a)": a[:1],
    }
    answers |= {"Where(a, b, a)": np.where(a, b, a), "Gather(a, zero)": a[:1], "Add(a, b)": a | b}
    check_all(np.bool_, {"a": a, "b": b}, answers)


def test_stated_ranges_make_a_sum_one_op():
    x, options = np.int32([1, -2]), {"ranges": {"x0": (-9, 9), "x1": (-9, 9)}}
    assert ops(check("Add", x, x, options=options)) == ["add"]


def test_an_integer_mean_needs_no_double():
    check(
        "ReduceMean", np.int32([[7, 8], [-7, -8]]), ints(1), options={"ranges": {"x0": (-99, 99)}}
    )


SUM = "(int64[3] a, int64[3] b) => (int64[3] y) { s = Add(a, b)\n y = Neg(s) }"


def test_an_unproved_value_is_refused_with_a_range_that_settles_it():
    [refusal] = refusals(parse(SUM), "int32")
    assert (refusal.code, refusal.node, refusal.op_type) == ("int32", "s", "Add")
    assert "-4294967296 to 4294967294" in refusal.reason and "--allow overflow" in refusal.remedy
    most = 2**30 - 1
    assert f"--range a={-most}:{most} --range b={-most}:{most}" in refusal.remedy
    x = np.int64([most, -most, 1])
    check_model(parse(SUM), {"a": x, "b": x}, ranges=dict.fromkeys("ab", (-most, most)))
    lowered = check_model(parse(SUM), {"a": x, "b": x}, allow={"overflow"})
    assert {change.grade for change in lowered.report.changes} == {"lossy"}


def test_an_intermediate_that_overflows_is_refused_though_the_result_fits():
    model = parse(
        "(int64[2] x) => (int64[2] y) <int64 k = {100000}> { m = Mul(x, k)\n y = Div(m, k) }"
    )
    assert [refusal.node for refusal in refusals(model, "int32", ranges={"x": (0, 100000)})] == [
        "m"
    ]
    check_model(model, {"x": np.int64([20000, 3])}, ranges={"x": (0, 20000)})


def test_a_float_cast_to_int64_needs_a_range():
    text = "(float[2] x) => (int32[2] y) <int64 k = {5}> { i = Cast<to = 7>(x)\n s = Sub(i, k)\n y = Cast<to = 6>(s) }"
    assert "--range x=" in refusals(parse(text), "int32")[0].remedy
    check_model(parse(text), {"x": np.float32([-7.9, 1000.5])}, ranges={"x": (-8, 1e6)})


WHOLE_INT32 = -(2**31), 2**31 - 1


def test_only_the_low_half_matters_to_an_index_or_a_narrower_cast():
    model = parse(
        """(int64[4] mask, float[6] table) => (float[4] y, int32[4] z) <int64 axis = {0}, int64 big = {6364136223846793005}> {
        c = CumSum(mask, axis)
        p = Mul(c, mask)
        y = Gather(table, p)
        h = Mul(c, big)
        z = Cast<to = 6>(h) }"""
    )
    feeds = {"mask": np.int64([1, 0, 1, 1]), "table": np.arange(6, dtype=np.float32)}
    check_model(model, feeds, ranges={"mask": WHOLE_INT32})


def test_the_greatest_int64_is_no_limit():
    model = parse(
        """(int64[3] x) => (int64[3] y, bool[3] z) <int64 most = {9223372036854775807}> {
        y = Min(x, most)
        z = Less(x, most) }"""
    )
    check_model(model, {"x": np.int64([-(2**31), 2**31 - 1, 0])}, ranges={"x": WHOLE_INT32})
    assert (
        refusals(parse("() => (int64 y) { y = Constant<value_int = 4294967296>() }"), "int32")[
            0
        ].code
        == "int32"
    )


def test_a_number_needs_a_range_and_an_index_does_not():
    model = parse("""(int64[2] id, int64[2] i, float[5] table) => (int64[2] y, float[2] z) {
        y = Identity(id) z = Gather(table, i) }""")
    [refusal] = refusals(model, "int32")
    assert (
        refusal.code == "int32" and "pass --range id=-2147483648:2147483647, or" in refusal.remedy
    )
    assert refusals(model, "int32", ranges={"id": (0, 2**40)})[0].code == "int32"
    feeds = {"id": np.int64([7, -9]), "i": np.int64([4, -1]), "table": np.float32(range(5))}
    check_model(model, feeds, allow="overflow")


def test_the_runner_holds_inputs_to_the_contract_and_extends_signs():
    model = parse("(int64[2] x) => (int64[2] y) { y = Identity(x) }")
    lowered = onnx_norm.lower(model, "tosa", ranges={"x": WHOLE_INT32})
    assert 'tensor<2xi32> {onnx.name = "y", onnx.type = "int64"}' in str(lowered)
    assert [w.reason.split(",")[0] for w in lowered.report.warnings] == [
        "input 'x' is int64",
        "output 'y' is int64",
    ]
    run = in_engine(lowered)
    [y] = run({"x": np.int64([-(2**31), 5])})
    assert y.dtype == np.int64 and y.tolist() == [-(2**31), 5]
    with pytest.raises(ProgramError, match="holds 2147483648, but must be within"):
        run({"x": np.int64([2**31, 5])})


PRIMITIVES = {
    "abs": lambda a, _: abs(a), "neg": lambda a, _: -a, "not": lambda a, _: ~a,
    "add": int.__add__, "sub": int.__sub__, "mul": int.__mul__, "min": min, "max": max,
    "and": int.__and__, "or": int.__or__, "xor": int.__xor__,
    "div": lambda a, b: int(a / b) if b else None,
    "rem": lambda a, b: a - int(a / b) * b if b else None,
    "shl": lambda a, b: a << b if 0 <= b < 8 else None,
    "shr": lambda a, b: a >> b if 0 <= b < 8 else None,
}  # fmt: skip
COMPARISONS = {"eq": int.__eq__, "ne": int.__ne__, "lt": int.__lt__, "le": int.__le__}
small_bounds = st.lists(st.integers(-18, 18), min_size=2, max_size=2).map(Interval.around)


@given(small_bounds, small_bounds)
def test_no_primitive_leaves_its_bounds(a, b):
    pairs = list(itertools.product(range(a.low, a.high + 1), range(b.low, b.high + 1)))
    for name, function in PRIMITIVES.items():
        low, high = bounds.after(name, 8, *[a, b][: 1 if name in ("abs", "neg", "not") else 2])
        assert all(low <= y <= high for pair in pairs if (y := function(*pair)) is not None), name
    for name, function in COMPARISONS.items():
        if (outcome := bounds.outcome(name, a, b)) is not None:
            assert {function(*pair) for pair in pairs} == {outcome}, name


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_a_mean_whose_sum_does_not_fit(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = [low, low + 1, high, high - 1, 0, 1, 5, max(low, -1), max(low, -7)]
    x = np.array(np.meshgrid(ends, ends, ends), dtype).reshape(3, -1)
    mean = np.trunc(x.mean(0, keepdims=True)).astype(dtype)
    check("ReduceMean", x, opset=13, axes=[0], expected=[mean])
