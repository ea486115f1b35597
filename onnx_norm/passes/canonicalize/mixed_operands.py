"""Data operands that the schema lets differ, such as BatchNormalization's, come to one type."""

from __future__ import annotations

import functools

import onnx_ir as ir

from lowering.common.dtypes import FLOATS, element_type, type_name
from onnx_norm.passes.repair.walk import REPAIR_RULES
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Retype, rewrite_to_fixed_point
from onnx_norm.types.promotion import join
from onnx_norm.types.signature import TypeSignature, signature_at

# Here a second float type is a setting, a type to convert to, or (in Pow) has a pass of its own.
_NOT_DATA = frozenset(
    {"CastLike", "Dropout", "MelWeightMatrix", "OneHot", "Pow", "QuantizeLinear", "Resize"}
)


def unify_data_operands(context: Context) -> None:
    present = {node.op_type for graph in context.graphs for node in graph}
    signatures = (signature_at(op_type, context.opset) for op_type in sorted(present))
    mixing = [
        signature.schema.name
        for signature in signatures
        if signature and len(data_variables(signature)) > 1
    ]
    for node in context.nodes(*mixing) if mixing else ():
        rewrite_to_fixed_point(node, context, (*REPAIR_RULES, _one_type))


@functools.cache
def data_variables(signature: TypeSignature) -> frozenset[str]:
    """The operands' variables that leave a choice of float types."""
    if signature.schema.name in _NOT_DATA:
        return frozenset()
    free = set(signature.inputs) - signature.heterogeneous
    return frozenset(
        variable for variable in free if len(signature.allowed[variable] & {*FLOATS}) > 1
    )


def _one_type(node: ir.Node, context: Context) -> Decision | None:
    signature = context.signature(node)
    assert signature is not None
    groups = {
        v: types for v, types in signature.operands(node).items() if v in data_variables(signature)
    }
    floats = {
        i: dtype for types in groups.values() for i, dtype in types.items() if dtype in FLOATS
    }
    if len(set(floats.values())) <= 1 or (common := join(set(floats.values()))) is None:
        return None
    kept = {i: dtype for i, value in enumerate(node.outputs) if (dtype := element_type(value))}
    reason = f"all data operands are {type_name(common)}"
    return Retype(
        Code.MIXED_OPERANDS, reason, dict.fromkeys(floats, common), kept, grade=Grade.ROUNDING
    )
