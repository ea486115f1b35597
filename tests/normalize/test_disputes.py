"""Forms that tools read differently, and sizes that are only declared."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_norm
from tests.consumers import run_on
from tests.support import (
    assert_same,
    codes,
    floats,
    normalized,
    op_types,
    parse,
    refusals,
    run_jit,
    run_ort,
    run_reference,
)
from tests.tools import needs_consumer

LOWEST = np.finfo(np.float32).min
# The input's shape, what is stored, and the node.
DISPUTED = {
    "resize": ([2, 10], "float[2] s = {1, 0.7}", 'Resize(x, "", s)'),
    "resize-axes": ([20, 2], "float[1] s = {0.35}", 'Resize<axes = [-2], mode = "linear">(x, "", s)'),
    "resize-copies": ([3, 8], "float[2] s = {1.2, 1.1}", 'Resize(x, "", s)'),
    "resize-antialias": ([4, 5], "float[2] s = {0.7, 1.1}", 'Resize<mode = "linear", antialias = 1>(x, "", s)'),
    "transposed": ([1, 1, 4], "float[1, 1, 3] w = {1, 2, -1}", 'ConvTranspose<strides = [2], auto_pad = "SAME_LOWER", output_padding = [1]>(x, w)'),
    "transposed-small": ([1, 1, 4], "float[1, 1, 3] w = {1, 2, -1}", "ConvTranspose<output_shape = [3]>(x, w)"),
    "einsum": ([1, 3], "float[2, 3] w = {1, 2, 3, 4, 5, 6}", 'Einsum<equation = "ij,ij->ji">(x, w)'),
    "pool": ([1, 1, 5], "", 'AveragePool<kernel_shape = [3], auto_pad = "SAME_UPPER", pads = [0, 0]>(x)'),
    "range": ([1], "float a = {0.1}, float b = {0.4}", "Range(a, b, a)"),
    "prelu": ([3], "float[2, 1] w = {0.5, -2}", "PRelu(x, w)"),
    "squeeze": ([1, 3, 1], "int64[0] none = {}", "Squeeze(x, none)"),
    "slice": ([5], "int32[1] a = {-2}, int32[1] b = {2147483647}", 'Slice(x, a, b, "", a)'),
}  # fmt: skip


def sized(shape, stored, node, rank):
    """`sizes` is a constant CumSum if the sizes of `y` are known, and so is folded."""
    return parse(f"""(float{shape} x) => (float[{", ".join("?" * rank)}] y, int64[{rank}] sizes)
        <int64 zero = {{0}}{", " * bool(stored)}{stored}> {{ y = {node} s_ = Shape(y) sizes = CumSum(s_, zero) }}""")


def optimized(model, **feeds):
    """ONNX Runtime's optimizer folds what ONNX infers."""
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("name", DISPUTED)
def test_every_reader_gets_onnx_runtimes_result(name):
    shape, stored, node = DISPUTED[name]
    x = floats(*shape)
    bare = parse(f"(float{shape} x) => (y) <{stored}> {{ y = {node} }}".replace("<>", ""))
    model = sized(shape, stored, node, run_ort(bare, x=x)[0].ndim)
    expected, result = run_ort(model, x=x), normalized(model)
    assert codes(result.report.changes) == ["disputed", "constant-cumsum"]
    assert_same(optimized(result.model, x=x), expected)
    assert_same(run_jit(model, x=x), expected)
    [inferred, _] = onnx.shape_inference.infer_shapes(result.model).graph.output
    assert [dim.dim_value for dim in inferred.type.tensor_type.shape.dim] == [*expected[0].shape]


@pytest.mark.parametrize("end", [2**63 - 1, 2**31 - 1, 2**31, 1, -9])
@pytest.mark.parametrize("step", [-1, 2])
def test_a_slice_whose_end_and_step_are_inputs(end, step):
    model = parse("""(float[5] x, int64[1] end, int64[1] step) => (float[n] y)
        <int64[1] start = {3}> { y = Slice(x, start, end, "", step) }""")
    feeds = {"x": floats(5), "end": np.array([end]), "step": np.array([step])}
    expected, result = run_ort(model, **feeds), normalized(model).model
    assert_same(run_reference(result, **feeds), expected)
    assert_same(run_jit(model, **feeds), expected)


