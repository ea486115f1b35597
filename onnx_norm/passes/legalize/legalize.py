"""Rewrite a valid graph into what the target runs."""

from __future__ import annotations

import dataclasses
import functools

import onnx_ir as ir

from lowering.common.dtypes import FLOAT, FLOATS_16, type_name
from onnx_norm.analysis.data_values import DataValues
from onnx_norm.analysis.proofs import Proofs
from onnx_norm.analysis.roles import Roles
from onnx_norm.decompositions.search import decompose
from onnx_norm.passes.canonicalize.sequences import resolve_sequences
from onnx_norm.passes.compute_types import ComputeTypes, computed_in
from onnx_norm.passes.legalize.axes import refuse_missing_axis
from onnx_norm.passes.legalize.barriers import keep_apart, keep_unfused
from onnx_norm.passes.legalize.cast_chains import legalize_cast
from onnx_norm.passes.legalize.constants import fold_empty, fold_operands, fold_wide_integers
from onnx_norm.passes.legalize.control.lifts import lift_control_flow, prepare_control_flow
from onnx_norm.passes.legalize.dequantized import keep_product_in_float
from onnx_norm.passes.legalize.device import keep_on_device
from onnx_norm.passes.legalize.finite import is_taken_as_finite, refuse_nonfinite
from onnx_norm.passes.legalize.gaps import drop_trailing_gaps
from onnx_norm.passes.legalize.held_casts import legalize_held_cast
from onnx_norm.passes.legalize.held_ports import check_held_ports
from onnx_norm.passes.legalize.inexact import Exactness
from onnx_norm.passes.legalize.low_precision import hold_low_precision
from onnx_norm.passes.legalize.saturate import binding_ranges, check_named_inputs, saturate_inputs
from onnx_norm.passes.legalize.shown_ranges import narrow_truncated_quotients
from onnx_norm.passes.legalize.unusable import cross_subgraphs, release_unusable
from onnx_norm.passes.legalize.weights import (
    compute_empty_weights,
    expose_empty_weights,
    store_floats_as_bytes,
)
from onnx_norm.passes.repair.walk import REPAIR_RULES
from onnx_norm.passes.roundings import explicit_roundings
from onnx_norm.passes.strategies import (
    STRATEGIES,
    Problem,
    choose_strategy,
    decomposition_in_newer_opset,
)
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import OPTED_IN, Decision, Edit, rewrite_to_fixed_point
from onnx_norm.targets.rows import FINITE_ONLY
from onnx_norm.targets.target import Verdict
from onnx_norm.targets.uses import Binding, Use
from onnx_norm.types.semantics import Semantics, semantics


def legalize(context: Context) -> None:
    if not context.target.has_limits:
        return
    if context.target.rows("SequenceAt", context.opset) == []:
        resolve_sequences(context)
        context.editor.sweep()
    prepare_control_flow(context)
    roles = Roles(context.facts, context.scopes, context.signature)
    stated, data = binding_ranges(context, roles), DataValues()
    proofs = Proofs(
        context.model.graph, context.facts, stated, roles, context.assumed, context.place_of
    )
    roundings = functools.cache(lambda: explicit_roundings(context))

    def target_limits(node: ir.Node, context: Context) -> Decision | None:
        signature = context.signature(node)
        if signature is None or node.op_type == "Constant":
            return None
        if folded := fold_wide_integers(node, context):
            return folded
        if node.op_type == "Cast":
            chain = legalize_cast(node, context)
            return chain or legalize_held_cast(node, context, proofs, roundings)
        return _Legalization(
            context.use_of(node), Exactness(node, signature, context, proofs, data)
        ).decide()

    rules = (
        *REPAIR_RULES,
        hold_low_precision,
        compute_empty_weights,
        store_floats_as_bytes,
        drop_trailing_gaps,
        keep_product_in_float,
        target_limits,
    )
    expose_empty_weights(context)
    narrow_truncated_quotients(context, proofs)
    for node in context.nodes():
        cross_subgraphs(node, context)
        rewrite_to_fixed_point(node, context, rules)
    check_held_ports(context, proofs)
    check_named_inputs(context, proofs)
    saturate_inputs(context, proofs)
    release_unusable(context)


