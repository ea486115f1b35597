"""StableHLO, judged by XLA with its default options."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.probe.values import plain_values, without_negative_floats
from tests.memory.test_models import STATIC
from tests.pairs import OPERATORS, WORKS, cell_of, hard_values, reference
from tests.support import (
    ROOT,
    assert_same,
    bfloat16,
    compiled,
    floats,
    name_of,
    parse,
    recorded,
    run_ort,
)
from tests.test_faults import CASES, assert_right_or_refused_as_listed
from tests.test_models import path_of

pytestmark = pytest.mark.xla


def in_xla(model, **options):
    return compiled(model, "xla", to="stablehlo", **options)


def check(graph, tolerance=None, **feeds):
    model = parse(graph)
    assert_same(in_xla(model)(feeds), run_ort(model, **feeds), tolerance)


@pytest.mark.parametrize("name", STATIC)
def test_models(name):
    outputs = [output.name for output in onnx.load(path_of(name)).graph.output]
    feeds, answers = recorded(path_of(name).with_name("case_0.npz"))
    run = in_xla(path_of(name), dims={"batch": 2, "sequence": 8} if name == "llama" else {})
    assert_same(run(feeds), [answers[o] for o in outputs], 2e-2 if "f16" in name else 1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("op", [op for op in OPERATORS if op not in ("NonZero", "Range")])
def test_every_type_on_hard_values(op):
    for types in (types for name, types in WORKS if name == op):
        cell = cell_of(op, types)
        # This Pow ends in a cast of NaN and of infinity, which ONNX leaves undefined.
        if op == "Pow" and "int" in types.split(",")[0] and "int" not in types.split(",")[-1]:
            continue
        run = in_xla(cell.build()[0])
        for fill in (plain_values, hard_values(op, cell.binding)):
            feeds = cell.build(without_negative_floats(fill) if op == "Cast" else fill)[1]
            assert_same(run(feeds), reference(cell, feeds), 1e-7 if types == "double" else None)


@pytest.mark.parametrize("name", CASES)
def test_known_faults(name):
    assert_right_or_refused_as_listed(name, "stablehlo", "xla")


@pytest.mark.parametrize(
    ("source", "narrow"),
    [
        (np.float32, bfloat16),
        (np.float32, np.float16),
        (np.float64, np.float32),
        (np.float64, np.float16),
    ],
)
def test_a_cast_there_and_back_rounds_once(source, narrow):
    x = np.array([1 + 2.0**-11 + 2.0**-40, 1.0001, 0.1, -3.3, np.nan], source)
    kinds = [onnx.helper.np_dtype_to_tensor_dtype(np.dtype(t)) for t in (narrow, source)]
    model = parse(f"""({name_of(source)}[5] x) => ({name_of(source)}[5] y) {{
        a = Cast<to = {kinds[0]}>(x) y = Cast<to = {kinds[1]}>(a) }}""")
    assert_same(in_xla(model)({"x": x}), [x.astype(narrow).astype(source)], 0)


def test_nan_wins_a_maximum_from_any_place():
    x = np.where(np.eye(40), np.nan, floats(40, 40)).astype(np.float32)
    model = parse("""(float[40, 40] x) => (float[40, 40] y, float[40, 1] z, float[1, 40, 1] p) <int64[1] last = {1}, int64[1] first = {0}> {
        t = Neg(x) u = Transpose(t) m = Min(x, u) y = Relu(m) z = ReduceMax(x, last)
        i = Unsqueeze(x, first) p = MaxPool<kernel_shape = [40]>(i) }""")
    expected = np.maximum(np.minimum(x, -x.T), 0), x.max(1, keepdims=True), x.max(1)[None, :, None]
    assert_same(in_xla(model)({"x": x}), expected)


def test_ties_scans_and_repeated_indices():
    graph = """(float[2, 6] x, int64[2, 3] i) => (float[2, 4] v, int64[2, 4] k, float[2, 6] c, float[2, 6] s, float[2, 3] g)
        <int64[1] four = {4}, int64 one = {1}> {
        v, k = TopK(x, four) c = CumSum<exclusive = 1, reverse = 1>(x, one) g = GatherElements<axis = 1>(x, i)
        s = ScatterElements<axis = 1, reduction = "mul">(x, i, g) }"""
    x = np.float32([[1, 3, 3, -0.0, 0, 3], [2, 2, 5, 2, -1, 2]])
    check(graph, x=x, i=np.int64([[-1, 5, 0], [2, 2, -6]]))


def test_a_loop_that_stops_itself_around_a_branch():
    graph = """(float[3] x, int64 n) => (float[3] y) <float limit = {50}> {
        y = Loop(n, , x) <body = step (int64 i, bool go, float[3] s) => (bool on, float[3] t) {
            top = ReduceMax<keepdims = 0>(s) on = Less(top, limit) even = Cast<to = 9>(i)
            t = If(even) <then_branch = a () => (float[3] p) { p = Add(s, s) },
                          else_branch = b () => (float[3] q) { q = Add(s, x) }> }>
    }"""
    for n in (0, 3, 100):
        check(graph, x=np.float32([1, -2, 3]), n=np.array(n))


def test_constants_decide_shapes():
    graph = """(float[4] x) => (float[1, 2] y, float[2] z) <bool[4] c = {0, 1, 0, 1}> {
        i = NonZero(c) y = Gather(x, i) z = Compress(x, c) }"""
    check(graph, x=floats(4))


def test_weights_as_arguments_and_verifying_after_jax_has_run(tmp_path):
    model = parse("(float[2, 300] x) => (float[2, 300] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(300, 300) / 20, "w"))
    in_xla(model)({"x": floats(2, 300)})
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True)
    lowered = onnx_norm.lower(path, "stablehlo", weights="arguments", entry="net")
    outcome = onnx_norm.verify(path, lowered)
    assert list(lowered.weight_arguments) == ["w"] and outcome and outcome.engine == "XLA"


def test_the_example_prints_onnx_runtimes_answer(tmp_path):
    script = ROOT / "examples" / "call_from_jax.py"
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    model, lines = onnx.load(ROOT / "examples" / "llama.onnx"), []
    for tokens in map(np.int64, ([[1, 17, 42, 5, 99, 23, 8, 64]], [[1, 17, 42]])):
        last = run_ort(model, input_ids=tokens, attention_mask=np.ones_like(tokens))[0][0, -1]
        lines.append(f"next token {last.argmax()}, logit {last.max():.3f}")
    assert done.stdout.splitlines() == lines, done.stderr
