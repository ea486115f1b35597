"""From `--triple` and `--cpu` to a machine, and what becomes of code that cannot run here."""

import platform
import re
import tracemalloc

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.codegen import llvm, processors
from lowering.codegen.machine import ByteDot
from onnx_norm.errors import InputError
from tests.codegen.machines import HOST, pretend
from tests.codegen.support import model_of
from tests.support import floats

FOREIGN = "riscv64-linux-gnu"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 processor")


def product():
    return model_of("(float[3, 20] x) => (y) { y = MatMul(x, w) }", w=floats(20, 9))


# The features are those of the x86-64 psABI, and of the processors' manuals.
@pytest.mark.parametrize(
    ("triple", "cpu", "has", "lacks", "tile"),
    [
        ("x86_64-linux-gnu", None, "sse2", "sse3", (16, ByteDot.NONE)),
        ("x86_64-linux-gnu", "x86-64-v2", "ssse3 sse4.2 popcnt", "avx f16c", (16, ByteDot.PMADD)),
        ("x86_64-linux-musl", "x86-64-v3", "avx2 fma f16c bmi2", "avx512f", (32, ByteDot.PMADD)),
        ("x86_64-linux-gnu", "cascadelake", "avx512vnni", "avx512vbmi", (64, ByteDot.VNNI)),
        ("aarch64-linux-gnu", None, "neon", "dotprod fullfp16", (16, ByteDot.NONE)),
        ("aarch64-linux-gnu", "neoverse-n1", "neon dotprod", "sve i8mm", (16, ByteDot.SDOT)),
        ("riscv64-linux-gnu", None, "m a f d c", "v zbb", (4, ByteDot.NONE)),
        ("thumbv7em-none-eabihf", None, "dsp vfp4d16sp", "fp64", (4, ByteDot.NONE)),
        ("thumbv7em-none-eabi", "cortex-m4", "dsp", "vfp2sp fp16", (4, ByteDot.NONE)),
        ("wasm32", None, "simd128", "relaxed-simd", (16, ByteDot.NONE)),
    ],
)
def test_a_processor_has_the_features_that_its_name_implies(triple, cpu, has, lacks, tile):
    machine = processors.machine_for(triple, cpu)
    assert set(has.split()) <= set(machine.needs)
    assert not set(lacks.split()) & set(machine.needs)
    assert (machine.simd.register_bytes, machine.simd.dot) == tile


def test_the_default_is_this_machine():
    assert processors.machine_for(None, None) == HOST and processors.lacking(HOST) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--triple z80-none-elf", "must start with one of"),
        ("--triple aarch64_be-linux-gnu", "little-endian"),
        ("--triple armv7eb-linux-gnueabi", "little-endian"),
        ("--triple aarch64-linx-gnu", "part, 'linx'"),
        ("--triple thumbv7em-none-eabihff", "part, 'eabihff'"),
        ("--triple armv9z-none-eabi", "unknown version of Arm"),
        ("--triple x86_64-linux-gnux32", "narrow pointers"),
        ('--triple a"b', "is not a triple"),
        ("--cpu help", "not the name of a processor"),
        ("--triple x86_64-linux-gnu --cpu cortex-a53", "not a processor of x86_64"),
        ("--triple aarch64-linux-gnu --cpu haswell", "not a processor of aarch64"),
        ("--triple x86_64-linux-gnu --cpu pentium", "no code for 'pentium'"),
        ("--triple thumbv7m-none-eabihf --cpu cortex-m3", "passes floats in registers"),
        ("--triple wasm32 --emit native", "Use --emit object"),
        ("--cpu x86-64 --emit linalg", "object"),
    ],
)
def test_a_bad_name_writes_nothing(flags, message, command, tmp_path):
    onnx.save(product(), tmp_path / "m.onnx")
    status, _, errors = command(tmp_path / "m.onnx", "--emit", "object", *flags.split())
    assert status == 2 and message in " ".join(errors.split())
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_the_header_names_the_machine_and_verify_says_what_ran(command, tmp_path):
    onnx.save(product(), tmp_path / "m.onnx")
    flags = "--emit", "object", "--triple", FOREIGN, "--verify"
    status, _, errors = command(tmp_path / "m.onnx", *flags)
    assert status == 0 and "Verified" in errors
    assert "the model compiled for this machine" in " ".join(errors.split())
    assert dict(re.findall(r'#define (\w+) "(.*)"', (tmp_path / "m.h").read_text())) == {
        "M_TRIPLE": "riscv64-unknown-linux-gnu",
        "M_CPU": "generic-rv64",
        "M_CPU_FEATURES": "m a f d c zmmul zca",
    }
    code = (tmp_path / "m.o").read_bytes()
    assert (code[18], code[48] & 6) == (243, 4)  # ELF's numbers for RISC-V, and for lp64d.


@pytest.mark.parametrize("to", ["native", "object"])
def test_prepare_refuses_code_for_another_architecture(to):
    with pytest.raises(InputError, match="this machine is not riscv64"):
        onnx_norm.backend.prepare(product(), to=to, triple=FOREIGN)


@on_x86
def test_prepare_takes_an_older_processor_and_refuses_a_newer_one(monkeypatch):
    pretend(monkeypatch, processors.machine_for(None, "x86-64-v2"))
    x = floats(3, 20)
    [y] = onnx_norm.backend.prepare(product(), cpu="x86-64").run(x)
    np.testing.assert_allclose(y, x @ floats(20, 9), 1e-4, 1e-4)
    with pytest.raises(InputError, match=r"this machine lacks .*avx2"):
        onnx_norm.backend.prepare(product(), cpu="x86-64-v3")


def test_a_model_beyond_32_bit_addresses_is_refused(tmp_path):
    model = model_of(f"(float[{2**28}] x) => (y) {{ y = Neg(x) }}")
    with pytest.raises(InputError, match="too large for the 32-bit addresses"):
        onnx_norm.lower(model, "object", triple="wasm32").save(tmp_path / "m.o")
    assert not any(tmp_path.iterdir())


def test_only_x86_reaches_far_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(llvm, "_NEAR_BYTES", 500)
    with pytest.raises(InputError, match="holds at most 500"):
        onnx_norm.lower(product(), "object", triple=FOREIGN).save(tmp_path / "m.o")


def test_saving_makes_no_copy_of_the_weights(tmp_path):
    w = floats(2**22)
    model = model_of("(int64[2] i) => (y) { y = Gather(w, i) }", w=w)
    lowered = onnx_norm.lower(model, "object", triple=FOREIGN)
    tracemalloc.start()
    lowered.save(tmp_path / "m.o")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < w.nbytes / 4 and (tmp_path / "m.o").read_bytes().endswith(w.tobytes())
