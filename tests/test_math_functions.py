"""Each math function over its type's whole range, against NumPy's in double."""

import math

import numpy as np
import pytest

from tests.support import compiled, name_of, parse

UNARY = {
    **{name: getattr(np, name.lower()) for name in ["Ceil", "Cos", "Cosh", "Exp", "Expm1", "Floor", "Log", "Log1p"]},
    **{name: getattr(np, name.lower()) for name in ["Reciprocal", "Round", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"]},
    **{name: getattr(np, f"arc{name[1:]}") for name in ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh"]},
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
}  # fmt: skip
BINARY = {"Div": np.divide, "Mod<fmod = 1>": np.fmod, "Pow": np.power}
MARKS = {"jit": [pytest.mark.slow], "native": [pytest.mark.slow]}
MARKS |= {"iree": [pytest.mark.iree], "xla": [pytest.mark.xla]}
WAYS = [("linalg", "jit"), ("tosa", "jit"), ("native", "native"), ("stablehlo", "xla")]
WAYS += [(dialect, "iree") for dialect in ("linalg", "tosa", "stablehlo")]


def cases(*dtypes):
    return [
        pytest.param(dialect, engine, dtype, marks=[*MARKS[engine], pytest.mark.sweep])
        for dialect, engine in WAYS
        for dtype in dtypes
        if (dialect, dtype) != ("tosa", np.float64)
    ]


def operands(dtype, *, subnormals):
    """Random bits, which have every exponent; each function's hard places; each pair of ends."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    bits = np.frombuffer(rng.bytes(10_000 * info.bits // 8), dtype)
    near_one = 1 + rng.choice([-1, 1], 500) * 2 ** rng.uniform(-24, 0, 500)
    hard = [89.2, 710.3, 2.5, 0.5 - info.epsneg / 2, *(np.arange(500) * np.pi / 2), *near_one]
    x = np.concatenate([bits, rng.uniform(-1, 1, 1000), rng.uniform(-90, 90, 1000), hard])
    w = rng.permutation(x)
    w[::3], w[1::6] = rng.integers(-9, 9, len(w[::3])), rng.uniform(-3, 3, len(w[1::6]))
    ends = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.tiny, 0.5, -2, 3]
    pairs = np.append(x, np.repeat(ends, len(ends))), np.append(w, np.tile(ends, len(ends)))
    return [np.where((abs(v) < info.tiny) & (not subnormals), 0, v).astype(dtype) for v in pairs]


def run(names, dialect, engine, x, w):
    kind = f"{name_of(x.dtype.type)}[{len(x)}]"
    outputs = ", ".join(f"{kind} y{i}" for i in range(len(names)))
    nodes = " ".join(f"y{i} = {n}({'x' if n in UNARY else 'x, w'})" for i, n in enumerate(names))
    model = parse(f"({kind} x, {kind} w) => ({outputs}) {{ {nodes} }}")
    model.opset_import[0].version = 29
    return compiled(model, engine, to=dialect)({"x": x, "w": w})


@pytest.mark.parametrize(("dialect", "engine", "dtype"), cases(np.float16, np.float32, np.float64))
@np.errstate(all="ignore")
def test_the_whole_range(dialect, engine, dtype):
    info, names = np.finfo(dtype), [*UNARY, *BINARY]
    x, w = operands(dtype, subnormals=engine in ("jit", "native") or dtype == np.float16)
    # XLA's log1p of a double is the least accurate.
    units = 128 if (engine, dtype) == ("xla", np.float64) else 8
    floor = info.smallest_subnormal if dtype == np.float16 else info.tiny
    for name, y in zip(names, run(names, dialect, engine, x, w), strict=True):
        wide = x.astype(float), w.astype(float)
        exact = UNARY[name](wide[0]) if name in UNARY else BINARY[name](*wide)
        rounded = exact.astype(dtype).astype(float)
        np.testing.assert_allclose(y.astype(float), rounded, units * info.eps, floor, err_msg=name)


@pytest.mark.parametrize(
    ("dialect", "engine", "dtype"),
    [("linalg", "jit", np.float32), *cases(np.float32, np.float64)[1:]],
)
def test_a_power_that_the_type_holds_is_exact(dialect, engine, dtype):
    most = 2 ** (np.finfo(dtype).nmant + 1)
    triples = [
        (base**root, power / root, base**power)
        for base in range(2, 300)
        for root in (1, 2, 4)
        for power in range(1, 54)
        if max(base**root, base**power) <= most
    ]
    x, w, exact = np.array(triples, dtype).T
    np.testing.assert_array_equal(run(["Pow"], dialect, engine, x, w)[0], exact)