@pytest.mark.parametrize("size", [8, 10])
def test_a_dynamic_resize_copies_only_if_no_size_changes(size):
    model = parse('(float[n] x) => (float[m] y) <float[1] s = {1.1}> { y = Resize(x, "", s) }')
    assert_same(run_jit(model, x=floats(size)), run_ort(model, x=floats(size)))


X = np.arange(6, dtype=np.float32).reshape(1, 1, 6)
# The node, and what the specification gives for X.
DEPARTURES = {
    "narrow-pads": ('MaxPool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">(x)', [1, 2, 3, 4, 5, 4]),
    "wide-pads": ('AveragePool<kernel_shape = [2], dilations = [4], auto_pad = "SAME_LOWER">(x)', [2, 3, 2, 3, 2, 3]),
    "strided": ('LpPool<p = 1, kernel_shape = [2], dilations = [3], strides = [2], auto_pad = "SAME_UPPER">(x)', [2, 5, 3]),
    "cropped-pool": ('LpPool<p = 1, kernel_shape = [1], strides = [3], auto_pad = "SAME_UPPER">(x)', [0, 3]),
    "cropped-conv": ('Conv<strides = [6], auto_pad = "SAME_UPPER">(x, one)', [0]),
    "negative-axes": ('Resize<axes = [-1], keep_aspect_ratio_policy = "not_larger">(x, "", "", three)', [0, 2, 4]),
}  # fmt: skip


@pytest.mark.parametrize("size", [6, "n"])
@pytest.mark.parametrize("name", DEPARTURES)
def test_the_specification_holds_where_onnx_runtime_breaks_it(name, size):
    node, answer = DEPARTURES[name]
    model = parse(f"""(float[1, 1, {size}] x) => (float[1, 1, m] y)
        <float[1, 1, 1] one = {{1}}, int64[1] three = {{3}}> {{ y = {node} }}""")
    expected = [np.float32([[answer]])]
    assert run_ort(model, x=X)[0].tolist() != [[answer]]
    result = normalized(model, target="ort")
    assert_same(run_ort(result.model, x=X), expected)
    assert_same(run_jit(model, x=X), expected)
    for report in (result.report, onnx_norm.lower(model).report):
        assert [(w.code, w.node) for w in report.warnings] == [("runtime-differs", "y")]


def test_a_dilated_same_pool_whose_indices_need_wide_pads_is_refused():
    model = parse("""(float[1, 1, 6] x) => (float[1, 1, 6] y, int64[1, 1, 6] i) {
        y, i = MaxPool<kernel_shape = [2], dilations = [4], auto_pad = "SAME_UPPER">(x) }""")
    assert len(refusals(model, "ambiguous")) == 1


@pytest.mark.parametrize(
    ("graph", "shapes"),
    [
        (
            """(float[1, 1, 1, 2] a, float[1, 1, 3, 2] b, float[1, 5] c) => (float[1, 1, 1, 2] y, float[1, 1, 5, 2] k, float[1, 1, 5, 2] v)
            <float[1, 1, 2, 2] past = {1, 2, -1, 0}> { y, k, v = Attention<is_causal = 1>(a, b, b, c, past, past) }""",
            [(1, 1, 1, 2), (1, 1, 3, 2), (1, 5)],
        ),
        (
            "(float[1, 2, 2] a) => (float[1, 8, 1] y) <int64 n = {8}> { y = DFT<inverse = 1, onesided = 1>(a, n) }",
            [(1, 2, 2)],
        ),
        (
            "(float[1, 5, 2] a) => (float[1, 3, 1] y) <int64 n = {3}> { y = DFT<inverse = 1, onesided = 1>(a, n) }",
            [(1, 5, 2)],
        ),
        (
            """(float[2, 24, 6] a) => (float[2, 2, 4, 2, 5] y) <int64[3] i = {4, 2, 5}, int64[3] k = {3, 2, 2}>
            { y = Col2Im<dilations = [1, 1, 2]>(a, i, k) }""",
            [(2, 24, 6)],
        ),
    ],
    ids=["single-query", "short-spectrum", "long-spectrum", "dilated-blocks"],
)
def test_onnxs_evaluator_decides(graph, shapes):
    model, feeds = parse(graph, 23), {n: floats(*s) for n, s in zip("abc", shapes, strict=False)}
    expected, result = run_reference(model, **feeds), normalized(model, target="ort")
    assert not np.allclose(run_ort(model, **feeds)[0], expected[0], atol=1e-3)
    assert set(codes(result.report.warnings)) == {"runtime-differs"}
    assert_same(run_ort(result.model, **feeds), expected)
    assert_same(run_jit(model, **feeds), expected)


