"""From tensors to buffers."""

from __future__ import annotations

from lowering.common.errors import Failure, NotLowered
from lowering.memory import memrefs, temporaries
from lowering.memory.memrefs import allocate, create, root_of, with_entry
from lowering.mlir import walk
from lowering.mlir.bindings import (
    IS_BEFORE_21,
    Module,
    Operation,
    Value,
    mlir,
    run_passes,
)
from lowering.mlir.module import main_function
from lowering.mlir.walk import operations

_WRITABLE = "bufferization.writable"
# An arena or the allocator aligns a buffer, in less code than upstream. MLIR 19 has no such option.
_UNALIGNED = "" if IS_BEFORE_21 else " buffer-alignment=0"
_ONE_SHOT = (
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops"
    f"{_UNALIGNED} allow-unknown-ops function-boundary-type-conversion=identity-layout-map}}"
)
# The analysis takes cubic time in the loops that update one buffer in turn, as scatters do.
_MOST_UPDATES = 48
_SLICES = ("tensor.extract_slice", "tensor.insert_slice")


def for_the_heap(module: Module) -> None:
    """Each buffer is freed after its last use, and the results are left to the caller."""
    # The pipeline frees buffers only at the end of their block. MLIR 19 cannot move that up.
    sooner = [] if IS_BEFORE_21 else ["func.func(optimize-allocation-liveness)"]
    _one_shot(module)
    # The functions that kernels call allocate nothing, and have ops that the pipeline refuses.
    others = [op for op in operations(module.body) if op.name == "func.func"][1:]
    for function in others:
        function.detach_from_parent()
    with module.context:
        temporaries.mark(walk.blocks(main_function(module))[0])
        run_passes(
            module, ["buffer-deallocation-pipeline", *sooner, "convert-bufferization-to-memref"]
        )
        temporaries.free(walk.blocks(main_function(module))[0])
    for function in others:
        module.body.append(function)


def _one_shot(module: Module) -> None:
    """The inputs are only read."""
    function = main_function(module)
    ports = function.attributes["arg_attrs"]
    untouched = [with_entry(port, _WRITABLE, mlir.BoolAttr.get(False)) for port in ports]
    function.attributes["arg_attrs"] = mlir.ArrayAttr.get(untouched)
    _cut_long_chains(function)
    _hide_sums(function)
    run_passes(module, [_ONE_SHOT])
    main_function(module).attributes["arg_attrs"] = ports  # MLIR 19 has invalidated `function`.


def for_arenas(module: Module) -> None:
    """Afterwards, no buffer passes through a branch or a loop, so each can have one fixed place."""
    _one_shot(module)
    ops = list(walk.nested(walk.blocks(main_function(module))[0]))
    for op in reversed(ops):
        if op.name in walk.CONTROL:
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


def _hide_sums(function: Operation) -> None:
    """The analysis compares slices by solving for all that their offsets and sizes are made of.

    That takes minutes for a sum of a hundred sizes. It stops at a cast, which later folds away.
    """
    casts: dict[Value, Value] = {}
    for op in walk.nested(walk.blocks(function)[0]):
        for number, value in enumerate(op.operands if op.name in _SLICES else ()):
            made = memrefs.definition(value)
            if made and made.name.startswith("arith.") and len(made.operands) > 1:
                if value not in casts:
                    casts[value] = create(
                        "builtin.unrealized_conversion_cast", op, [value], value.type
                    )
                    casts[value].owner.move_after(made)
                op.operands[number] = casts[value]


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
        elif not arguments and len({end.operands[index] for end in yields}) == 1:
            home = yields[0].operands[index]
        else:
            home = _new_home(op, result, op.operands[start] if arguments else None)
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
            end.operands[index] = allocate(source, 0, end)
            create("memref.copy", end, [source, end.operands[index]])
    for end, index, home in copies:
        create("memref.copy", end, [end.operands[index], home])
        end.operands[index] = home


def _new_home(op: Operation, result: Value, first: Value | None) -> Value:
    """A loop keeps the sizes of what it carries. A branch gets a buffer for sizes that vary."""
    if first is not None:
        return allocate(first, 0, op)
    if not result.type.has_static_shape:
        reason = "its branches give a buffer whose size varies, and do not share one"
        raise NotLowered([Failure(None, memrefs.place_of(op), reason)])
    return allocate(result, 0, op)
