"""An object calls only C99's libm, memcpy, memset and the compiler's arithmetic."""

import itertools
import re

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.memory.test_object import call
from tests.processors.systems import SYSTEMS
from tests.support import FLOATS, assert_same, bfloat16, edges, name_of, onnx_type, parse, values
from tests.tools import needs

pytestmark = pytest.mark.processors

_LIBM = """acos acosh asin asinh atan atan2 atanh ceil cos cosh erf exp exp2 expm1 fabs floor fma fmax
    fmin fmod ldexp log log1p log2 pow rint round sin sinh sqrt tan tanh trunc""".split()  # noqa: SIM905
_C99 = rf"memcpy|memset|({'|'.join(_LIBM)})f?"
_ARM_ARITHMETIC = (
    r"__aeabi_([fd](add|sub|mul|div|cmp\w\w)|[fd]2([fd]|u?[il]z)|u?[il]2[fd]"
    r"|u?[il]div(mod)?|lmul|llsl|llsr|lasr)"
)
ALLOWED = {
    "armv7": f"{_C99}|{_ARM_ARITHMETIC}",
    "cortex-m4": f"{_C99}|{_ARM_ARITHMETIC}",
    "cortex-m0": f"{_C99}|{_ARM_ARITHMETIC}|__clz[sd]i2",
    "wasm32": f"{_C99}|__stack_pointer|__multi3",
}

UNARY = {
    "Abs": np.abs, "Acos": np.arccos, "Acosh": np.arccosh, "Asin": np.arcsin, "Asinh": np.arcsinh,
    "Atan": np.arctan, "Atanh": np.arctanh, "Ceil": np.ceil, "Cos": np.cos, "Cosh": np.cosh,
    "Exp": np.exp, "Floor": np.floor, "Log": np.log, "Round": np.rint, "Sin": np.sin,
    "Sinh": np.sinh, "Sqrt": np.sqrt, "Tan": np.tan, "Tanh": np.tanh,
}  # fmt: skip
BINARY = {"Add": np.add, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum}
BINARY |= {"Mod<fmod = 1>": np.fmod}
NUMBERS = [*FLOATS, np.int8, np.uint32, np.int64, np.uint64]


class Graph:
    """Collects inputs, and nodes with NumPy's answers."""

    def __init__(self):
        self.feeds, self.nodes, self.expected = {}, [], []

    def input(self, array):
        self.feeds[name := f"x{len(self.feeds)}"] = array
        return name

    def output(self, nodes, answer, dtype):
        """In the nodes, `@` is the output, and starts the name of any other value."""
        self.nodes.append(nodes.replace("@", f"y{len(self.expected)}"))
        self.expected.append(np.asarray(answer).astype(dtype))

    def model(self):
        def ports(named):
            return ", ".join(f"{name_of(x.dtype)}{list(x.shape)} {name}" for name, x in named)

        outputs = ports((f"y{n}", y) for n, y in enumerate(self.expected))
        text = f"({ports(self.feeds.items())}) => ({outputs}) {{ {' '.join(self.nodes)} }}"
        return parse(text, opset=22)

    def run_on(self, system, folder):
        system.save(self.model(), folder)
        return system.run(folder, [*self.feeds.values()], self.expected)


def _floats(graph, dtype):
    a = np.concatenate([edges(dtype), values(dtype, 7)])
    x, wide = graph.input(a), a.astype(float)
    # The narrow types compute in float, and so call the same functions.
    for op in UNARY if a.itemsize > 2 else ("Abs", "Round", "Log"):
        graph.output(f"@ = {op}({x})", UNARY[op](wide), dtype)
    graph.output(f"@ = ReduceMax({x})", [np.nan], dtype)
    if a.itemsize > 2:  # What LLVM would turn into sincos and exp10.
        graph.output(
            f"@s = Sin({x}) @c = Cos({x}) @ = Mul(@s, @c)", np.sin(wide) * np.cos(wide), dtype
        )
        ten = f"@t = Constant<value = {name_of(dtype)} {{10}}>()"
        graph.output(f"{ten} @ = Pow(@t, {x})", 10**wide, dtype)


def _numbers(graph, dtype):
    a, b = edges(dtype), edges(dtype)[::-1].copy()
    b = b if dtype in FLOATS else b | dtype(2) & ~dtype(1)
    b[b == -1] = 5  # The least integer has no opposite.
    x, y = graph.input(a), graph.input(b)
    for op, function in BINARY.items():
        graph.output(f"@ = {op}({x}, {y})", function(a, b), dtype)
    quotient = a / b if dtype in FLOATS else (a - np.fmod(a, b)) // b
    graph.output(f"@ = Div({x}, {y})", quotient, dtype)
    graph.output(f"@ = Less({x}, {y})", a < b, bool)
    graph.output(f"@l = Less({x}, {y}) @ = Where(@l, {x}, {y})", np.where(a < b, a, b), dtype)


def _casts(graph):
    small = {dtype: np.arange(0, 120, 13).astype(dtype) for dtype in NUMBERS}
    names = {dtype: graph.input(x) for dtype, x in small.items()}
    for source, dtype in itertools.permutations(NUMBERS, 2):
        if source in FLOATS or dtype in FLOATS:
            graph.output(f"@ = Cast<to = {onnx_type(dtype)}>({names[source]})", small[dtype], dtype)


