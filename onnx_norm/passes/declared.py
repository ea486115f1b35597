"""A graph output's declared type is what the user meant."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.passes.booleans import COUNTS
from onnx_norm.passes.context import Context
from onnx_norm.passes.decisions import Decision, Retype
from onnx_norm.passes.operands import promoted_type
from onnx_norm.report import Code
from onnx_norm.types.elements import BOOL, type_name
from onnx_norm.types.promotion import is_wider
from onnx_norm.types.semantics import Semantics, semantics

# A declared type reaches back through these to the node that does the computing.
_LAYOUT = frozenset(
    {"Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)
# On floats these are not the same operation.
_INTEGER_ONLY = frozenset(
    {"BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Mod"}
)


def origin(value: ir.Value) -> ir.Value:
    """The value that this one only lays out anew, as far back as nothing else reads it."""
    while (node := value.producer()) and node.op_type in _LAYOUT and not node.domain:
        source = node.inputs[0] if node.inputs else None
        if source is None or source.graph is not node.graph or source.is_graph_output():
            break
        if len(source.uses()) > 1:
            break
        value = source
    return value


def widen_operands(
    node: ir.Node, context: Context, index: int, wanted: DataType
) -> Decision | None:
    """If a result is wanted in a wider type than the node gives, compute in that type.

    Casting afterwards would be too late: the integer 2 to the power 0.5 is already 1.
    """
    signature = context.signature(node)
    assert signature is not None
    types = signature.operands(node).get(signature.output_variable(index))
    if not types or set(types.values()) == {wanted}:
        return None
    if set(types.values()) == {BOOL} and node.op_type in COUNTS:
        return None  # Bools are counted in int64: a count in float16 would stall at 2048.
    given = promoted_type(node, context, types)
    if given is not None and not is_wider(wanted, given):
        return None
    if semantics(node) is Semantics.MOVES and len(set(types.values())) == 1:
        return None  # A cast of the result is the same, and leaves a Gather's table alone.
    if node.op_type in _INTEGER_ONLY and wanted.is_floating_point():
        if given is None or not given.is_floating_point():
            return None
    if len(signature.allowed[signature.output_variable(index)]) == 1:
        return None
    reason = f"computed in {type_name(wanted)}, the type declared for its result"
    return Retype(Code.DECLARED_OUTPUT, reason, dict.fromkeys(types, wanted))
