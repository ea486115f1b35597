"""Forms and chains that OpenVINO miscomputes or does not load, with static and dynamic shapes.

It takes other paths for the two: only with static shapes does it compile a chain into one kernel.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes.clock import Clock
from onnx_norm.runtimes.consumers.openvino import _openvino
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError
from onnx_norm.runtimes.supervisor import isolated
from tests import consumers
from tests.support import (
    assert_same,
    codes,
    floats,
    normalized,
    onnx_type,
    op_types,
    parse,
    refusals,
    run_ort,
    run_reference,
)
from tests.tools import needs_consumer

INF, NAN = np.inf, np.nan


class Case(NamedTuple):
    body: str
    feeds: dict
    stored: str = ""
    opset: int = 21
    # By default, ONNX Runtime's.
    expected: np.ndarray | None = None


EDGES = np.float32([1.5, NAN, INF, -INF, -2, 0, 3e38, 7, -0.25, 1e-3])
LARGE = np.int32([2**24 + 1, -(2**30) - 1, 2**31 - 2, 7, -1, 0])
WORDS = np.uint32([0, 7, 2**31, 2**31 + 129, 2**32 - 1, 3_000_000_001])

CASES = {
    **{
        f"a tested value is read again: {test}": Case(
            f"t = Add(x, one) c = {test}(t) y = Where(c, one, t)", {"x": EDGES}, "float one = {1}"
        )
        for test in (
            "IsNaN",
            "IsInf",
            "IsInf<detect_negative = 0>",
            "IsInf<detect_positive = 0>",
            "IsInf<detect_negative = 0, detect_positive = 0>",
        )
    },
    "rounding by a large offset": Case(
        "t = Add(x, c) y = Sub(t, c)", {"x": EDGES}, "float c = {12582912}"
    ),
    "Softplus": Case("y = Softplus(x)", {"x": floats(3, 5)}),
    "uint32 to float": Case("y = Cast<to = 1>(x)", {"x": WORDS}),
    "uint32 to bool": Case("y = Cast<to = 9>(x)", {"x": WORDS}),
    "float to uint32": Case("y = Cast<to = 12>(x)", {"x": np.float32([0, 7.9, 2**31, 4.2e9])}),
    "Round of int32": Case("y = Round(x)", {"x": LARGE}, expected=LARGE),
    "a remainder is added to": Case(
        "r = Mod(x, ten) y = Add(r, ten)", {"x": np.int64(LARGE)}, "int64 ten = {10}"
    ),
    "an empty output": Case("y = Constant<value = float[2, 0] {}>()", {}),
    "an empty state": Case(
        """y = Loop(n, "", e) <body = step (int64 i, bool c, float[?, 2] a) => (bool d, float[?, 2] b)
        { d = Identity(c) b = Concat<axis = 0>(a, x) }>""",
        {"x": floats(1, 2)},
        "int64 n = {2}, float[0, 2] e = {}",
    ),
    "an empty Gather": Case("y = Gather(x, i)", {"x": floats(4, 2), "i": np.zeros((0, 2), "i8")}),
    "an empty Flatten": Case("y = Flatten<axis = 2>(x)", {"x": floats(2, 0, 3)}),
    "an empty Expand": Case("y = Expand(x, s)", {"x": floats(2, 1)}, "int64[2] s = {2, 0}"),
    "an empty Tile": Case("y = Tile(x, s)", {"x": floats(2, 1)}, "int64[2] s = {2, 0}"),
    "a sum of no terms": Case(
        "y = Gemm(a, b, c)", {"a": floats(2, 0)}, "float[0, 3] b = {}, float[3] c = {1, 2, 3}"
    ),
    "an empty last name": Case('y = Gemm(a, a, "")', {"a": floats(2, 2)}),
    **{
        f"Compress{axis} by {mask}": Case(
            f"y = Compress{axis}(x, c)", {"x": floats(3, 2), "c": np.array(mask, bool)}
        )
        for axis, mask in [("", [0, 1, 1, 0, 1]), ("<axis = -1>", [0, 1, 1]), ("<axis = 0>", [])]
    },
    "Compress by a constant": Case("y = Compress(x, c)", {"x": floats(1)}, "bool[1] c = {1}"),
    "smaller indices": Case(
        "y = GatherElements<axis = 1>(x, i)", {"x": floats(4, 3), "i": np.int64([[2, -1], [0, 1]])}
    ),
    "a trace": Case('y = Einsum<equation = "ii">(x)', {"x": floats(3, 3)}),
    "OneHot counts from the end": Case(
        "y = OneHot(i, d, v)",
        {"i": np.int64([-4, -3, -1, 2, 3]), "v": np.float32([2, 5])},
        "int64 d = {3}",
        opset=10,
    ),
    "ReverseSequence of int32": Case(
        "y = ReverseSequence(x, n)", {"x": LARGE.reshape(3, 2), "n": np.int64([2, 3])}
    ),
    "a fill at run time": Case(
        "y = Pad(x, p, v)", {"x": floats(3), "v": floats()}, "int64[2] p = {1, 2}"
    ),
    "Pad crops and wraps at run time": Case(
        'y = Pad<mode = "wrap">(x, p)', {"x": floats(4, 5), "p": np.int64([2, -1, -1, 2])}
    ),
    "no limit for a Slice": Case(
        "y = Slice(x, s, e)",
        {"x": floats(4, 5), "e": np.int64([2**63 - 1, -1])},
        "int64[2] s = {1, 0}",
    ),
    **{
        f"the list of {op}": Case(f"y = {op}(x, s)", {"x": floats(2, 1, 3), "s": np.int64(listed)})
        for op, listed in [
            ("Expand", [4, 1]),
            ("GatherND", [[1, 0], [0, 0]]),
            ("Reshape", [3, 2]),
            ("Squeeze", [1]),
            ("Tile", [1, 2, 2]),
        ]
    },
    "Squeeze finds its axes": Case("y = Squeeze(x)", {"x": floats(2, 1, 3)}),
    **{
        f"{op} of integers, then {then}": Case(
            f"k = Cast<to = 6>(x) t = {op}(k, axes) y = {then}",
            {"x": np.int8(floats(3, 4, 5))},
            "int64[1] axes = {1}, int32 one = {1}",
        )
        for op, then in [("ReduceSum", "Sub(t, one)"), ("ReduceMax", "Neg(t)")]
    },
    "a bias on a dynamic width": Case(
        "w = Transpose(b) t = MatMul(a, w) y = Add(t, c)",
        {"a": floats(5, 2, 4), "b": floats(3, 4)},
        "float[3] c = {1, 2, 3}",
    ),
    "an ellipsis alone": Case(
        'y = Einsum<equation = "...jk,...->...j">(a, b)',
        {"a": floats(1, 3, 3, 4), "b": floats(1, 3)},
    ),
    "an uneven Split": Case("z, y = Split<axis = -2, num_outputs = 2>(x)", {"x": floats(5, 1)}),
    "Selu with a 0": Case("y = Selu<alpha = 0.0>(x)", {"x": floats(6)}),
    "HardSigmoid with a 0": Case("t = Tanh(x) y = HardSigmoid<beta = 0.0>(t)", {"x": floats(6)}),
    "only the second zero point": Case(
        'y = MatMulInteger(a, a, "", z)', {"a": np.int8(floats(3, 3))}, "int8 z = {3}"
    ),
    "the least int8 is subtracted": Case(
        "y = Sub(c, x)", {"x": np.int8([-128, -1, 127])}, "int8 c = {-1}"
    ),
    "a bucket by a logarithm": Case(
        "t = Log(x) u = Div(t, c) k = Cast<to = 7>(u) y = Add(k, k)",
        {"x": np.float32([1e-30, 0.3, 77, 3e38])},
        "float c = {-0.3}",
    ),
    "a Scan reads an outer value": Case(
        """s = Neg(z) y = Scan(z, x) <num_scan_inputs = 1, body = step (float[2] a, float[2] row) => (float[2] b)
        { t = Mul(row, s) b = Add(a, t) }>""",
        {"x": floats(3, 2), "z": floats(2)},
    ),
    "a bfloat16 infinity": Case(
        "y = Equal(x, c)",
        {"x": np.array([-INF, -3e38, 1], ml_dtypes.bfloat16)},
        "bfloat16 c = {65408}",  # The bits of -inf.
        expected=np.array([True, False, False]),
    ),
    "bools of an ArgMax": Case("t = ArgMax(x) y = Cast<to = 9>(t)", {"x": floats(2, 6)}),
    "a double's infinity in float16": Case(
        "t = Cast<to = 10>(x) y = Log(t)", {"x": np.float64([INF, 1, 2])}
    ),
    "a root of a quotient is rounded": Case(
        "q = Div(a, b) r = Sqrt(q) y = Floor(r)",
        {"a": np.arange(4, 800, 4, np.float32), "b": np.arange(1, 200, dtype=np.float32)},
    ),
}


def prepared(case, is_dynamic):
    """Returns the model, the true ranges of its 64-bit inputs, and its right results."""
    model = parse(
        f"() => (y) {f'<{case.stored}>' * bool(case.stored)} {{ {case.body} }}", case.opset
    )

    def port(name, x, dims):
        return onnx.helper.make_tensor_value_info(name, onnx_type(x.dtype.type), dims)

    for name, x in case.feeds.items():
        names = [f"{name}{axis}" for axis in range(x.ndim)]
        model.graph.input.append(port(name, x, names if is_dynamic else x.shape))
    [y] = run_ort(model, **case.feeds) if case.expected is None else [case.expected]
    model.graph.output[0].CopyFrom(port("y", y, [None] * y.ndim))
    wide = {name: x for name, x in case.feeds.items() if x.dtype == np.int64 and x.size}
    return model, {name: (int(x.min()), int(x.max())) for name, x in wide.items()}, [y]


@pytest.mark.parametrize("name", CASES)
def test_the_rewrite_gives_the_same_results(name):
    model, ranges, expected = prepared(CASES[name], is_dynamic=False)
    result = normalized(model, target="openvino", ranges=ranges)
    run = run_ort if CASES[name].expected is None else run_reference
    assert_same(run(result.model, **CASES[name].feeds), expected)


@pytest.mark.consumers
@pytest.mark.sweep
@pytest.mark.parametrize("shapes", ["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_openvino_runs_it_right(name, shapes):
    needs_consumer("openvino")
    model, ranges, expected = prepared(CASES[name], shapes == "dynamic")
    result = onnx_norm.normalize(model, "openvino", ranges=ranges)
    [actual] = consumers.run_on("openvino", result.model, [CASES[name].feeds])
    assert_same(actual, expected)


def dequantized_product(product, x_shape, w_shape, *, is_quantized):
    """Weights of full range, and data that is either float or on a grid of 8 bits."""
    data = "q = QuantizeLinear(x, s) a = DequantizeLinear(q, s)" if is_quantized else "a = Abs(x)"
    case = Case(
        f"{data} d = DequantizeLinear(w, s) y = {product}(a, d)",
        {"x": np.float32(np.random.default_rng(0).integers(0, 256, x_shape) / 64)},
        "float s = {0.015625}",
    )
    weights = np.random.default_rng(1).integers(-127, 128, w_shape).astype(np.int8)
    listed = f"int8{[*w_shape]} w = {{{', '.join(map(str, weights.ravel()))}}}"
    return case._replace(stored=f"{case.stored}, {listed}")


@pytest.mark.consumers
@pytest.mark.parametrize(
    ("product", "x_shape", "w_shape"),
    [
        ("MatMul", (4, 64), (64, 8)),
        ("Conv", (1, 16, 4, 4), (8, 16, 3, 3)),
        ("ConvTranspose", (1, 16, 4, 4), (16, 8, 3, 3)),
    ],
)
def test_a_product_of_quantized_operands_does_not_saturate(product, x_shape, w_shape):
    """Left as it is, it is off by a tenth on a processor without VNNI."""
    needs_consumer("openvino")
    case = dequantized_product(product, x_shape, w_shape, is_quantized=True)
    model, _, expected = prepared(case, is_dynamic=False)
    [actual] = consumers.run_on(
        "openvino", normalized(model, target="openvino").model, [case.feeds]
    )
    assert_same(actual, expected)


def weight_types(model):
    """The types in which OpenVINO's matrix products hold their weights."""

    def find(_):
        core = _openvino().Core()
        settings = {"INFERENCE_PRECISION_HINT": "f32"}  # Or a processor with bfloat16 takes that.
        compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
        nodes = compiled.get_runtime_model().get_ordered_ops()
        products = (n for n in nodes if n.get_rt_info()["layerType"] == "FullyConnected")
        return [node.input(1).get_element_type().get_type_name() for node in products]

    with isolated(lambda: LoadedProgram("OpenVINO", find), "OpenVINO", Clock(None, 0)) as program:
        return program({})


