"""Comparing outputs, and the outcome of a verification."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx_ir import DataType
from rich.console import Group, RenderableType
from rich.text import Text

from lowering.common.dtypes import Array, type_name
from onnx_norm import terminal
from onnx_norm.errors import OnnxNormError
from onnx_norm.verification.tolerance import Tolerance


@dataclass(frozen=True)
class Difference:
    """How far one output is from the baseline's. `problem` is empty if it is close enough."""

    output: str
    baseline: str
    kind: str
    error: float
    problem: str = ""


@dataclass(frozen=True)
class Fault:
    """A node whose result differs. `problem` has its worst element."""

    node: str
    op_type: str
    value: str
    problem: str
    source: str
    # False if no baseline has the values before it.
    is_first: bool

    def __str__(self) -> str:
        where = f"{self.op_type} at {self.node}" + (f" ({self.source})" if self.source else "")
        lead = "The first node that differs is" if self.is_first else "The mismatch is in or before"
        return f"{lead} {where}: '{self.value}' {self.problem}"


@dataclass
class Verification:
    """True only if the result ran, was compared with a baseline, and agreed."""

    engine: str = ""
    runs: int = 0
    # The worst of all runs, for each output and baseline.
    differences: dict[tuple[str, str], Difference] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Why the comparison could not be completed.
    obstacle: str = ""
    fault: Fault | None = None
    # Whether only the changed nodes ran, each on its own.
    is_by_node: bool = False

    @property
    def passed(self) -> bool:
        agrees = not any(difference.problem for difference in self.differences.values())
        return bool(self.differences) and agrees and not self.obstacle

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return terminal.as_text(self.renderable())

    def add(self, new: Difference) -> None:
        old = self.differences.setdefault((new.output, new.baseline), new)
        if (bool(new.problem), new.error) > (bool(old.problem), old.error):
            self.differences[new.output, new.baseline] = new

    def renderable(self) -> RenderableType:
        rows = [
            (d.output, d.kind, d.baseline, f"{d.error:.3g}", d.problem or "ok")
            for d in self.differences.values()
        ]
        if self.obstacle:
            verdict = f"Not verified: {self.obstacle}"
        else:
            word = "Verified" if self.passed else "DIFFERENT"
            what = "the changed nodes alone" if self.is_by_node else "one loaded program"
            verdict = f"{word}: {self.runs} runs of {what} in {self.engine}."
        headers = ("Output", "Type", "Baseline", "Largest error", "Result")
        said = [*self.notes, str(self.fault or ""), verdict]
        lines = [Text(terminal.printable(line)) for line in said if line]
        return Group(terminal.table(headers, rows), *lines) if rows else Group(*lines)


class MismatchError(OnnxNormError):
    """An export was to be verified, and did not pass. `verification` says why."""

    def __init__(self, verification: Verification) -> None:
        super().__init__(verification)
        self.verification = verification


def compare(
    output: str, baseline: str, actual: Any, expected: Any, tolerance: Tolerance
) -> Difference:
    if _is_container(expected):
        return _compare_containers(output, baseline, actual, expected, tolerance)
    actual, expected = np.asarray(actual), np.asarray(expected)
    kind = _kind(actual)
    if kind != _kind(expected):
        # An infinite step says that rounding errors can change even the shape.
        is_allowed = actual.dtype == expected.dtype and np.array_equal(tolerance.step, math.inf)
        problem = "" if is_allowed else f"expected {_kind(expected)}"
        return Difference(output, baseline, kind, math.inf, problem)
    errors, allowed = _errors(actual, expected, tolerance)
    largest = float(errors.max(initial=0))
    if not (wrong := errors > allowed).any():
        return Difference(output, baseline, kind, largest)
    worst = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), errors.shape)
    problem = f"at {[int(i) for i in worst]}: {actual[worst]}, expected {expected[worst]}"
    return Difference(output, baseline, kind, largest, problem)


def distances(actual: Any, expected: Any) -> Array | float:
    """For each element of a tensor; for a container, the largest."""
    if _is_container(expected) or _kind(np.asarray(actual)) != _kind(np.asarray(expected)):
        return compare("", "", actual, expected, Tolerance(0)).error
    return _errors(np.asarray(actual), np.asarray(expected), Tolerance(0))[0]


def largest_allowed(expected: Array, tolerance: Tolerance) -> float:
    """The most by which any element may differ."""
    return float(np.max(_errors(expected, expected, tolerance)[1], initial=0))


def has_numbers(result: Any, slack: Array | float = 0) -> bool:
    """Whether a wrong result could have differed: NaN, infinity and no elements hide anything."""
    if _is_container(result):
        return any(has_numbers(result[key], slack) for key in _keys(result))
    array = np.asarray(result)
    if array.dtype.kind in "OSU":
        return array.size > 0
    return bool((np.isfinite(array.astype(complex)) & np.isfinite(slack)).any())


def _is_container(result: Any) -> bool:
    return isinstance(result, list | dict) or result is None


def _compare_containers(
    output: str, baseline: str, actual: Any, expected: Any, tolerance: Tolerance
) -> Difference:
    kind = "nothing" if expected is None else "map" if isinstance(expected, dict) else "sequence"
    if type(actual) is not type(expected) or _keys(actual) != _keys(expected):
        return Difference(output, baseline, kind, math.inf, "the members differ")
    if isinstance(expected, dict):  # Its values share a tolerance, as a tensor's do.
        actual, expected = ([np.array([x[key] for key in _keys(x)])] for x in (actual, expected))
    parts = [compare(output, baseline, actual[k], expected[k], tolerance) for k in _keys(expected)]
    worst = max(parts, key=lambda part: (bool(part.problem), part.error), default=None)
    return Difference(
        output, baseline, kind, *((worst.error, worst.problem) if worst else (0.0, ""))
    )


def _keys(container: Any) -> list[Any]:
    return sorted(container) if isinstance(container, dict) else list(range(len(container or ())))


def _kind(array: Array) -> str:
    return f"{type_name(DataType.from_numpy(array.dtype))}{list(array.shape)}"


def _errors(actual: Array, expected: Array, tolerance: Tolerance) -> tuple[Array, Array | float]:
    dtype = DataType.from_numpy(expected.dtype)
    if dtype.is_integer():
        unequal, errors = np.asarray(actual != expected), np.zeros(expected.shape)
        # As Python integers: int64 can overflow, and double cannot tell neighbours apart.
        errors[unequal] = abs(actual[unequal].astype(object) - expected[unequal].astype(object))
        return errors, tolerance.step
    if not dtype.is_floating_point() and expected.dtype.kind != "c":
        return np.asarray(actual != expected, float), tolerance.step
    with np.errstate(all="ignore"):
        a, b = (x.astype(complex if x.dtype.kind == "c" else float) for x in (actual, expected))
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        errors = np.where(same, 0, np.nan_to_num(abs(a - b), nan=math.inf, posinf=math.inf))
        size = np.where(np.isfinite(b), abs(b), 0)
        largest = size.max(initial=0)
        if tolerance.absolute is None:
            absolute = tolerance.relative * min(largest, 1)
        else:
            absolute = tolerance.absolute * (max(largest, 1) if tolerance.is_scaled else 1)
        return errors, tolerance.relative * size + absolute + tolerance.step
