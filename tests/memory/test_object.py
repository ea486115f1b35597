"""Object files, linked into C programs and run."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.engines.jit import Jit
from tests.memory.support import memory_file
from tests.memory.test_models import STATIC
from tests.support import (
    ROOT,
    assert_same,
    bfloat16,
    compiled,
    floats,
    parse,
    quick_share,
    recorded,
    run_ort,
    values,
)
from tests.test_models import path_of
from tests.tools import needs

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def call(*command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env={**os.environ, "PATH": path}
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def driver(header, name):
    """A program that knows only the header. It reads and writes a file for each tensor."""
    [declared] = re.findall(rf"int {name}\((.*?)\);", header, re.S)
    before, after, arguments = [], [], []
    for const, kind, parameter in re.findall(r"(const )?(\w+) \*(\w+)", declared):
        macro, file = f"{name}_{parameter}".upper(), len(arguments)
        arguments.append(buffer := f"p{file}")
        if kind == "void":
            before.append(f"alignas({macro}_ALIGNMENT) static char {buffer}[{macro}_BYTES];")
            before.append(f"memset({buffer}, 0xA5, sizeof {buffer});")
            continue
        [count] = re.findall(rf"#define ({macro}_(?:ELEMENTS|MAX_ELEMENTS|COUNT)) ", header)
        before.append(f"static {kind} {buffer}[{count}];")
        verb, mode = ("fread", "rb") if const else ("fwrite", "wb")
        line = f'FILE *f{file} = fopen("{file}", "{mode}");'
        line += f" if (!{verb}({buffer}, 1, sizeof {buffer}, f{file}) || fclose(f{file})) return 9;"
        (before if const else after).append(line)
    body = [*before, f'printf("%d", {name}({", ".join(arguments)}));', *after]
    includes = "".join(f"#include <{each}.h>\n" for each in ("stdalign", "stdio", "string"))
    return f'{includes}#include "m.h"\nint main(void) {{\n{chr(10).join(body)}\n}}\n'


def run_from_c(folder, feeds, like, name="m", compiler="gcc"):
    """The function's code, and its outputs in the types and shapes of `like`."""
    (folder / "main.c").write_text(driver((folder / "m.h").read_text(), name))
    call(needs(compiler), *STRICT, "main.c", "m.o", "-lm", "-o", "main", folder=folder)
    for index, array in enumerate(feeds):
        array.tofile(folder / str(index))
    code = int(call("./main", folder=folder))
    files = (folder / str(len(feeds) + index) for index in range(len(like)))
    return code, [
        np.fromfile(f, y.dtype, y.size).reshape(y.shape) for f, y in zip(files, like, strict=True)
    ]


@pytest.mark.parametrize("name", [*quick_share(STATIC, 7), "llava"])
def test_models_are_right_from_a_c_program(name, command, tmp_path):
    graph = onnx.load(path_of(name)).graph
    dims = ["--dim", "batch=2", "--dim", "sequence=8"] if name == "llama" else []
    assert command(path_of(name), "--emit", "object", "-o", tmp_path / "m.o", *dims)[0] == 0
    feeds, answers = recorded(path_of(name).with_name("case_0.npz"))
    expected = [answers[port.name] for port in graph.output]
    code, actual = run_from_c(tmp_path, [feeds[port.name] for port in graph.input], expected)
    assert code == 0
    assert_same(actual, expected, 2e-2 if "f16" in name else 1e-4)
    undefined = call(needs("nm"), "-u", "m.o", folder=tmp_path)
    assert not re.search("alloc|free|memrefCopy|puts|abort", undefined)


