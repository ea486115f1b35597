"""Repair of operands whose type the operator does not take."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import (
    BOOL,
    FLOAT,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    STANDARD,
    element_type,
    type_name,
)
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.passes.repair.convert_opset import is_left_to_legalize
from onnx_norm.passes.repair.promotion import promote_operands
from onnx_norm.passes.strategies import Problem, choose_strategy, is_valid
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Refuse, Retype, Rewrite
from onnx_norm.rewriter.opsets.meanings import floored_mod
from onnx_norm.targets.uses import binding
from onnx_norm.types.elements import holds, is_exact_in
from onnx_norm.types.semantics import Semantics, semantics
from onnx_norm.types.signature import TypeSignature

OPSET_WITH_FLOORED_MOD = 28
# A length cannot be beyond its tensor's axis, so it may be narrowed.
_LENGTHS = frozenset({"sequence_lens"})


def auxiliary_operands(node: ir.Node, context: Context) -> Decision | None:
    """Indices, shapes, axes, scales and conditions, which steer an operator."""
    signature = context.signature(node)
    assert signature is not None
    for variable, types in signature.operands(node).items():
        allowed = signature.allowed[variable]
        # The schema allows Pad int32 axes, but the checker fails on stored ones.
        if (
            node.op_type == "Pad"
            and types == {3: INT32}
            and (axes := node.inputs[3])
            and stored_tensor(axes)
        ):
            return _index(node, context, signature, types, INT64)
        if len(distinct := set(types.values())) == 1 and distinct <= allowed:
            continue
        if allowed == {BOOL}:
            return Retype(
                Code.OPERAND_TYPE,
                "a condition is true where it is not 0",
                dict.fromkeys(types, BOOL),
            )
        if allowed in ({INT64}, {INT32}, {INT32, INT64}):
            return _index(node, context, signature, types, INT64 if INT64 in allowed else INT32)
        if allowed == {FLOAT} and variable not in signature.outputs and distinct <= {*STANDARD}:
            name = signature.input_name(min(types))
            is_exact = all(holds(FLOAT, dtype) for dtype in distinct)
            if is_exact or "scale" in name or "threshold" in name:
                grade = Grade.EXACT if is_exact else Grade.ROUNDING
                reason = f"'{name}' is cast to float"
                return Retype(Code.OPERAND_TYPE, reason, dict.fromkeys(types, FLOAT), grade=grade)
    return None


def _index(
    node: ir.Node,
    context: Context,
    signature: TypeSignature,
    types: dict[int, DataType],
    wanted: DataType,
) -> Decision:
    for index, dtype in types.items():
        name, value = signature.input_name(index), node.inputs[index]
        assert value is not None
        if dtype == BOOL:
            remedy = "To select by a mask, use Compress or NonZero. For 0 and 1, Cast it to int64."
            return Refuse(
                Code.AMBIGUOUS, f"'{name}' is bool, and could be a mask or numbers", remedy
            )
        array = None if holds(wanted, dtype) else context.facts.constant(value)
        is_taken_to_fit = dtype in INTEGERS and (
            wanted == INT64 or holds(wanted, dtype) or name in _LENGTHS
        )
        if not (is_taken_to_fit if array is None else is_exact_in(array, wanted)):
            reason = f"'{name}' is {type_name(dtype)}, and may not fit in {type_name(wanted)}"
            remedy = f"Round it as you mean, and Cast it to {type_name(wanted)}."
            return Refuse(Code.AMBIGUOUS, reason, remedy)
    names = ", ".join(
        dict.fromkeys(f"'{signature.input_name(i)}'" for i, t in types.items() if t != wanted)
    )
    return Retype(
        Code.OPERAND_TYPE, f"{names} cast to {type_name(wanted)}", dict.fromkeys(types, wanted)
    )


def floored_remainder(node: ir.Node, context: Context) -> Decision | None:
    """The checker passes a float Mod without `fmod`, and runtimes reject it before opset 28."""
    if node.op_type != "Mod" or context.opset >= OPSET_WITH_FLOORED_MOD or len(node.inputs) != 2:
        return None
    if node.attributes.get_int("fmod") or (dtype := element_type(node.inputs[0])) not in FLOATS:
        return None
    reason = f"opset {context.opset} has no floored Mod of {type_name(dtype)}"
    return Rewrite(Code.ILLEGAL_TYPE, reason, lambda b: floored_mod(b, *node.inputs))


def real_signal(node: ir.Node, context: Context) -> Decision | None:
    """Exporters leave off the last axis of a real signal, and ONNX Runtime lets them."""
    signal = node.inputs[0] if node.op_type == "STFT" and node.inputs else None
    if signal is None or context.facts.rank(signal) != 2:
        return None
    return Rewrite(
        Code.STRUCTURE,
        "its signal got the last axis of 1 that marks it as real",
        lambda b: b.like(node, b.op("Unsqueeze", signal, axes=[2]), *node.inputs[1:]),
    )


def unbound_axis(node: ir.Node, context: Context) -> Decision | None:
    """PyTorch writes `unbind` so. ONNX Runtime drops the axis, and ONNX's text keeps it."""
    if node.op_type != "SplitToSequence" or node.attributes.get_int("keepdims") != 0:
        return None
    if len(node.inputs) < 2 or context.facts.scalar(node.inputs[1]) != 1:
        return None
    reason = "its split of 1 is dropped, so that keepdims = 0 counts for every consumer"
    return Rewrite(Code.STRUCTURE, reason, lambda b: b.like(node, node.inputs[0]))


def illegal_type(node: ir.Node, context: Context) -> Decision | None:
    """Compute in a type that the operator takes at this opset."""
    signature = context.signature(node)
    assert signature is not None
    if is_valid(types := binding(node, signature), signature):
        return None
    if is_left_to_legalize(node, context):
        return None
    variable, dtype = next((v, t) for v, t in types.items() if t not in signature.allowed[v])
    operands = signature.operands(node)
    if (
        node.op_type == "Pow"
        and len(both := {i: t for g in operands.values() for i, t in g.items()}) == 2
    ):
        if len(set(both.values())) > 1 and not dtype.is_floating_point():
            return promote_operands(node, context, both, [0])
    is_whole = dtype == BOOL or dtype in INTEGERS
    if is_whole and semantics(node) is Semantics.REAL and variable in operands:
        if FLOAT in signature.allowed[variable]:
            reason = f"{node.op_type} of {type_name(dtype)} is a float, as in PyTorch"
            return Retype(
                Code.PROMOTION,
                reason,
                dict.fromkeys(operands[variable], FLOAT),
                grade=Grade.ROUNDING,
            )
    why = f"opset {context.opset} has no {node.op_type} of {type_name(dtype)}"
    return choose_strategy(Problem(node, context, lambda *_: True, Code.ILLEGAL_TYPE, why))
