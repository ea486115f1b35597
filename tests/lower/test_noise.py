"""Random operators: their distributions, and that nothing repeats."""

import itertools
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.engines.jit import Jit
from lowering.mlir.signature import ports
from lowering.ops import noise
from onnx_norm.backend import prepare
from tests.support import ROOT, parse

WAYS = [
    {"to": "linalg"},
    {"to": "tosa"},
    {"to": "memref"},
    {"to": "object"},
    pytest.param({"to": "linalg", "engine": "iree"}, marks=pytest.mark.iree),
    pytest.param({"to": "tosa", "engine": "iree"}, marks=pytest.mark.iree),
    pytest.param({"to": "stablehlo", "engine": "iree"}, marks=pytest.mark.iree),
    pytest.param({"to": "stablehlo", "engine": "xla"}, marks=pytest.mark.xla),
]
UNIFORM = "() => (float[64] y) { y = RandomUniform<shape = [64]>() }"


def text(source, opset=21):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {source}'
    )


def assert_unrelated(*arrays):
    """No row of 64 uniform floats is a copy of another, shifted or not."""
    rows = [set(row) for x in arrays for row in np.reshape(x, (-1, 64))]
    assert min(map(len, rows)) > 60
    assert max(len(a & b) for a, b in itertools.combinations(rows, 2)) <= 3


def with_state(source):
    """Calls the module itself, whose last argument and result are the state."""
    compiled = Jit(onnx_norm.lower(parse(source)).module)
    return lambda *words: compiled({"random_state": np.array(words, np.uint32)})


@pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(way.values()))
def test_calls_iterations_branches_and_function_calls_all_differ(way):
    prepared = prepare(
        text("""
        g (bool c) => (float[64] a, float[64] b, float[2, 64] rows) <int64 n = {2}> {
          a = local.draw()
          b = local.draw()
          rows = Loop(n, "") <body = step (int64 i, bool go) => (bool on, float[64] row) {
            on = Identity(go)
            row = If(c) <
              then_branch = t () => (float[64] u) { u = RandomUniform<shape = [64], seed = 1.0>() },
              else_branch = e () => (float[64] v) { v = Neg(a) }>
          }>
        }
        <domain: "local", opset_import: ["" : 21]>
        draw () => (y) { y = RandomUniform<shape = [64]>() }
        """),
        **way,
    )
    assert_unrelated(*prepared.run(np.array(True)), *prepared.run(np.array(True)))


@pytest.mark.parametrize("seed", ["", "<seed = 3.0>"])
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (21, "y = Scan(x) <num_scan_inputs = 1, body = outer (float[2, 64] p) => (float[2, 64] q) "
             "{ q = Scan(p) <num_scan_inputs = 1, body = DRAW> }>"),
        (8, 'y = Scan("", x) <num_scan_inputs = 1, body = DRAW>'),
        (21, "s = SplitToSequence(x) t = SequenceMap(s) <body = each (float[1, 2, 64] r) => "
             "(float[1, 2, 64] z) { z = RandomUniformLike SEED (r) }> "
             "y = ConcatFromSequence<axis = 0>(t)"),
    ],
    ids=["nested", "batches", "sequence"],
)  # fmt: skip
def test_every_kind_of_iteration_differs(opset, body, seed):
    draw = "inner (float[64] r) => (float[64] z) { z = RandomUniformLike SEED (r) }"
    body = body.replace("DRAW", draw).replace("SEED", seed)
    model = text(f"g (float[2, 2, 64] x) => (float[2, 2, 64] y) {{ {body} }}", opset)
    assert_unrelated(*prepare(model).run(np.zeros((2, 2, 64), "f4")))


@pytest.mark.parametrize("to", ["linalg", "tosa"])
def test_a_random_walk_spreads_as_it_should(to):
    model = ROOT / "tests/data/edges/random_walk_in_a_loop.onnxtxt"
    assert prepare(model, to=to).run(np.zeros(4, "f4"))[0]


def test_a_seed_acts_as_in_onnx_runtime():
    """Its numbers change with each call, and start again in a new session."""
    model = parse("""() => (float[64] a, float[64] twin, float[64] other, float[64] free) {
      a = RandomUniform<shape = [64], seed = 1.0>()
      twin = RandomUniform<shape = [64], seed = 1.0>()
      other = RandomUniform<shape = [64], seed = 2.0>()
      free = RandomUniform<shape = [64]>()
    }""")
    sessions = [prepare(model), prepare(model)]
    (first, second), (again, then) = ([each.run([]), each.run([])] for each in sessions)
    assert np.array_equal([first.a, second.a], [again.a, then.a])
    assert np.array_equal(first.a, first.twin)
    assert_unrelated(first.a, second.a, first.other, first.free, again.free, second.free)


def test_threads_and_forks_draw_their_own_numbers():
    prepared = prepare(parse(UNIFORM))
    with ThreadPoolExecutor(4) as threads:
        drawn = list(threads.map(lambda _: prepared.run([]).y, range(16)))
    forks = multiprocessing.get_context("fork")
    queue = forks.SimpleQueue()
    for _ in range(2):
        child = forks.Process(target=lambda: queue.put(prepared.run([]).y))
        child.start()
        child.join()
        assert child.exitcode == 0
        drawn.append(queue.get())
    assert_unrelated(*drawn, prepared.run([]).y)


