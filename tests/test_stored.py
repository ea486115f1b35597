"""A compiled model is saved, and loaded without the compiler."""

import dataclasses
import io
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.codegen import processors
from lowering.common.maps import map_of
from lowering.engines import loader
from onnx_norm import InputError, backend
from onnx_norm.files import container, stored
from tests.memory.test_codegen import with_weights
from tests.support import ROOT, assert_same, bfloat16, floats, parse, run_ort

IREE = pytest.param("iree", marks=pytest.mark.iree)
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}


def layer(seed=1):
    """At 700 rows, it is worth several threads."""
    return with_weights(
        """(float[N, 24] x, int64[1] i) => (float[N, 40] y, float[1, 40] "a/row") {
        p = MatMul(x, w) y = Softmax(p) "a/row" = Gather(p, i) }""",
        w=floats(24, 40, seed=seed) / 10,
    )


def feeds(rows):
    return {"x": floats(rows, 24), "i": np.int64([rows - 1])}


def assert_right(outputs, rows, seed=1):
    assert_same(outputs, run_ort(layer(seed), **feeds(rows)), 1e-4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives the file of `layer` for an engine."""
    folder = tmp_path_factory.mktemp("stored")

    def saved(engine="native"):
        if not (path := folder / f"{engine}.compiled").exists():
            backend.prepare(layer(), engine=engine).save(path)
        return path

    return saved


def reloaded(model, tmp_path, **options):
    backend.prepare(model, **options).save(tmp_path / "m.compiled")
    return backend.load(tmp_path / "m.compiled")


def python(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("engine", ["native", IREE])
def test_a_loaded_model_has_the_interface_of_a_prepared_one(saved, engine):
    model = backend.load(str(saved(engine)))
    assert (model.input_names, model.output_names) == (["x", "i"], ["y", "a/row"])
    for rows in (1, 700):
        assert_right(outputs := model.run(feeds(rows)), rows)
    assert outputs["a/row"] is outputs[1] and outputs.y is outputs[0]
    assert np.array_equal(pickle.loads(pickle.dumps(outputs))["a/row"], outputs[1])
    assert_right(model.run([*map(onnx.numpy_helper.from_array, feeds(3).values())]), 3)
    with pytest.raises(InputError, match="out of range"):
        model.run(feeds(3) | {"i": np.int64([3])})
    with pytest.raises(InputError, match="'x' is float64, not float32"):
        model.run(feeds(3) | {"x": np.zeros((3, 24))})


@pytest.mark.parametrize("engine", ["native", IREE])
def test_loading_imports_no_compiler(saved, engine):
    program = """import sys, numpy, onnx_norm.backend
model = onnx_norm.backend.load(sys.argv[1])
assert abs(model.run([numpy.zeros((2, 24), "f"), [0]]).y - 1 / 40).max() < 1e-6
print(*sys.modules)"""
    slow = {"torch_mlir", "onnx", "onnx_ir", "onnxruntime", "rich", "iree.compiler"}
    slow |= {"ml_dtypes"} if engine == "native" else set()  # IREE's runtime imports it.
    assert slow & set(python(program, saved(engine)).split()) == set()


def test_the_weights_are_mapped_and_aligned(saved):
    _, variants = stored.read(saved())
    weights = variants[frozenset()].weights.values()
    assert sum(x.size for x in weights) >= 24 * 40 * 4
    assert all(map_of(x) is not None and x.ctypes.data % 64 == 0 for x in weights)


def test_every_field_of_a_port_is_stored(tmp_path):
    model = parse(
        """(bfloat16[N] x, int64[N] n, bool c) => (bfloat16[N] y, int64[N] m, bool d) {
        y = Neg(x) m = Add(n, n) d = Not(c) }"""
    )
    (prepared := backend.prepare(model, ranges={"n": (0, 9), "N": (1, 8)})).save(tmp_path / "m")
    loaded = backend.load(tmp_path / "m")
    before, after = (loader.image_of(x._compiled[frozenset()]) for x in (prepared, loaded))
    assert (before.inputs, before.outputs) == (after.inputs, after.outputs)
    x = np.array([1.5, -2], bfloat16)
    assert_same(loaded.run([x, [3, 9], True]), [-x, np.int64([6, 18]), np.array(False)])


def test_every_way_writes_the_same_file(saved, tmp_path, command):
    onnx.save(layer(), tmp_path / "m.onnx")
    assert command(tmp_path / "m.onnx", "--emit", "native")[0] == 0
    onnx_norm.lower(layer(), "native").save(tmp_path / "lowered")
    backend.load(saved(), threads=2).save(tmp_path / "again")
    for name in ("m.compiled", "lowered", "again"):
        assert (tmp_path / name).read_bytes() == saved().read_bytes()


@pytest.mark.iree
def test_the_command_stores_irees_program(tmp_path, command):
    onnx.save(parse("(double[N] x) => (double[N] y) { y = Exp(x) }"), tmp_path / "m.onnx")
    assert command(tmp_path / "m.onnx", "--emit", "iree", "--verify")[0] == 0
    x = np.float64([-1, 0, 3])
    assert_same(backend.load(tmp_path / "m.compiled").run(x), [np.exp(x)], 1e-12)


def test_verify_runs_the_file_that_was_written(tmp_path):
    model = parse("(float[3] x) => (float[3] y) { y = Abs(x) }")
    (lowered := onnx_norm.lower(model, "native")).save(path := tmp_path / "m.compiled")
    assert onnx_norm.verify(model, lowered)
    backend.prepare(parse("(float[3] x) => (float[3] y) { y = Neg(x) }")).save(path)
    assert not onnx_norm.verify(model, lowered)


def test_a_default_is_overridden_only_if_that_code_was_stored(tmp_path):
    model = parse(
        """(float[2] a, float[2] x, float[2] b) => (float[2] y)
        <float[2] a = {1, 2}, float[2] b = {3, 4}> { p = Mul(a, x) y = Add(p, b) }"""
    )
    prepared, x = backend.prepare(model), np.float32([5, 7])
    prepared.run({"x": x, "b": x})
    prepared.save(tmp_path / "m")
    loaded = backend.load(tmp_path / "m")
    assert loaded.input_names == ["x"] and loaded.run(x).y.tolist() == [8, 18]
    assert loaded.run({"x": x, "b": -x}).y.tolist() == [0, 7]
    with pytest.raises(InputError, match=r"overriding the default of 'a', 'b'.* before you save"):
        loaded.run([x, x, x])


def test_random_state(tmp_path):
    model = parse(
        """() => (float[9] fresh, float[9] seeded) {
        fresh = RandomUniform<shape = [9]>() seeded = RandomUniform<shape = [9], seed = 3.0>() }"""
    )
    prepared = backend.prepare(model)
    first, second = prepared.run([]), prepared.run([])
    prepared.save(tmp_path / "m")
    loaded = backend.load(tmp_path / "m")
    for earlier in (first, second):
        fresh, seeded = loaded.run([])
        assert np.array_equal(seeded, earlier.seeded) and not np.array_equal(fresh, earlier.fresh)


@pytest.mark.iree
@pytest.mark.parametrize("to", ["tosa", "stablehlo"])
def test_other_dialects_in_iree(to, tmp_path):
    model = parse("(int64[2] n) => (int64[2] m) { m = Add(n, n) }")
    loaded = reloaded(model, tmp_path, to=to, engine="iree", ranges={"n": (-9, 9)})
    assert_same(loaded.run([[3, -9]]), [np.int64([6, -18])])
    if to == "tosa":
        with pytest.raises(InputError, match="must be within -9:9"):
            loaded.run([[3, 2**32]])


@pytest.mark.iree
def test_stablehlos_checks_of_sizes_are_not_dropped(tmp_path):
    model = parse("(float[N] a, float[M] b) => (float[K] y) { y = Add(a, b) }")
    with pytest.raises(InputError, match="it takes MLIR to check the sizes"):
        reloaded(model, tmp_path, to="stablehlo", engine="iree")


def test_what_cannot_be_stored(tmp_path):
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), source := tmp_path / "m.onnx")
    for options in ({"engine": "jit"}, {"to": "tosa"}):
        with pytest.raises(InputError, match="only the engines native and iree"):
            reloaded(source, tmp_path, **options)
    with pytest.raises(InputError, match="holds its weights"):
        onnx_norm.lower(source, "native", weights="arguments").save(tmp_path / "m.compiled")
    with pytest.raises(InputError, match="it is an input"):
        backend.prepare(source).save(source)
    assert [*tmp_path.iterdir()] == [source]


@pytest.mark.parametrize("engine", ["native", IREE])
def test_calls_from_several_threads(saved, engine):
    model, sizes = backend.load(saved(engine)), [700, 3, 350, 64] * 5
    with ThreadPoolExecutor(4) as pool:
        for outputs, rows in zip(pool.map(model.run, map(feeds, sizes)), sizes, strict=True):
            assert_right(outputs, rows)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("engine", ["native", IREE])
def test_workers_that_are_forked_after_loading_run_and_exit(saved, engine):
    program = """import os, signal, sys, numpy, onnx_norm.backend
model = onnx_norm.backend.load(sys.argv[1])
feeds = [numpy.random.default_rng(0).random((700, 24), "f"), [5]]
expected = model.run(feeds).y
for _ in range(2):
    if os.fork() == 0:
        signal.alarm(60)
        sys.exit(0 if numpy.array_equal(model.run(feeds).y, expected) else 1)
print(os.wait()[1], os.wait()[1], numpy.array_equal(model.run(feeds).y, expected))"""
    assert python(program, saved(engine)).split() == ["0", "0", "True"]


def test_threads(saved):
    assert backend.load(saved(), threads=3)._compiled[frozenset()].threads == 3
    with pytest.raises(InputError, match="threads must be a whole number"):
        backend.load(saved(), threads=0)


def test_a_loaded_model_outlives_its_file(saved, tmp_path):
    backend.load(saved()).save(path := tmp_path / "m.compiled")
    (old := backend.load(path)).save(path)
    new = reloaded(layer(seed=2), tmp_path)
    path.unlink()
    assert_right(old.run(feeds(5)), 5)
    assert_right(new.run(feeds(5)), 5, seed=2)


def test_a_save_that_fails_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def no_room(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "m.compiled").write_bytes(b"old")
    model = backend.load(saved())
    monkeypatch.setattr(os, "fsync", no_room)
    with pytest.raises(InputError, match=r"cannot write .* No space left"):
        model.save(path)
    assert [*tmp_path.iterdir()] == [path] and path.read_bytes() == b"old"


def test_any_changed_byte_is_found(saved, tmp_path):
    (path := tmp_path / "m").write_bytes(data := saved().read_bytes())
    with path.open("r+b", buffering=0) as file:
        for place, byte in enumerate(data):
            file.seek(place)
            file.write(bytes([byte ^ 1 << place % 8]))
            with pytest.raises(InputError, match=r"damaged|not a stored model|has version"):
                backend.load(path)
            file.seek(place)
            file.write(bytes([byte]))
    assert_right(backend.load(path).run(feeds(2)), 2)


def test_any_other_length_is_found(saved, tmp_path):
    (path := tmp_path / "m").write_bytes((data := saved().read_bytes()) + b"\0")
    with pytest.raises(InputError, match="damaged"):
        backend.load(path)
    for length in [*range(len(data) - 1, 40, -97), *range(40, -1, -1)]:
        os.truncate(path, length)
        with pytest.raises(InputError, match="cut short" if length else "empty"):
            backend.load(path)


def test_a_newer_version(saved, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 2)
        backend.load(saved()).save(tmp_path / "m")
    with pytest.raises(InputError, match=r"has version 2, .* up to 1. Upgrade"):
        backend.load(tmp_path / "m")


def changed(source, path, **fields):
    names, variants = stored.read(source)
    stored.write(path, names, {frozenset(): dataclasses.replace(variants[frozenset()], **fields)})
    return path


@pytest.mark.parametrize("engine", ["native", IREE])
def test_a_processor_that_lacks_a_feature(saved, engine, monkeypatch):
    path, host = saved(engine), processors.host()
    features = host.features.replace(f"+{host.needs[-1]}", f"-{host.needs[-1]}")
    monkeypatch.setattr(processors, "host", lambda: host._replace(features=features))
    with pytest.raises(InputError, match=f"this machine lacks .*{host.needs[-1]}. Store"):
        backend.load(path)


def test_a_file_for_another_system(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    onnx_norm.lower(model, "native", triple="riscv64-linux-gnu").save(tmp_path / "m")
    with pytest.raises(InputError, match="this machine is not riscv64"):
        backend.load(tmp_path / "m")


@pytest.mark.iree
def test_another_release_of_iree(saved, tmp_path):
    with pytest.raises(InputError, match=r"for IREE 2\.9, and IREE [\d.]+ is installed"):
        backend.load(changed(saved("iree"), tmp_path / "m", iree_version="2.9"))
    with pytest.raises(InputError, match="threads is for the engine native"):
        backend.load(saved("iree"), threads=2)


def test_irees_file_where_it_is_not_installed(saved, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "iree.runtime.version", None)
    with pytest.raises(InputError, match=r"IREE is not installed.* extra 'iree'\.$"):
        backend.load(changed(saved(), tmp_path / "m", engine="iree"))


def test_what_is_not_a_stored_model(tmp_path):
    onnx.save(layer(), tmp_path / "m.onnx")
    mistakes = [
        (tmp_path / "m.onnx", r"not a stored model. Give an ONNX model to .*prepare"),
        (tmp_path / "missing", "no such file"),
        (tmp_path, "it is a folder"),
        (layer(), "takes the path of a stored model; got ModelProto"),
    ]
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        mistakes.append((tmp_path / "pipe", "a pipe or a device"))
    for given, message in mistakes:
        with pytest.raises(InputError, match=message):
            backend.load(given)


def test_a_stored_model_where_onnx_is_expected(saved, command):
    with pytest.raises(InputError, match=r"a stored model.* onnx_norm\.backend\.load"):
        backend.prepare(saved())
    status, _, said = command(saved(), "--check")
    assert status == 2 and "onnx_norm.backend.load" in said


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_the_example_service(saved):
    def post(url, arrays):
        np.savez(body := io.BytesIO(), **arrays)
        with direct.open(url, body.getvalue(), timeout=60) as answer:
            return dict(np.load(io.BytesIO(answer.read())))

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [sys.executable, ROOT / "examples" / "serve.py", saved(), "--port", "0"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, sizes = server.stdout.readline().strip(), [700, 3, 350, 64] * 2
            with ThreadPoolExecutor(4) as pool:
                answers = list(pool.map(lambda rows: post(url, feeds(rows)), sizes))
            with pytest.raises(urllib.error.HTTPError) as refused:
                post(url, {"x": floats(2, 24)})
            assert b"input 'i' is missing" in refused.value.read()
        finally:
            server.send_signal(signal.SIGTERM)
    for answer, rows in zip(answers, sizes, strict=True):
        assert_right([answer["y"], answer["a/row"]], rows)
