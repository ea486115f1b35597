"""Views, gathers, scatters, convolutions and control flow."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowering.tosa import views
from tests.lower.support import Stored, ints, scalar
from tests.support import codes, floats, parse, values
from tests.tosa.support import check, check_model, ops, refusals


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([1, 2, 3, 4]), min_size=1, max_size=4),
    st.randoms(use_true_random=False),
)
def test_a_reshaped_view_reads_what_numpy_reads(shape, random):
    flat = np.arange(np.prod(shape))
    x = np.broadcast_to(flat.reshape(shape), [2, *shape]).transpose(
        random.sample(range(len(shape) + 1), len(shape) + 1)
    )
    new, left = [], x.size
    while left > 1:
        new.append(random.choice([n for n in range(1, left + 1) if left % n == 0][:4]))
        left //= new[-1]
        if len(new) > 8:
            new, left = [*new, left], 1
    strides = views.restrided(x.shape, tuple(s // x.itemsize for s in x.strides), tuple(new))
    if strides is not None:
        seen = np.lib.stride_tricks.as_strided(flat, new, [s * x.itemsize for s in strides])
        np.testing.assert_array_equal(seen, x.reshape(new))


def test_a_chain_of_transposes_broadcasts_and_high_ranks():
    model = parse(
        """(float[2, 3, 4] x, float[4, 1] b) => (float[4, 2, 3] y, float[2, 4, 6] z)
        <int64[3] shape = {2, 4, 3}, int64[5] axes = {0, 2, 4, 6, 7}, int64[3] back = {4, 2, 3}, int64[3] twice = {1, 1, 2}> {
        t = Transpose<perm = [0, 2, 1]>(x)
        e = Expand(b, shape)
        s = Sub(e, t)
        u = Unsqueeze(s, axes)
        n = Softmax<axis = 3>(u)
        c = Transpose<perm = [7, 3, 2, 1, 0, 4, 5, 6]>(n)
        y = Reshape(c, back)
        z = Tile(s, twice) }"""
    )
    check_model(model, {"x": floats(2, 3, 4), "b": floats(4, 1)})


def test_more_axes_than_tosa_has():
    check("Tile", floats(2, 3, 2, 3), ints(2, 2, 3, 2))
    model = parse(
        """(float[384] x) => (float[384] y) <int64[8] s = {2, 2, 3, 2, 2, 2, 2, 2}, int64[1] flat = {-1}> {
        r = Reshape(x, s)
        t = Transpose<perm = [6, 4, 2, 0, 7, 5, 3, 1]>(r)
        y = Reshape(t, flat) }"""
    )
    check_model(model, {"x": floats(384)})


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float32])
def test_negative_indices(dtype):
    x = values(dtype, 3, 4, 2)
    check("Gather", x, np.int64([[-1, 0], [-4, 3]]), axis=1)
    check("GatherElements", x, np.int32([[[-1, 0]], [[2, -4]]]), axis=1)
    check("GatherND", x, np.int64([[[-1]], [[0]], [[-4]]]), batch_dims=1)


def test_slices_with_saturated_bounds():
    most = 2**63 - 1
    x = floats(5, 6)
    assert "reverse" in ops(check("Slice", x, ints(-1), ints(-most - 1), ints(1), ints(-1)))
    check("Slice", x, ints(1, -most), ints(most, most), ints(0, 1), ints(2, 3))


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("wrap", [np.asarray, Stored])
def test_scatters_with_repeated_indices(reduction, wrap):
    indices = wrap(np.int64([[1, -2, 1, 0], [2, 2, 0, -1]]))
    check("ScatterElements", floats(2, 3), indices, floats(2, 4), axis=1, reduction=reduction)
    rows = wrap(np.int64([[1], [-2], [0]]))
    check(
        "ScatterND",
        values(np.int32, 3, 2),
        rows,
        values(np.int32, 3, 2, seed=1),
        reduction=reduction,
    )


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_cumulative_sums(exclusive, reverse):
    check("CumSum", floats(2, 11), scalar(1), exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_the_first_of_equals(largest):
    check("TopK", values(np.int32, 2, 13), ints(5), results=2, largest=largest)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode):
    check("Resize", floats(1, 2, 3, 5), None, None, ints(1, 2, 7, 3), mode=mode, tolerance=1e-4)


CONVOLUTIONS = [
    ((2, 4, 9), (6, 2, 3), {"group": 2, "strides": [2], "pads": [2, 0]}),
    (
        (1, 3, 7, 8),
        (6, 1, 3, 2),
        {"group": 3, "strides": [3, 2], "dilations": [2, 1], "pads": [0, 1, 2, 0]},
    ),
    ((1, 2, 1, 4), (3, 2, 2, 3), {"strides": [4, 2], "pads": [3, 0, 0, 0]}),
    ((1, 2, 4, 3, 5), (2, 2, 2, 2, 2), {"auto_pad": "SAME_LOWER", "strides": [2, 1, 2]}),
]


@pytest.mark.parametrize(("image", "kernel", "attributes"), CONVOLUTIONS)
def test_convolutions(image, kernel, attributes):
    check(
        "Conv",
        floats(*image),
        Stored(floats(*kernel)),
        Stored(floats(kernel[0])),
        tolerance=1e-4,
        **attributes,
    )
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 256, shape, np.uint8) for shape in (image, kernel))
    for zero in (scalar(131, np.uint8), np.uint8(131)):
        check("ConvInteger", x, w, zero, scalar(7, np.uint8), **attributes)


@pytest.mark.parametrize(
    "attributes", [{"ceil_mode": 1}, {"pads": [1, 0, 2, 1]}, {"dilations": [2, 1]}]
)
def test_pools(attributes):
    x, attributes = floats(1, 2, 7, 6), {"kernel_shape": [3, 2], "strides": [3, 3], **attributes}
    check("MaxPool", x, **attributes)
    for included in (0, 1):
        check("AveragePool", x, count_include_pad=included, **attributes)


def test_an_lstm_is_unrolled():
    operands = (
        floats(4, 2, 3),
        Stored(floats(2, 8, 3)),
        Stored(floats(2, 8, 2)),
        None,
        np.int32([4, 2]),
    )
    lowered = check("LSTM", *operands, hidden_size=2, direction="bidirectional", results=3)
    assert lowered.report.extensions == []


BRANCH = """(bool c, float[2] x) => (float[2] y) <float[2] k = {1, 2}> {
    t = Neg(x)
    y = If(c) <then_branch = a() => (float[2] p) { p = Mul(t, k) }, else_branch = b() => (float[2] q) { q = Add(x, k) }> }"""


def test_a_branch_needs_the_extension():
    for c in (False, True):
        lowered = check_model(parse(BRANCH), {"c": np.array(c), "x": floats(2)})
    assert lowered.report.extensions == ["controlflow"]
    assert "forbidden" in refusals(parse(BRANCH), "cannot-lower", forbid=["controlflow"])[0].reason


def test_a_loop_that_ends_on_data():
    model = parse(
        """(int64 n, float[5] x) => (float y) <float zero = {0}, float most = {4}, bool on = {1}> {
        y = Loop(n, on, zero) <body = b(int64 i, bool c, float total) => (bool again, float more) {
            term = Gather(x, i)
            more = Add(total, term)
            again = Less(more, most) }> }"""
    )
    for n in (0, 2, 5):
        check_model(model, {"n": np.int64(n), "x": np.float32([1, 2, 3, 4, 5])})


@pytest.mark.parametrize(("length", "extensions"), [(3, []), (1100, ["controlflow"])])
def test_only_a_long_scan_stays_a_loop(length, extensions):
    model = parse(
        f"""(float[2] s, float[{length}, 2] x) => (float[2] last, float[{length}, 2] y) {{
        last, y = Scan(s, x) <num_scan_inputs = 1, body = b(float[2] a, float[2] row) => (float[2] m, float[2] out) {{
            m = Max(a, row)
            out = Sub(m, row) }}> }}"""
    )
    assert (
        check_model(model, {"s": floats(2), "x": floats(length, 2)}).report.extensions == extensions
    )


def test_every_dynamic_dimension_is_listed_and_can_be_pinned():
    model = parse("(float[n, ?] x, float[m] z) => (float[n, ?] y) { y = Add(x, z) }")
    [refusal] = refusals(model, "dynamic-dimension", dims={"m": 3})
    assert refusal.remedy == "Pin them to your sizes, as in --dim n=1 --dim x:1=1"
    check_model(model, {"x": floats(2, 3), "z": floats(3)}, dims={"m": 3, "n": 2, "x:1": 3})


def test_shapes_that_depend_on_data_are_all_refused_by_name():
    model = parse(
        """(float[4] x, int64[2] s) => (int64[1, ?] y, float[?, ?] z) {
        y = NonZero(x)
        z = Reshape(x, s) }"""
    )
    found = refusals(model, "cannot-lower")
    assert [r.op_type for r in found] == ["NonZero", "Reshape"] and set(codes(found)) == {
        "cannot-lower"
    }
    assert all("depends on data" in r.reason for r in found)


def test_bools_are_padded():
    x = np.array([True, False, True])
    check("Pad", x, ints(1, 2), expected=[np.pad(x, (1, 2))])


@pytest.mark.parametrize("attributes", [{"strides": [8500]}, {"dilations": [4096]}])
def test_a_convolution_beyond_the_level(attributes):
    check("Conv", values(np.float32, 1, 1, 9000), values(np.float32, 1, 1, 3), **attributes)


@pytest.mark.parametrize("node", ["u = Unique<axis = 0>(x)", "u = Compress<axis = 1>(x, none)"])
def test_a_loop_that_never_runs_may_read_an_empty_tensor(node):
    model = parse(f"""(float[0, 5] x, float w) => (float y) <bool[0] none = {{}}> {{
        {node} s = Size(u) c = Cast<to = 1>(s) y = Add(c, w) }}""")
    check_model(model, {"x": floats(0, 5), "w": np.array(2, np.float32)}, [np.float32(2)])
