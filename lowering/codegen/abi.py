"""How compiled code is called: the entry takes only pointers, and returns a code.

In a placed module, each points to the elements of an input, an output or an arena. Otherwise each
points to the descriptor of an input, or to room for that of a result, whose buffer is in `heap`.
The code is 0, or the number of the check that failed. Stored models were compiled to the convention
with descriptors, so that must not change: see `runtime.py`.
"""

from __future__ import annotations

import functools

from lowering.common.ports import Signature
from lowering.memory import memrefs
from lowering.mlir import walk
from lowering.mlir.bindings import Block, Module, Operation, Type, Value, load, mlir

ENTRY = "main"


def pass_pointers(function: Operation, signature: Signature) -> None:
    """Give a function on buffers this convention. It returns 0 until `return_codes` has run."""
    code = mlir.IntegerType.get_signless(32)
    [body] = walk.blocks(function)
    if signature.arenas:
        _flatten_empty_arguments(body)
    else:
        _pass_descriptors(function)
    end = walk.operations(body)[-1]
    zero = memrefs.create("arith.constant", end, [], code, value=mlir.IntegerAttr.get(code, 0))
    memrefs.create("func.return", end, [zero])
    end.erase()
    kind = mlir.FunctionType.get([argument.type for argument in body.arguments], [code])
    function.attributes["function_type"] = mlir.TypeAttr.get(kind)
    function.attributes["llvm.bareptr"] = mlir.UnitAttr.get()


def _flatten_empty_arguments(body: Block) -> None:
    """A bare pointer needs static strides, and MLIR gives an empty memref none."""
    first, no_operands = walk.operations(body)[0], mlir.DenseI32ArrayAttr.get([0, 0])
    for argument in body.arguments:
        if 0 in (kind := argument.type).shape:
            argument.replace_all_uses_with(
                memrefs.create("memref.alloca", first, [], kind, operandSegmentSizes=no_operands)
            )
            argument.set_type(mlir.MemRefType.get([0], kind.element_type))


def _pass_descriptors(function: Operation) -> None:
    [body] = walk.blocks(function)
    ops = walk.operations(body)

    def pointer_to(kind: Type) -> Value:
        return body.add_argument(mlir.MemRefType.get([], kind), function.location)

    for _ in range(len(body.arguments)):
        kind = body.arguments[0].type
        loaded = memrefs.create("memref.load", ops[0], [pointer_to(kind)], kind)
        body.arguments[0].replace_all_uses_with(loaded)
        body.erase_argument(0)
    for result in ops[-1].operands:
        memrefs.create("memref.store", ops[-1], [result, pointer_to(result.type)])
    for name in ("arg_attrs", "res_attrs"):
        if name in function.attributes:
            del function.attributes[name]


def return_codes(module: Module) -> list[str]:
    """Make each `cf.assert` of the entry a branch that returns a number for its message.

    Gives the messages of the numbers from 1 on. Upstream would call puts and abort, and take memory
    for the whole rest of the function at each check.
    """
    function, codes = mlir.SymbolTable(module.operation)[ENTRY].operation, dict[str, int]()
    _as_branches(function)  # Nothing can return from inside a loop.
    for block in walk.blocks(function):
        current = block
        for op in walk.operations(block):
            if op.name == "cf.assert":
                message = op.attributes["msg"].value_bytes.decode(errors="replace")
                current = _leave_unless(op, current, codes.setdefault(message, len(codes) + 1))
            elif current is not block:
                current.append(op)
    return list(codes)


def _as_branches(function: Operation) -> None:
    """Being able to roll back costs memory for the whole rest of the function at each branch."""
    parse = functools.partial(load("passmanager").PassManager.parse, context=function.context)
    try:
        manager = parse("func.func(convert-scf-to-cf{allow-pattern-rollback=false})")
    except ValueError:  # Before MLIR 22.
        manager = parse("func.func(convert-scf-to-cf)")
    manager.enable_verifier(False)
    manager.run(function)


def _leave_unless(check: Operation, block: Block, code: int) -> Block:
    """End `block` with the check. Returns a new block, for what follows it."""
    failed = block.create_after()
    passed = failed.create_after()
    number = mlir.Attribute.parse(f"{code} : i32")
    with check.location, mlir.InsertionPoint(failed):
        result = mlir.Operation.create("arith.constant", [number.type], [], {"value": number})
        mlir.Operation.create("func.return", [], [result.results[0]])
        segments = {"operandSegmentSizes": mlir.DenseI32ArrayAttr.get([1, 0, 0])}
        branch = mlir.Operation.create(
            "cf.cond_br", [], [check.operands[0]], segments, [passed, failed], ip=False
        )
    block.append(branch)
    check.erase()
    return passed
