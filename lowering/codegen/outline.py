"""Keeping compile time down.

LLVM takes minutes over a large model as one function. So each distinct linalg op becomes a function
of its own. Nearly all the run time is in matrix products and convolutions: the JIT has those in a
second module, and optimizes only that.
"""

from __future__ import annotations

from lowering.mlir import walk
from lowering.mlir.bindings import Attribute, Module, Operation, Type, Value, mlir
from lowering.mlir.module import main_function

_HEAVY = ("linalg.matmul", "linalg.batch_matmul", "linalg.conv", "linalg.depthwise_conv")
_ADDRESS = "_address"


def outline(module: Module, *, heavy_apart: bool) -> Module | None:
    """Replace the linalg ops, which are on buffers, with calls.

    Returns the module of the heavy kernels, if any were set apart.
    """
    heavy, names = mlir.Module.create(), dict[object, str]()
    ops = walk.nested(walk.blocks(main_function(module))[0])
    for op in [op for op in ops if op.name.startswith("linalg.")]:
        arguments, key = _describe(op)
        if key not in names:
            names[key] = name = f"kernel.{len(names)}"  # No user's name has a dot.
            signature = mlir.FunctionType.get([argument.type for argument in arguments], [])
            kernel = _function(module, name, signature)
            kernel.attributes["sym_visibility"] = _text("private")
            if heavy_apart and op.name.startswith(_HEAVY):
                _define(_function(heavy, name, signature), op, arguments)
                _define_address(heavy, name, signature)
            else:
                _define(kernel, op, arguments)
        callee = {"callee": mlir.FlatSymbolRefAttr.get(names[key])}
        mlir.Operation.create("func.call", [], arguments, callee, ip=mlir.InsertionPoint(op))
        op.erase()
    return heavy if walk.operations(heavy.body) else None


def address_getters(heavy: Module) -> dict[str, str]:
    """For each heavy kernel, the name of the function that returns its address."""
    names = (op.attributes["sym_name"].value for op in walk.operations(heavy.body))
    return {name.removesuffix(_ADDRESS): name for name in names if name.endswith(_ADDRESS)}


def _describe(op: Operation) -> tuple[list[Value], object]:
    """The values that the op takes from outside, and a key that ops doing the same share."""
    numbers = {argument: i for i, argument in enumerate(op.regions[0].blocks[0].arguments)}
    arguments, steps = [], []
    for each in walk.with_bodies(op):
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


def _define(kernel: Operation, op: Operation, arguments: list[Value]) -> None:
    kernel.attributes["llvm.linkage"] = mlir.Attribute.parse("#llvm.linkage<internal>")
    block = kernel.regions[0].blocks.append(*(argument.type for argument in arguments))
    passed = dict(zip(arguments, block.arguments, strict=True))
    with mlir.InsertionPoint(block):
        for each in walk.with_bodies(op.clone().operation):
            for index, operand in enumerate(each.operands):
                each.operands[index] = passed.get(operand, operand)
        mlir.Operation.create("func.return")


def _define_address(module: Module, name: str, signature: Type) -> None:
    """The engine's own look-up gives a wrapper with another calling convention."""
    getter = _function(module, f"{name}{_ADDRESS}", mlir.FunctionType.get([], [signature]))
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
