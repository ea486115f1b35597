"""Outputs that the caller may put in the buffer of an input, as a decoder does with its cache.

That is safe if the input is read for the last time before the output is first touched. Where the
model does not work in that order, it reads a copy in the arena.
"""

from __future__ import annotations

from collections.abc import Mapping

from lowering.memory import memrefs
from lowering.memory.memrefs import accessed, create, root_of, with_entry
from lowering.mlir import walk
from lowering.mlir.bindings import Operation, Value, mlir
from lowering.mlir.module import IN_PLACE_ATTRIBUTE, NAME_ATTRIBUTE, role_of

_DIFFERS = 1  # arith.cmpi's predicate.


def allow(function: Operation, inputs: Mapping[str, str]) -> None:
    """`inputs` has the name of an input for each such output. Needs a current context."""
    [block], ports = walk.blocks(function), list(function.attributes["arg_attrs"])
    numbers = {(role_of(port), port[NAME_ATTRIBUTE].value): n for n, port in enumerate(ports)}
    ops = walk.operations(block)
    steps: dict[Value, list[int]] = {}
    for step, op in enumerate(ops):
        for root in {*map(root_of, accessed(op))}:
            steps.setdefault(root, []).append(step)
    for output, name in inputs.items():
        number = numbers["output", output]
        ports[number] = with_entry(ports[number], IN_PLACE_ATTRIBUTE, mlir.StringAttr.get(name))
        source, target = block.arguments[numbers["", name]], block.arguments[number]
        reads, writes = steps.get(source), steps.get(target)
        if not reads or not writes or reads[-1] < writes[0]:
            continue
        first = ops[writes[0]]
        if reads[-1] == writes[0] and _copies(first, source, target):
            _skip_if_shared(first)
        else:
            _read_a_copy(_real(source), ops[min(reads[0], writes[0])])
    function.attributes["arg_attrs"] = mlir.ArrayAttr.get(ports)


def _copies(op: Operation, source: Value, target: Value) -> bool:
    """Whether it would copy each element onto itself, were the two one buffer."""
    if op.name != "memref.copy" or [*map(root_of, op.operands)] != [source, target]:
        return False
    return all(
        end.type == mlir.MemRefType.get(end.type.shape, end.type.element_type)
        for end in op.operands
    )


def _skip_if_shared(copy: Operation) -> None:
    """A scatter into a cache then touches only what it updates."""
    index, flag = mlir.IndexType.get(), mlir.IntegerType.get_signless(1)
    with copy.location:
        name = "memref.extract_aligned_pointer_as_index"
        addresses = [create(name, copy, [each], index) for each in copy.operands]
        predicate = mlir.IntegerAttr.get(mlir.IntegerType.get_signless(64), _DIFFERS)
        differs = create("arith.cmpi", copy, addresses, flag, predicate=predicate)
        branch = mlir.Operation.create(
            "scf.if", [], [differs], regions=2, ip=mlir.InsertionPoint(copy)
        )
        end = mlir.Operation.create(
            "scf.yield", ip=mlir.InsertionPoint(branch.regions[0].blocks.append())
        )
    copy.move_before(end)


def _real(argument: Value) -> Value:
    """An input whose sizes vary is used only through one view, which has its real shape."""
    [user, *others] = (use.owner.operation for use in argument.uses)
    return argument if others or user.name != "memref.reinterpret_cast" else user.result


def _read_a_copy(source: Value, first: Operation) -> None:
    uses = [(use.owner.operation, use.operand_number) for use in source.uses]
    view, ops = memrefs.definition(source), walk.operations(first.block)
    after = ops.index(view) + 1 if view else 0
    with first.location:
        copy = memrefs.allocate(source, 0, ops[after])
        create("memref.copy", ops[max(after, ops.index(first))], [source, copy])
    for op, number in uses:
        op.operands[number] = copy
