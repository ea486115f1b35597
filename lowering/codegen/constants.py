"""Constants in a form that survives the way from the bindings' LLVM to llvmlite's.

That way is LLVM IR as text. It is far too long for weights, and the two versions write floats
differently. So weights stay behind, and floats travel as integers.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowering.common.dtypes import Array
from lowering.common.errors import RunError
from lowering.memory import memrefs
from lowering.mlir import walk
from lowering.mlir.bindings import Attribute, Module, Operation, Type, load, mlir, run_passes

# A smaller table stays in the module, where LLVM can fold what reads it.
MIN_WEIGHT_BYTES = 256
_FLOAT = re.compile(r"b?f(?=\d+>*$)")


def as_llvm_ir(module: Module, resources: Mapping[object, Array]) -> tuple[str, dict[str, Array]]:
    """Returns the text, and the bytes of the weights that it only declares. Uses up `module`."""
    translate = getattr(load("dialects.llvm"), "translate_module_to_llvmir", None)
    if translate is None:
        raise RunError("an object file needs newer MLIR bindings. Unset ONNX_NORM_MLIR.")
    with module.context, mlir.Location.unknown():
        _floats_as_integers(module)
        weights = _take_weights(module, resources)
    # The attributes of intrinsics, which each version of LLVM knows for itself.
    return re.sub(r"(?m)^attributes #.*$", "", translate(module.operation)), weights


def _floats_as_integers(module: Module) -> None:
    """LLVM's optimizer makes floats of them again. Needs a current context."""
    found: list[Operation] = []

    def collect(op: Operation) -> Any:
        found.append(op.operation)
        return mlir.WalkResult.ADVANCE

    module.operation.walk(collect, op_class=load("dialects.llvm").ConstantOp)
    scalars = [op for op in found if _FLOAT.search(str(op.result.type))]
    for op, bits in zip(scalars, _bits_of(scalars), strict=True):
        integer = memrefs.create("llvm.mlir.constant", op, [], bits.type, value=bits)
        frozen = memrefs.create("llvm.freeze", op, [integer], bits.type)  # Or the cast would fold.
        op.result.replace_all_uses_with(
            memrefs.create("llvm.bitcast", op, [frozen], op.result.type)
        )
        op.erase()
    tables = [
        op
        for op in _globals(module)
        if _FLOAT.search(str(op.attributes["global_type"])) and not _is_resource(op)
    ]
    for op, bits in zip(tables, _bits_of(tables), strict=True):
        op.attributes["value"] = bits
        kind = _as_integers(op.attributes["global_type"].value)
        op.attributes["global_type"] = mlir.TypeAttr.get(kind)


def _take_weights(module: Module, resources: Mapping[object, Array]) -> dict[str, Array]:
    """Leave a declaration of each large constant, and return their bytes by symbol."""
    weights = {}
    for op in _globals(module):
        value = op.attributes["value"]
        if not isinstance(value.type, mlir.ShapedType):
            continue
        if memrefs.size_in_bytes(value.type) >= MIN_WEIGHT_BYTES:
            array = resources[value] if _is_resource(op) else np.array(value)
            weights[op.attributes["sym_name"].value] = array.reshape(-1).view(np.uint8)
            del op.attributes["value"]
            op.attributes["linkage"] = mlir.Attribute.parse("#llvm.linkage<external>")
    return weights


def _globals(module: Module) -> list[Operation]:
    ops = walk.operations(module.body)
    return [op for op in ops if op.name == "llvm.mlir.global" and "value" in op.attributes]


def _is_resource(op: Operation) -> bool:
    return not isinstance(op.attributes["value"], mlir.DenseElementsAttr)


def _as_integers(kind: Type) -> Type:
    return mlir.Type.parse(_FLOAT.sub("i", str(kind)))


def _bits_of(constants: Sequence[Operation]) -> list[Attribute]:
    """By folding a cast of each value: Python can read neither bfloat16 nor a NaN's payload."""
    scratch = mlir.Module.parse("func.func @bits() { return }")
    [body] = walk.blocks(walk.operations(scratch.body)[0])
    [end], casts = walk.operations(body), []
    for value in (op.attributes["value"] for op in constants):
        floats = memrefs.create("arith.constant", end, [], value.type, value=value)
        casts.append(memrefs.create("arith.bitcast", end, [floats], _as_integers(value.type)))
    memrefs.create("func.return", end, casts)
    end.erase()
    signature = mlir.FunctionType.get([], [cast.type for cast in casts])
    body.owner.attributes["function_type"] = mlir.TypeAttr.get(signature)
    run_passes(scratch, ["canonicalize"])
    return [bits.owner.attributes["value"] for bits in walk.operations(body)[-1].operands]
