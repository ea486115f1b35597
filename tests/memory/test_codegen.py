"""What reaches an object file, and what runs when it is verified."""

import weakref

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.codegen import heap, linker, llvm
from lowering.codegen.executable import compile
from lowering.codegen.options import CodegenOptions
from lowering.codegen.pipeline import STAGES
from onnx_norm.runtimes.programs import ProgramError
from tests.memory.test_object import call, run_from_c
from tests.support import ROOT, bfloat16, compiled, floats, parse
from tests.tools import needs


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def test_constants_of_every_size_keep_their_bits(tmp_path, monkeypatch):
    """Small ones go by way of text, larger ones as bytes, and the largest are MLIR's resources."""
    random, weights = np.random.default_rng(0), {}
    for dtype in map(np.dtype, (np.float16, bfloat16, np.float32, np.float64, np.int8)):
        for count in (5, 300, 40_000):
            bits = random.integers(0, 256, (count, dtype.itemsize), np.uint8)
            weights[f"w{len(weights)}"] = bits.view(dtype).ravel()
    weights["mask"], weights["same"] = random.random(300) < 0.5, np.full(300, -0.0, np.float32)
    types = {n: onnx.helper.np_dtype_to_tensor_dtype(w.dtype) for n, w in weights.items()}
    ports = [f"{onnx.TensorProto.DataType.Name(t).lower()}[4] {n}_y" for n, t in types.items()]
    nodes = [f"{name}_y = Gather({name}, i)" for name in weights]
    model = with_weights(f"(int64[4] i) => ({', '.join(ports)}) {{ {' '.join(nodes)} }}", **weights)
    texts, compile_text = [], llvm._compile
    monkeypatch.setattr(
        llvm, "_compile", lambda t, *rest: texts.append(t) or compile_text(t, *rest)
    )
    onnx_norm.lower(model, "object").save(tmp_path / "m.o")
    i = np.int64([0, 2, -2, -1])
    expected = [w[i] for w in weights.values()]
    code, actual = run_from_c(tmp_path, [i], expected)
    assert code == 0 and [y.tobytes() for y in actual] == [y.tobytes() for y in expected]
    written = (tmp_path / "m.o").read_bytes()
    assert all(w.tobytes() in written for n, w in weights.items() if len(w) > 5 and n != "same")
    assert len(texts[0]) < sum(w.nbytes for w in weights.values()) / 4
    call(needs("gcc"), "-static", "main.c", "m.o", "-lm", "-o", "static", folder=tmp_path)
    assert call("./static", folder=tmp_path) == "0"
    assert call(needs("nm"), "-gj", "--defined-only", "m.o", folder=tmp_path) == "m\n"


def test_scalars_keep_their_values():
    model = with_weights(
        "(float[3] x) => (float[3] a, float[3] b, float[3] c) { a = Mul(x, p) b = Mul(x, q) c = Max(x, r) }",
        p=np.float32(0.1),
        q=np.float32(-1e-40),
        r=np.float32(-np.inf),
    )
    x = floats(3)
    expected = [x * np.float32(0.1), x * np.float32(-1e-40), x]
    assert np.array_equal(compiled(model, to="object")({"x": x}), expected)


def test_verify_loads_the_file_that_was_written(tmp_path, monkeypatch):
    model = parse("(float[3] x) => (float[3] y) { y = Exp(x) }")
    (lowered := onnx_norm.lower(model, "object")).save(tmp_path / "m.o")
    load = linker.load_object

    def recording(code, *rest):
        (tmp_path / "loaded.o").write_bytes(code)
        return load(code, *rest)

    monkeypatch.setattr(linker, "load_object", recording)
    monkeypatch.delattr(llvm, "object_code")
    assert onnx_norm.verify(model, lowered)
    assert (tmp_path / "loaded.o").read_bytes() == (tmp_path / "m.o").read_bytes()


def test_weights_beyond_the_default_code_models_reach(tmp_path, monkeypatch):
    monkeypatch.setattr(llvm, "_NEAR_BYTES", 1000)
    w, x = floats(300), np.arange(300, dtype=np.float32)
    model = with_weights("(float[300] x) => (float[300] y) { y = Add(x, w) }", w=w)
    onnx_norm.lower(model, "object").save(tmp_path / "m.o")
    code, [y] = run_from_c(tmp_path, [x], [x + w])
    assert code == 0 and np.array_equal(y, x + w)
    assert b".lrodata" in (tmp_path / "m.o").read_bytes()


def test_a_call_that_fails_frees_its_buffers(monkeypatch):
    model = parse(
        "(float[N] x, int64[2] i) => (float[2] y, float[N] e) { e = Exp(x) y = Gather(e, i) }"
    )
    run, x, freed, free = compiled(model), floats(5), [], heap.free
    monkeypatch.setattr(heap, "free", lambda address: freed.append(free(address)))
    with pytest.raises(ProgramError, match="out of range"):
        run({"x": x, "i": np.int64([0, 5])})
    assert freed
    freed.clear()
    np.testing.assert_allclose(run({"x": x, "i": np.int64([0, 4])})[0], np.exp(x)[[0, 4]], 1e-6)
    assert len(freed) == 2  # The code frees all but the results itself.


@pytest.mark.parametrize("to", ["linalg", "object"])
def test_an_executable_leaves_its_module_alone_and_is_freed(to):
    lowered = onnx_norm.lower(parse("(float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }"), to)
    before, x = str(lowered), np.float32([[1, 2], [3, 4]])
    executable = compile(lowered.module, CodegenOptions(optimize=to == "object"))
    assert np.array_equal(executable({"x": x})[0], x @ x) and str(lowered) == before
    reference = weakref.ref(executable)
    del executable
    assert reference() is None


@pytest.mark.parametrize("stage", STAGES)
def test_every_stage_has_a_lit_case(stage):
    assert f"--stop-after {stage} " in (ROOT / f"lit_tests/codegen/{stage}.onnxtxt").read_text()
