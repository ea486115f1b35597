"""Asks LLVM about a processor.

For a name that it does not know, LLVM prints a warning or aborts, so this is also a program:

    python trial.py TRIPLE PROCESSOR FEATURES ABI CANDIDATE...

It compiles one function, and prints the candidate features that the processor has.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from typing import Any


def present(
    llvm: Any, target: Any, processor: str, features: str, candidates: Sequence[str]
) -> list[str]:
    """Asks the inliner, which takes in a function only if its caller has all its features."""

    def attributes(*more: str) -> str:
        listed = ",".join(filter(None, [features, *more]))
        return f'"target-cpu"="{processor}" "target-features"="{listed}"'

    lines = [f'target triple = "{target.triple}"']
    for name in candidates:
        callee, store = f'@"needs.{name}"(ptr %p)', "store volatile i8 0, ptr %p"
        lines += [f"define internal void {callee} {attributes('+' + name)} {{ {store} ret void }}"]
        lines += [f'define void @"{name}"(ptr %p) {attributes()} {{ call void {callee} ret void }}']
    module = llvm.parse_assembly("\n".join(lines), llvm.create_context())
    builder = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    left = {function.name for function in module.functions}
    return [name for name in candidates if f"needs.{name}" not in left]


def _main(triple: str, processor: str, features: str, abi: str, *candidates: str) -> None:
    llvm = importlib.import_module("llvmlite.binding")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple).create_target_machine(
        processor, features, codemodel="default", abiname=abi
    )
    square = "define float @f(float %x) { %y = fmul float %x, %x ret float %y }"
    target.emit_object(llvm.parse_assembly(f'target triple = "{triple}" {square}'))
    print(*present(llvm, target, processor, features, candidates))


if __name__ == "__main__":
    _main(*sys.argv[1:])
