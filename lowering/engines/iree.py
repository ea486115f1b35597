"""Compiling a module with IREE, for `iree_code.py` to run."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lowering.codegen import processors
from lowering.codegen.aligned import aligned_bytes
from lowering.common.dtypes import DOUBLE, Array
from lowering.common.errors import RunError
from lowering.engines.image import Image
from lowering.engines.iree_code import NOT_INSTALLED, IreeCode, runtime_version
from lowering.engines.subnormals import REMEDY
from lowering.fallbacks.rounding import LEAST_NORMAL
from lowering.mlir.bindings import Module
from lowering.mlir.module import element_name, entry_name
from lowering.mlir.output import as_bytecode, functions_as_text
from lowering.mlir.signature import ports
from lowering.stablehlo.refinement import SizeChecks

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",  # It would compute doubles in float without a word.
)
# Packs weights ahead of time, for its matrix microkernels. --iree-opt-data-tiling is as fast, but
# does not compile attention with dynamic shapes.
_DATA_TILING = "--iree-global-opt-data-tiling"
# Its direct convolution needs AVX-512's 32 registers, and without them takes three times as long.
_AS_PRODUCTS = "--iree-global-opt-use-im2col-for-convs"
# IREE's own linker has no math library for doubles, nor a conversion from them to float16.
_WITH_SYSTEM_LIBRARIES = "--iree-llvmcpu-link-embedded=false"
# A branch or a loop passes on a tensor as an offset into a buffer. If IREE has aligned a dynamic
# offset, its range analysis may take that for a constant, and the run silently reads other data.
# Which tensors share a buffer is up to IREE, so any branch or loop is at risk.
# We turn alignment off. An odd offset is safe only if each tensor has a binding of its own.
UNALIGNED = (
    "--iree-stream-resource-min-offset-alignment=1",
    "--iree-scheduling-optimize-bindings=false",
)
_CONTROL_FLOW = re.compile(r"\b(scf|stablehlo)\.(if|for|while)\b")
_SMALL_SCALAR = re.compile(r"(\d\.\d+[eE]-\d+)>? : (?:tensor<(?:\d+x)*)?(bf16|f32|f64)")
_REASON_LENGTH = 400  # It goes on to list every feature of the processor.


def is_installed() -> bool:
    return bool(importlib.util.find_spec("iree")) and all(
        importlib.util.find_spec(f"iree.{part}") for part in ("compiler", "runtime")
    )


def speed_flags() -> list[str]:
    """For this machine. None changes the arithmetic."""
    features = Path("/proc/cpuinfo")
    has_avx512 = features.exists() and "avx512f" in features.read_text()
    return [_DATA_TILING] if has_avx512 else [_DATA_TILING, _AS_PRODUCTS]


def needs_unaligned(text: str) -> bool:
    """Whether IREE may miscompile the functions in `text` without the flags `UNALIGNED`."""
    return "?x" in text and bool(_CONTROL_FLOW.search(text))


class Iree(IreeCode):
    """Also checks the sizes that StableHLO asserts, which IREE drops."""

    def __init__(self, module: Module) -> None:
        self._check_sizes = SizeChecks(module)
        super().__init__(compiled(module))

    @property
    def image(self) -> Image:
        if self._check_sizes:
            raise RunError(
                "it takes MLIR to check the sizes of this module's inputs, so it cannot be stored. "
                'Pin them with `dims`, or leave out to="stablehlo".'
            )
        return super().image

    def _check(self, arrays: Sequence[Array]) -> None:
        self._check_sizes([array.shape for array in arrays])


def compiled(module: Module) -> Image:
    if not is_installed():
        raise RunError(NOT_INSTALLED)
    program = _program(module)
    code = aligned_bytes(len(program))
    code[:] = np.frombuffer(program, np.uint8)
    inputs, outputs = ports(module)
    return Image(
        engine="iree",
        machine=processors.host(),
        code=code,
        entry=entry_name(module),
        inputs=inputs,
        outputs=outputs,
        iree_version=runtime_version(),
    )


def _program(module: Module) -> bytes:
    compiler = importlib.import_module("iree.compiler")
    text = functions_as_text(module)
    _check_constants(text)
    has_doubles = element_name(DOUBLE) in text
    flags = [*FLAGS, _WITH_SYSTEM_LIBRARIES] if has_doubles else [*FLAGS]
    if needs_unaligned(text):
        flags += UNALIGNED
    source = as_bytecode(module)
    with contextlib.suppress(compiler.CompilerToolError):  # It compiles more without them.
        return bytes(compiler.compile_str(source, extra_args=[*flags, *speed_flags()]))
    try:
        return bytes(compiler.compile_str(source, extra_args=flags))
    except compiler.CompilerToolError as error:
        reason = next((line for line in str(error).splitlines() if "error:" in line), str(error))
        raise RunError(f"IREE cannot compile the module: {reason[:_REASON_LENGTH]}") from None


def _check_constants(text: str) -> None:
    """A subnormal among weights does no harm. One on its own is meant to differ from zero."""
    least = {element_name(dtype): tiny for dtype, tiny in LEAST_NORMAL.items()}
    for number, kind in _SMALL_SCALAR.findall(text):
        if 0 < float(number) < least[kind] * (1 - 1e-5):  # It is printed with few digits.
            raise RunError(f"the model has the subnormal constant {float(number):.3g}, {REMEDY}")
