"""Keeping the JIT's compile time down.

LLVM takes many seconds to optimize a model as one function, though nearly all the run time is in
matrix products and convolutions. So those move to a module of their own, and only it is optimized.
"""

from __future__ import annotations

from collections.abc import Iterable

from lowering.bindings import Attribute, Module, Operation, Type, mlir

_HEAVY = ("linalg.matmul", "linalg.batch_matmul", "linalg.conv", "linalg.depthwise_conv")


def outline_contractions(module: Module, ops: Iterable[Operation]) -> tuple[Module, list[str]]:
    """Replace the heavy ones of `ops`, which are on buffers, with calls to external kernels.

    Returns their module and their names. There, `NAME_address` returns the address of `NAME`.
    """
    kernels = mlir.Module.create()
    names: dict[object, str] = {}
    for op in [op for op in ops if op.name.startswith(_HEAVY)]:
        signature = mlir.FunctionType.get([operand.type for operand in op.operands], [])
        steps = [str(op.attributes[n]) for n in ("strides", "dilations") if n in op.attributes]
        key = (op.name, str(signature), *steps)
        if key not in names:
            names[key] = f"kernel_{len(names)}"
            _function(module, names[key], signature).attributes["sym_visibility"] = _text("private")
            _define(kernels, names[key], signature, op)
        callee = {"callee": mlir.FlatSymbolRefAttr.get(names[key])}
        mlir.Operation.create("func.call", [], [*op.operands], callee, ip=mlir.InsertionPoint(op))
        op.erase()
    return kernels, list(names.values())


def _define(module: Module, name: str, signature: Type, op: Operation) -> None:
    block = _function(module, name, signature).regions[0].blocks.append(*signature.inputs)
    with mlir.InsertionPoint(block):
        copy = op.clone()
        for index, argument in enumerate(block.arguments):
            copy.operands[index] = argument
        mlir.Operation.create("func.return")
    # The engine's own look-up gives a wrapper with another calling convention.
    getter = _function(module, f"{name}_address", mlir.FunctionType.get([], [signature]))
    with mlir.InsertionPoint(getter.regions[0].blocks.append()):
        symbol = {"value": mlir.FlatSymbolRefAttr.get(name)}
        address = mlir.Operation.create("func.constant", [signature], attributes=symbol)
        mlir.Operation.create("func.return", operands=[address.result])


def _function(module: Module, name: str, signature: Type) -> Operation:
    attributes = {"sym_name": _text(name), "function_type": mlir.TypeAttr.get(signature)}
    at_end = mlir.InsertionPoint(module.body)
    return mlir.Operation.create("func.func", attributes=attributes, regions=1, ip=at_end)


def _text(text: str) -> Attribute:
    return mlir.StringAttr.get(text)
