"""Pools in ceil mode, for which ONNX's inference counts a window too many before opset 22.

The checker and the consumers' optimizers rely on that count, so such a pool is said in another way.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from lowering.common.formulas import windows
from onnx_norm.analysis.inference import OPSET_WITH_TRUE_POOL_SIZES, POOLS, shape_as_onnx
from onnx_norm.passes.repair.shapes import correct_shapes_after
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NeedsOpset
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite, apply
from onnx_norm.rewriter.expr import restated
from onnx_norm.types.signature import signature_at

_WHY = f"ONNX infers a window too many in ceil mode before opset {OPSET_WITH_TRUE_POOL_SIZES}"


def correct_pool_sizes(context: Context) -> None:
    if min(context.opset, context.source_opset) >= OPSET_WITH_TRUE_POOL_SIZES:
        return
    miscounted = [node for node in _ceil_pools(context) if _is_miscounted(node, context)]
    if miscounted:
        correct_shapes_after(miscounted, context)
    for node in miscounted if context.opset < OPSET_WITH_TRUE_POOL_SIZES else ():
        if decision := _inferable_form(node, context):
            apply(decision, node, context)


def require_true_pool_sizes(context: Context) -> None:
    """Asks for a later opset if a pool may be why the checker rejects the model."""
    if not context.opset < OPSET_WITH_TRUE_POOL_SIZES <= context.target.opsets[1]:
        return
    for node in _ceil_pools(context):
        if _true_sizes(node, context) is None or _is_miscounted(node, context):
            raise NeedsOpset(OPSET_WITH_TRUE_POOL_SIZES, _WHY)


def _ceil_pools(context: Context) -> Iterator[ir.Node]:
    return (node for node in context.nodes(*POOLS) if node.attributes.get_int("ceil_mode"))


def _is_miscounted(node: ir.Node, context: Context) -> bool:
    true = _true_sizes(node, context)
    return true is not None and true != _inferred_sizes(node, context)


def _inferable_form(node: ir.Node, context: Context) -> Decision | None:
    """Returns the same windows in floor mode or without the padding that none of them reads."""
    true = _true_sizes(node, context)
    if true == _inferred_sizes(node, context, ceil_mode=0):
        return _with(node, "ceil_mode is off", ceil_mode=0)
    [x] = node.inputs
    if x and true and "pads" in node.attributes and (sizes := _sizes(context.facts.shape(x))):
        pads = _read_pads(node, sizes, true)
        if true == _inferred_sizes(node, context, pads=pads):
            return _with(node, "unread padding is dropped", pads=pads)
    return None


def _with(node: ir.Node, what: str, **changed: Any) -> Rewrite:
    return Rewrite(Code.POOL_SIZE, f"{what}, because {_WHY}", restated(node, **changed))


def _read_pads(node: ir.Node, sizes: list[int], counts: list[int]) -> list[int]:
    """Returns the pads, ending where the last window does."""
    rank, attributes = len(sizes), node.attributes
    kernel, pads = attributes["kernel_shape"].as_ints(), list(attributes["pads"].as_ints())
    strides, dilations = (
        attributes.get_ints(name) or [1] * rank for name in ("strides", "dilations")
    )
    for axis in range(rank):
        end = windows.span(
            counts[axis], strides[axis], windows.reach(kernel[axis], dilations[axis])
        )
        pads[rank + axis] = min(pads[rank + axis], max(end - pads[axis] - sizes[axis], 0))
    return pads


def _true_sizes(node: ir.Node, context: Context) -> list[int] | None:
    return _sizes(context.facts.shape(node.outputs[0]))


def _inferred_sizes(node: ir.Node, context: Context, **changed: Any) -> list[int] | None:
    """Returns the sizes that ONNX infers before opset 22, with these attributes changed."""
    [x], known = node.inputs, signature_at(node.op_type, OPSET_WITH_TRUE_POOL_SIZES - 1)
    assert x is not None and known is not None
    return _sizes(shape_as_onnx(node, known, [context.facts.shape(x)], None, changed))


def _sizes(shape: ir.Shape | None) -> list[int] | None:
    """Returns the spatial dimensions, if they are static."""
    if shape is None:
        return None
    sizes = [dim for dim in shape.dims[2:] if isinstance(dim, int)]
    return sizes if len(sizes) == len(shape) - 2 else None
