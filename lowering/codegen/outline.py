"""Keeping compile time down.

LLVM takes minutes over a large model as one function. So each distinct linalg op becomes a function
of its own. Nearly all the run time is in matrix products and convolutions: the JIT has those in a
second module, and optimizes only that.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import compress
from typing import NamedTuple

from lowering.mlir import walk
from lowering.mlir.bindings import Attribute, Module, Operation, Type, Value, mlir
from lowering.mlir.module import main_function

_HEAVY = ("linalg.matmul", "linalg.batch_matmul", "linalg.conv", "linalg.depthwise_conv")
_ADDRESS = "_address"
PREFIX = "kernel."  # No user's name has a dot.


class Outlined(NamedTuple):
    kernels: list[Operation]
    # The module of the heavy kernels, if any were set apart.
    heavy: Module | None


def outline(module: Module, *, heavy_apart: bool) -> Outlined:
    """Replace the linalg ops and tiled kernels, which are on buffers, with calls."""
    heavy, kernels = mlir.Module.create(), []
    groups = defaultdict[object, list[tuple[Operation, list[Value]]]](list)
    for op in walk.nested(walk.blocks(main_function(module))[0]):
        if op.name.startswith("linalg.") or op.name == walk.KERNEL:
            operands, key = _describe(op)
            groups[key].append((op, operands))
    for number, group in enumerate(groups.values()):
        name, (first, operands) = f"{PREFIX}{number}", group[0]
        # A constant that all of them share is part of the kernel, where LLVM can fold it.
        columns = zip(*(each for _, each in group), strict=True)
        is_passed = [len(set(column)) > 1 or not _is_constant(column[0]) for column in columns]
        signature = mlir.FunctionType.get([x.type for x in compress(operands, is_passed)], [])
        kernels.append(kernel := _function(module, name, signature))
        kernel.attributes["sym_visibility"] = _text("private")
        if heavy_apart and first.name.startswith(_HEAVY):
            _define(_function(heavy, name, signature), first, operands, is_passed)
            _define_address(heavy, name, signature)
        else:
            _define(kernel, first, operands, is_passed)
        callee = {"callee": mlir.FlatSymbolRefAttr.get(name)}
        for op, operands in group:
            arguments = [*compress(operands, is_passed)]
            mlir.Operation.create("func.call", [], arguments, callee, ip=mlir.InsertionPoint(op))
            op.erase()
    return Outlined(kernels, heavy if walk.operations(heavy.body) else None)


def address_getters(heavy: Module) -> dict[str, str]:
    """For each heavy kernel, the name of the function that returns its address."""
    names = (op.attributes["sym_name"].value for op in walk.operations(heavy.body))
    return {name.removesuffix(_ADDRESS): name for name in names if name.endswith(_ADDRESS)}


def _describe(op: Operation) -> tuple[list[Value], object]:
    """The values that the op takes from outside, and a key that ops doing the same share."""
    numbers: dict[Value, int] = {}
    outside, steps = list[Value](), list[object]()

    def visit(each: Operation) -> None:
        for operand in (operands := list(each.operands)):
            if operand not in numbers:
                numbers[operand] = len(numbers)
                outside.append(operand)
        attributes = [each.attributes[i].attr for i in range(len(each.attributes))]
        steps.append((each.name, *map(numbers.get, operands), *attributes))
        for block in walk.blocks(each):
            numbers.update((x, n) for n, x in enumerate(block.arguments, len(numbers)))
            for inner in walk.operations(block):
                visit(inner)
        for result in each.results:
            numbers[result] = len(numbers)
            steps.append(result.type)

    visit(op)
    # A constant index is a size, which shapes the loops. Other constants may differ by layer.
    kinds = (x if _is_constant(x) and str(x.type) == "index" else x.type for x in outside)
    return outside, (*steps, *kinds)


def _is_constant(value: Value) -> bool:
    return getattr(value.owner, "name", "") == "arith.constant"


def _define(kernel: Operation, op: Operation, operands: list[Value], is_passed: list[bool]) -> None:
    kernel.attributes["llvm.linkage"] = mlir.Attribute.parse("#llvm.linkage<internal>")
    passed = [*compress(operands, is_passed)]
    block = kernel.regions[0].blocks.append(*(x.type for x in passed))
    with mlir.InsertionPoint(block):
        inside = dict(zip(passed, block.arguments, strict=True))
        inside |= {x: x.owner.clone().result for x in operands if x not in inside}
        for each in walk.with_bodies(copy := op.clone().operation):
            for index, operand in enumerate(each.operands):
                each.operands[index] = inside.get(operand, operand)
        mlir.Operation.create("func.return")
    if copy.name == walk.KERNEL:
        for each in walk.operations(walk.blocks(copy)[0])[:-1]:
            each.move_before(copy)
        copy.erase()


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
