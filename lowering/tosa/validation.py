"""Naming the module's target, and holding the module to it."""

from __future__ import annotations

from collections.abc import Iterator

from lowering.common.errors import Failure, NeedsFloat, NotLowered, Unsupported
from lowering.mlir.bindings import Module, Operation, Value, mlir, run_passes
from lowering.mlir.module import NAME_ATTRIBUTE, main_function
from lowering.mlir.walk import with_bodies
from lowering.tosa.agreement import Agreement, Note

# The options of `tosa-attach-target` that a module was validated with.
TOSA_ATTRIBUTE = "onnx.tosa_target"


def validate(module: Module, agreement: Agreement) -> None:
    """Attach the target, with the extensions that are used, and run upstream's strict check."""
    if "float" in agreement.forbidden and (places := dict.fromkeys(_float_places(module))):
        reason = "it computes in float, which is forbidden"
        raise NotLowered([Failure(None, place, reason, kind=NeedsFloat) for place in places])
    asked = [key for key in agreement.notes if key[0] is Note.EXTENSION]
    used = set(_extensions(module.operation)) if asked else set()
    for key in asked:
        if key[1] not in used:  # Only by ops that turned out to be dead.
            del agreement.notes[key]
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


def _float_places(module: Module) -> Iterator[str]:
    """The nodes that have float ops. A constant is there only for another op."""
    function = main_function(module)
    for op in with_bodies(function):
        is_step = op.name.startswith("tosa.") and op.name != "tosa.const"
        if is_step and any(map(_is_float, (*op.operands, *op.results))):
            yield str(op.location.name_str)
    ports = function.attributes["function_type"].value
    for side, types in (("arg", ports.inputs), ("res", ports.results)):
        for kind, port in zip(types, function.attributes[f"{side}_attrs"], strict=True):
            if isinstance(kind.element_type, mlir.FloatType):
                yield str(port[NAME_ATTRIBUTE].value)


def _is_float(value: Value) -> bool:
    return isinstance(getattr(value.type, "element_type", None), mlir.FloatType)


def _extensions(op: Operation) -> Iterator[str]:
    if op.name in ("tosa.cond_if", "tosa.while_loop"):
        yield "controlflow"
    if any(str(value.type).endswith("bf16>") for value in (*op.operands, *op.results)):
        yield "bf16"
    for region in op.regions:
        for inner in region.blocks[0].operations:
            yield from _extensions(inner.operation)
