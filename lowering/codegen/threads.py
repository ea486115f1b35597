"""Sharing a kernel out among threads. `runtime.py` has the threads themselves.

Upstream tiles each linalg op into an `scf.forall`, which a product's kernel has already. The kernel
then becomes a function that runs a range of its tasks, and returns how many there are. Each element
is computed by one task, in the same way, so results do not depend on the number of threads.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from lowering.codegen import tiling
from lowering.codegen.runtime import COUNT, RUN
from lowering.memory import memrefs
from lowering.mlir import walk
from lowering.mlir.bindings import Module, Operation, Value, mlir

COUNT_DECLARATION = f"func.func private @{COUNT}() -> index"
_TASKS = ".tasks"
# The scalar ops of a task: a few microseconds, which is what it takes to hand one over.
_TASK_OPS = 1 << 17
# What a reduction or a last axis of unknown length is taken for.
_USUAL_LENGTH = 256


def split(module: Module, kernels: Sequence[Operation]) -> None:
    """Leaves a declaration in the place of each kernel that has tasks. Needs a current context."""
    for kernel in kernels:
        [body] = walk.blocks(kernel)
        linalg = next((op for op in walk.operations(body) if op.name.startswith("linalg.")), None)
        worth = None if linalg is None else _tile(kernel, linalg)
        if loop := next((op for op in walk.operations(body) if op.name == "scf.forall"), None):
            name, signature = (
                kernel.attributes["sym_name"].value,
                kernel.attributes["function_type"],
            )
            _as_tasks(kernel, loop, worth)
            kernel.attributes["sym_name"] = mlir.StringAttr.get(name + _TASKS)
            del kernel.attributes["sym_visibility"]  # Nothing calls it yet.
            declaration = f"func.func private @{name}{signature.value}"
            module.body.append(mlir.Operation.parse(declaration))


def _tile(kernel: Operation, op: Operation) -> Value | None:
    """Returns how many tasks its work is worth, unless it is left whole."""
    output = op.operands[len(op.operands) - 1]
    shape, loops = output.type.shape, _parallel_loops(op)
    elements = grain = max(_TASK_OPS // _ops_for_an_element(op), 1)
    sizes = [0] * (max(loops, default=0) + 1)
    axes = [(loop, extent) for loop, extent in zip(loops, shape, strict=True) if extent != 1]
    for place, (loop, extent) in reversed([*enumerate(axes)]):
        extent = _USUAL_LENGTH if extent < 0 < place == len(axes) - 1 else extent
        if not 0 <= extent <= elements:
            sizes[loop] = max(elements, 16 if place == len(axes) - 1 else 1)
        elements = elements // extent if extent > 0 else 0
    if 0 in shape or not any(sizes):
        return None
    index = functools.partial(memrefs.index, before=op)
    dims = (
        memrefs.create("memref.dim", op, [output, index(axis)], index(0).type)
        for axis in range(len(shape))
    )
    worth = _on_indices(
        "ceildivui",
        op,
        functools.reduce(functools.partial(_on_indices, "muli", op), dims),
        index(grain),
    )
    tiling.tile(kernel, "forall", sizes)
    return worth


def _parallel_loops(op: Operation) -> list[int]:
    """Returns the loop of each axis of the result. A named op has those first."""
    if op.name != "linalg.generic":
        return list(range(op.operands[len(op.operands) - 1].type.rank))
    return [n for n, kind in enumerate(op.attributes["iterator_types"]) if "parallel" in str(kind)]


def _ops_for_an_element(op: Operation) -> int:
    """A rough count. A reduction has as many terms as its largest operand has more elements."""
    *inputs, output = (
        math.prod(extent if extent >= 0 else _USUAL_LENGTH for extent in x.type.shape)
        for x in op.operands
        if memrefs.is_buffer(x)
    )
    steps = sum(20 if each.name.startswith("math.") else 1 for each in walk.with_bodies(op))
    return int(steps * max(max(inputs, default=1) // max(output, 1), 1))


def _as_tasks(kernel: Operation, loop: Operation, worth: Value | None) -> None:
    """A task is one iteration or, if their work is `worth` fewer tasks, a run of them."""
    [body], [inner], kind = walk.blocks(kernel), walk.blocks(loop), mlir.IndexType.get()
    begin, end = (body.add_argument(kind, kernel.location) for _ in range(2))
    signature = mlir.FunctionType.get([each.type for each in body.arguments], [kind])
    kernel.attributes["function_type"] = mlir.TypeAttr.get(signature)
    dynamic, one = iter(loop.operands), memrefs.index(1, loop)
    extents = [
        memrefs.index(n, loop) if n >= 0 else next(dynamic)
        for n in loop.attributes["staticUpperBound"]
    ]
    tasks = count = functools.reduce(functools.partial(_on_indices, "muli", loop), extents)
    if worth is not None:
        tasks = _on_indices("minui", loop, count, worth)
        divisor = _on_indices("maxui", loop, tasks, one)
        begin, end = (
            _on_indices("divui", loop, _on_indices("muli", loop, n, count), divisor)
            for n in (begin, end)
        )
    ranged = mlir.Operation.create(
        "scf.for", [], [begin, end, one], regions=1, ip=mlir.InsertionPoint(loop)
    )
    block = ranged.regions[0].blocks.append(kind)
    last, rest = (
        mlir.Operation.create("scf.yield", ip=mlir.InsertionPoint(block)).operation,
        block.arguments[0],
    )
    for counter, extent in reversed([*zip(inner.arguments, extents, strict=True)][1:]):
        counter.replace_all_uses_with(_on_indices("remui", last, rest, extent))
        rest = _on_indices("divui", last, rest, extent)
    inner.arguments[0].replace_all_uses_with(rest)
    for op in walk.operations(inner)[:-1]:
        op.move_before(last)
    loop.erase()
    returning = walk.operations(body)[-1]
    memrefs.create("func.return", returning, [tasks])
    returning.erase()


def _on_indices(name: str, before: Operation, a: Value, b: Value) -> Value:
    return memrefs.create(f"arith.{name}", before, [a, b], a.type)


def define_callers(module: Module) -> None:
    """Gives each declaration that `split` left its body, in the LLVM dialect.

    That stores the arguments, and hands the runtime a function that takes them from there.
    """
    symbols, texts = mlir.SymbolTable(module.operation), [f"llvm.func @{RUN}(!llvm.ptr, !llvm.ptr)"]
    for function in [*filter(_has_tasks, walk.operations(module.body))]:
        name = function.attributes["sym_name"].value.removesuffix(_TASKS)
        symbols[name].operation.erase()
        texts.append(_caller(name, list(walk.blocks(function)[0].arguments)[:-2]))
    parsed = mlir.Module.parse("\n".join(texts))
    for function in [*itertools.filterfalse(_has_tasks, walk.operations(parsed.body))]:
        module.body.append(function)


def _has_tasks(op: Operation) -> bool:
    return op.name == "llvm.func" and bool(op.attributes["sym_name"].value.endswith(_TASKS))


def _caller(name: str, arguments: Sequence[Value]) -> str:
    kinds, pointer = [str(each.type) for each in arguments], "!llvm.ptr"
    # Most of a buffer's descriptor is not used, and LLVM then drops it from each call.
    used = [n for n, each in enumerate(arguments) if any(True for _ in each.uses)]
    closure = f"!llvm.struct<({', '.join(kinds[n] for n in used)})>"
    fields = [
        f"%field{n} = llvm.getelementptr %closure[0, {place}] : ({pointer}) -> {pointer}, {closure}"
        for place, n in enumerate(used)
    ]
    stores = (f"llvm.store %{n}, %field{n} : {kinds[n]}, {pointer}" for n in used)
    loads = (
        f"%{n} = llvm.load %field{n} : {pointer} -> {kind}"
        if n in used
        else f"%{n} = llvm.mlir.zero : {kind}"
        for n, kind in enumerate(kinds)
    )
    names, signature = (
        [f"%{n}" for n in range(len(kinds))],
        f"({', '.join([*kinds, 'i64', 'i64'])}) -> i64",
    )
    lines = [
        f"llvm.func @{name}{_TASKS}{signature}",
        f"llvm.func internal @{name}.resume(%closure: {pointer}, %begin: i64, %end: i64) -> i64 {{",
        *fields,
        *loads,
        f"%count = llvm.call @{name}{_TASKS}({', '.join(names)}, %begin, %end) : {signature}",
        "llvm.return %count : i64 }",
        f"llvm.func internal @{name}({', '.join(map('{}: {}'.format, names, kinds))}) {{",
        "%one = llvm.mlir.constant(1 : i64) : i64",
        f"%closure = llvm.alloca %one x {closure} : (i64) -> {pointer}",
        *fields,
        *stores,
        f"%resume = llvm.mlir.addressof @{name}.resume : {pointer}",
        f"llvm.call @{RUN}(%resume, %closure) : ({pointer}, {pointer}) -> ()",
        "llvm.return }",
    ]
    return "\n".join(lines)
