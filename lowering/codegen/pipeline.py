"""The named stages that take a module from linalg on tensors to the LLVM dialect."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from lowering.codegen import (
    abi,
    allocations,
    functions,
    interchange,
    outline,
    threads,
    tiling,
    to_llvm,
)
from lowering.codegen.options import CodegenOptions
from lowering.common.ports import Signature
from lowering.memory import bufferize, dma, plan
from lowering.memory.plan import Plan
from lowering.mlir import copies, walk
from lowering.mlir.bindings import Block, Module, Operation, run_passes
from lowering.mlir.module import main_function, rename_entry
from lowering.mlir.signature import signature_of


@dataclass
class Compilation:
    """A module on its way through the stages, and what they have made beside it."""

    module: Module
    options: CodegenOptions
    signature: Signature
    plan: Plan | None = None
    kernels: list[Operation] = field(default_factory=list)
    # The kernels that are optimized even though `module` is not.
    heavy_kernels: Module | None = None
    # What the entry's results from 1 on mean.
    failures: list[str] = field(default_factory=list)

    @property
    def modules(self) -> list[Module]:
        return [self.module] if self.heavy_kernels is None else [self.module, self.heavy_kernels]

    @property
    def has_threads(self) -> bool:
        return self.options.optimize and not self.signature.arenas

    @property
    def body(self) -> Block:
        return walk.blocks(main_function(self.module))[0]


def _bufferize(unit: Compilation) -> None:
    if unit.options.memory is None:
        bufferize.for_the_heap(unit.module)
    else:
        bufferize.for_arenas(unit.module)


def _place(unit: Compilation) -> None:
    if unit.options.memory is not None:
        unit.plan = plan.place(unit.module, unit.options.memory, unit.options.places)
        unit.signature = signature_of(unit.module)


def _lower_copies(unit: Compilation) -> None:
    dma.as_copies(unit.body, unit.options.transfer_at)
    copies.as_linalg(walk.nested(unit.body), keep_plain=unit.options.optimize)


def _interchange(unit: Compilation) -> None:
    if unit.options.optimize:
        interchange.interchange(unit.module)


def _outline(unit: Compilation) -> None:
    outlined = outline.outline(unit.module, heavy_apart=not unit.options.optimize)
    unit.kernels, unit.heavy_kernels = outlined


def _block_transposes(unit: Compilation) -> None:
    if unit.options.optimize:
        tiling.block_transposes(unit.kernels)


def _inline_math(unit: Compilation) -> None:
    if unit.options.optimize:
        functions.inline_math(unit.module)


def _split(unit: Compilation) -> None:
    if unit.has_threads:
        threads.split(unit.module, unit.kernels)


def _pass_pointers(unit: Compilation) -> None:
    allocations.check(unit.body)
    rename_entry(unit.module, abi.ENTRY)  # The user's name may be that of a function it calls.
    abi.pass_pointers(main_function(unit.module), unit.signature)


def _to_llvm(unit: Compilation) -> None:
    unit.failures = abi.return_codes(unit.module)
    for module in unit.modules:
        to_llvm.convert(module)
    if unit.options.optimize:  # Two thirds of the entry only build and take apart descriptors.
        run_passes(unit.module, ["canonicalize{region-simplify=disabled}", "cse"])
    if unit.has_threads:
        threads.define_callers(unit.module)


STAGES: dict[str, Callable[[Compilation], None]] = {
    "bufferize": _bufferize,
    "place": _place,
    "lower-copies": _lower_copies,
    "interchange": _interchange,
    "outline": _outline,
    "split": _split,
    "block-transposes": _block_transposes,
    "inline-math": _inline_math,
    "pass-pointers": _pass_pointers,
    "to-llvm": _to_llvm,
}

Observer = Callable[[str, Compilation], None]
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


def run(module: Module, options: CodegenOptions, stop_after: str | None = None) -> Compilation:
    """Change `module` in place. One that is placed already goes on from there."""
    names, unit = list(STAGES), Compilation(module, options, signature_of(module))
    first = names.index("place") + 1 if unit.signature.arenas else 0
    end = names.index(stop_after) + 1 if stop_after else len(names)
    with module.context, main_function(module).location:
        for name in names[first:end]:
            STAGES[name](unit)
            if observer := _observer.get():
                observer(name, unit)
    return unit


@contextlib.contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Call `observer` after each stage, whoever runs it."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)
