"""The native engine as `prepare` gives it: threads, forks, and whose memory is whose."""

import gc
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.engines.native_code import NativeCode
from onnx_norm import backend
from tests.memory.test_codegen import with_weights
from tests.support import assert_same, floats, parse, run_ort


def layer():
    """Each of its kernels is worth several threads at 700 rows."""
    return with_weights(
        """(float[N, 130] x, int64[1] i) => (float[N, 300] y, float[N, 1] top, float[1, 300] row) {
        p = MatMul(x, w) s = Softmax(p) y = Add(s, p) top = ReduceMax(y, last) row = Gather(y, i) }""",
        w=floats(130, 300, seed=1) / 20,
        last=np.int64([1]),
    )


def feeds(rows):
    return {"x": floats(rows, 130), "i": np.int64([rows - 1])}


@pytest.fixture(scope="module")
def prepared():
    return backend.prepare(layer(), threads=3)


def engine_of(prepared):
    return prepared._compiled[frozenset()]


def same_bits(actual, expected):
    return [y.tobytes() for y in actual] == [y.tobytes() for y in expected]


def test_it_is_the_default_and_uses_the_process_cores():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    engine = engine_of(backend.prepare(model))
    assert isinstance(engine, NativeCode) and engine.threads == len(os.sched_getaffinity(0))
    assert not isinstance(engine_of(backend.prepare(model, engine="jit")), NativeCode)


@pytest.mark.parametrize("rows", [1, 5, 701])
def test_the_number_of_threads_changes_no_bit(prepared, rows, monkeypatch):
    expected = prepared.run(given := feeds(rows))
    assert_same(expected, run_ort(layer(), **given), 1e-4)
    for count in (1, 2, 7):
        monkeypatch.setattr(engine_of(prepared), "threads", count)
        assert same_bits(prepared.run(given), expected)


def test_calls_from_several_threads(prepared):
    cases = [feeds(rows) for rows in (701, 3, 350, 64)]
    expected = [prepared.run(case) for case in cases]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(prepared.run, cases * 10))
    assert all(map(same_bits, results, expected * 10))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_calls_after_a_fork(prepared):
    expected = prepared.run(given := feeds(701))

    def child():
        os._exit(0 if all(same_bits(prepared.run(given), expected) for _ in range(3)) else 1)

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join(60)
    assert process.exitcode == 0 and same_bits(prepared.run(given), expected)


def test_a_failed_check_leaves_it_usable(prepared):
    expected = prepared.run(given := feeds(701))
    with pytest.raises(onnx_norm.InputError, match="row: an index is out of range"):
        prepared.run({**given, "i": np.int64([701])})
    assert same_bits(prepared.run(given), expected)


@pytest.mark.parametrize("engine", ["native", "jit"])
def test_a_call_that_needs_too_much_memory(engine):
    """The first is more than an address space has. The bytes of the others wrap around."""
    model = parse("(float[1] x, int64[2] s) => (float[?, ?] y) { e = Expand(x, s) y = Neg(e) }")
    prepared, x = backend.prepare(model, engine=engine), np.float32([2])
    for shape in ([2**24 - 1, 2**24], [2**32, 2**32], [2**62 - 16, 1], [2**62 + 1, 4]):
        with pytest.raises(onnx_norm.InputError, match="not enough memory for these inputs"):
            prepared.run([x, np.int64(shape)])
    assert prepared.run([x, np.int64([1, 2])])[0].tolist() == [[-2, -2]]
    assert prepared.run([x, np.int64([0, 2**40])])[0].shape == (0, 2**40)


def test_results_are_the_callers_own():
    """Large ones are not copied, yet none shares memory with an input, a weight or another."""
    model = with_weights(
        """(float[N] x) => (float[N] a, float[N] b, float[N] same, float[30000] stored) {
        a = Neg(x) b = Identity(a) same = Identity(x) stored = Identity(w) }""",
        w=(w := floats(30000, seed=1)),
    )
    prepared, x = backend.prepare(model), floats(30000)
    first = prepared.run([x])
    for y in first:
        y += 1
    second = prepared.run([x])
    prepared.run([x * 2])
    del prepared
    gc.collect()
    assert same_bits(second, [-x, -x, floats(30000), w])
    assert same_bits(first, [y + 1 for y in second])


def test_only_a_dropped_results_memory_serves_a_later_call():
    prepared = backend.prepare(parse("(float[N] x) => (float[N] y) { y = Neg(x) }"))
    x = floats(30000)
    view, dropped = prepared.run([x]).y[5:], prepared.run([x]).y
    address = dropped.ctypes.data
    del dropped
    other = np.ones(2**17, np.uint8)  # It would get the block, if that were freed.
    assert prepared.run([x * 2]).y.ctypes.data == address and other.all()

    cycle = [prepared.run([x * n]) for n in range(5)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    later = [prepared.run([x * n]).y for n in range(5)]
    assert same_bits([view, *later], [-x[5:], *(-(x * n) for n in range(5))])


def test_an_input_is_only_read():
    model = with_weights(
        "(float[N] x) => (float[N] y) { y = ScatterElements(x, i, u) }",
        i=np.int64([1]),
        u=np.float32([9]),
    )
    x = np.float32([1, 2, 3])
    for engine in ("native", "jit"):
        assert backend.prepare(model, engine=engine).run([x])[0].tolist() == [1, 9, 3]
        assert x.tolist() == [1, 2, 3]


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("has_default", [False, True])
def test_a_file_may_change_once_it_is_prepared(is_external, has_default, tmp_path):
    model = with_weights(
        "(float[3, 100] x, float[1] b) => (float[3, 200] y, float[100, 200] z) { y = MatMul(x, w) z = Add(v, b) }",
        w=(w := floats(100, 200)),
        v=(v := floats(100, 200, seed=1)),
        **({"b": np.float32([1])} if has_default else {}),
    )
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=is_external)
    prepared, x = backend.prepare(path), floats(3, 100)
    if has_default and is_external:  # Feeding it compiles again, from the weight file.
        prepared.run([x, np.float32([2])])
    for file in tmp_path.iterdir():
        with file.open("r+b") as opened:
            opened.write(bytes(file.stat().st_size))
    assert_same(prepared.run([x, np.float32([2])]), [x @ w, v + 2], 1e-4)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True, 1025])
def test_a_bad_number_of_threads(threads):
    with pytest.raises(onnx_norm.InputError, match="threads must be a whole number from 1 to 1024"):
        backend.prepare(layer(), threads=threads)


def test_other_engines_take_no_threads():
    with pytest.raises(onnx_norm.InputError, match="threads is for the engine native, not jit"):
        backend.prepare(layer(), engine="jit", threads=2)
