"""What XLA's algebra, IREE's math functions or TOSA's folders would get wrong."""

import re

import numpy as np
import pytest
from onnx import numpy_helper

import onnx_norm
from onnx_norm.runtimes.programs import ProgramError
from tests.support import (
    DATA,
    assert_same,
    bfloat16,
    compiled,
    described_case,
    floats,
    parse,
    run_ort,
)
from tests.test_faults import assert_right

FOLDER = DATA / "engines"
CASES = {path.stem: described_case(FOLDER, path.stem) for path in sorted(FOLDER.glob("*.json"))}
XLA = pytest.param("stablehlo", "xla", marks=pytest.mark.xla)
IREE = [pytest.param(to, "iree", marks=pytest.mark.iree) for to in ("linalg", "tosa", "stablehlo")]
OTHERS = [pytest.param(*way.values, marks=[*way.marks, pytest.mark.sweep]) for way in IREE[1:]]

MAGIC = np.float32(1.5 * 2**23)
# Each ends in `y`. `minus` is the negated product of `x` and `w`.
ALGEBRA = {
    "a = Mul(x, w) b = Transpose(a) c = Add(b, minus) y = Ceil(c)": lambda x, w: x * w - x * w,
    "y = Mul(x, zero)": lambda x, w: x * 0,
    "y = Add(x, zero)": lambda x, w: x + 0,
    "a = Neg(zero) y = Sub(x, a)": lambda x, w: x + 0,
    "y = Sub(x, x)": lambda x, w: x - x,
    "y = Div(zero, x)": lambda x, w: 0 / x,
    "a = Div(x, prime) y = Floor(a)": lambda x, w: np.floor(x / 41),
    "a = Add(x, magic) y = Sub(a, magic)": lambda x, w: x + MAGIC - MAGIC,
    "a = Mul(x, prime) y = Mul(a, magic)": lambda x, w: x * 41 * MAGIC,
    "a = Cast<to = 16>(x) y = Cast<to = 1>(a)": lambda x, w: x.astype(bfloat16).astype(x.dtype),
    "a = Less(w, zero) b = Cast<to = 1>(a) y = Mul(x, b)": lambda x, w: x * (w < 0),
    "a = Equal(x, x) y = Cast<to = 1>(a)": lambda x, w: ~np.isnan(x),
    "a = Exp(x) b = Log(a) c = IsInf(b) y = Cast<to = 1>(c)": lambda x, w: np.isinf(np.log(np.exp(x))),
}  # fmt: skip


@pytest.mark.parametrize(("dialect", "engine"), [XLA, IREE[0], *OTHERS])
@pytest.mark.parametrize("name", CASES)
def test_known_faults(name, dialect, engine):
    model, case = CASES[name]
    assert_right(compiled(model, engine, to=dialect)(case["inputs"]), model, case)


@pytest.mark.parametrize(
    ("dialect", "engine", "length"),
    [
        *(pytest.param(*way.values, None, marks=way.marks) for way in (XLA, *IREE)),
        *(pytest.param(*way.values, "N", marks=way.marks) for way in (XLA, IREE[2])),
        ("tosa", "jit", None),
    ],
)
def test_floats_are_not_taken_for_real_numbers(dialect, engine, length):
    """XLA hands large tensors to a library, with an algebra of its own."""
    count = 2**17 if engine == "xla" else 64
    x, w = floats(count), floats(count, seed=1)
    x[:40] = [np.nan, np.inf, -np.inf, -0.0, 0, 1e30, 300, -300, *(287 * np.arange(1, 33))]
    nodes = " ".join(re.sub(r"\b[abcy]\b", rf"\g<0>{i}", each) for i, each in enumerate(ALGEBRA))
    kind = f"float[{length or count}]"
    outputs = ", ".join(f"{kind} y{i}" for i in range(len(ALGEBRA)))
    model = parse(f"""({kind} x, {kind} w, {kind} minus) => ({outputs})
        <float zero = {{0}}, float prime = {{41}}, float magic = {{{MAGIC}}}> {{ {nodes} }}""")
    results = compiled(model, engine, to=dialect)({"x": x, "w": w, "minus": -(x * w)})
    for (name, formula), y in zip(ALGEBRA.items(), results, strict=True):
        with np.errstate(all="ignore"):
            exact = formula(x, w).astype(np.float32)
        np.testing.assert_array_equal(y, exact, name)
        np.testing.assert_array_equal(np.signbit(y[y == 0]), np.signbit(exact[y == 0]), name)


@pytest.mark.parametrize(("dialect", "engine"), [XLA, IREE[0], *OTHERS])
def test_a_linear_resize_of_integers_rounds_each_product(dialect, engine):
    model = parse("""(uint8[1, 1, 9, 9] x) => (uint8[1, 1, 30, 30] y)
        <int64[4] sizes = {1, 1, 30, 30}> { y = Resize<mode = "linear">(x, , , sizes) }""")
    x = np.repeat(np.uint8([7, 100, 255]), 27).reshape(1, 1, 9, 9)
    assert_same(compiled(model, engine, to=dialect)({"x": x}), run_ort(model, x=x))


@pytest.mark.parametrize(("dialect", "engine"), [XLA, IREE[0]])
def test_a_subnormal_input_stops_the_run_only_where_it_matters(dialect, engine):
    model = parse("(float[2] x, float[2] w) => (float[2] y) { s = Add(x, w) y = Log(s) }")
    run, x = compiled(model, engine, to=dialect), np.float32([1e-40, 2])
    assert_same(run({"x": x, "w": np.float32([1, 1])}), [np.log(x + 1)])
    with pytest.raises(ProgramError, match="depends on a subnormal float in 'x'"):
        run({"x": x, "w": np.float32([0, 1])})


def with_epsilon():
    model = parse("(float[2] x) => (float[2] y) { s = Max(x, epsilon) y = Log(s) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float32(1e-38), "epsilon"))
    return model


def test_stablehlo_refuses_a_subnormal_epsilon():
    with pytest.raises(onnx_norm.RefusedError, match="1e-38 is subnormal"):
        onnx_norm.lower(with_epsilon(), "stablehlo")


@pytest.mark.iree
@pytest.mark.parametrize("dialect", ["linalg", "tosa"])
def test_iree_does_not_take_a_subnormal_epsilon(dialect):
    with pytest.raises(ProgramError, match="subnormal constant 1e-38"):
        compiled(with_epsilon(), "iree", to=dialect)
