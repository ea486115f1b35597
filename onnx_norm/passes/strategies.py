"""The search for a way to compute a node in types that are accepted.

Repair asks it about the schema's types, and legalization about a target's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.decompositions.function_body import expansion
from onnx_norm.decompositions.search import decompose
from onnx_norm.passes.compute_types import Carrier, carried, exact_carriers, lossy_carriers
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Move, Refuse, Rewrite
from onnx_norm.targets.target import Binding
from onnx_norm.types.elements import DOUBLE, FLOAT, element_type
from onnx_norm.types.signature import Signature, signature

# A consumer can lag behind an operator's newest schema. Further down, too much else changes.
_OLDEST_TO_MOVE_DOWN = 19

# Whether the node's operator is accepted with these types, at this opset, and if asked exactly.
Accepts: TypeAlias = Callable[[Binding, int, bool], bool]


def binding(
    node: ir.Node, known: Signature, changes: Mapping[int, DataType] | None = None
) -> Binding:
    """The type of each variable, were these operands to change."""
    found = {
        known.output_variable(index): dtype
        for index, value in enumerate(node.outputs)
        if (dtype := element_type(value)) and value.name
    }
    for variable, types in known.operands(node).items():
        index, dtype = next(iter(types.items()))
        found[variable] = (changes or {}).get(index, dtype)
    return {name: dtype for name, dtype in found.items() if name not in known.heterogeneous}


def is_valid(types: Binding, known: Signature) -> bool:
    return all(dtype in known.allowed[variable] for variable, dtype in types.items())


def route(node: ir.Node, context: Context, accepts: Accepts, code: Code, why: str) -> Decision:
    """The best of: other types, an equivalent, the operator's body, another opset, a lossy type."""
    known = context.signature(node)
    assert known is not None
    # A Cast by way of another type would still need the Cast that it replaces.
    opset, exact = (
        context.opset,
        [] if node.op_type == "Cast" else list(exact_carriers(node, known)),
    )

    def first(carriers: list[Carrier], at: int) -> Carrier | None:
        there = signature(node.op_type, at)
        for carrier in carriers if there and not there.schema.deprecated else ():
            assert there is not None
            types = binding(node, there, carrier.operands)
            if is_valid(types, there) and accepts(types, at, not carrier.consent):
                return carrier
        return None

    if carrier := first(exact, opset):
        return carried(node, context, carrier, code, why)
    if found := decompose(node, context, code, why):
        return found
    # Bodies round and wrap in their own way, so only floats of full width go through them.
    is_wide_float = bool(node.inputs) and element_type(node.inputs[0]) in (FLOAT, DOUBLE)
    if is_wide_float and is_valid(binding(node, known), known):
        if body := expansion(node, context, opset):
            return Rewrite(
                code, f"replaced by its definition, as {why}", body, grade=Grade.ROUNDING
            )
    oldest, newest = context.target.opsets
    others = [
        *range(opset + 1, newest + 1),
        *range(opset - 1, max(oldest, _OLDEST_TO_MOVE_DOWN) - 1, -1),
    ]
    untried = (n for n in others if n not in context.tried_opsets)
    if at := next((n for n in untried if first([Carrier({}), *exact], n)), None):
        return Move(at, why)
    if not is_wide_float and (
        expansion(node, context, opset) or decompose(node, context, code, why, FLOAT)
    ):
        # The operator runs in no type, so widen first, and take the body from there.
        if carrier := next((c for c in exact if c.operands.get(0) == FLOAT), None):
            if is_valid(binding(node, known, carrier.operands), known):
                return carried(node, context, carrier, code, why)
    # A kernel that is exact only for small integers will do, if the user says that they are.
    unproved = [
        Carrier(carrier.operands, "overflow") for carrier in exact if not carrier.is_shifted
    ]
    lossy = sorted(
        [*unproved, *lossy_carriers(node, known)],
        key=lambda c: c.consent not in context.options.allow,
    )
    if carrier := first(lossy, opset):
        return carried(node, context, carrier, code, why)
    return Refuse(
        code, f"{why}, and nothing else gives the same results", "Export it in another type."
    )
