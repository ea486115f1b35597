"""Our output is right in IREE as it stands."""

import numpy as np
import pytest

import onnx_norm
from lowering.engines import iree
from onnx_norm.runtimes.programs import ProgramError
from tests.support import MODELS, ROOT, assert_same, compiled, floats, name_of, parse, run_ort
from tests.test_models import check_recorded, path_of

pytestmark = pytest.mark.iree


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_powers_with_run_time_exponents(dtype):
    t, x, e = (
        name_of(dtype),
        np.array([-3, 0, -2, 0, 3, 1], dtype),
        np.array([3, 0, 4, 2, 39, 0], dtype),
    )
    model = parse(f"({t}[N] x, {t}[N] e) => ({t}[N] y) {{ y = Pow(x, e) }}")
    assert_same(compiled(model, "iree")({"x": x, "e": e}), [x**e])


def test_doubles_stay_doubles():
    model, x = parse("(double[2] x) => (double[2] y) { y = Tanh(x) }"), np.array([0.1, 1e-30])
    assert_same(compiled(model, "iree")({"x": x}), [np.tanh(x)])


def test_a_matrix_of_sizes():
    """Negative indices into a dynamic axis are one."""
    graph = "(float[N] x) => (float[2, 2] y) <int64[2, 2] i = {-1, -2, 0, -3}> { y = Gather(x, i) }"
    run = compiled(parse(graph), "iree")
    assert_same(run({"x": np.float32(range(7))}), [np.float32([[6, 5], [0, 4]])])


def test_a_size_from_a_float_is_truncated():
    """IREE computes sizes in its virtual machine, whose cast rounds."""
    model = parse("""(float[3] x, float[1] scale, float[1] start) => (float[?] y, float[?] z)
        <int64[1] end = {3}> { y = Resize(x, , scale) i = Cast<to = 7>(start) z = Slice(x, i, end) }""")
    feeds = {"x": floats(3), "scale": np.float32([1.5]), "start": np.float32([-1.75])}
    assert_same(compiled(model, "iree")(feeds), run_ort(model, **feeds))


def test_a_size_from_doubles():
    model = parse("(float a, float b, float step) => (float[?] y) { y = Range(a, b, step) }")
    feeds = {name: np.array(x, np.float32) for name, x in {"a": 1, "b": 3.2, "step": 0.5}.items()}
    assert_same(compiled(model, "iree")(feeds), run_ort(model, **feeds))


def test_sorts_and_scans_of_dynamic_size():
    model = parse("""(float[B, N] x) => (float[B, 2] v, int64[B, 2] i, float[?] u, float[B, N] c)
        <int64[1] two = {2}, int64 one = {1}> {
        v, i = TopK(x, two) r = Round(x) u = Unique(r) c = CumSum(x, one) }""")
    run = compiled(model, "iree")
    for x in (floats(3, 7), floats(1, 2)):
        assert_same(run({"x": x}), run_ort(model, x=x))


def test_a_scan_of_nothing_before_another():
    model = parse("""(uint8[N, M] x) => (int64[2, ?] y, int64[2] c) <int64 zero = {0}> {
        y = NonZero(x) s = Shape(y) c = CumSum(s, zero) }""")
    run = compiled(model, "iree")
    for x in (np.eye(3, dtype=np.uint8), np.ones((0, 2), np.uint8)):
        assert_same(run({"x": x}), run_ort(model, x=x))


def test_a_branch_that_passes_on_two_tensors_of_one_buffer():
    """Without `UNALIGNED`, IREE gives wrong results for both conditions."""
    model = parse("""(float[N, K] x, float[M, L] w, bool c) => (float[?, ?] y, float[?, ?] z) {
        p, q = If(c) <
            then_branch = a () => (float[?, ?] p1, float[?, ?] q1) { p1 = Abs(x) q1 = Neg(w) },
            else_branch = b () => (float[?, ?] p2, float[?, ?] q2) { q2 = Exp(w) p2 = Add(q2, q2) }>
        y = Neg(p) z = Neg(q) }""")
    [warning] = onnx_norm.lower(model).report.warnings
    assert " ".join(iree.UNALIGNED) in warning.remedy
    assert not onnx_norm.lower(model, dims=dict.fromkeys("NKML", 2)).report.warnings
    run = compiled(model, "iree")
    for c in (True, False):
        feeds = {"x": floats(37, 2), "w": floats(5, 3, seed=1), "c": np.array(c)}
        assert_same(run(feeds), run_ort(model, **feeds))


def test_a_detector():
    """The best boxes of any number of images, each of any size."""
    model = parse("""(float[B, 3, H, W] x, float[6, 3, 3, 3] w) => (int64[?, 3] picks, float[?, 4] kept)
        <int64[3] rows = {0, 6, -1}, int64[2] parts = {4, 2}, int64[1] k = {8}, int64[1] most = {5},
         float[1] overlap = {0.3}, float[1] least = {0.6}, int64[2] where = {0, 2}, int64[1] last = {2}> {
        c = Conv<strides = [2, 2]>(x, w) s = Sigmoid(c) flat = Reshape(s, rows)
        corners, all = Split<axis = 1>(flat, parts) boxes = Transpose<perm = [0, 2, 1]>(corners)
        best, order = TopK(all, k) bar = ReduceMin(best, last) is_high = GreaterOrEqual(all, bar)
        high = Cast<to = 1>(is_high) scores = Mul(all, high)
        picks = NonMaxSuppression(boxes, scores, most, overlap, least)
        places = Gather<axis = 1>(picks, where) kept = GatherND(boxes, places) }""")
    run = compiled(model, "iree")
    for shape in ((1, 3, 9, 7), (2, 3, 11, 13)):
        feeds = {"x": floats(*shape), "w": floats(6, 3, 3, 3, seed=1) / 10}
        expected = run_ort(model, **feeds)
        assert len(expected[0]) > 2
        assert_same(run(feeds), expected)


def test_a_failed_assertion_is_an_error():
    run = compiled(parse("(float[3] x, int64 i) => (float y) { y = Gather(x, i) }"), "iree")
    with pytest.raises(ProgramError, match="out of range"):
        run({"x": floats(3), "i": np.int64(3)})


@pytest.mark.parametrize("name", MODELS)
def test_models(name):
    check_recorded(name, compiled(path_of(name), "iree"))


def test_verifying_after_this_process_has_used_iree():
    model = parse("(float[256, 256] x) => (float[256, 256] y) { y = MatMul(x, x) }")
    compiled(model, "iree")({"x": floats(256, 256)})
    outcome = onnx_norm.verify(model, onnx_norm.lower(model), engine="iree")
    assert outcome, str(outcome)


def test_the_manual_has_the_engines_flags():
    manual = (ROOT / "docs" / "deploying.md").read_text()
    flags = *iree.FLAGS, *iree.UNALIGNED, *iree.speed_flags()
    assert [flag for flag in flags if flag not in manual] == []
