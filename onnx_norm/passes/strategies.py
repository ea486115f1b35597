"""The search for a way to compute a node in types that are accepted.

Repair asks it about the schema's types, and legalization about a target's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from lowering.common.dtypes import DOUBLE, FLOAT, WIDE_FLOATS, element_type
from onnx_norm.decompositions.function_body import expansion
from onnx_norm.decompositions.search import decompose, first_opset_with_decomposition
from onnx_norm.passes.compute_types import (
    ComputeTypes,
    computed_in,
    exact_compute_types,
    lossy_compute_types,
)
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import ConvertOpset, Decision, Refuse, Rewrite
from onnx_norm.targets.uses import Binding, binding
from onnx_norm.types.semantics import Semantics, semantics
from onnx_norm.types.signature import TypeSignature, signature_at

# A consumer can lag behind an operator's newest schema. Further down, too much else changes.
_OLDEST_TO_MOVE_DOWN = 19

# Whether the node's operator is accepted with these types, at this opset, and if asked exactly.
Accepts: TypeAlias = Callable[[Binding, int, bool], bool]


def is_valid(types: Binding, signature: TypeSignature) -> bool:
    return all(dtype in signature.allowed[variable] for variable, dtype in types.items())


@dataclass(frozen=True)
class Problem:
    """A node that is not accepted as it is. `why` completes the reason of any decision on it."""

    node: ir.Node
    context: Context
    accepts: Accepts
    code: Code
    why: str
    # The subjects of the target's limits that it is past.
    limits: Collection[str] = ()
    # Whether a replacement must not fall back to the CPU.
    stays_on_device: bool = False

    @functools.cached_property
    def signature(self) -> TypeSignature:
        found = self.context.signature(self.node)
        assert found is not None
        return found

    @functools.cached_property
    def exact_types(self) -> list[ComputeTypes]:
        if self.node.op_type == "Cast":  # It would still need the Cast that it replaces.
            return []
        # Such a double would itself need an opt-in, which the node may do without.
        is_inexact = self.context.target.held_narrower(DOUBLE) is not None
        found = exact_compute_types(self.node, self.signature)
        return [each for each in found if not (is_inexact and DOUBLE in each.operands.values())]

    @property
    def is_wide_float(self) -> bool:
        return bool(self.node.inputs) and element_type(self.node.inputs[0]) in WIDE_FLOATS

    def first_accepted(self, candidates: Iterable[ComputeTypes], opset: int) -> ComputeTypes | None:
        there = signature_at(self.node.op_type, opset)
        if there is None or there.schema.deprecated:
            return None
        for candidate in candidates:
            types = binding(self.node, there, candidate.operands)
            if is_valid(types, there) and self.accepts(types, opset, not candidate.opt_in):
                return candidate
        return None

    def computed_in(self, types: ComputeTypes | None) -> Decision | None:
        if types is None:
            return None
        return computed_in(self.node, self.context, types, self.code, self.why)


def exact_type(p: Problem) -> Decision | None:
    return p.computed_in(p.first_accepted(p.exact_types, p.context.opset))


def decomposition(p: Problem) -> Decision | None:
    return decompose(p.node, p.context, p.code, p.why, limits=p.limits, on_device=p.stays_on_device)


def function_body(p: Problem) -> Decision | None:
    """Bodies round and wrap in their own way, so they compute only on floats of full width."""
    only_moves = semantics(p.node) is Semantics.DATA_MOVEMENT or not p.node.inputs
    if (p.is_wide_float or only_moves or p.node.op_type.endswith("Window")) and is_valid(
        binding(p.node, p.signature), p.signature
    ):
        if body := expansion(p.node, p.context, p.context.opset):
            reason = f"replaced by its ONNX function body, because {p.why}"
            return Rewrite(p.code, reason, body, grade=Grade.ROUNDING)
    return None


def _other_opset(p: Problem) -> Decision | None:
    opset, (oldest, newest) = p.context.opset, p.context.target.opsets
    newer = range(opset + 1, newest + 1)
    older = range(opset - 1, max(oldest, _OLDEST_TO_MOVE_DOWN) - 1, -1)
    for other in (n for n in (*newer, *older) if n not in p.context.tried_opsets):
        if p.first_accepted([ComputeTypes({}), *p.exact_types], other):
            return ConvertOpset(other, p.why)
    return None


def _successor(p: Problem) -> Decision | None:
    """Converting the opset replaces an operator that is deprecated there."""
    opset, newest = p.context.opset, p.context.target.opsets[1]
    for other in (n for n in range(opset + 1, newest + 1) if n not in p.context.tried_opsets):
        if (there := signature_at(p.node.op_type, other)) and there.schema.deprecated:
            return ConvertOpset(other, p.why)
    return None


def _widen_then_expand(p: Problem) -> Decision | None:
    """For an operator that runs in no type, but can be replaced once it is in float."""
    node, context = p.node, p.context
    widened = next((types for types in p.exact_types if types.operands.get(0) == FLOAT), None)
    if p.is_wide_float or widened is None:
        return None
    if not is_valid(binding(node, p.signature, widened.operands), p.signature):
        return None
    if expansion(node, context, context.opset) or decompose(
        node, context, p.code, p.why, FLOAT, limits=p.limits
    ):
        return p.computed_in(widened)
    return None


def decomposition_in_newer_opset(p: Problem) -> Decision | None:
    opset = first_opset_with_decomposition(p.node, p.context, p.limits)
    is_open = opset is not None and opset <= p.context.target.opsets[1]
    return (
        ConvertOpset(opset, p.why)
        if opset and is_open and opset not in p.context.tried_opsets
        else None
    )


def lossy_type(p: Problem) -> Decision | None:
    # A kernel that is exact only for small integers will do, if the user says that they are.
    unproved = [
        ComputeTypes(each.operands, "overflow") for each in p.exact_types if not each.is_shifted
    ]
    lossy = [*unproved, *lossy_compute_types(p.node, p.signature)]
    lossy.sort(key=lambda types: types.opt_in not in p.context.options.allow)
    return p.computed_in(p.first_accepted(lossy, p.context.opset))


Strategy: TypeAlias = Callable[[Problem], Decision | None]
# Best first.
EXACT_STRATEGIES = (
    exact_type,
    decomposition,
    function_body,
    _other_opset,
    _widen_then_expand,
    decomposition_in_newer_opset,
    _successor,
)
STRATEGIES = (*EXACT_STRATEGIES, lossy_type)


def first_decision(problem: Problem, strategies: Iterable[Strategy]) -> Decision | None:
    return next(filter(None, (strategy(problem) for strategy in strategies)), None)


def choose_strategy(
    problem: Problem,
    remedy: str = "Export it in another type.",
    strategies: Iterable[Strategy] = STRATEGIES,
) -> Decision:
    reason = f"{problem.why}, and nothing else gives the same results"
    return first_decision(problem, strategies) or Refuse(problem.code, reason, remedy)
