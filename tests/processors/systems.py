"""Other processors, each with a way to link an object for it and to run that in an emulator."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import onnx_norm
from tests.memory.test_object import STRICT, call, driver
from tests.support import ROOT
from tests.tools import needs, needs_module

_NEWLIB = "arm-none-eabi-gcc --specs=rdimon.specs -Wl,-z,noexecstack"
_BOARD = f"-Wl,--section-start=.vectors=0 {ROOT}/examples/c/cortex_m.c"
_MPS2 = "qemu-system-arm -machine mps2-an386 -display none -semihosting -kernel"
_WASI = [
    Path("/usr/lib/wasm32-wasi/libc.a"),
    *Path("/usr/lib").glob("llvm-*/lib/clang/*/lib/wasi/libclang_rt.builtins-wasm32.a"),
]


class System(NamedTuple):
    triple: str
    cpu: str | None
    compiler: str
    emulator: str

    def save(self, model, folder, **options):
        lowered = onnx_norm.lower(model, "object", triple=self.triple, cpu=self.cpu, **options)
        lowered.save(folder / "m.o")
        return lowered

    def link(self, folder, *arguments):
        compiler, *flags = self.compiler.split()
        call(needs(compiler), *flags, *STRICT, *arguments, folder=folder)

    def printed_by(self, source, folder):
        (folder / "main.c").write_text(source)
        self.link(folder, "-static", "main.c", "m.o", "-lm", "-o", "main")
        emulator, *flags = self.emulator.split()
        return call(needs(emulator), *flags, "main", folder=folder)

    def run(self, folder, feeds, like):
        """The outputs of the saved object, in the types and shapes of `like`."""
        for index, array in enumerate(feeds):
            array.tofile(folder / str(index))
        assert self.printed_by(driver((folder / "m.h").read_text(), "m"), folder) == "0"
        files = (folder / str(index) for index in range(len(feeds), len(feeds) + len(like)))
        return [np.fromfile(f, y.dtype).reshape(y.shape) for f, y in zip(files, like, strict=True)]


class WebAssembly(System):
    def run(self, folder, feeds, like):
        wasmtime = needs_module("wasmtime")
        exports = ["--no-entry", "--export=m", "--export=__heap_base"]
        call(needs(self.compiler), *exports, "m.o", *_WASI, "-o", "m.wasm", folder=folder)
        store = wasmtime.Store()
        module = wasmtime.Module.from_file(store.engine, folder / "m.wasm")
        exported = wasmtime.Instance(store, module, []).exports(store)
        arena = int(re.search(r"M_ARENA_BYTES (\d+)", (folder / "m.h").read_text())[1])
        memory, starts = exported["memory"], [-(-exported["__heap_base"].value(store) // 64) * 64]
        for array in (*feeds, *like):
            starts.append(starts[-1] + -(-array.nbytes // 64) * 64)
        memory.grow(store, (starts[-1] - starts[0] + arena) // 2**16 + 1)
        memory.write(store, b"\xa5" * (starts[-1] - starts[0] + arena), starts[0])
        for array, start in zip(feeds, starts, strict=False):
            memory.write(store, array.tobytes(), start)
        assert exported["m"](store, *starts) == 0
        return [
            np.frombuffer(memory.read(store, start, start + y.nbytes), y.dtype).reshape(y.shape)
            for y, start in zip(like, starts[len(feeds) :], strict=False)
        ]


def _arm64(cpu, emulated):
    return System(
        "aarch64-linux-gnu", cpu, "aarch64-linux-gnu-gcc", f"qemu-aarch64 -cpu {emulated}"
    )


def _x86(cpu, emulated):
    return System("x86_64-linux-gnu", cpu, "x86_64-linux-gnu-gcc", f"qemu-x86_64 -cpu {emulated}")


# Each emulator has the least processor that should run the code.
SYSTEMS = {
    "x86-64": _x86(None, "Opteron_G1"),
    "x86-64-v2": _x86("x86-64-v2", "Nehalem"),
    "aarch64": _arm64(None, "cortex-a53"),
    "aarch64-sdot": _arm64("cortex-a76", "cortex-a76"),
    "riscv64": System("riscv64-linux-gnu", None, "riscv64-linux-gnu-gcc", "qemu-riscv64 -cpu sifive-u54"),
    "armv7": System(
        "armv7-none-eabihf", None, f"{_NEWLIB} -march=armv7-a+fp -mfloat-abi=hard", "qemu-arm -cpu cortex-a8"
    ),
    "cortex-m4": System(
        "thumbv7em-none-eabihf", None, f"{_NEWLIB} -mcpu=cortex-m4 -mfloat-abi=hard {_BOARD}", _MPS2
    ),
    "cortex-m0": System("thumbv6m-none-eabi", None, f"{_NEWLIB} -mcpu=cortex-m0 {_BOARD}", _MPS2),
    "wasm32": WebAssembly("wasm32-wasi", None, "wasm-ld-22", ""),
}  # fmt: skip
