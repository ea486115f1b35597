"""Data operands that the schema lets differ, such as BatchNormalization's, come to one type."""

from __future__ import annotations

import functools

import onnx_ir as ir

from lowering.common.dtypes import FLOATS, element_type, type_name
from onnx_norm.passes.repair.walk import REPAIR_RULES
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Retype, settle
from onnx_norm.types.promotion import join
from onnx_norm.types.signature import Signature, signature

# Here a second float type is a setting, a type to convert to, or (in Pow) has a pass of its own.
_NOT_DATA = frozenset(
    {"CastLike", "Dropout", "MelWeightMatrix", "OneHot", "Pow", "QuantizeLinear", "Resize"}
)


def unify_data_operands(context: Context) -> None:
    present = {node.op_type for graph in context.graphs for node in graph}
    signatures = (signature(op_type, context.opset) for op_type in sorted(present))
    mixing = [known.schema.name for known in signatures if known and len(data_variables(known)) > 1]
    for node in context.nodes(*mixing) if mixing else ():
        settle(node, context, (*REPAIR_RULES, _one_type))


@functools.cache
def data_variables(known: Signature) -> frozenset[str]:
    """The operands' variables that leave a choice of float types."""
    if known.schema.name in _NOT_DATA:
        return frozenset()
    free = set(known.inputs) - known.heterogeneous
    return frozenset(variable for variable in free if len(known.allowed[variable] & {*FLOATS}) > 1)


def _one_type(node: ir.Node, context: Context) -> Decision | None:
    known = context.signature(node)
    assert known is not None
    groups = {v: types for v, types in known.operands(node).items() if v in data_variables(known)}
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
