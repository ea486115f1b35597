"""Other ways to say an operator, for when no type can stand in for its own."""

from __future__ import annotations

import onnx_ir as ir

from onnx_norm.passes.context import Context
from onnx_norm.passes.equivalents import floats, integers, movement  # noqa: F401  (they register)
from onnx_norm.passes.equivalents.registry import RULES, Equivalent
from onnx_norm.types.elements import element_type


def equivalent(node: ir.Node, context: Context) -> Equivalent | None:
    x = node.inputs[0] if node.inputs else None
    if x is None or (dtype := element_type(x)) is None:
        return None
    found = (rule(node, x, dtype, context) for types, rule in RULES[node.op_type] if dtype in types)
    return next(filter(None, found), None)
