"""A placed module as one optimized function for this machine, which takes plain pointers."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shutil
import signal
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NoReturn

from lowering.codegen import to_llvm
from lowering.codegen.outline import outline
from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.engines.jit import on_a_deep_stack
from lowering.engines.placed import with_copies
from lowering.mlir import copies, walk
from lowering.mlir.bindings import Block, Module, Operation, load, mlir, run_passes
from lowering.mlir.module import main_function

_INTERNAL = "#llvm.linkage<internal>"
# LLVM adds calls of this function only after it has dropped those that nothing calls.
_KEEPING = """llvm.mlir.global weak constant @onnx_norm.bfloat16() : !llvm.ptr {
  %function = llvm.mlir.addressof @__truncsfbf2 : !llvm.ptr
  llvm.return %function : !llvm.ptr
}
llvm.func @__truncsfbf2(f32) -> bf16"""


class Program:
    """`failures` are what the function's results from 1 on mean."""

    def __init__(self, source: Module, name: str) -> None:
        module = with_copies(source, "start")
        try:
            with module.context, mlir.Location.unknown():
                self.failures = _to_llvm(module, name)
            compile_module = load("execution_engine").ExecutionEngine
            self._engine = compile_module(module, opt_level=3, enable_pic=True)
            on_a_deep_stack(lambda: self._engine.raw_lookup(name))
        except (mlir.MLIRError, RuntimeError) as error:
            raise RunError(f"LLVM cannot compile the module: {error}") from error
        self._name = name

    def write(self, file: BinaryIO) -> None:
        """LLVM ends the process on a write error, so it writes to a pipe.

        It holds the interpreter's lock meanwhile, so it does that in a fork. Windows has none.
        """
        if not hasattr(os, "fork"):
            with tempfile.TemporaryDirectory() as folder:
                self._engine.dump_to_object_file(str(path := Path(folder, "model.o")))
                file.write(path.read_bytes())
            return
        source, sink = os.pipe()
        with os.fdopen(source, "rb") as pipe:
            try:
                with warnings.catch_warnings(action="ignore"):  # Of locks, which it does not take.
                    child = os.fork()
                if not child:
                    self._dump(sink, source)
            finally:
                os.close(sink)
            try:
                is_empty = not pipe.peek(1)
                shutil.copyfileobj(pipe, file)
            except BaseException:
                os.kill(child, signal.SIGKILL)
                raise
            finally:
                status = 0
                with contextlib.suppress(ChildProcessError):  # The host program ignores SIGCHLD.
                    _, status = os.waitpid(child, 0)
        if status or is_empty:
            raise OSError("LLVM did not finish the object file")

    def _dump(self, sink: int, source: int) -> NoReturn:
        status = 1
        try:
            os.close(source)  # Or it would wait for ever if its parent were killed.
            self._engine.dump_to_object_file(f"/dev/fd/{sink}")
            status = 0
        finally:
            os._exit(status)

    def invoke(self, arguments: Sequence[Array]) -> None:
        """Run the very code that `write` gives."""
        pointers, code = [ctypes.c_void_p(x.ctypes.data) for x in arguments], ctypes.c_int()
        cells = [*map(ctypes.addressof, pointers), ctypes.addressof(code)]
        packed = (ctypes.c_void_p * len(cells))(*cells)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._engine.raw_lookup(self._name))(packed)
        if code.value:
            raise RunError(self.failures[code.value - 1])


def _to_llvm(module: Module, name: str) -> list[str]:
    main = main_function(module)
    main.attributes["sym_name"] = mlir.StringAttr.get("main")
    main.attributes["llvm.bareptr"] = mlir.UnitAttr.get()
    body = main.regions[0].blocks[0]
    _flatten_empty_arguments(body)
    _return_zero(main)
    copies.as_linalg(walk.nested(body), keep_plain=True)
    run_passes(module, ["linalg-generalize-named-ops"])  # So no kernel goes to another module.
    for op in walk.nested(body):
        if op.name == "linalg.generic":
            _reduce_further_out(op)
    outline(module, walk.nested(body))
    to_llvm.add_runtime(module)
    run_passes(module, to_llvm.PASSES)
    main = to_llvm.named(module, "main")
    failures = _return_codes(module, main)
    for op in walk.operations(module.body):
        if op.name == "llvm.func" and op != main and walk.blocks(op):
            op.attributes["linkage"] = mlir.Attribute.parse(_INTERNAL)
            op.attributes["no_inline"] = mlir.UnitAttr.get()  # LLVM is slow on one huge function.
    module.body.append(walk.operations(mlir.Module.parse(_KEEPING).body)[0].clone(ip=False))
    main.attributes["sym_name"] = mlir.StringAttr.get(name)
    return failures


def _flatten_empty_arguments(body: Block) -> None:
    """A bare pointer needs static strides, and MLIR gives an empty memref none."""
    for argument in body.arguments:
        if 0 in (kind := argument.type).shape:
            with mlir.InsertionPoint.at_block_begin(body):
                nothing = load("dialects.memref").AllocaOp(kind, [], [])
            argument.replace_all_uses_with(nothing.result)
            argument.set_type(mlir.MemRefType.get([0], kind.element_type))


def _return_zero(function: Operation) -> None:
    code, end = mlir.IntegerType.get_signless(32), walk.operations(walk.blocks(function)[0])[-1]
    with mlir.InsertionPoint(end):
        value = {"value": mlir.IntegerAttr.get(code, 0)}
        zero = mlir.Operation.create("arith.constant", [code], attributes=value)
        mlir.Operation.create("func.return", operands=list(zero.results))
    end.erase()
    signature = mlir.FunctionType.get([x.type for x in walk.blocks(function)[0].arguments], [code])
    function.attributes["function_type"] = mlir.TypeAttr.get(signature)


def _reduce_further_out(op: Operation) -> None:
    """Make a parallel loop the innermost, for LLVM to vectorize. Each sum keeps its order."""
    kinds = list(op.attributes["iterator_types"])
    parallel = [loop for loop, kind in enumerate(kinds) if "parallel" in str(kind)]
    is_product = len(op.operands) == 3 and 0 < len(parallel) < len(kinds)
    if not is_product or any(each.name == "linalg.index" for each in walk.with_bodies(op)):
        return
    order = [*(loop for loop in range(len(kinds)) if loop != parallel[-1]), parallel[-1]]
    loops = f"({', '.join(f'd{loop}' for loop in order)}) ->"
    maps = re.sub(r"\([d\d, ]*\) ->", loops, str(op.attributes["indexing_maps"]))
    op.attributes["indexing_maps"] = mlir.Attribute.parse(maps)
    op.attributes["iterator_types"] = mlir.ArrayAttr.get([kinds[loop] for loop in order])


def _return_codes(module: Module, main: Operation) -> list[str]:
    """Upstream lowers `cf.assert` to puts and abort. Return a number for each message instead."""
    symbols, codes = mlir.SymbolTable(module.operation), dict[str, int]()
    for ops in to_llvm.failure_blocks(main):
        address = next(op for op in ops if op.name == "llvm.mlir.addressof")
        characters = symbols[address.attributes["global_name"].value].attributes["value"]
        message = bytes(c & 0xFF for c in characters).rstrip(b"\0").decode(errors="replace")
        code = mlir.Attribute.parse(f"{codes.setdefault(message, len(codes) + 1)} : i32")
        with mlir.InsertionPoint(ops[0]):
            result = mlir.Operation.create("llvm.mlir.constant", [code.type], [], {"value": code})
            mlir.Operation.create("llvm.return", operands=list(result.results))
        for op in reversed(ops):
            op.erase()
    return list(codes)
