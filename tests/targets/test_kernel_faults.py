"""Values and forms on which a consumer's kernel is wrong, and our output is not."""

from typing import NamedTuple

import numpy as np
import pytest

from tests import consumers
from tests.support import assert_same, floats, normalized, op_types, parse, refusals, run_ort
from tests.tools import needs_consumer

MLIR, OPENVINO, WEBGPU = TARGETS = ("onnx-mlir", "openvino", "webgpu")
INF, NAN = np.inf, np.nan


class Case(NamedTuple):
    # The consumers that need a rewrite for it.
    targets: tuple
    body: str
    feeds: dict
    # By default, ONNX Runtime's.
    expected: np.ndarray | None = None
    tolerance: float = 1e-5
    stored: str = ""
    opset: int = 21


def pairs_of(values):
    return dict(zip("ab", np.meshgrid(values, values), strict=True))


def standardized(x, axes):
    x = x.astype(float)
    spread = np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    return np.float32((x - x.mean(axes, keepdims=True)) / spread)


SIZES = np.float32([INF, 3e38, 1e20, 3e9, 1e4, 89, 88.5, 20, 3, 2, 1, 0.5, 1e-3, 0])
EDGES = np.float32([NAN, *SIZES, *-SIZES])
ROWS = np.float32(
    [[-INF] * 3, [1, -INF, 2], [INF, 1, 2], [NAN, 1, 2], [200, 199, -200], [3e-6, 4e-6, 0]]
)
FAR = {"x": 1e4 + floats(2, 4, 6), "s": np.ones(4, np.float32), "b": np.zeros(4, np.float32)}
BYTES = {"a": np.uint8([7, 255, 237, 128]), "b": np.uint8([4, 2, 7, 2])}
DIVISORS = np.arange(1, 200, dtype=np.float32)
IMAGE = floats(1, 2, 4, 4)


def layer(gates, ways):
    return {
        "x": floats(3, 2, 2),
        "w": floats(ways, gates * 3, 2, seed=1),
        "r": floats(ways, gates * 3, 3, seed=2),
        "b": floats(ways, gates * 6, seed=3),
    }


