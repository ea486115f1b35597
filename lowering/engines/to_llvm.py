"""From linalg on tensors to the LLVM dialect, with upstream's passes and no runtime library."""

from __future__ import annotations

from collections.abc import Iterator

from lowering.bindings import Module, Operation, mlir, run_passes
from lowering.engines.outline import outline
from lowering.module import main_function
from lowering.output import as_bytecode
from lowering.walk import blocks, nested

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
_TO_LLVM = (
    "convert-linalg-to-loops",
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
    """A lowered copy in a context of its own, the kernels that it calls, and their names."""
    with mlir.Context(), mlir.Location.unknown():
        module = mlir.Module.parse(as_bytecode(source))
        main_function(module).attributes["llvm.emit_c_interface"] = mlir.UnitAttr.get()
        run_passes(module, _BUFFERIZE)
        _expand_copies(module)
        kernels, names = outline(module, _main_ops(module))
        for function in _RUNTIME:
            module.body.append(mlir.Operation.parse(function))
        run_passes(kernels, _TO_LLVM)
        run_passes(module, _TO_LLVM)
        _return_on_failure(module)
    return module, kernels, names


def _main_ops(module: Module) -> Iterator[Operation]:
    return (op for block in blocks(main_function(module)) for op in nested(block))


def _expand_copies(module: Module) -> None:
    """A strided `memref.copy` would call `memrefCopy`, from a library that users do not have."""
    for copy in [op for op in _main_ops(module) if op.name == "memref.copy"]:
        loop = mlir.Operation.create(
            "linalg.copy",
            operands=list(copy.operands),
            attributes={"operandSegmentSizes": mlir.DenseI32ArrayAttr.get([1, 1])},
            regions=1,
            ip=mlir.InsertionPoint(copy),
        )
        block = loop.regions[0].blocks.append(*[copy.operands[0].type.element_type] * 2)
        mlir.Operation.create(
            "linalg.yield", operands=[block.arguments[0]], ip=mlir.InsertionPoint(block)
        )
        copy.erase()


def _return_on_failure(module: Module) -> None:
    """Upstream lowers `cf.assert` to puts and abort. Report and return, so that Python lives on."""
    puts = [op for op in module.body.operations if str(op.attributes["sym_name"]) == '"puts"']
    if not puts:
        return
    puts[0].attributes["sym_name"] = mlir.StringAttr.get(REPORT_FAILURE)
    main = main_function(module)
    bodies = [list(block.operations) for block in main.regions[0].blocks]
    returned = next(ops[-1] for ops in bodies if ops[-1].operation.name == "llvm.return").operands
    for *_, report, abort, end in (
        ops for ops in bodies if ops[-1].operation.name == "llvm.unreachable"
    ):
        report.attributes["callee"] = mlir.FlatSymbolRefAttr.get(REPORT_FAILURE)
        with mlir.InsertionPoint(end):
            zeros = [mlir.Operation.create("llvm.mlir.zero", [v.type]).result for v in returned]
            mlir.Operation.create("llvm.return", operands=zeros)
        abort.operation.erase()
        end.operation.erase()