def test_a_crop_to_the_same_size_reads_its_region():
    model = parse("""(float[1, 3] x) => (float[1, 3] y) <float[4] roi = {0, 0.5, 1, 1}, int64[2] s = {1, 3}> {
        y = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">(x, roi, "", s) }""")
    x, expected = np.float32([[0, 2, 4]]), [np.float32([[2, 3, 4]])]
    assert_same(run_jit(model, x=x), expected)
    assert_same(run_ort(normalized(model, target="ort").model, x=x), expected)


def attention(mask, stored=""):
    return parse(
        f"""(float[1, 1, 3, 2] q, {mask}) => (float[1, 1, 3, 2] y) <float zero = {{0}}, float low = {{{stored or 0}}}>
        {{ {"m = Where(keep, zero, low)" * bool(stored)} y = Attention(q, q, q, m) }}""",
        23,
    )


def test_a_row_masked_with_the_lowest_float_attends_evenly():
    model, q = attention("float[3, 3] m"), floats(1, 1, 3, 2)
    mask = np.float32([[LOWEST] * 3, [-np.inf] * 3, [0, LOWEST, -np.inf]])
    expected = [np.stack([q.mean(2), 0 * q[:, :, 0], q[:, :, 0]], 2)]
    result = normalized(model, target="ort")
    assert codes(result.report.warnings) == ["runtime-differs"]
    assert_same(run_ort(result.model, q=q, m=mask), expected)
    assert_same(run_jit(model, q=q, m=mask), expected)
    assert onnx_norm.verify(model, result, inputs={"q": q, "m": mask})


@pytest.mark.parametrize(("low", "warns"), [("-inf", False), ("-1e9", False), (LOWEST, True)])
def test_a_mask_of_other_constants_is_left_alone(low, warns):
    assert bool(normalized(attention("bool[3, 3] keep", low)).report.warnings) == warns


@pytest.mark.parametrize("target", ["portable", "ort"])
def test_bernoulli_gives_one_with_the_probability(target):
    result = normalized(
        parse("(float[n] p) => (float[n] y) { y = Bernoulli<seed = 1.0>(p) }"), target=target
    )
    assert abs(run_ort(result.model, p=np.full(4096, 0.1, "f4"))[0].mean() - 0.1) < 0.03


def test_a_corrected_bernoulli_verifies():
    model = parse("(float[64] p) => (float[64] y) { y = Bernoulli(p) }")
    assert onnx_norm.verify(model, inputs={"p": np.full(64, 0.1, "f4")})


def test_an_old_dropout_masks_nothing():
    model = parse("(float[3] x) => (float[3] y, bool[3] mask) { y, mask = Dropout(x) }", 10)
    assert_same(run_ort(normalized(model).model, x=floats(3)), [floats(3), np.ones(3, bool)])


def looping(step, declared):
    return parse(f"""(float[2] x, int64 n) => (int64[1] sizes) <int64 zero = {{0}}, {declared} y> {{
        y = Loop(n, "", x) <body = b (int64 i, bool go, {declared} v) => (bool on, float[?] w) {{ on = Identity(go) w = {step} }}>
        s = Shape(y) sizes = CumSum(s, zero) }}""")