def test_the_state_decides_the_numbers_and_counts_calls():
    call = with_state(UNIFORM)
    y, following = call(7, 8, 2**32 - 1, 5)
    assert following.tolist() == [7, 8, 0, 6]
    assert np.array_equal(call(7, 8, 2**32 - 1, 5)[0], y)
    assert_unrelated(*(call(*words)[0] for words in itertools.product(range(3), repeat=4)))


@pytest.mark.parametrize(("kind", "number"), [("float", 1), ("double", 11)])
def test_distributions_and_independence(kind, number):
    count = 2**16
    call = with_state(f"""() => ({kind}[{count}] u, {kind}[{count}] z) {{
      u = RandomUniform<shape = [{count}], dtype = {number}, low = 2.0, high = 6.0>()
      z = RandomNormal<shape = [{count}], dtype = {number}, mean = 1.0, scale = 3.0>()
    }}""")
    (u, z, state), bound = call(0, 0, 0, 0), 5 / count**0.5
    assert abs(np.sort(u) - np.linspace(2, 6, count)).max() < 2 * bound
    for sigmas, share in [(-2, 0.02275), (-1, 0.15866), (0, 0.5), (1, 0.84134), (3, 0.99865)]:
        assert abs((z < 1 + 3 * sigmas).mean() - share) < bound * (share * (1 - share)) ** 0.5
    rows = [u, z, *call(*state)[:2], *call(1, 0, 0, 0)[:2]]
    spectra = [np.fft.rfft((x - x.mean()) / x.std()) for x in rows]
    for a, b in itertools.combinations_with_replacement(spectra, 2):
        at_each_shift = np.fft.irfft(a * b.conj())[int(a is b) :] / count
        assert abs(at_each_shift).max() < 1.2 * bound


@pytest.mark.parametrize("to", ["linalg", "tosa"])
def test_dropout_follows_a_mode_given_at_run_time(to):
    model = parse("""(float[4096] x, bool training) => (float[4096] y, bool[4096] kept)
      <float ratio = {0.2}> { y, kept = Dropout(x, ratio, training) }""")
    prepared, x = prepare(model, to=to), np.linspace(1, 2, 4096, dtype="f4")
    y, kept = prepared.run([x, np.array(True)])
    assert abs(kept.mean() - 0.8) < 0.045
    np.testing.assert_allclose(y, x * kept / 0.8, rtol=1e-6)
    y, kept = prepared.run([x, np.array(False)])
    assert kept.all()
    assert np.array_equal(y, x)


@pytest.mark.parametrize(
    "way", WAYS[:2] + WAYS[3:5] + WAYS[-1:], ids=lambda way: "-".join(way.values())
)
def test_multinomial_draws_each_class_with_its_probability(way):
    model = parse(
        "(float[n, 5] x) => (int32[n, 1000] y) { y = Multinomial<sample_size = 1000>(x) }"
    )
    chances = np.array([[0.1, 0.2, 0, 0.3, 0.4], [0.7, 0, 0.05, 0, 0.25]])
    with np.errstate(divide="ignore"):
        logits = (np.log(chances) + np.array([[-900], [900]])).astype("f4")
    logits[1, [1, 3]] = np.inf, np.nan  # ONNX Runtime gives these no chance.
    dims = None if way["to"] == "linalg" else {"n": 2}
    y = prepare(model, dims=dims, **way).run(logits).y
    shares = np.array([np.bincount(row, minlength=5) for row in y]) / 1000
    np.testing.assert_allclose(shares, chances, atol=0.06)
    assert not shares[chances == 0].any()
    assert (y[:, :64] != y[:, 64:128]).any(axis=1).all()


SAMPLERS = {
    "Multinomial": "(float[n, 6] x) => (int64[n, 8] y) { y = Multinomial<sample_size = 8, dtype = 7>(x) }",
    "Dropout": """(float[n, 64] x) => (float[n, 64] y) <float ratio = {0.25}, bool on = {1}> {
        y = Dropout(x, ratio, on) }""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLERS)
def test_verification_judges_what_is_drawn(name, monkeypatch):
    model = parse(SAMPLERS[name])
    assert (outcome := onnx_norm.verify(model, onnx_norm.lower(model))), str(outcome)
    unit = noise._unit
    monkeypatch.setattr(noise, "_unit", lambda *given: unit(*given) * 0.5 + 0.25)
    assert not onnx_norm.verify(model, onnx_norm.lower(model))


def test_bernoulli_gives_one_with_the_probability():
    model = parse("(float[n] p) => (float[n] y) { y = Bernoulli(p) }")
    assert abs(prepare(model).run(np.full(4096, 0.1, "f4")).y.mean() - 0.1) < 0.035
    assert (
        "ONNX Runtime gives 1 with probability 1 - p"
        in onnx_norm.lower(model).report.warnings[0].reason
    )


@pytest.mark.parametrize("to", ["linalg", "tosa", "stablehlo", "memref"])
def test_a_model_that_never_draws_has_no_state(to):
    model = parse("""(float[4] x) => (float[4] y) <float ratio = {0.5}, bool on = {1}> {
      off = Not(on)  y = Dropout(x, ratio, off)  unused = RandomNormalLike(x) }""")
    inputs, outputs = ports(onnx_norm.lower(model, to).module)
    assert [port.name for port in inputs + outputs] == ["x", "y"]


def test_an_input_may_have_the_name_of_the_state():
    model = parse("""(float[64] random_state) => (float[64] y) {
      z = RandomUniformLike(random_state)  y = Add(z, random_state) }""")
    assert (prepare(model).run(np.full(64, 5, "f4")).y // 1 == 5).all()
