"""From linalg on tensors to the LLVM dialect, with upstream's passes and no runtime library."""

from __future__ import annotations

from lowering.codegen.outline import outline
from lowering.mlir import copies
from lowering.mlir.bindings import Module, Operation, mlir, run_passes
from lowering.mlir.module import main_function
from lowering.mlir.output import as_bytecode
from lowering.mlir.walk import blocks, nested, operations

# The engine provides this function. It receives the text of an assertion that failed.
REPORT_FAILURE = "onnx_norm_report_failure"

# Lowered code calls these, and few systems have them. arith-expand gives the first a body.
_RUNTIME = (
    """func.func @__truncsfbf2(%x: f32) -> bf16 {
      %y = arith.truncf %x : f32 to bf16
      return %y : bf16
    }""",
    """func.func @rsqrtf(%x: f32) -> f32 {
      %one = arith.constant 1.0 : f32
      %root = math.sqrt %x : f32
      %y = arith.divf %one, %root : f32
      return %y : f32
    }""",
)

_BUFFERIZE = (
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops"
    " function-boundary-type-conversion=identity-layout-map}",
    "buffer-deallocation-pipeline",
    "convert-bufferization-to-memref",
)
PASSES = (
    "convert-linalg-to-loops",
    "convert-math-to-funcs{convert-ctlz}",  # convert-math-to-libm fails on what libm lacks.
    "expand-strided-metadata",
    "lower-affine",
    "convert-scf-to-cf",
    "arith-expand{include-bf16}",
    "convert-math-to-libm",
    "convert-math-to-llvm",
    "finalize-memref-to-llvm",
    "convert-func-to-llvm",
    "convert-arith-to-llvm",
    "convert-cf-to-llvm",
    "convert-index-to-llvm",
    "convert-ub-to-llvm",
    "reconcile-unrealized-casts",
)


def to_llvm(source: Module) -> tuple[Module, Module, list[str]]:
    """A lowered copy in a context of its own, the kernels that it calls, and their names.

    Its entry is `main`, whatever it was.
    """
    with mlir.Context(), mlir.Location.unknown():
        module = mlir.Module.parse(as_bytecode(source))
        main_function(module).attributes["sym_name"] = mlir.StringAttr.get("main")
        main_function(module).attributes["llvm.emit_c_interface"] = mlir.UnitAttr.get()
        run_passes(module, _BUFFERIZE)
        [body] = blocks(named(module, "main"))
        copies.as_linalg(nested(body))
        kernels, names = outline(module, nested(body))
        add_runtime(module)
        run_passes(kernels, PASSES)
        run_passes(module, PASSES)
        _return_on_failure(module)
    return module, kernels, names


def add_runtime(module: Module) -> None:
    for function in _RUNTIME:
        module.body.append(mlir.Operation.parse(function))


def named(module: Module, name: str) -> Operation:
    return mlir.SymbolTable(module.operation)[name].operation


def failure_blocks(function: Operation) -> list[list[Operation]]:
    """The ops of each block that a failed `cf.assert` leads to. They call puts, then abort."""
    return [ops for ops in map(operations, blocks(function)) if ops[-1].name == "llvm.unreachable"]


def _return_on_failure(module: Module) -> None:
    """Report and return, so that Python lives on."""
    main = named(module, "main")
    if not (failures := failure_blocks(main)):
        return
    named(module, "puts").attributes["sym_name"] = mlir.StringAttr.get(REPORT_FAILURE)
    ends = (operations(block)[-1] for block in blocks(main))
    returned = next(end for end in ends if end.name == "llvm.return").operands
    for *_, report, abort, end in failures:
        report.attributes["callee"] = mlir.FlatSymbolRefAttr.get(REPORT_FAILURE)
        with mlir.InsertionPoint(end):
            zeros = [mlir.Operation.create("llvm.mlir.zero", [v.type]).result for v in returned]
            mlir.Operation.create("llvm.return", operands=zeros)
        abort.erase()
        end.erase()
