"""Naming the module's target, and holding the module to it."""

from __future__ import annotations

from collections.abc import Iterator

from lowering.bindings import Module, Operation, mlir, run_passes
from lowering.common.backends import TOSA_ATTRIBUTE
from lowering.errors import Unsupported
from lowering.tosa.terms import Note, Terms


def validate(module: Module, terms: Terms) -> None:
    """Attach the target, with the extensions that are used, and run upstream's strict check."""
    asked = [key for key in terms.notes if key[0] is Note.EXTENSION]
    used = set(_extensions(module.operation)) if asked else set()
    for key in asked:
        if key[1] not in used:  # Only by ops that turned out to be dead.
            del terms.notes[key]
    options = "specification_version=1.0 level=8k profiles=pro_int,pro_fp"
    if used:
        options += f" extensions={','.join(sorted(used))}"
    try:
        run_passes(
            module, [f"tosa-attach-target{{{options}}}", "tosa-validate{strict-op-spec-alignment}"]
        )
    except mlir.MLIRError as error:
        first = error.error_diagnostics[0]
        place = str(first.location).removeprefix('loc("').removesuffix('")')
        if "MAX_LOG2_SIZE" in first.message:
            raise Unsupported(
                f"'{place}' needs a tensor of 2 GiB or more, and TOSA has none"
            ) from None
        raise Unsupported(f"TOSA's validator rejects '{place}': {first.message}") from None
    module.operation.attributes[TOSA_ATTRIBUTE] = mlir.StringAttr.get(options, module.context)
    if not used:  # MLIR 22 and 24 print an empty list of extensions, but cannot read one.
        del module.operation.attributes["tosa.target_env"]


def _extensions(op: Operation) -> Iterator[str]:
    if op.name in ("tosa.cond_if", "tosa.while_loop"):
        yield "controlflow"
    if any(str(value.type).endswith("bf16>") for value in (*op.operands, *op.results)):
        yield "bf16"
    for region in op.regions:
        for inner in region.blocks[0].operations:
            yield from _extensions(inner.operation)