def _movements(graph):
    a = values(np.float32, 9, 40)
    x, two = graph.input(a), "@k = Constant<value = int64[1] {2}>()"
    pads = "@p = Constant<value = int64[4] {1, 2, 3, 4}>()"
    graph.output(f"{pads} @ = Pad({x}, @p)", np.pad(a, [(1, 3), (2, 4)]), np.float32)
    graph.output(f"@ = Concat<axis = 1>({x}, {x})", np.hstack([a, a]), np.float32)
    graph.output(f"{two} @, @i = TopK({x}, @k)", -np.sort(-a)[:, :2], np.float32)
    graph.output(
        f"@k = Constant<value = int64 {{1}}>() @ = CumSum({x}, @k)", a.cumsum(1), np.float32
    )


def undefined_in(folder):
    return call(needs("llvm-nm-22"), "-uj", "m.o", folder=folder).split()


def many_operators():
    graph = Graph()
    with np.errstate(all="ignore"):
        for dtype in FLOATS:
            _floats(graph, dtype)
        for dtype in NUMBERS:
            _numbers(graph, dtype)
    _casts(graph)
    _movements(graph)
    return graph


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("triple", "cpu", "allowed"),
    [
        ("thumbv8.1m.main-none-eabihf", "cortex-m55", ALLOWED["cortex-m4"]),
        ("armv7-linux-gnueabihf", None, ALLOWED["armv7"]),
        ("arm64-apple-macos", "apple-m1", f"_({_C99})"),
        ("x86_64-pc-windows-msvc", None, f"{_C99}|_fltused|__chkstk"),
    ],
    ids=["cortex-m55", "armhf", "macos", "windows"],
)
def test_the_calls_on_a_system_with_no_emulator_here(triple, cpu, allowed, tmp_path):
    onnx_norm.lower(many_operators().model(), "object", triple=triple, cpu=cpu).save(
        tmp_path / "m.o"
    )
    undefined = undefined_in(tmp_path)
    assert undefined and [x for x in undefined if not re.fullmatch(allowed, x)] == []


@pytest.mark.sweep
@pytest.mark.parametrize("name", SYSTEMS)
def test_many_operators_in_many_types(name, tmp_path):
    graph = many_operators()
    actual, undefined = graph.run_on(SYSTEMS[name], tmp_path), undefined_in(tmp_path)
    assert {"log", "fmod"} <= set(undefined)
    assert [x for x in undefined if not re.fullmatch(ALLOWED.get(name, _C99), x)] == []
    for node, got, want in zip(graph.nodes, actual, graph.expected, strict=True):
        try:
            assert_same([got], [want])
        except AssertionError as error:
            raise AssertionError(node) from error


@pytest.mark.parametrize("name", ["x86-64", "riscv64", "cortex-m0", "wasm32"])
def test_the_objects_own_conversions_and_extrema_are_exact(name, tmp_path):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = halves[:0x7C00].astype(np.float32)
    ties = (finite + np.append(finite[1:], np.float32(65536))) / 2
    near = [np.nextafter(ties, np.float32(towards)) for towards in (0, np.inf)]
    singles = np.concatenate([finite, -ties, *near, edges(np.float32), np.float32([1e38, 1e-45])])
    graph = Graph()
    with np.errstate(all="ignore"):
        graph.output(f"@ = Cast<to = 1>({graph.input(halves)})", halves, np.float32)
        graph.output(f"@ = Cast<to = 10>({graph.input(singles)})", singles, np.float16)
    for dtype in (np.float32, np.float64):
        a, b = (
            graph.input(dtype([0, -0.0, 1, np.nan, 2])),
            graph.input(dtype([-0.0, 0, np.nan, 1, 3])),
        )
        graph.output(f"@ = Max({a}, {b})", [0, 0, np.nan, np.nan, 3], dtype)
        graph.output(f"@ = Min({a}, {b})", [-0.0, -0.0, np.nan, np.nan, 2], dtype)
    for got, want in zip(graph.run_on(SYSTEMS[name], tmp_path), graph.expected, strict=True):
        is_number = ~np.isnan(want)
        assert np.array_equal(~np.isnan(got), is_number)
        assert got[is_number].tobytes() == want[is_number].tobytes()
    assert all(re.fullmatch(ALLOWED.get(name, _C99), x) for x in undefined_in(tmp_path))


@pytest.mark.parametrize("name", ["x86-64", "aarch64", "riscv64"])
def test_an_object_links_into_a_shared_library(name, tmp_path):
    model = parse("(float[300] x) => (float[300] y) { l = Log(x) y = Add(l, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(values(np.float32, 300), "w"))
    SYSTEMS[name].save(model, tmp_path)
    strict = "-Wl,--no-undefined,--fatal-warnings,-z,text"
    SYSTEMS[name].link(tmp_path, "-shared", strict, "m.o", "-lm", "-o", "m.so")
    assert call(needs("llvm-nm-22"), "-Dj", "--defined-only", "m.so", folder=tmp_path) == "m\n"


@pytest.mark.parametrize("triple", ["arm64-apple-macos", "x86_64-pc-windows-msvc"])
def test_other_formats_hold_the_weights(triple, tmp_path):
    w = values(bfloat16, 300)
    model = parse("(int64[2] i) => (bfloat16[2] y) { y = Gather(w, i) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx_norm.lower(model, "object", triple=triple).save(tmp_path / "m.o")
    assert w.tobytes() in (tmp_path / "m.o").read_bytes()
    defined = call(needs("llvm-nm-22"), "-gj", "--defined-only", "m.o", folder=tmp_path)
    assert defined.strip("_\n") == "m"
