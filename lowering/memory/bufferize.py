"""From tensors to buffers."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.errors import Failure, NotLowered
from lowering.memory import memrefs
from lowering.memory.memrefs import allocate, create, root_of
from lowering.mlir import walk
from lowering.mlir.bindings import (
    IS_BEFORE_21,
    Block,
    Module,
    Operation,
    Type,
    Value,
    mlir,
    run_passes,
)
from lowering.mlir.module import ROLE_ATTRIBUTE, STATE_ROLE, main_function, role_of
from lowering.mlir.walk import operations

_WRITABLE = "bufferization.writable"
_ONE_SHOT = (
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops"
    " buffer-alignment=0 allow-unknown-ops function-boundary-type-conversion=identity-layout-map}"
)
# The analysis takes cubic time in the loops that update one buffer in turn, as scatters do.
_MOST_UPDATES = 48


def for_the_heap(module: Module) -> None:
    """Each buffer is freed after its last use, and the results are left to the caller."""
    # The pipeline frees buffers only at the end of their block. MLIR 19 cannot move that up.
    sooner = [] if IS_BEFORE_21 else ["func.func(optimize-allocation-liveness)"]
    _one_shot(module)
    # The functions that kernels call allocate nothing, and have ops that the pipeline refuses.
    others = [op for op in operations(module.body) if op.name == "func.func"][1:]
    for function in others:
        function.detach_from_parent()
    run_passes(module, ["buffer-deallocation-pipeline", *sooner, "convert-bufferization-to-memref"])
    for function in others:
        module.body.append(function)


def _one_shot(module: Module) -> None:
    """The inputs are only read."""
    function = main_function(module)
    ports = function.attributes["arg_attrs"]
    untouched = [with_entry(port, _WRITABLE, mlir.BoolAttr.get(False)) for port in ports]
    function.attributes["arg_attrs"] = mlir.ArrayAttr.get(untouched)
    _cut_long_chains(function)
    run_passes(module, [_ONE_SHOT])
    function.attributes["arg_attrs"] = ports


def for_arenas(module: Module) -> None:
    """Afterwards, no buffer passes through a branch or a loop, so each can have one fixed place."""
    _one_shot(module)
    ops = list(walk.nested(walk.blocks(main_function(module))[0]))
    _require_static(ops)
    for op in reversed(ops):
        if op.name in ("scf.for", "scf.if", "scf.while"):
            with op.location:
                _pass_by_copy(op)
    run_passes(module, ["canonicalize"])


def _cut_long_chains(function: Operation) -> None:
    """Go on in a copy of a tensor that too many loops have handed on."""
    updates: dict[Value, int] = {}
    segments = mlir.DenseI32ArrayAttr.get([0, 1, 0])
    for loop in [op for op in walk.nested(walk.blocks(function)[0]) if op.name == "scf.for"]:
        for index, result in enumerate(loop.results, len(loop.operands) - len(loop.results)):
            count = updates.get(start := loop.operands[index], 0)
            if count == _MOST_UPDATES and isinstance(start.type, mlir.RankedTensorType):
                with loop.location:
                    loop.operands[index] = create(
                        "bufferization.alloc_tensor",
                        loop,
                        [start],
                        start.type,
                        operandSegmentSizes=segments,
                    )
            updates[result] = count % _MOST_UPDATES + 1


def with_entry(dictionary: object, name: str, value: object) -> object:
    entries = {each.name: each.attr for each in mlir.DictAttr(dictionary)}
    return mlir.DictAttr.get({**entries, name: value})


def _require_static(ops: Sequence[Operation]) -> None:
    reason = "a buffer's size depends on data, and placement needs static shapes"
    owners = (op for op in ops if op.name == "memref.alloc" or op.name.startswith("scf."))
    places = {
        memrefs.place_of(op): None
        for op in owners
        if any(memrefs.is_buffer(v) and not v.type.has_static_shape for v in op.results)
    }
    if places:
        raise NotLowered([Failure(None, place, reason) for place in places])


def _pass_by_copy(op: Operation) -> None:
    """The next iteration would overwrite what one makes, so that is copied to an outer buffer."""
    blocks = walk.blocks(op)
    ends = [operations(block)[-1] for block in blocks]
    yields = [end for end in ends if end.name == "scf.yield"]
    count, copies = len(op.results), []
    for index, result in enumerate(op.results):
        if not memrefs.is_buffer(result):
            continue
        # What a loop carries comes last among its operands, and among each block's arguments.
        arguments = [b.arguments[index - count] for b in blocks if op.name != "scf.if"]
        start = len(op.operands) - count + index
        if arguments and yields[0].operands[index] in arguments:
            home = op.operands[start]
        else:
            home = allocate(result.type, 0, op)
            home = (
                home if home.type == result.type else create("memref.cast", op, [home], result.type)
            )
            if arguments:
                create("memref.copy", op, [op.operands[start], home])
                op.operands[start] = home
            copies += [(end, index, home) for end in yields]
        for value in (result, *arguments):
            value.replace_all_uses_with(home)
    homes = {root_of(home) for *_, home in copies}
    for end, index, _ in copies:
        if root_of(source := end.operands[index]) in homes:  # As when two values change places.
            end.operands[index] = allocate(source.type, 0, end)
            create("memref.copy", end, [source, end.operands[index]])
    for end, index, home in copies:
        create("memref.copy", end, [end.operands[index], home])
        end.operands[index] = home


def add_arguments(
    function: Operation, kinds: Sequence[Type], ports: Sequence[object], role: str
) -> list[Value]:
    ports = [with_entry(port, ROLE_ATTRIBUTE, mlir.StringAttr.get(role)) for port in ports]
    attributes, block = function.attributes, function.regions[0].blocks[0]
    attributes["arg_attrs"] = mlir.ArrayAttr.get([*attributes["arg_attrs"], *ports])
    arguments = [block.add_argument(kind, function.location) for kind in kinds]
    signature = mlir.FunctionType.get([each.type for each in block.arguments], [])
    attributes["function_type"] = mlir.TypeAttr.get(signature)
    return arguments


def pass_results_as_arguments(function: Operation) -> None:
    """Upstream's pass would copy a reshaped result, and that is often the largest buffer."""
    block: Block = function.regions[0].blocks[0]
    end, ports = operations(block)[-1], list(function.attributes["res_attrs"])
    outputs = {i: port for i, port in enumerate(ports) if role_of(port) != STATE_ROLE}
    types = (end.operands[index].type for index in outputs)
    kinds = [mlir.MemRefType.get(each.shape, each.element_type) for each in types]
    added = add_arguments(function, kinds, [*outputs.values()], "output")
    arguments = dict(zip(outputs, added, strict=True))
    for index in range(len(ports)):
        result = end.operands[index]
        if index not in outputs:  # In place, so that a caller cannot forget to pass it on.
            roles = [*map(role_of, function.attributes["arg_attrs"])]
            with end.location:
                create("memref.copy", end, [result, block.arguments[roles.index(STATE_ROLE)]])
            continue
        argument, root = arguments[index], root_of(result)
        made = memrefs.definition(root)
        is_whole = memrefs.size_in_bytes(root.type) == memrefs.size_in_bytes(argument.type)
        if made and made.name == "memref.alloc" and is_whole and not memrefs.space_of(root):
            with made.location:
                root.replace_all_uses_with(_reshaped(argument, root.type, made))
            made.erase()
        else:
            with (made or end).location:
                create("memref.copy", end, [result, argument])
    with end.location:
        create("func.return", end)
    end.erase()
    del function.attributes["res_attrs"]


def _reshaped(buffer: Value, kind: Type, before: Operation) -> Value:
    if buffer.type == kind:
        return buffer
    return create(
        "memref.reinterpret_cast",
        before,
        [buffer],
        kind,
        operandSegmentSizes=mlir.DenseI32ArrayAttr.get([1, 0, 0, 0]),
        static_offsets=mlir.DenseI64ArrayAttr.get([0]),
        static_sizes=mlir.DenseI64ArrayAttr.get(kind.shape),
        static_strides=mlir.DenseI64ArrayAttr.get(kind.get_strides_and_offset()[0]),
    )
