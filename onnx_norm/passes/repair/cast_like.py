"""CastLike becomes Cast."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import element_type, type_name
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite


def cast_like(node: ir.Node, context: Context) -> Decision | None:
    """Name the type, which CastLike takes from a tensor that it otherwise ignores."""
    if node.op_type != "CastLike" or len(node.inputs) != 2:
        return None
    value, dtype = node.inputs[0], element_type(node.inputs[1])
    if value is None or dtype is None:
        return None
    if element_type(value) == dtype:
        return Rewrite(Code.CAST_LIKE, "removed, because the types are the same", lambda _: value)
    return Rewrite(
        Code.CAST_LIKE,
        f"became a Cast to {type_name(dtype)}",
        lambda b: b.op("Cast", value, to=dtype, **node.attributes),
    )