@pytest.mark.parametrize(("step", "size"), [("Neg(v)", 2), ("Concat<axis = 0>(v, x)", 8)])
def test_a_carried_size_is_folded_only_if_the_body_keeps_it(step, size):
    result = normalized(looping(step, "float[?]")).model
    assert ("CumSum" in op_types(result)) == (size != 2)
    assert run_ort(result, x=floats(2), n=np.array(3)) == [size]


def test_a_declared_size_is_not_used_by_a_rewrite():
    """The decomposition of a dilated SAME pool takes the size that it is told."""
    model = parse(
        """(float[1, 1, 6] x, int64[k] shape) => (float[1, 1, m] y) <float[1, 1, 4] r> { r = Reshape(x, shape)
        y = MaxPool<kernel_shape = [2], dilations = [3], strides = [2], auto_pad = "SAME_UPPER">(r) }"""
    )
    result = onnx_norm.normalize(model).model
    assert run_ort(result, x=X, shape=np.array([1, 1, 6]))[0].tolist() == [[[2, 4, 3]]]


def test_check_says_that_onnx_runtime_runs_a_disputed_form_and_not_a_departure(command, tmp_path):
    for node, verdict in [
        ("Squeeze(x, none)", "runs right"),
        (DEPARTURES["narrow-pads"][0], "may fail or be wrong"),
    ]:
        rank = "n" if "Squeeze" in node else "1, 1, n"
        model = parse(
            f"(float[1, 1, 6] x) => (float[{rank}] y) <int64[0] none = {{}}> {{ y = {node} }}"
        )
        onnx.save(model, tmp_path / "m.onnx")
        assert verdict in "".join(command(tmp_path / "m.onnx", "--check", "--target", "ort")[1:])


@pytest.mark.consumers
@pytest.mark.parametrize("target", ["onnx-mlir", "openvino", "webgpu"])
def test_a_consumer_builds_in_no_stale_size(target):
    needs_consumer(target)
    model = parse("""(float[n, 2] x, int64[2] k) => (float[1, 2] y, int64[2] s) <float[1, 2] a, float[2, 3] r> {
        a = Relu(x) y = Neg(a) r = Reshape(a, k) s = Shape(r) }""")
    feeds = {"x": floats(3, 2), "k": np.array([1, 6])}
    result = normalized(model, target=target).model
    assert_same(run_on(target, result, [feeds])[0], run_ort(model, **feeds))


@pytest.mark.parametrize(
    "node",
    [
        "Resize<axes = [7]>(x, , scale)",
        'Resize<axes = [-7], keep_aspect_ratio_policy = "not_larger">(x, , , size)',
        "Slice(x, two, two, two, three)",
        "DFT<inverse = 1, onesided = 1>(x, two)",
        'MaxPool<kernel_shape = [0, 2], auto_pad = "SAME_UPPER">(x)',
    ],
)
def test_a_malformed_node_is_refused_and_not_settled(node):
    graph = f"""(float[1, 1, 4, 2] x) => (float[?, ?, ?, ?] y)
        <float[1] scale = {{1.1}}, int64[1] size = {{3}}, int64[2] two = {{-1, -2}},
        int64[3] three = {{-1, -1, -1}}> {{ y = {node} }}"""
    assert len(refusals(parse(graph), "invalid-model")) == 1


@pytest.mark.parametrize(
    ("target", "consumer"),
    [("openvino", "ort")]
    + [
        pytest.param(name, name, marks=pytest.mark.consumers)
        for name in ("onnx-mlir", "openvino", "webgpu")
    ],
)
def test_a_float_range_of_inputs_has_onnx_runtimes_length(target, consumer):
    needs_consumer(consumer)
    model = parse("(float a, float b, float step) => (float[?] y) { y = Range(a, b, step) }")
    cases = [(0, 0.3, 0.1), (0.3, 2.3, 1), (0.9, 0, -0.1), (1, 0, 0.5), (2, 2, 0.1), (0, 41, 41)]
    cases += [(start, 1, 1 / n) for start in (0, -0.7) for n in range(1, 50)]
    feeds = [
        dict(zip(("a", "b", "step"), map(np.array, np.float32(c)), strict=True)) for c in cases
    ]
    found = run_on(consumer, normalized(model, target=target).model, feeds)
    for ours, theirs in zip(found, run_on("ort", model, feeds), strict=True):
        assert_same(ours, theirs)


