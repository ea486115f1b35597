"""Keeping the JIT's compile time down.

LLVM takes minutes over a large model as one function. So each distinct linalg op becomes a function
of its own. Nearly all the run time is in matrix products and convolutions: those go to a second
module, and only it is optimized.
"""

from __future__ import annotations

from collections.abc import Iterable

from lowering.mlir.bindings import Attribute, Module, Operation, Type, Value, mlir
from lowering.mlir.walk import with_bodies

_HEAVY = ("linalg.matmul", "linalg.batch_matmul", "linalg.conv", "linalg.depthwise_conv")


def outline(module: Module, ops: Iterable[Operation]) -> tuple[Module, list[str]]:
    """Replace the linalg ones of `ops`, which are on buffers, with calls.

    Returns the module of the heavy kernels, and their names. There, `NAME_address` returns the
    address of `NAME`.
    """
    kernels, heavy = mlir.Module.create(), []
    names: dict[object, str] = {}
    for op in [op for op in ops if op.name.startswith("linalg.")]:
        arguments, key = _describe(op)
        if key not in names:
            names[key] = name = f"kernel.{len(names)}"  # No user's name has a dot.
            signature = mlir.FunctionType.get([argument.type for argument in arguments], [])
            is_heavy = op.name.startswith(_HEAVY)
            _define(kernels if is_heavy else module, name, signature, op, arguments)
            if is_heavy:
                _function(module, name, signature).attributes["sym_visibility"] = _text("private")
                _define_address(kernels, name, signature)
                heavy.append(name)
        callee = {"callee": mlir.FlatSymbolRefAttr.get(names[key])}
        mlir.Operation.create("func.call", [], arguments, callee, ip=mlir.InsertionPoint(op))
        op.erase()
    return kernels, heavy


def _describe(op: Operation) -> tuple[list[Value], object]:
    """The values that the op takes from outside, and a key that ops doing the same share."""
    numbers = {argument: i for i, argument in enumerate(op.regions[0].blocks[0].arguments)}
    arguments, steps = [], []
    for each in with_bodies(op):
        for operand in each.operands:
            if operand not in numbers:
                numbers[operand] = len(numbers)
                arguments.append(operand)
        attributes = [each.attributes[i] for i in range(len(each.attributes))]
        operands, types = [numbers[v] for v in each.operands], [v.type for v in each.results]
        steps.append((each.name, *operands, *types, *((a.name, a.attr) for a in attributes)))
        for result in each.results:
            numbers[result] = len(numbers)
    return arguments, (*steps, *(argument.type for argument in arguments))


def _define(
    module: Module, name: str, signature: Type, op: Operation, arguments: list[Value]
) -> None:
    block = _function(module, name, signature).regions[0].blocks.append(*signature.inputs)
    passed = dict(zip(arguments, block.arguments, strict=True))
    with mlir.InsertionPoint(block):
        for each in with_bodies(op.clone().operation):
            for index, operand in enumerate(each.operands):
                each.operands[index] = passed.get(operand, operand)
        mlir.Operation.create("func.return")


def _define_address(module: Module, name: str, signature: Type) -> None:
    """The engine's own look-up gives a wrapper with another calling convention."""
    getter = _function(module, f"{name}_address", mlir.FunctionType.get([], [signature]))
    with mlir.InsertionPoint(getter.regions[0].blocks.append()):
        symbol = {"value": mlir.FlatSymbolRefAttr.get(name)}
        address = mlir.Operation.create("func.constant", [signature], attributes=symbol)
        mlir.Operation.create("func.return", operands=[address.results[0]])


def _function(module: Module, name: str, signature: Type) -> Operation:
    attributes = {"sym_name": _text(name), "function_type": mlir.TypeAttr.get(signature)}
    at_end = mlir.InsertionPoint(module.body)
    return mlir.Operation.create("func.func", attributes=attributes, regions=1, ip=at_end)


def _text(text: str) -> Attribute:
    return mlir.StringAttr.get(text)