def test_a_failed_check_returns_the_code_that_the_header_explains(tmp_path):
    model = parse("""(int32[3] x, int64 i, int32 d) => (int32 y) {
        [pick] a = Gather(x, i) [share] y = Div(a, d) }""")
    onnx_norm.lower(model, "object").save(tmp_path / "m.o")
    meanings = dict(re.findall(r'\* +(\d+) +"(\w+):', (tmp_path / "m.h").read_text()))

    def run(i, d):
        feeds = [np.int32([5, -9, 7]), np.int64(i), np.int32(d)]
        return run_from_c(tmp_path, feeds, [np.int32(0)])

    assert run(-2, 2) == (0, [-4])
    assert [meanings[str(run(*case)[0])] for case in ((3, 2), (0, 0))] == ["pick", "share"]


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_any_name_in_a_model_is_safe(compiler, tmp_path):
    names = ["class", "a.b", "A_b", "arena", "*/ #error ??/\n/*", "0", "\u00e9", "int64_t", "unix"]
    ports = [onnx.helper.make_tensor_value_info(name, 1, [2]) for name in names]
    nodes = [onnx.helper.make_node("Concat", names[1:], names[:1], axis=0)]
    ports[0].type.tensor_type.shape.dim[0].dim_value = 16
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", ports[1:], ports[:1]))
    onnx_norm.lower(model, "object", entry="Net").save(tmp_path / "m.o")
    assert "#define NET_ARENA_BYTES" in (tmp_path / "m.h").read_text()
    x = floats(8, 2)
    assert_same(run_from_c(tmp_path, list(x), [x.ravel()], "Net", compiler)[1], [x.ravel()])


def test_two_spaces_and_the_types_that_c_lacks(tmp_path):
    model = parse("""(bfloat16[4, 5] a, float16[5, 3] b, bool[4, 5] c) => (bfloat16[4, 5] w, float[4, 3] y, bool[4, 5] z) {
        n = Neg(a) w = Where(c, a, n) z = Not(c) f = Cast<to = 1>(w) g = Cast<to = 1>(b) y = MatMul(f, g) }""")
    memory = memory_file(tmp_path, "dma", operators=["MatMul"])
    onnx_norm.lower(model, "object", memory=memory).save(tmp_path / "m.o")
    assert "void *arena,\n    void *fast_arena);" in (tmp_path / "m.h").read_text()
    a, b, c = values(bfloat16, 4, 5), values(np.float16, 5, 3), values(np.bool_, 4, 5)
    expected = [w := np.where(c, a, -a), w.astype(np.float32) @ b.astype(np.float32), ~c]
    code, actual = run_from_c(tmp_path, [a, b, c], expected)
    assert code == 0 and actual[2].tobytes() == expected[2].tobytes()
    assert_same(actual, expected)


def test_two_models_link_into_one_program(tmp_path):
    """Named after their files, of which one has the name of a function that the other calls."""
    for file, op in (("expf.o", "Neg"), ("2nd-model.o", "Exp")):
        model = parse(f"(float[1] x) => (float[1] y) {{ y = {op}(x) }}")
        onnx_norm.lower(model, "object").save(tmp_path / file)
    (tmp_path / "main.cc").write_text("""#include <cmath>
        #include <cstdio>
        #include "expf.h"
        #include "2nd-model.h"
        int main() {
            float x = 2, y, z; char arena[EXPF_MODEL_ARENA_BYTES + MODEL_2ND_MODEL_ARENA_BYTES];
            int failed = expf_model(&x, &y, arena) || model_2nd_model(&y, &z, arena);
            std::printf("%d %.4f", failed, z); }""")
    call(needs("g++"), *STRICT, "main.cc", "expf.o", "2nd-model.o", "-o", "main", folder=tmp_path)
    assert call("./main", folder=tmp_path) == "0 0.1353"


