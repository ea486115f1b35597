"""Generated nodes that an operator's rows admit, and experiments on those that fail."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from lowering.common.dtypes import INT32, INTEGERS
from lowering.common.traits import Trait, operators_with
from onnx_norm.generator import families
from onnx_norm.probe import node_tests
from onnx_norm.probe.blame import Feature
from onnx_norm.probe.culprits import ONLY_AS_CAUSES, Evidence, culprits, ruled_out
from onnx_norm.probe.forms import Change, Form, generated_form
from onnx_norm.probe.judge import Judge, Judgement, tolerance_in
from onnx_norm.probe.node_tests import Example
from onnx_norm.probe.rows import Finding
from onnx_norm.runtimes.supervisor import Worker
from onnx_norm.targets.patterns import Pattern
from onnx_norm.targets.rows import Row
from onnx_norm.targets.target import Target

# How many seeds may be drawn for each node that the rows admit.
_DRAWS = 8
# After a failure, this many times as many nodes run, to show how far it reaches.
_AFTER_A_FAILURE = 4
# The table of casts has no room for limits, and control flow may fail for its bodies' sake.
_LEFT_OUT = ("Cast", "If", "Loop", "Scan", *operators_with(Trait.RANDOM))


def has_generated_nodes(op_type: str, opset: int) -> bool:
    family = families().get(op_type)
    is_on_tensors = "Sequence" not in op_type.removeprefix("ReverseSequence")
    if family is None or op_type in _LEFT_OUT or op_type.startswith("Optional"):
        return False
    return is_on_tensors and family.exists_at(opset)


@dataclass
class Experiments:
    """`run` tightens `rows` until they admit no generated node that was seen to fail."""

    judge: Judge
    reference: Worker
    op_type: str
    opset: int
    rows: list[Row]
    # The file's `by_hand` section. What that rules out needs no further limit.
    amendments: Target
    # How many nodes may be loaded as one model.
    batch: int = 1
    findings: list[Finding] = field(default_factory=list)
    # The failures that no feature explains.
    unexplained: list[Finding] = field(default_factory=list)
    # The nodes as they were drawn, with how each fails, if it does.
    _drawn: dict[Form, str] = field(default_factory=dict)

    def run(self, count: int) -> None:
        """An operator with many forms gets a multiple of `count` nodes, as in the generator."""
        count *= families()[self.op_type].weight
        seeds = iter(range(count * _DRAWS * _AFTER_A_FAILURE))
        self._try([*itertools.islice(self._forms(itertools.islice(seeds, count * _DRAWS)), count)])
        if any(self._drawn.values()):
            self._try([*itertools.islice(self._forms(seeds), count * (_AFTER_A_FAILURE - 1))])
        failing = [form for form, failure in self._drawn.items() if failure]
        for form in sorted(failing, key=lambda form: len(form.features)):
            if self._is_admitted(form):
                self._blame(form)

    def _forms(self, seeds: Iterator[int]) -> Iterator[Form]:
        for seed in seeds:
            try:
                form = generated_form(self.op_type, self.opset, seed, self.reference)
            except RuntimeError:  # ONNX Runtime does not have the operator at this opset.
                return
            if self._is_admitted(form):
                yield form

    def _is_admitted(self, form: Form) -> bool:
        """Whether the rows say that it runs right, on its very values."""
        if form.example is None or not set(form.use.types.values()).isdisjoint(self.judge.trusted):
            return False
        if self.judge.is_past_held_type(form.example):
            return False
        is_empty = any(not y.size for y in form.example.expected)
        if is_empty and not form.use.shows(Pattern.EMPTY_TENSORS):
            return False  # Its values make it so, which no limit can foresee.
        measured = Target("", operators={self.op_type: self.rows})
        return all(_is_right_in(each, form) for each in (measured, self.amendments))

    def _try(self, forms: Sequence[Form]) -> None:
        for start in range(0, len(forms), self.batch):
            self._drawn |= self._failures(forms[start : start + self.batch])
        self.findings += (self._finding(form, self._drawn[form]) for form in forms)

    def _failures(self, forms: Sequence[Form]) -> dict[Form, str]:
        """A batch that fails is halved, so that only a node on its own counts as failing."""
        if len(forms) == 1:
            return {forms[0]: self._failure(forms[0])}
        if not self._failure_of(forms):
            return dict.fromkeys(forms, "")
        half = len(forms) // 2
        return self._failures(forms[:half]) | self._failures(forms[half:])

    def _failure(self, form: Form) -> str:
        """The normalizer mends some forms for all consumers, as where ONNX Runtime is wrong."""
        failure = self._failure_of([form])
        return failure if failure and node_tests.reaches_consumers(_example(form).model) else ""

    def _failure_of(self, forms: Sequence[Form]) -> str:
        tolerances = [
            replace(tolerance_in(form.use.types.values()), step=form.steps * (y.dtype.kind != "f"))
            for form in forms
            for y in _example(form).expected
        ]
        return self.judge.failure(node_tests.side_by_side([*map(_example, forms)]), tolerances)

    def _blame(self, drawn: Form) -> None:
        plainest, causes = self._shrunk(drawn)
        admitted = {f: failure for f, failure in self._drawn.items() if self._is_admitted(f)}
        evidence = Evidence(
            [form.features for form, failure in admitted.items() if not failure],
            [form.features for form, failure in admitted.items() if failure],
        )
        # Only what both have, so that the limit keeps out both.
        found = culprits(plainest.use, plainest.features & drawn.features, causes, evidence)
        passed = {f for form, why in self._drawn.items() if not why for f in form.features}
        self.rows = ruled_out(self.rows, found.features, drawn.signature, passed)
        if not found.is_explained:
            self.unexplained.append(self._finding(plainest, self._drawn[drawn]))

    def _shrunk(self, form: Form) -> tuple[Form, set[Feature]]:
        """The plainest form that still fails, and the features without which it passes."""
        causes, tried = set[Feature](), set[Change]()
        while step := next(((c, f) for c, f in form.simplified() if c not in tried), None):
            change, plainer = step
            tried.add(change)
            if not self._is_admitted(plainer):
                continue
            if self._failure(plainer):
                form = plainer
            else:
                # An operand that is left out takes its type with it, and is no longer an input.
                lost = form.features - plainer.features
                causes |= {f for f in lost if f.key == change[0] or f.key not in ONLY_AS_CAUSES}
        return form, causes

    def _finding(self, form: Form, failure: str) -> Finding:
        label = " ".join(onnx.printer.to_text(_example(form).model.graph).split())
        return Finding(label, self.opset, form.use.types, form.features, Judgement(failure))


def _example(form: Form) -> Example:
    assert form.example is not None
    return form.example


def _is_right_in(target: Target, form: Form) -> bool:
    runs, _, row = target.check(form.use)
    is_narrow = any(t in INTEGERS and t.bitwidth < INT32.bitwidth for t in form.use.types.values())
    if is_narrow and row.exact_bits is not None:  # It may overflow.
        return False
    arrays = (*(x.array for x in form.operands.values()), *_example(form).expected)
    return runs and (not row.finite_only or all(np.isfinite(x).all() for x in arrays))
