"""From linalg on buffers to the LLVM dialect, with upstream's passes and no runtime library."""

from __future__ import annotations

from lowering.codegen import allocator
from lowering.mlir.bindings import Module, mlir, run_passes
from lowering.mlir.output import functions_as_text

# Lowered code calls these where it has that type or op, and few systems have them.
# arith-expand gives the first a body.
_RUNTIME = {
    "bf16": """func.func @__truncsfbf2(%x: f32) -> bf16 {
      %y = arith.truncf %x : f32 to bf16
      return %y : bf16
    }""",
    "math.rsqrt": """func.func @rsqrtf(%x: f32) -> f32 {
      %one = arith.constant 1.0 : f32
      %root = math.sqrt %x : f32
      %y = arith.divf %one, %root : f32
      return %y : f32
    }""",
}

_PASSES = (
    "convert-linalg-to-loops",
    "convert-math-to-funcs{convert-ctlz}",  # convert-math-to-libm fails on what libm lacks.
    "expand-strided-metadata",
    "lower-affine",
    "convert-scf-to-cf",
    "arith-expand{include-bf16}",
    "convert-math-to-libm",
    "convert-math-to-llvm",
    "convert-vector-to-llvm",
    "finalize-memref-to-llvm{use-generic-functions}",
    "convert-func-to-llvm",
    "convert-arith-to-llvm",
    "convert-cf-to-llvm",
    "convert-index-to-llvm",
    "convert-ub-to-llvm",
    "reconcile-unrealized-casts",
)


def convert(module: Module) -> None:
    """Needs a current context."""
    text = functions_as_text(module)
    for cause, function in _RUNTIME.items():
        if cause in text:
            module.body.append(mlir.Operation.parse(function))
    run_passes(module, _PASSES)
    allocator.define(module)