def test_verify_runs_the_compiled_code_and_the_default_name_is_the_models(command, tmp_path):
    model = parse(
        "(float[3, 9] x, float[9, 17] w, int64[2] i) => (float[2, 17] y) { p = MatMul(x, w) y = Gather(p, i) }"
    )
    onnx.save(model, tmp_path / "net.onnx")
    status, _, errors = command(tmp_path / "net.onnx", "--emit", "object", "--verify")
    assert status == 0 and "Verified" in errors
    assert "int net(" in (tmp_path / "net.h").read_text() and (tmp_path / "net.o").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "m.o", "--entry", "main"], "already has a use"),
        (["-o", "m.o", "--entry", "tanh"], "already has a use"),
        (["-o", "m.o", "--entry", "a-b"], "ASCII letters"),
        (["-o", "-"], "not text"),
        (["-o", "m.h"], "name an object file"),
        (["-o", "own.o"], "not a header that onnx_norm wrote"),
        (["-o", "m.o", "--report", "m.h"], "names another output"),
    ],
)
def test_misuse_writes_nothing(flags, message, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), "a.onnx")
    (tmp_path / "own.h").write_text("int own;")
    status, _, errors = command("a.onnx", "--emit", "object", *flags)
    assert status == 2 and message in " ".join(errors.split())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "own.h"]
    assert (tmp_path / "own.h").read_text() == "int own;"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "programs"),
    [
        ("host.sh", ["gcc"]),
        ("cortex_m.sh", ["arm-none-eabi-gcc", "qemu-system-arm"]),
    ],
)
def test_the_examples_print_onnx_runtimes_answer(script, programs, tmp_path):
    for program in programs:
        needs(program)
    tokens = np.int64([[1, 17, 42, 5, 99, 23, 8, 64]])
    model = onnx.load(ROOT / "examples" / "llama.onnx")
    last = run_ort(model, input_ids=tokens, attention_mask=np.ones_like(tokens))[0][0, -1]
    printed = call("sh", ROOT / "examples" / "c" / script, folder=tmp_path)
    assert printed == f"next token {last.argmax()}, logit {last.max():.3f}\n"


def test_a_c_caller_passes_the_random_state(tmp_path):
    model = parse("(float[8] x) => (float[8] y) { y = RandomUniformLike(x) }")
    onnx_norm.lower(model, "object").save(tmp_path / "m.o")
    (tmp_path / "main.c").write_text("""#include <stdalign.h>
        #include <stdio.h>
        #include "m.h"
        alignas(M_ARENA_ALIGNMENT) static char arena[M_ARENA_BYTES];
        int main(void) {
            float x[8] = {0}, y[8];
            uint32_t state[M_RANDOM_STATE_ELEMENTS] = {12, 34};
            for (int call = 0; call < 3; call++) {
                if (m(x, state, y, arena)) return 1;
                for (int i = 0; i < 8; i++) printf("%.9g ", y[i]);
            }
            return state[2] != 3;
        }""")
    call(needs("gcc"), *STRICT, "main.c", "m.o", "-lm", "-o", "main", folder=tmp_path)
    drawn = np.float32(call("./main", folder=tmp_path).split())
    assert len(set(drawn)) == 24
    in_linalg = Jit(onnx_norm.lower(model).module)
    for count, y in enumerate(drawn.reshape(3, 8)):
        feeds = {"x": floats(8), "random_state": np.uint32([12, 34, count, 0])}
        assert np.array_equal(in_linalg(feeds)[0], y)


def test_an_input_and_an_output_may_be_empty():
    model = parse("""(float[2, 0, 3] past, float[2, 1, 3] key) => (float[2, 1, 3] y, float[2, 0, 3] z) {
        y = Concat<axis = 1>(past, key) z = Neg(past) }""")
    feeds = {"past": floats(2, 0, 3), "key": floats(2, 1, 3)}
    assert_same(compiled(model, to="object")(feeds), [feeds["key"], feeds["past"]])


def test_casts_between_all_types_need_only_the_c_library(tmp_path):
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    types = ["bool", *integers, "float16", "bfloat16", "float", "double"]
    pairs = list(itertools.permutations(types, 2))
    inputs = ", ".join(f"{a}[9] x_{a}" for a in types)
    outputs = ", ".join(f"{b}[9] {a}_{b}" for a, b in pairs)
    codes = {name: onnx.TensorProto.DataType.Value(name.upper()) for name in types}
    casts = " ".join(f"{a}_{b} = Cast<to = {codes[b]}>(x_{a})" for a, b in pairs)
    model = parse(f"({inputs}) => ({outputs}) {{ {casts} }}")
    onnx_norm.lower(model, "object").save(tmp_path / "m.o")
    assert set(call(needs("nm"), "-uj", "m.o", folder=tmp_path).split()) <= {"memcpy", "memset"}
    x = {a: np.arange(9).astype(onnx.helper.tensor_dtype_to_np_dtype(codes[a])) for a in types}
    expected = [x[a].astype(x[b].dtype) for a, b in pairs]
    code, actual = run_from_c(tmp_path, list(x.values()), expected)
    assert code == 0 and [y.tobytes() for y in actual] == [y.tobytes() for y in expected]
