"""Giving a module with dynamic dimensions the shapes of one call, by upstream's passes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

from lowering.common.errors import RunError
from lowering.mlir import walk
from lowering.mlir.bindings import Module, mlir, run_passes
from lowering.mlir.module import main_function
from lowering.mlir.output import as_bytecode
from lowering.stablehlo.dialect import parsed, register_passes

Shapes: TypeAlias = tuple[tuple[int, ...], ...]

_REMEMBERED_SHAPES = 1024


def refined(source: bytes, shapes: Shapes) -> Module:
    """Returns the module in `source` for arguments of these shapes, or raises `RunError`."""
    try:
        return _refined(parsed(source), shapes)
    except RunError:
        return _refined(_with_padded_gathers(parsed(source)), shapes)


def _with_padded_gathers(module: Module) -> Module:
    """A gather from an empty axis is invalid, even if it takes nothing. So lengthen the axes."""
    for op in walk.with_bodies(main_function(module)):
        if op.name != "stablehlo.gather" or (kind := op.operands[0].type).has_static_shape:
            continue
        with op.location, mlir.InsertionPoint(op):
            scalar = mlir.RankedTensorType.get([], kind.element_type)
            number = "0.0" if isinstance(kind.element_type, mlir.FloatType) else "0"
            zero = mlir.Attribute.parse(f"dense<{number}> : {scalar}")
            fill = mlir.Operation.create("stablehlo.constant", [scalar], [], {"value": zero})
            none = mlir.DenseI64ArrayAttr.get([0] * kind.rank)
            high = mlir.DenseI64ArrayAttr.get([int(size < 0) for size in kind.shape])
            amounts = {
                "edge_padding_low": none,
                "edge_padding_high": high,
                "interior_padding": none,
            }
            operands = [op.operands[0], fill.result]
            op.operands[0] = mlir.Operation.create(
                "stablehlo.pad", [kind], operands, amounts
            ).result
    return module


def _refined(module: Module, shapes: Shapes) -> Module:
    register_passes()
    arguments = main_function(module).regions[0].blocks[0].arguments
    types = ",".join(
        f"tensor<{''.join(f'{size}x' for size in shape)}{argument.type.element_type}>"
        for argument, shape in zip(arguments, shapes, strict=True)
    )
    passes = [
        f"stablehlo-refine-arguments{{types='{types}'}}",
        "stablehlo-refine-shapes",
        "func.func(stablehlo-canonicalize-dynamism,stablehlo-check-shape-assertions)",
    ]
    try:
        run_passes(module, passes)
        module.operation.verify()
    except mlir.MLIRError as error:
        [first, *_] = error.error_diagnostics
        raise RunError(str(first.message).splitlines()[0]) from None
    return module


class SizeChecks:
    """A module's shape assertions, apart from the rest.

    IREE drops them, and refinement would stumble on a misfit op before it came to them.
    """

    def __init__(self, module: Module) -> None:
        self._check = None
        ops = walk.operations(main_function(module).regions[0].blocks[0])
        if any(op.name == "stablehlo.custom_call" for op in ops):
            source = as_bytecode(_without_results(module))
            self._check = functools.lru_cache(_REMEMBERED_SHAPES)(
                lambda shapes: bool(_refined(parsed(source), shapes))
            )

    def __bool__(self) -> bool:
        return self._check is not None

    def __call__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        """Raises `RunError` unless arguments of these shapes pass."""
        if self._check:
            self._check(tuple(shapes))


def _without_results(module: Module) -> Module:
    """Returns a copy that computes only what its assertions need."""
    with module.context, mlir.Location.unknown():
        copy = mlir.Module.create()
        function = main_function(module).clone(mlir.InsertionPoint(copy.body)).operation
        block = function.regions[0].blocks[0]
        walk.operations(block)[-1].erase()
        mlir.Operation.create("func.return", ip=mlir.InsertionPoint(block))
        signature = mlir.FunctionType.get([argument.type for argument in block.arguments], [])
        function.attributes["function_type"] = mlir.TypeAttr.get(signature)
        del function.attributes["res_attrs"]
    run_passes(copy, ["trivial-dce"])
    return copy
