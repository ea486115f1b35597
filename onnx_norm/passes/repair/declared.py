"""A graph output's declared type is what the user meant, and so is PyTorch's for any value."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, DOUBLE, FLOATS, INTEGERS, element_type, type_name
from lowering.common.traits import Trait, has_trait
from onnx_norm.passes.repair.booleans import COUNTS
from onnx_norm.passes.repair.promotion import promoted_type
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Retype
from onnx_norm.types.promotion import is_wider
from onnx_norm.types.semantics import Semantics, semantics

# In a wider type these are another operation.
_TYPE_BOUND = frozenset(
    """BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CastLike Mod QLinearConv
    QLinearMatMul QuantizeLinear""".split()  # noqa: SIM905
)


def is_from_torch(node: ir.Node) -> bool:
    return "pkg.torch.onnx.fx_node" in node.metadata_props


def stated_types(graph: ir.Graph) -> dict[ir.Value, DataType]:
    annotated = (value for node in graph if is_from_torch(node) for value in node.outputs)
    return {v: dtype for v in (*annotated, *graph.outputs) if (dtype := element_type(v))}


def origin(value: ir.Value) -> ir.Value:
    """The value that this one only lays out anew, as far back as nothing else reads it."""
    while (node := value.producer()) and has_trait(node, Trait.LAYOUT):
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
    variable = signature.output_variable(index)
    types, allowed = signature.operands(node).get(variable), signature.allowed[variable]
    if not types or node.op_type in _TYPE_BOUND or len(allowed) == 1:
        return None
    kind, distinct = semantics(node), set(types.values())
    if kind is Semantics.REAL and wanted in INTEGERS and distinct.isdisjoint({*allowed, *FLOATS}):
        reason = f"computed in double, for a result declared as {type_name(wanted)}"
        return Retype(
            Code.DECLARED_OUTPUT, reason, dict.fromkeys(types, DOUBLE), grade=Grade.ROUNDING
        )
    if distinct == {BOOL} and node.op_type in COUNTS:
        return None  # Bools are counted in int64: a count in float16 would stall at 2048.
    if len(distinct) == 1 and kind in (Semantics.DATA_MOVEMENT, Semantics.COMPARISON):
        return None  # A cast of the result is as good, and leaves a Gather's table alone.
    given = promoted_type(node, context, types)
    if given is None:  # Some are signed and some uint64. Low bits are the same in either.
        keeps_low_bits = wanted in INTEGERS and kind in (Semantics.DATA_MOVEMENT, Semantics.MODULAR)
        if not keeps_low_bits and wanted not in FLOATS:
            return None
    elif not is_wider(wanted, given):
        return None
    if given in FLOATS and not context.target.has_kernel(
        node.op_type, context.opset, {variable: wanted}
    ):
        return None  # Only digits are at stake, and the target could not give them.
    reason = f"computed in {type_name(wanted)}, the type declared for its result"
    return Retype(Code.DECLARED_OUTPUT, reason, dict.fromkeys(types, wanted))