CASES = {
    **{
        op: Case(targets, f"y = {op}(x)", {"x": EDGES})
        for targets, op_types in {
            TARGETS: "Clip HardSigmoid Relu Softplus",
            (MLIR, OPENVINO): "Celu",
            (OPENVINO,): "Exp Gelu Shrink ThresholdedRelu",
            (WEBGPU,): "Acosh Asinh Cos Sin",
            (MLIR, WEBGPU): "Cosh Sinh",
            (MLIR,): "Sign",
        }.items()
        for op in op_types.split()
    },
    **{
        op: Case(targets, f"y = {op}", pairs_of(EDGES))
        for op, targets in {
            "Max(a, b)": (MLIR, OPENVINO),
            "Min(a, b, a)": (MLIR, OPENVINO),
            "Mod<fmod = 1>(a, b)": (OPENVINO,),
            "Pow(a, b)": (WEBGPU,),
        }.items()
    },
    **{
        op: Case((OPENVINO, WEBGPU), f"y = {op}(x)", {"x": ROWS})
        for op in ("LogSoftmax", "LpNormalization", "Softmax")
    },
    "negative power": Case((WEBGPU,), "y = Pow(x, e)", {"x": EDGES}, stored="float e = {-3}"),
    "fused Relu": Case(TARGETS, "p = MatMul(x, x) y = Relu(p)", {"x": ROWS[3:]}),
    "log of Softplus": Case(TARGETS, "s = Softplus(x) y = Log(s)", {"x": np.float32([-20, -60])}),
    "ReduceLogSumExp": Case(
        TARGETS, "y = ReduceLogSumExp(x, axes)", {"x": ROWS}, stored="int64[1] axes = {1}"
    ),
    "least of infinities": Case((OPENVINO,), "y = ReduceMin(x)", {"x": np.float32([INF, INF])}),
    "least integer": Case((OPENVINO,), "y = ReduceMin(x)", {"x": np.int32([2**30 + 1, 2**30 + 3])}),
    "fill value": Case(
        (OPENVINO,),
        "y = Pad(x, pads, fill)",
        {"x": np.int32([5])},
        stored="int64[2] pads = {1, 2}, int32 fill = {2147483647}",
    ),
    "byte quotient": Case((OPENVINO,), "y = Div(a, b)", BYTES),
    "byte shift left": Case((OPENVINO,), 'y = BitShift<direction = "LEFT">(a, b)', BYTES),
    "byte shift right": Case((OPENVINO,), 'y = BitShift<direction = "RIGHT">(a, b)', BYTES),
    "whole quotient": Case(
        (OPENVINO,), "p = Mul(a, b) q = Div(p, b) y = Floor(q)", pairs_of(DIVISORS)
    ),
    "extreme quotient": Case((OPENVINO,), "q = Div(a, b) y = Ceil(q)", pairs_of(EDGES[::2])),
    "quantized tie": Case(
        (OPENVINO,),
        "y = QuantizeLinear(x, scale)",
        {"x": DIVISORS * 41 + 20.5},
        stored="float scale = {41}",
    ),
    "distance of sizes": Case(
        (OPENVINO,),
        "p = Shape(a) q = Shape(b) d = Sub(p, q) y = Abs(d)",
        {"a": floats(2), "b": floats(5)},
    ),
    "LayerNormalization": Case(
        (MLIR, WEBGPU),
        "y = LayerNormalization<axis = 1>(x, s)",
        {"x": FAR["x"], "s": np.ones((4, 6), np.float32)},
        standardized(FAR["x"], (1, 2)),
        1e-2,
    ),
    "InstanceNormalization": Case(
        (MLIR, WEBGPU), "y = InstanceNormalization(x, s, b)", FAR, standardized(FAR["x"], 2), 1e-2
    ),
    "GroupNormalization": Case(
        (MLIR, WEBGPU),
        "y = GroupNormalization<num_groups = 2>(x, s, b)",
        FAR,
        standardized(FAR["x"].reshape(2, 2, -1), 2).reshape(2, 4, 6),
        1e-2,
    ),
    "MeanVarianceNormalization": Case(
        (MLIR, WEBGPU),
        "y = MeanVarianceNormalization<axes = [0, 2]>(x)",
        {"x": FAR["x"]},
        standardized(FAR["x"], (0, 2)),
        1e-2,
    ),
    "counted padding": Case(
        (MLIR, OPENVINO),
        """y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1],
        ceil_mode = 1, count_include_pad = 1>(x)""",
        {"x": IMAGE},
    ),
    "statistics of each activation": Case(
        (MLIR, OPENVINO),
        "y = BatchNormalization<spatial = 0>(x, p, p, p, p)",
        {"x": IMAGE, "p": abs(floats(2, 4, 4, seed=1))},
        opset=8,
    ),
    "input_forget": Case(
        (MLIR, OPENVINO), "y = LSTM<hidden_size = 3, input_forget = 1>(x, w, r, b)", layer(4, 1)
    ),
    **{
        f"activations of {op}": Case(
            (OPENVINO,),
            f"""all, y = {op}<hidden_size = 3, direction = "bidirectional",
            activations = [{names}]>(x, w, r, b)""",
            layer(gates, 2),
        )
        for op, gates, names in [
            ("RNN", 1, '"Tanh", "Relu"'),
            ("GRU", 3, '"Sigmoid", "Tanh", "Sigmoid", "Relu"'),
            ("LSTM", 4, '"Sigmoid", "Tanh", "Tanh", "Sigmoid", "Relu", "Sigmoid"'),
        ]
    },
    "Multinomial": Case(
        (OPENVINO,), "y = Multinomial<sample_size = 4>(x)", {"x": np.float32([[-900, -300, -800]])}
    ),
    "fewer columns": Case(
        (OPENVINO,), "y = GatherElements(x, i)", {"x": floats(2, 3), "i": np.int32([[1, -2]])}
    ),
    "backward Range": Case(
        (MLIR, OPENVINO),
        "y = Range(a, b, c)",
        {"a": np.array(6, np.int32), "b": np.array(-7, np.int32)},
        stored="int32 c = {3}",
    ),
    "Range of any step": Case(
        (MLIR, OPENVINO),
        "y = Range(a, b, c)",
        {name: np.array(x, np.float32) for name, x in zip("abc", (1, 3, -0.5), strict=True)},
    ),
    "exponent of higher rank": Case(
        (MLIR,), "y = Pow(x, e)", {"x": np.array(2, np.float32)}, stored="float[1] e = {5}"
    ),
    "dynamic batch of one": Case(
        (MLIR,), "y = MatMul(na, nb)", {"na": floats(1, 2, 3), "nb": floats(4, 3, 2)}
    ),
    "product with a vector": Case(
        (MLIR, OPENVINO),
        "y = MatMulInteger(a, b)",
        {"a": BYTES["a"], "b": np.arange(8, dtype=np.uint8).reshape(4, 2)},
    ),
    "valid pool that rounds up": Case(
        (MLIR, OPENVINO),
        """y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], dilations = [2, 2],
        ceil_mode = 1, auto_pad = "VALID">(x)""",
        {"x": floats(1, 1, 6, 6)},
    ),
    "merging groups": Case(
        (WEBGPU,),
        "y = ConvTranspose<group = 2, strides = [2, 1]>(x, w, b)",
        {"x": floats(1, 4, 3, 3), "w": floats(4, 1, 2, 2), "b": floats(2)},
    ),
    "output_shape": Case(
        (OPENVINO,),
        'y = ConvTranspose<auto_pad = "SAME_UPPER", output_shape = [4, 5]>(x, w)',
        {"x": IMAGE, "w": floats(2, 2, 2, 3)},
    ),
    "fractional scales": Case(
        (OPENVINO,),
        "y = Upsample(x, scales)",
        {"x": floats(6, 6)},
        stored="float[2] scales = {1.3, 1.3}",
        opset=9,
    ),
    "empty weights": Case(
        (OPENVINO,),
        "y = Concat<axis = 0>(x, none)",
        {"x": floats(3, 0)},
        stored="float[2, 0] none = {}",
    ),
    "part of a sequence": Case(
        (OPENVINO,),
        "s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, i)",
        {"x": floats(3, 4)},
        stored="int64 i = {-2}",
    ),
    "sum of one": Case((MLIR,), "y = CumSum(x, axis)", {"x": IMAGE}, stored="int64 axis = {0}"),
    "sum of none": Case(
        (MLIR,), "y = CumSum<exclusive = 1>(x, axis)", {"x": IMAGE}, stored="int64 axis = {-4}"
    ),
    "fused Mean": Case((MLIR,), "e = Exp(x) y = Mean(x, e)", {"x": IMAGE}),
    "dynamic slope": Case(
        (MLIR,), "y = PRelu(nx, slope)", {"nx": floats(1, 4), "slope": floats(3, 4, seed=1)}
    ),
    "interpolated matrix": Case(
        (MLIR,),
        'y = Resize<mode = "linear">(x, "", scales)',
        {"x": floats(3, 4)},
        stored="float[2] scales = {2, 2}",
    ),
    "broadcast ellipsis": Case(
        (MLIR, WEBGPU),
        'y = Einsum<equation = "...ij,...jk->...ik">(a, b)',
        {"a": floats(1, 3, 2, 3), "b": floats(4, 1, 3, 2, seed=1)},
    ),
    "diagonal": Case(
        (MLIR, WEBGPU),
        'y = Einsum<equation = "...jB,BB...,...jBk->...j">(a, b, c)',
        {"a": floats(1, 1, 1, 2), "b": floats(2, 2, 1, 1), "c": floats(1, 1, 1, 2, 2)},
    ),
    **{
        f"bits of {dtype}": Case(
            (OPENVINO,),
            "c = Cast<to = 1>(w) y = Mul(c, x)",
            {"x": floats(2)},
            stored=f"{dtype}[2] w = {{{bits}}}",
        )
        for dtype, bits in [("bfloat16", "16128, 49024"), ("float8e4m3fn", "48, 180")]
    },
    **{
        f"linear {op}": Case(
            (MLIR,),
            f'y = {op}<mode = "linear">(x, scales)',
            {"x": IMAGE},
            stored="float[4] scales = {1, 1, 1.5, 2}",
            opset=opset,
        )
        for op, opset in [("Upsample", 9), ("Resize", 10)]
    },
    "fused broadcast": Case(
        (MLIR,), "f = Floor(x) y = Mul(n, f)", {"x": floats(1, 5), "n": floats(1)}
    ),
    "empty shape": Case(
        (OPENVINO,),
        "y = Expand(x, shape)",
        {"x": np.array(2, np.float32)},
        stored="int64[0] shape = {}",
    ),
    **{
        f"ties of {k}, largest {largest}": Case(
            (OPENVINO,),
            f"values, y = TopK<largest = {largest}, axis = {axis}>(nx, k)",
            {"nx": floats(30, 40).round()},
            stored=f"int64[1] k = {{{k}}}",
        )
        for k, largest, axis in [(7, 0, 0), (9, 1, -1), (40, 1, 1)]
    },
    **{
        f"merged constants: {body}": Case(
            (OPENVINO,),
            body,
            {"x": np.float32([*x, NAN, INF])},
            stored=f"float c = {{{c}}}, float d = {{{d}}}",
        )
        for body, x, c, d in [
            ("t = Add(x, c) y = Sub(t, d)", [0.3, 1.7, 2.5], 2**23, 2**23),
            ("t = Sum(x, c) u = Neg(t) v = Identity(u) y = Sum(v, d)", [0.3, 1.7], 2**23, 2**23),
            ("k = Pow(c, d) t = Add(k, x) y = Sub(t, k)", [0.3, 1.7, 2.5], 2, 23),
            ("t = Add(x, c) u = Mul(t, d) k = Mul(c, d) y = Sub(u, k)", [0.3, 1.7], 2**23, 2),
            ("n = Shape(x) k = Expand(c, n) t = Add(x, k) y = Sub(t, d)", [0.3, 1.7], 2**23, 2**23),
            ("y = Sum(x, c, d)", [0.3, 1.7], 2**23, -(2**23)),
            ("t = Sub(c, x) u = Add(t, d) y = Log(u)", [1, 0.5], 1, 1e-8),
            ("t = Sub(x, c) y = Mul(t, d)", [1e7 + 1, 1e7 - 3], 1e7, 0.3337),
            ("t = Mul(x, c) y = Mul(t, d)", [1e10, 1], 1e30, 1e-30),
            ("t = Mul(x, c) u = Mul(t, d) y = Floor(u)", DIVISORS * 10, 0.1, 7),
            ("t = Div(x, c) u = Mul(t, d) y = Floor(u)", DIVISORS, 41, 41),
        ]
    },
    **{
        f"merged constants: the bias of {node}": Case(
            (OPENVINO,),
            f"t = {node} y = Sub(t, c)",
            {"x": np.float32([0.3, 1.7, 2.4, 9.1]).reshape(shape)},
            stored=f"float[1] c = {{{2**23}}}, float[1] one = {{1}}, float[1] zero = {{0}}, float[1, 1] m = {{3}}, float[1, 1, 1] w = {{3}}",
        )
        for node, shape in [
            ("Gemm<transB = 1>(x, m, c)", (4, 1)),
            ("Conv(x, w, c)", (1, 1, 4)),
            ("ConvTranspose(x, w, c)", (1, 1, 4)),
            ("BatchNormalization(x, one, c, zero, one)", (1, 1, 4)),
            ("InstanceNormalization(x, one, c)", (1, 1, 4)),
            ("LayerNormalization(x, one, c)", (1, 4)),
        ]
    },
    "negative alpha": Case(TARGETS, "y = Celu<alpha = -0.5>(x)", {"x": floats(8)}),
    **{
        f"flattened {op}": Case((target,), f"y = {op}(x)", {"x": IMAGE}, opset=11)
        for op, target in [("Hardmax", MLIR), ("LogSoftmax", OPENVINO), ("Softmax", WEBGPU)]
    },
    "no tiles": Case(
        (OPENVINO,),
        "y = Tile(x, repeats)",
        {"x": floats(5, 1, 4)},
        stored="int64[3] repeats = {0, 0, 2}",
    ),
    "no axes": Case((WEBGPU,), "y = ReduceLogSum<noop_with_empty_axes = 1>(x)", {"x": abs(IMAGE)}),
    "Cos of float16": Case((WEBGPU,), "y = Cos(x)", {"x": np.float16(IMAGE)}, tolerance=1e-3),
    "backward Slice": Case(
        (WEBGPU,),
        'y = Slice(nx, starts, ends, "", steps)',
        {"nx": floats(4, 5)},
        stored="int64[2] starts = {1, 3}, int64[2] ends = {-99, 0}, int64[2] steps = {-1, -2}",
    ),
    "three operands": Case(
        (MLIR,),
        "k = Cast<to = 6>(x) y = Min(k, b, c)",
        {
            "x": 9 * IMAGE,
            "b": np.int32(9 * floats(4, 4, seed=1)),
            "c": np.int32(9 * floats(1, 2, 4, 4, seed=2)),
        },
    ),
}


