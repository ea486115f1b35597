"""Sizes that vary within bounds, and shapes that depend on data, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.memory.extents import Extents
from onnx_norm.runtimes import programs
from onnx_norm.runtimes.programs import ProgramError
from tests.memory.support import memory_file
from tests.support import ROOT, assert_same, floats, parse, run_ort
from tests.verify.test_decoders import GROUPED

LLAMA = ROOT / "examples" / "llama.onnx"
both = pytest.mark.parametrize("to", ["memref", "object"])
MASKS = [np.float32(row) for row in ([0, 0, 0, 0, 0], [3, 0, -1, 3, 0], [5, 4, 3, 2, 1])]
TOP = "(float[5] x, int64[1] k) => (float[?] y, int64[?] i) { y, i = TopK(x, k) }"
COUNT = "(int64 k) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> { y = Range(zero, k, one) }"
RESIZE = """(float[1, 1, 2, 3] x, float[4] scales) => (float[?, ?, ?, ?] y)
    { y = Resize(x, "", scales) }"""
ROIS = """(float[1, 2, 8, 8] x, float[n, 4] rois, int64[n] images) => (float[n, 2, 2, 2] y)
    { y = RoiAlign<output_height = 2, output_width = 2>(x, rois, images) }"""
# It stops once the sum is over 10, and stacks each sum.
SUMS = """(float[n] x, int64 trips) => (float[n] last, float[?, n] all)
    <bool yes = {1}, float ten = {10}> {
    last, all = Loop(trips, yes, x) <body = step (int64 i, bool go, float[n] a)
        => (bool again, float[n] b, float[n] row) {
        b = Add(a, x) row = Identity(b) s = ReduceSum<keepdims = 0>(b) again = Less(s, ten) }> }"""
GROWS = """(float[n] x, int64 trips) => (float[?] y) <bool yes = {1}> {
    y = Loop(trips, yes, x) <body = step (int64 i, bool go, float[?] a) => (bool again, float[?] b) {
        again = Identity(go) m = Neg(a) b = Concat<axis = 0>(%s) }> }"""


def ints(*numbers):
    return np.int64(numbers)


def check(model, to, cases, **options):
    """The runner fills the arenas and the outputs with garbage before each call."""
    model = parse(model) if isinstance(model, str) else model
    lowered = onnx_norm.lower(model, to, **options)
    assert "memref.alloc" not in str(lowered)
    run = programs.in_engine(lowered)
    for feeds in cases:
        assert_same(run(feeds), run_ort(model, **feeds), 1e-4)
    return lowered


# By name: a model, its ranges, and the inputs of each call.
CASES = {
    "an empty input": (
        "(float[n, 3] x) => (float[3, n] y, float[3] s) <int64[1] rows = {0}> "
        "{ y = Transpose(x) s = ReduceSum<keepdims = 0>(x, rows) }",
        {"n": (0, 4)},
        [{"x": floats(n, 3)} for n in (4, 0, 1)],
    ),
    "a product of three sizes": (
        "(float[m, k] a, float[k, n] b) => (float[m, n] y) { y = MatMul(a, b) }",
        {"m": (1, 70), "k": (0, 300), "n": (1, 40)},
        [{"a": floats(m, k), "b": floats(k, n)} for m, k, n in ((70, 300, 40), (1, 0, 1), (13, 5, 17))],
    ),
    "sizes that may broadcast": (
        "(float[2, 2, m] a, float[2, 1, n] b) => (float[2, 2, ?] y) { y = Sub(a, b) }",
        {"m": (1, 3), "n": (1, 5)},
        [{"a": floats(2, 2, m), "b": floats(2, 1, n)} for m, n in ((3, 3), (1, 5), (2, 1))],
    ),
    "an unnamed axis, an input as an output, and a slice": (
        "(float[?, ?] x) => (float[?, ?] y, float[?, ?] z) <int64[1] one = {1}, int64[1] far = {99}>"
        "{ y = Identity(x) z = Slice(x, one, far, one) }",
        {"x:0": (1, 3), "x:1": (1, 4)},
        [{"x": floats(*shape)} for shape in ((3, 4), (2, 2), (1, 1))],
    ),
    "a formula": (
        '(float[a] x, float[b] y, float["a + b"] z) => (float[?] w)'
        "{ c = Concat<axis = 0>(x, y) w = Mul(c, z) }",
        {"a": (0, 3), "b": (1, 2)},
        [{"x": floats(a), "y": floats(b), "z": floats(a + b)} for a, b in ((3, 2), (0, 1))],
    ),
    "an image": (
        """(float[1, 2, h, w] x, float[3, 2, 3, 3] k) => (float[1, 3, ?, ?] y)
        <float[4] twice = {1, 1, 2, 2}> {
        c = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k) y = Resize(c, "", twice) }""",
        {"h": (1, 9), "w": (2, 8)},
        [{"x": floats(1, 2, h, w), "k": floats(3, 2, 3, 3)} for h, w in ((9, 8), (1, 2), (4, 5))],
    ),
    "an axis that splits in two": (
        """(float[n] x, float[a, b] like) => (float[?, ?] y) <int64[4] pads = {1, 0, 0, 2}> {
        s = Shape(like) r = Reshape(x, s) y = Pad(r, pads) }""",
        {"n": (1, 12), "a": (1, 3), "b": (1, 4)},
        [{"x": floats(a * b), "like": floats(a, b)} for a, b in ((3, 4), (2, 1))],
    ),
    "shapes in int32": (
        """(float[n, 6] x) => (float[?, ?] y) <int32[2] by = {2, 1}, int32[2] over = {1, 2}> {
        s = Shape(x) t = Cast<to = 6>(s) u = Mul(t, by) v = Div(u, over) w = Cast<to = 7>(v)
        y = Reshape(x, w) }""",
        {"n": (1, 4)},
        [{"x": floats(n, 6)} for n in (4, 1)],
    ),
    "NonZero, Compress and Unique": (
        """(float[5] x) => (int64[1, ?] n, float[?] c, float[?] u, int64[?] i, int64[5] r, int64[?] k)
        { n = NonZero(x) b = Cast<to = 9>(x) c = Compress(x, b) u, i, r, k = Unique(x) }""",
        {},
        [{"x": x} for x in MASKS],
    ),
    "many parts": (
        f"(float[m] a, float[n] b) => (float[?] y) {{ y = Concat<axis = 0>({', '.join('aab' * 15)}) }}",
        {"m": (0, 2), "n": (1, 3)},
        [{"a": floats(m), "b": floats(n, seed=1)} for m, n in ((2, 3), (0, 1))],
    ),
    "TopK": (TOP, {}, [{"x": floats(5), "k": ints(k)} for k in (5, 1, 3)]),
    "Slice": (
        "(float[5] x, int64[1] a, int64[1] b, int64[1] s) => (float[?] y) { y = Slice(x, a, b, \"\", s) }",
        {},
        [
            {"x": floats(5), "a": ints(a), "b": ints(b), "s": ints(s)}
            for a, b, s in ((0, 99, 1), (4, -99, -2), (3, 1, 1))
        ],
    ),
    "Range by an input": (COUNT, {"k": (0, 6)}, [{"k": np.array(k)} for k in (6, 0, 2)]),
    "Range by a count": (
        """(float[5] x) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
        b = Cast<to = 9>(x) i = Cast<to = 7>(b) k = ReduceSum<keepdims = 0>(i) y = Range(zero, k, one) }""",
        {},
        [{"x": x} for x in MASKS],
    ),
    "a clipped size beside a static one": (
        """(int64[1] k) => (float[?, ?] y) <int64[1] most = {3}, int64[1] width = {100}> {
        m = Min(k, most) s = Concat<axis = 0>(m, width) y = ConstantOfShape(s) }""",
        {},
        [{"k": ints(k)} for k in (9, 0, 2)],
    ),
    "Resize by an input": (
        RESIZE,
        {"scales": (1, 2.5)},
        [{"x": floats(1, 1, 2, 3), "scales": np.float32([1, 1, s, 2])} for s in (2.5, 1)],
    ),
    "RoiAlign with as many samples as a box needs": (
        ROIS,
        {"n": (1, 2), "rois": (0, 8)},
        [{"x": floats(1, 2, 8, 8), "rois": np.float32([[0, 0, 8, 8], [1, 2, 3, 7]]), "images": ints(0, 0)}],
    ),
    "branches of two shapes": (
        """(float[n, 2] x, bool c) => (float[?, ?] y) { y = If(c) <
        then_branch = a () => (float[?, ?] p) { p = Concat<axis = 0>(x, x) },
        else_branch = b () => (float[?, ?] q) { q = Transpose(x) }> }""",
        {"n": (0, 3)},
        [{"x": floats(n, 2), "c": np.array(c)} for n in (3, 0, 1) for c in (True, False)],
    ),
    "a loop that ends early": (
        SUMS,
        {"n": (1, 3), "trips": (0, 6)},
        [{"x": np.float32(x), "trips": np.array(t)} for x, t in (([1, 2, 0], 6), ([0.5], 6), ([1, 1], 2))],
    ),
    "a loop that grows what it carries": (
        GROWS % "m, x",
        {"n": (1, 3), "trips": (0, 4)},
        [{"x": floats(n), "trips": np.array(t)} for n, t in ((3, 4), (1, 0), (2, 3))],
    ),
}  # fmt: skip


@both
@pytest.mark.parametrize("name", CASES)
def test_right_at_every_size(name, to):
    text, ranges, cases = CASES[name]
    check(text, to, cases, ranges=ranges)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("a clipped size beside a static one", "3x100xf32"), ("a loop that grows what it carries", "15xf32"),
     ("Range by a count", "5xi64"), ("a formula", "5xf32"), ("an image", "1x3x10x8xf32")],
)  # fmt: skip
def test_an_output_has_no_room_to_spare(name, shape):
    text, ranges, _ = CASES[name]
    function = str(onnx_norm.lower(parse(text), "memref", ranges=ranges))
    [output] = [each for each in function.split("%arg") if 'onnx.role = "output"' in each]
    assert f"memref<{shape}>" in output


@both
def test_a_llama(to):
    sizes = [(2, 40), (1, 1), (2, 7)]
    rng = np.random.default_rng(0)
    cases = [
        {"input_ids": rng.integers(0, 128, s), "attention_mask": np.ones(s, np.int64)}
        for s in sizes
    ]
    check(onnx.load(LLAMA), to, cases, ranges={"batch": (1, 2), "sequence": (1, 40)})


def test_an_objects_arena_is_linear_in_the_length_of_attention():
    model = parse("""(float[2, n, 16] q, float[2, 16, n] k, float[2, n, 16] v) => (float[2, n, 16] y)
        { s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }""")
    short, long = (
        onnx_norm.lower(model, "object", ranges={"n": (1, n)}).report.memory[0].peak
        for n in (4096, 8192)
    )
    assert long <= 2 * short < 4096 * 4096 * 4


@both
def test_a_cache_grows(to):
    def step(past, new):
        held = {name: floats(1, 1, past, 64, seed=len(name)) for name in ("past_key", "past_value")}
        mask = np.ones((1, past + new), np.int64)
        return {"q": floats(1, new, 128), "k": floats(1, new, 64), "attention_mask": mask, **held}

    ranges = {"new": (1, 4), "past": (0, 8), "total": (1, 9)}
    cases = [step(0, 4), step(8, 1), step(3, 2)]
    check(GROUPED, to, cases, dims={"size": 64}, ranges=ranges)


@both
@pytest.mark.parametrize(
    ("name", "feeds", "words"),
    [
        ("an empty input", {"x": floats(5, 3)}, "the size 'n' is not within 0:4"),
        ("a formula", {"x": floats(1), "y": floats(0), "z": floats(1)}, "'b' is not within 1:2"),
        ("a product of three sizes", {"a": floats(1, 2), "b": floats(3, 1)}, "'k' is 2 in 'a', but 3 in 'b'"),
        ("Range by an input", {"k": np.array(7)}, "a value is not within 0:6"),
        ("TopK", {"x": floats(5), "k": ints(6)}, "K is larger than the axis"),
    ],
)  # fmt: skip
def test_a_size_out_of_range_stops_the_run(name, feeds, words, to):
    text, ranges, _ = CASES[name]
    with pytest.raises(ProgramError, match=words):
        programs.in_engine(onnx_norm.lower(parse(text), to, ranges=ranges))(feeds)


@pytest.mark.parametrize(
    ("text", "ranges", "words"),
    [
        ("(float[m, n] x) => (float[m, n] y) { y = Neg(x) }", {"m": (1, 2)}, "dimensions: n.*--dim n=1.*--range n=LO:HI"),
        ("(float[n] x) => (float[n] y) { y = Neg(x) }", {"n": (1, 2**60)}, "'x' may be over the limit"),
        (COUNT, {}, "Range at y: a size depends on data and has no bound.*--range k=LO:HI"),
        (RESIZE, {}, "Resize at y: .* no bound.* as in --range scales=LO:HI"),
        (ROIS, {"n": (1, 2)}, "RoiAlign at y: .* no bound.* as in --range rois=LO:HI"),
        (SUMS, {"n": (1, 3)}, "Loop .* no bound.*--range trips=LO:HI"),
        (GROWS % "m, a", {"n": (1, 3), "trips": (0, 4)}, "Loop .* no bound.*Clip the value"),
    ],
)  # fmt: skip
def test_what_has_no_bound_is_refused(text, ranges, words):
    with pytest.raises(onnx_norm.RefusedError, match=f"(?s){words}"):
        onnx_norm.lower(parse(text), "memref", ranges=ranges)


def test_pins_take_sizes_that_vary_but_dma_does_not(tmp_path):
    text = "(float[n, 3] x) => (float[n, 3] y) { t = Exp(x) s = Softmax(t) y = Add(s, x) }"
    pins, ranges = {"operators": ["Softmax"], "values": ["x", "y"]}, {"n": (0, 4)}
    cases = [{"x": floats(n, 3)} for n in (4, 0, 2)]
    lowered = check(text, "memref", cases, ranges=ranges, memory=memory_file(tmp_path, **pins))
    assert lowered.report.memory[1].peak >= 2 * 4 * 3 * 4
    with pytest.raises(onnx_norm.RefusedError, match="a DMA transfer needs static sizes"):
        check(text, "memref", cases, ranges=ranges, memory=memory_file(tmp_path, "dma", **pins))


def test_a_wrong_bound_stops_the_run(monkeypatch):
    greatest = Extents.greatest
    monkeypatch.setattr(
        Extents, "greatest", lambda *given: tuple(min(n, 3) for n in greatest(*given))
    )
    lowered = onnx_norm.lower(parse(COUNT), "memref", ranges={"k": (0, 6)})
    with pytest.raises(ProgramError, match="over the bound that its buffer was planned for"):
        programs.in_engine(lowered)({"k": np.array(4)})


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (CASES["an empty input"][0], "--range n=0:300", "it ran with n=0; and with n=300."),
        (
            GROUPED,
            "--dim size=64 --range new=1:4 --range past=0:20 --range total=1:21",
            "with new=1, total=1, past=0; and with new=4, total=21, past=17.",
        ),
    ],
    ids=["plain", "decoder"],
)
def test_verify_tries_the_ends_of_the_ranges(text, flags, words, command, tmp_path):
    onnx.save(parse(text), path := tmp_path / "m.onnx")
    status, _, said = command(path, "--emit", "object", *flags.split(), "--verify")
    assert status == 0 and words in " ".join(said.split()), said


@pytest.mark.parametrize("name", ["n", "x:0"])
def test_a_pin_outside_its_range_gets_a_warning(name):
    model = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")

    def reasons(size):
        lowered = onnx_norm.lower(model, "memref", dims={"n": size}, ranges={name: (1, 4)})
        return [warning.reason for warning in lowered.report.warnings]

    assert reasons(9) == [f"'{name}' is pinned to 9, so its range, 1:4, does not hold"]
    assert not reasons(4)


def test_verifying_names_an_axis_that_has_a_size_of_its_own(command, tmp_path):
    model = parse("(float[n] x, float[n] z) => (float[?] y) { y = Concat<axis = 0>(x, z) }")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    ranges = "--range", "n=1:3", "--range", "z:0=2:4"
    status, *printed = command(path, "--emit", "memref", *ranges, "--verify")
    assert status == 0
    assert "n=1, z:0=2; and with n=3, z:0=4" in " ".join("".join(printed).split())