def test_a_size_of_minus_one_is_dynamic():
    model = parse("""(float[-1, 3] x) => (float[-1, 3] y, int64 n) {
        y = Concat<axis = 0>(x, x) n = Size(y) }""")
    x = floats(2, 3)
    assert_same(run_ort(normalized(model).model, x=x), [np.tile(x, (2, 1)), np.int64(12)])


def test_a_counted_range_keeps_its_bounds_for_proofs():
    model = parse("""(float[n] x) => (float[?] y) <float zero = {0}, float one = {1}> {
        n = Size(x) f = Cast<to = 1>(n) step = Div(one, f) r = Range(zero, one, step)
        i = Cast<to = 7>(r) y = Gather(x, i) }""")
    x = floats(41)
    assert_same(run_ort(normalized(model, target="openvino").model, x=x), run_ort(model, x=x))


SPIKED = np.where(np.arange(8).reshape(1, 1, 2, 4) == 1, np.inf, floats(1, 1, 2, 4))
# The node, its opset, and the operand's values that keep every size and that do not.
RUN_TIME_RESIZES = {
    "nearest": ('Resize(x, "", s)', 19, np.float32([[1, 1, 1, 1.2], [1, 1, 2, 2]])),
    "linear": (
        'Resize<mode = "linear">(x, "", s)',
        13,
        np.float32([[1, 1, 1.4, 1.2], [1, 1, 2, 1.5]]),
    ),
    "sizes": ('Resize<mode = "linear">(x, "", "", s)', 19, np.int64([[1, 1, 2, 4], [1, 1, 2, 7]])),
    "stored": ('Resize<mode = "linear">(x, "", k)', 19, np.float32([[0] * 4] * 2)),
    "upsample": ("Upsample(x, s)", 9, np.float32([[1, 1, 1, 1.2], [1, 1, 2, 2]])),
}


@pytest.mark.parametrize("name", RUN_TIME_RESIZES)
@pytest.mark.parametrize(
    ("target", "consumer"),
    [("openvino", "ort")]
    + [
        pytest.param(name, name, marks=pytest.mark.consumers)
        for name in ("onnx-mlir", "openvino", "webgpu")
    ],
)
def test_a_resize_that_keeps_its_sizes_at_run_time_copies(target, consumer, name):
    needs_consumer(consumer)
    node, opset, (keeping, changing) = RUN_TIME_RESIZES[name]
    model = parse(
        f"""(float[1, 1, H, W] x, {"int64" if name == "sizes" else "float"}[4] s) => (float[?, ?, ?, ?] y)
        <float[4] k = {{1, 1, 1, 1.2}}> {{ y = {node} }}""",
        opset,
    )
    feeds = [{"x": SPIKED, "s": keeping}, {"x": floats(1, 1, 3, 10), "s": changing}]
    result = normalized(model, target=target).model
    copied, resized = run_on(consumer, result, feeds)
    assert_same(copied, [SPIKED])
    assert_same(resized, run_ort(model, **feeds[1]), 1e-5)


@pytest.mark.parametrize(
    ("node", "allow"),
    [
        ('Resize<mode = "linear">(x, "", k)', ()),
        ('Resize<nearest_mode = "floor">(x, "", "", s)', ()),
        ('Resize<mode = "linear">(x, "", "", s)', ["nonfinite"]),
    ],
)
def test_a_resize_that_all_read_alike_stays(node, allow):
    model = parse(
        f"(float[1, 1, H, W] x, int64[4] s) => (float[?, ?, ?, ?] y) <float[4] k = {{1, 1, 2, 2}}> {{ y = {node} }}"
    )
    assert "Where" not in op_types(normalized(model, target="openvino", allow=allow).model)
