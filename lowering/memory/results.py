"""A placed function's results, which it writes to buffers of the caller's."""

from __future__ import annotations

import math

from lowering.core import sizes
from lowering.memory import memrefs, varying
from lowering.memory.extents import Extents
from lowering.memory.memrefs import create, root_of
from lowering.mlir.bindings import Block, Operation, Value, mlir
from lowering.mlir.module import STATE_ROLE, role_of
from lowering.mlir.walk import operations


def pass_as_arguments(function: Operation) -> None:
    """Upstream's pass would copy a reshaped result, and that is often the largest buffer."""
    block: Block = function.regions[0].blocks[0]
    end, ports = operations(block)[-1], list(function.attributes["res_attrs"])
    outputs = {i: port for i, port in enumerate(ports) if role_of(port) != STATE_ROLE}
    results = [end.operands[index] for index in outputs]
    shapes, described = varying.describe_outputs(results, [*outputs.values()])
    kinds = [*map(mlir.MemRefType.get, shapes, (each.type.element_type for each in results))]
    added = memrefs.add_arguments(function, kinds, described, "output")
    arguments = dict(zip(outputs, added, strict=True))
    varying.give_sizes(function, results, end)
    for index in range(len(ports)):
        if index in outputs:
            _deliver(end.operands[index], arguments[index], end)
        else:  # In place, so that a caller cannot forget to pass it on.
            roles = [*map(role_of, function.attributes["arg_attrs"])]
            state = block.arguments[roles.index(STATE_ROLE)]
            with end.location:
                create("memref.copy", end, [end.operands[index], state])
    with end.location:
        create("func.return", end)
    end.erase()
    del function.attributes["res_attrs"]


def _deliver(result: Value, argument: Value, end: Operation) -> None:
    """Has the result computed in the argument if it is a whole buffer, and else copied there."""
    root = root_of(result)
    made = memrefs.definition(root)
    is_own = made and made.name == "memref.alloc" and not memrefs.space_of(root)
    if made and is_own and _fills(result, root, argument):
        with made.location:
            root.replace_all_uses_with(memrefs.reshaped(argument, root.type, made.operands, made))
        made.erase()
        return
    with (made or end).location:
        kind = mlir.MemRefType.get(result.type.shape, result.type.element_type)
        target = memrefs.reshaped(argument, kind, memrefs.dynamic_sizes(result, end), end)
        create("memref.copy", end, [result, target])


def _fills(result: Value, root: Value, argument: Value) -> bool:
    """Whether the result is all of its root, and that fits the argument at any size."""
    extents = Extents()
    is_whole = sizes.product(extents.shape(result)) == sizes.product(extents.shape(root))
    return is_whole and math.prod(extents.greatest(root)) <= math.prod(argument.type.shape)
