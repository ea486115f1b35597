"""Whether the outputs of one call are correct, and whether that showed anything."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import DOUBLE, Array
from onnx_norm.analysis.dataflow import inputs_behind
from onnx_norm.options import VerifyOptions
from onnx_norm.report import Code
from onnx_norm.runtimes.programs import ONNX_RUNTIME
from onnx_norm.verification.comparison import (
    Difference,
    Verification,
    compare,
    has_numbers,
    largest_allowed,
)
from onnx_norm.verification.inputs.cases import Case
from onnx_norm.verification.oracle import Answer, Oracle
from onnx_norm.verification.subject import Subject
from onnx_norm.verification.tolerance import Tolerance, tolerance

# A few noisy runs do not reach the worst case.
SPREAD_FACTOR = 2


@dataclasses.dataclass(frozen=True)
class _Call:
    """One call of the result, and what the oracle says of it if it is asked."""

    oracle: Oracle
    case: Case
    actual: Mapping[str, Any]
    double_is_float: bool

    @functools.cached_property
    def undefined(self) -> dict[str, str]:
        return self.oracle.undefined(self.case.feeds)

    @functools.cached_property
    def spread(self) -> dict[str, Array | float]:
        return self.oracle.spread(self.case.feeds, double_is_float=self.double_is_float)

    @functools.cached_property
    def second_opinion(self) -> Answer | None:
        return self.oracle.second_opinion(self.case.feeds)


class Judge:
    """Writes to `outcome`."""

    def __init__(
        self, oracle: Oracle, subject: Subject, options: VerifyOptions, outcome: Verification
    ) -> None:
        self._oracle, self._subject, self._options = oracle, subject, options
        self._outcome = outcome
        self._outputs = {str(value.name): value for value in oracle.flat.graph.outputs}
        self._defaults = functools.cache(self._default_tolerance)
        self._double_is_float = subject.narrowest_float != DOUBLE
        self._seen = set[str]()
        # For each output that was compared, what may have kept it from being seen.
        self._hidden: dict[str, str] = {}
        # The first case that differed.
        self.failure: tuple[Case, Difference] | None = None

    def tolerance(self, value: ir.Value, case: Case) -> Tolerance:
        default, options = self._defaults(value), self._options
        relative = default.relative if options.rtol is None else options.rtol
        return Tolerance(relative, options.atol, default.step, is_scaled=case.is_extreme)

    def judge(self, case: Case, actual: Mapping[str, Any], answers: list[Answer]) -> None:
        call = _Call(self._oracle, case, actual, self._double_is_float)
        for expected in answers:
            for name in expected.outputs:
                self._hidden.setdefault(name, "was NaN, infinite or empty")
                if (found := self._difference(call, name, expected)) is None:
                    continue
                self._outcome.add(found)
                if found.problem and not self.failure:
                    self.failure = case, found

    def slack(self, case: Case, actual: Mapping[str, Any], expected: Answer) -> dict[str, float]:
        """For each tensor, the largest error that it had on this case, or was allowed."""
        found = {}
        for name, y in expected.outputs.items():
            if isinstance(y, np.ndarray):
                allowed = self.tolerance(self._outputs[name], case)
                error = compare(name, "", actual[name], y, allowed).error
                found[name] = max(error, largest_allowed(y, allowed))
        return found

    def blind_spot(self) -> str:
        """Why some output showed nothing in any run, if one did not."""
        for name, reason in self._hidden.items():
            value = self._outputs[name]
            is_empty = value.shape is not None and 0 in value.shape.dims
            # An output that no values could change has shown all that there is to it.
            could_vary = not is_empty and inputs_behind([value], self._oracle.flat.graph)
            if name not in self._seen and (could_vary or not self._seen):
                return f"'{name}' {reason} in every run, so a wrong result would not show."
        return ""

    def _difference(self, call: _Call, name: str, expected: Answer) -> Difference | None:
        """None if the output has no single correct value on inputs that we made up."""
        found = self._compare(call, name, expected)
        if not found.problem or not self._oracle.baselines:
            return found
        if hazard := call.undefined.get(name):
            if call.case.is_given:
                self._note(f"On the given inputs {hazard}, and runtimes differ on what follows.")
                return found
            self._note(f"Inputs on which {hazard} were set aside: runtimes differ on what follows.")
            self._hidden[name] = f"was undefined, because {hazard},"
            return None
        if not self._is_strict(name, call.case):
            found = self._compare(call, name, expected, SPREAD_FACTOR * call.spread.get(name, 0))
            if not found.problem:
                self._note(
                    f"Some elements of '{name}' pass only because the original's own rounding "
                    "errors can move them as far."
                )
                return found
        if self._may_overrule(expected) and (other := call.second_opinion):
            if not (second := self._compare(call, name, other)).problem:
                self._note(
                    f"On some inputs {expected.baseline} and {other.baseline} disagree about the "
                    f"original's '{name}'. The result agrees with the evaluator."
                )
                return second
        return found

    def _compare(
        self, call: _Call, name: str, expected: Answer, slack: Array | float = 0
    ) -> Difference:
        wanted, allowed = expected.outputs[name], self.tolerance(self._outputs[name], call.case)
        if np.ndim(slack) and np.shape(slack) != np.shape(wanted):  # A given answer may have any.
            slack = 0
        allowed = dataclasses.replace(allowed, step=allowed.step + slack)
        found = compare(name, expected.baseline, call.actual[name], wanted, allowed)
        if not found.problem and has_numbers(wanted, slack):
            self._seen.add(name)
        return found

    def _is_strict(self, name: str, case: Case) -> bool:
        """Whether the user asked for less than rounding errors may need."""
        value = self._outputs[name]
        is_tighter = self.tolerance(value, case).relative < self._defaults(value).relative
        return is_tighter and not case.is_extreme

    def _may_overrule(self, expected: Answer) -> bool:
        """ONNX Runtime has faults of its own. A result for it shares all but the reported ones."""
        report = self._subject.report
        is_for_ort = report.target == "ort" and self._subject.lowered is None
        differs = any(warning.code == Code.RUNTIME_DIFFERS for warning in report.warnings)
        return expected.baseline == ONNX_RUNTIME and (differs or not is_for_ort)

    def _default_tolerance(self, value: ir.Value) -> Tolerance:
        is_rescaled = self._subject.has_change(Code.RESCALE)
        return tolerance(value, is_rescaled=is_rescaled, narrowest=self._subject.narrowest_float)

    def _note(self, text: str) -> None:
        if text not in self._outcome.notes:
            self._outcome.notes.append(text)