@pytest.mark.consumers
@pytest.mark.parametrize("product", ["Gemm", "MatMul"])
def test_no_product_is_open_to_dynamic_quantization(product):
    """That needs VNNI to show in the results, but any processor shows the weights that it takes."""
    needs_consumer("openvino")
    case = dequantized_product(product, (4, 64), (64, 8), is_quantized=False)
    model = prepared(case, is_dynamic=True)[0]
    assert weight_types(model) == ["i8"]
    assert weight_types(normalized(model, target="openvino").model) == ["f32"]


def test_8_bit_kernels_can_be_allowed():
    model = prepared(dequantized_product("MatMul", (4, 4), (4, 2), is_quantized=True), False)[0]
    assert "Max" in op_types(normalized(model, target="openvino").model)
    result = normalized(model, target="openvino", allow=["precision"])
    assert "Max" not in op_types(result.model) and codes(result.report.warnings) == ["assumed"]


@pytest.mark.parametrize("consumer", ["ort", pytest.param("openvino", marks=pytest.mark.consumers)])
@pytest.mark.parametrize("size", ["3", "N"])
@pytest.mark.parametrize("name", ["attention_mask", "position_ids"])
def test_an_input_that_is_trusted_for_its_name_fails_past_int32(name, size, consumer):
    needs_consumer(consumer)
    model = parse(
        f"""(int64[{size}] {name}, float[{size}] x) => (float[{size}] y)
        {{ factor = Cast<to = 1>({name}) y = Mul(x, factor) }}"""
    )
    result = normalized(model, target="openvino").model
    feeds = {"x": floats(3), name: np.int64([1, -(2**30), 2**30])}
    assert_same(consumers.run_on(consumer, result, [feeds])[0], run_ort(model, **feeds))
    for large in (2**32 + 1, -(2**31) - 1):
        with pytest.raises(ProgramError, match="GatherElements"):
            consumers.run_on(consumer, result, [feeds | {name: np.int64([1, large, 0])}])


def test_a_list_of_unknown_length_is_refused_if_the_rank_stays_open():
    model = parse(
        "(float[6] x, int64[N] s) => (float y) { t = Reshape(x, s) y = ReduceSum<keepdims = 0>(t) }"
    )
    assert "length is static" in refusals(model, "target-form", target="openvino")[0].reason


@pytest.mark.parametrize("consumer", ["ort", pytest.param("openvino", marks=pytest.mark.consumers)])
def test_a_dynamic_size_beside_a_static_0_is_kept(consumer):
    needs_consumer(consumer)
    model = parse(
        """(float[0, 2, N] x) => (float[?, ?, ?, ?] y) <int64[1] axes = {-1}>
        { t = Unsqueeze(x, axes) y = Mul(t, t) }"""
    )
    result = normalized(model, target="openvino").model
    [[y]] = consumers.run_on(consumer, result, [{"x": floats(0, 2, 3)}])
    assert y.shape == (0, 2, 3, 1)