def model_of(case):
    """A vector's size is dynamic, and so is the first of an input whose name starts with n.

    Also returns the right results.
    """

    def port(name, x):
        dtype = x.dtype.name.replace("float32", "float")
        is_dynamic = x.ndim == 1 or name.startswith("n")
        dims = [f"{name}_size", *x.shape[1:]] if is_dynamic else x.shape
        return f"{dtype}[{', '.join(map(str, dims))}] {name}".replace("[]", "")

    def with_output(y):
        inputs = ", ".join(port(*each) for each in case.feeds.items())
        stored = f"<{case.stored}>" if case.stored else ""
        return parse(f"({inputs}) => ({y}) {stored} {{ {case.body} }}", case.opset)

    [y] = run_ort(with_output("y"), **case.feeds) if case.expected is None else [case.expected]
    return with_output(port("y", y)), [y]


@pytest.mark.parametrize("name", CASES)
def test_the_rewrite_gives_the_same_results(name):
    case = CASES[name]
    model, expected = model_of(case)
    result = normalized(model, target=case.targets[-1])
    assert_same(run_ort(result.model, **case.feeds), expected, case.tolerance)


@pytest.mark.consumers
@pytest.mark.parametrize(
    ("name", "target"), [(name, target) for name in CASES for target in CASES[name].targets]
)
def test_the_consumer_runs_it_right(name, target):
    needs_consumer(target)
    case = CASES[name]
    model, expected = model_of(case)
    [actual] = consumers.run_on(target, normalized(model, target=target).model, [case.feeds])
    assert_same(actual, expected, case.tolerance)