class _Legalization:
    """Of one node."""

    def __init__(self, use: Use, exactness: Exactness) -> None:
        self.use, self.exactness = use, exactness
        self.node, self.context = exactness.node, exactness.context
        self.target = self.context.target

    def decide(self) -> Decision | None:
        verdict, exactness = self.target.check(self.use), self.exactness
        if not verdict.runs:
            return self._unsupported(verdict)
        is_opted_in = self.node.meta.get(OPTED_IN) and exactness.is_reference(verdict.row)
        if not is_opted_in and not exactness.is_exact(self.use.types, verdict.row):
            dtype = self.use.types[exactness.variable]
            why = exactness.why(self._what, dtype, verdict.row)
            problem = Problem(self.node, self.context, self._accepts, Code.TARGET_TYPE, why)
            return exactness.decide(problem, dtype, verdict.row)
        if verdict.row.fallback:
            return keep_on_device(self.use, self._what, exactness)
        if not exactness.is_reference(verdict.row) and self._needs_finite_values(verdict):
            if decision := self._for_nonfinite_values():
                return decision
        return _within_a_run(self.node, self.context, self.use)

    def _for_nonfinite_values(self) -> Decision | None:
        node, context, proofs = self.node, self.context, self.exactness.proofs
        operands = [*filter(None, node.inputs)]
        is_barrier = node.op_type == "Max" and len({*operands}) == 1  # It has no NaN to lose.
        if is_barrier or is_taken_as_finite(node, operands, context, proofs):
            return None
        why = f"{self.target.name} is wrong on {self._what} that is NaN or infinite"
        exact = decompose(node, context, Code.TARGET_FORM, why, only=FINITE_ONLY)
        problem = Problem(node, context, self._accepts, Code.TARGET_FORM, why, [FINITE_ONLY])
        return (
            exact
            or decomposition_in_newer_opset(problem)
            or refuse_nonfinite(operands, why, proofs)
        )

    @property
    def _what(self) -> str:
        allowed = self.exactness.signature.allowed
        varying = (type_name(t) for v, t in self.use.types.items() if len(allowed[v]) > 1)
        return f"{self.node.op_type} of {', '.join(dict.fromkeys(varying)) or 'this type'}"

    def _accepts(self, types: Binding, opset: int, exactly: bool) -> bool:
        verdict = self.target.check(dataclasses.replace(self.use, opset=opset, types=types))
        return verdict.runs and (not exactly or self.exactness.is_exact(types, verdict.row))

    def _needs_finite_values(self, verdict: Verdict) -> bool:
        """A type that is held in a wider one shares its faults."""
        if not self.target.held_as:
            return verdict.row.finite_only
        wide = {v: self.target.held_wider(t) or t for v, t in self.use.types.items()}
        held = self.target.check(dataclasses.replace(self.use, types=wide))
        return verdict.row.finite_only or held.row.finite_only

    def _unsupported(self, verdict: Verdict) -> Decision:
        name, code = self.target.name, Code.TARGET_TYPE
        why, remedy = f"{name} does not run {self._what}", "Export it in another type."
        rows = self.target.rows(self.node.op_type, self.context.opset) or ()
        if verdict.limits:
            why = f"{name} runs {self._what} only {' and '.join(x.text for x in verdict.limits)}"
            remedy = "Export it within that limit."
            if all(any(row.limits_on(self.use)) for row in rows):
                code = Code.TARGET_FORM
        elif not rows and self.target.unusable_types.isdisjoint(self.use.types.values()):
            why, remedy = f"{name} does not run {self.node.op_type}", "Export it without that."
        elif FLOAT in self.target.unusable_types.intersection(self.use.types.values()):
            remedy = "Try --floats float16 --interface floats."
        limits = {limit.subject for limit in verdict.limits}
        problem = Problem(self.node, self.context, self._accepts, code, why, limits)
        if invalid := refuse_missing_axis(problem):
            return invalid
        decision = choose_strategy(
            problem,
            remedy,
            [lift_control_flow, fold_operands, fold_empty, keep_apart, keep_unfused, *STRATEGIES],
        )
        if isinstance(decision, Edit) and not decision.opt_in:
            return decision
        return self._by_way_of_another_limit(problem) or decision

    def _by_way_of_another_limit(self, problem: Problem) -> Decision | None:
        """A type with a kernel, though not for this node as it is. The next step sees to that."""
        if problem.limits:
            return None

        def has_kernel(types: Binding, opset: int, exactly: bool) -> bool:
            verdict = self.target.check(dataclasses.replace(self.use, types=types))
            dtype = types.get(self.exactness.variable)
            is_inexact = verdict.runs and dtype is not None and dtype.is_integer()
            return bool(verdict.limits) or (
                is_inexact and not self.exactness.is_reference(verdict.row)
            )

        loose = dataclasses.replace(problem, accepts=has_kernel)
        return loose.computed_in(loose.first_accepted(loose.exact_types, self.context.opset))


def _within_a_run(node: ir.Node, context: Context, use: Use) -> Decision | None:
    """Keep a run of 16-bit operators in float across one that only moves values and could stay."""
    signature = context.signature(node)
    if (
        signature is None
        or not context.editor.rounded
        or semantics(node) is not Semantics.DATA_MOVEMENT
    ):
        return None
    variable = signature.outputs[0]
    data = signature.operands(node).get(variable, {})
    if not data or use.types[variable] not in FLOATS_16:
        return None
    if not all(node.inputs[index] in context.editor.rounded for index in data):
        return None
    in_float = dataclasses.replace(use, types={**use.types, variable: FLOAT})
    if not context.target.check(in_float).runs:
        return None
    types = ComputeTypes(dict.fromkeys(data, FLOAT))
    return computed_in(node, context, types, Code.TARGET_TYPE, "its operands are in float")