@pytest.mark.parametrize("target", [MLIR, OPENVINO])
@pytest.mark.parametrize("op", ["RandomNormalLike", "RandomUniformLike"])
def test_draws_that_would_repeat_are_refused(op, target):
    [refusal] = refusals(
        parse(f"(float[4] x) => (float[4] y) {{ y = {op}(x) }}"), "target-type", target=target
    )
    assert f"does not run {op}" in refusal.reason


@pytest.mark.parametrize(
    ("step", "grows"), [("Concat<axis = 0>(a, x)", True), ("Add(a, x)", False)]
)
def test_only_a_state_that_may_grow_is_padded_for_onnx_mlir(step, grows):
    model = parse(
        f"""(float[N] x, int64 n) => (float[M] y) {{ y = Loop(n, "", x)
        <body = step (int64 i, bool c, float[?] a) => (bool d, float[?] b) {{ d = Identity(c) b = {step} }}> }}"""
    )
    changes = normalized(model, target=MLIR).report.changes
    assert any("is padded" in change.reason for change in changes) == grows


@pytest.mark.parametrize(
    ("keys", "length", "is_kept"), [("q", "L", True), ("k", "L", False), ("k", "M", False)]
)
def test_webgpu_expands_an_attention_whose_keys_may_be_shared(keys, length, is_kept):
    """They are if their length turns out to be 0, whatever its name."""
    model = parse(
        f"""(float[1, L, 32] q, float[1, {length}, 32] k, float[1, 1, P, 32] past, int32[1] last, int32 total)
        => (float[1, L, 32] y, float[1, 1, T, 32] keys, float[1, 1, T, 32] values) {{
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            q, {keys}, {keys}, past, past, last, total) }}"""
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    assert ("GroupQueryAttention" in op_types(normalized(model, target=WEBGPU).model)) == is_kept


@pytest.mark.parametrize(
    "body",
    [
        "t = Sub(x, a) y = Div(t, b)",
        "t = Add(x, a) y = Add(t, b)",
        "t = Mul(x, a) y = Mul(t, b)",
    ],
)
def test_ordinary_constants_may_be_merged(body):
    model = parse(
        f"(float[N, 2] x) => (float[N, 2] y) <float[2] a = {{124, 116}}, float[2] b = {{58, 57}}> {{ {body} }}"
    )
    assert len(normalized(model, target=OPENVINO).model.graph.node) == 2
