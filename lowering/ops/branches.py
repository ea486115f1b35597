"""If.

A module's ranks are static. So where the branches differ in rank, each gets its own copy of the
nodes that follow, up to where the ranks agree again. A branch that is invalid for the operands'
shapes is left out, and taking it stops the run.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

import onnx_ir as ir

from lowering.common.dtypes import INT64
from lowering.common.errors import OTHER_RANK, BranchesDiffer, Invalid, ShapesDiffer, Unsupported
from lowering.common.graphs import label, resolved_attributes
from lowering.core import limits, sizes
from lowering.core.builder import Builder
from lowering.core.containers import Value, flattened, rebuilt
from lowering.core.registry import rule
from lowering.core.sizes import Dim
from lowering.core.steps import Frame, Step, live_results, steps_of
from lowering.core.tensor import Tensor
from lowering.ops.control import as_declared

_THEN, _ELSE = "then_branch", "else_branch"
_RANK_DIFFERS = "a value's rank depends on the branch taken"


class Walk(Protocol):
    """What an If needs of the driver."""

    builder: Builder
    # How many nodes have been lowered again for the sake of Ifs.
    copied_nodes: int
    # The Ifs whose else branch failed when they were last lowered.
    failed_else: set[ir.Node]

    def run_steps(
        self, steps: Sequence[Step], needed: Sequence[ir.Value], frame: Frame, *, is_final: bool
    ) -> list[Value | None]: ...

    def define(self, value: ir.Value, result: Value, frame: Frame) -> None: ...


@rule("If")
def conditional(
    condition: Tensor,
    *,
    then_branch: Callable[[], list[Value]],
    else_branch: Callable[[], list[Value]],
    can_join: Callable[[Tensor, Tensor], bool],
) -> list[Value]:
    """Joins two branches, or raises `BranchesDiffer`. The driver reaches this through `Fork`."""
    builder, paths, tensors = condition.builder, list[list[Value]](), list[list[Tensor]]()

    def flat(branch: Callable[[], list[Value]]) -> list[Tensor]:
        paths.append(branch())
        tensors.append(flattened(paths[-1], builder))
        if not all(map(can_join, tensors[0], tensors[-1])):
            raise BranchesDiffer(_RANK_DIFFERS, [[*map(_rank, path)] for path in paths])
        return tensors[-1]

    try:
        joined = builder.branch(
            condition.item(), lambda: flat(then_branch), lambda: flat(else_branch)
        )
    except ShapesDiffer as error:
        raise BranchesDiffer(str(error)) from error
    return rebuilt(paths, iter(joined))


def _has_one_rank(a: Tensor, b: Tensor) -> bool:
    return a.rank == b.rank


def _implies_one_rank(a: Tensor, b: Tensor) -> bool:
    """A vector of known sizes may be a shape, whose length becomes a rank."""
    are_sizes = a.known is not None and b.known is not None and a.dtype == INT64 and a.rank == 1
    return a.shape == b.shape if are_sizes else a.rank == b.rank


def _rank(x: Value) -> int | None:
    return x.rank if isinstance(x, Tensor) else None


class _Fails(Exception):
    """One branch, or its copy of the nodes that follow, cannot be lowered."""

    def __init__(self, branch: str, error: Unsupported) -> None:
        self.branch, self.error = branch, error


class _Discard(Exception):
    """Leaves a branch that was lowered only as a trial."""


class Fork:
    """One If, with the steps after it, and the values that are needed after those.

    `is_final` says that no If around this one can take in more steps than these.
    """

    def __init__(
        self,
        walk: Walk,
        step: Step,
        condition: Tensor,
        rest: deque[Step],
        needed: Sequence[ir.Value],
        *,
        is_final: bool,
    ) -> None:
        self._walk, self._step, self._condition = walk, step, condition
        self._rest, self._needed, self._is_final = rest, needed, is_final
        attributes = resolved_attributes(step.node, step.frame.attributes)
        self._graphs = {name: attributes[name].as_graph() for name in (_THEN, _ELSE)}

    def lower(self) -> None:
        """Lowers the If, and leaves in `rest` the steps that are still to be lowered."""
        if isinstance(taken := self._condition.item(), int):
            self._inline(_THEN if taken else _ELSE)
            return
        try:
            if self._step.node in self._walk.failed_else:
                self._try_else(taken)
            self._lower_both(taken)
        except _Fails as failure:
            if failure.branch == _ELSE:
                self._walk.failed_else.add(self._step.node)
            self._count([*(node for graph in self._graphs.values() for node in graph)])
            self._leave_out(failure.branch, taken, failure.error)

    @property
    def _may_copy(self) -> bool:
        return self._walk.copied_nodes < limits.MAX_COPIED_NODES

    def _try_else(self, taken: Dim) -> None:
        """Raises `_Fails` if the else branch is invalid, and emits nothing.

        Finding that out after the then branch would double the work at each nested If.
        """

        def trial() -> NoReturn:
            self._branch_alone(_ELSE)
            raise _Discard

        self._walk.failed_else.remove(self._step.node)
        with contextlib.suppress(_Discard, BranchesDiffer):
            self._walk.builder.branch(taken, trial, trial)

    def _lower_both(self, taken: Dim) -> None:
        outputs = self._step.node.outputs
        try:
            self._join(outputs, self._branch_alone, is_last=self._is_final and not self._rest)
            return
        except BranchesDiffer as error:
            differ = error
        self._lower_unaffected()
        count, rest = 1, [*self._rest]
        while self._may_copy:
            copied, later = rest[:count], rest[count:]
            outputs = live_results([self._step, *copied], later, self._needed)
            is_final = self._is_final and not later
            try:
                path = functools.partial(self._with_copies, copied, outputs, is_final)
                self._join(outputs, path, is_last=is_final)
                self._leave(later)
                return
            except BranchesDiffer as error:
                differ = error
            if not later and not is_final:
                raise differ
            if not later:
                break
            count *= 2
        if not differ.ranks or len(differ.ranks[0]) != len(outputs):
            raise Unsupported(str(differ))
        then, otherwise = (_misfit(ranks, outputs) for ranks in differ.ranks)
        self._leave_out(_ELSE if then <= otherwise else _THEN, taken, Unsupported(str(differ)))

    def _join(
        self, outputs: Sequence[ir.Value], path: Callable[[str], list[Value]], *, is_last: bool
    ) -> None:
        results = conditional(
            self._condition,
            then_branch=lambda: path(_THEN),
            else_branch=lambda: path(_ELSE),
            can_join=_has_one_rank if is_last or not self._may_copy else _implies_one_rank,
        )
        for value, result in zip(outputs, results, strict=False):
            self._walk.define(value, result, self._step.frame)

    def _branch_alone(self, name: str) -> list[Value]:
        graph, frame = self._graphs[name], self._step.frame
        steps = self._steps(name, caught=(*frame.caught, Invalid, BranchesDiffer))[:-1]
        try:
            results = self._walk.run_steps(steps, graph.outputs, frame, is_final=not self._may_copy)
        except Invalid as error:
            raise _Fails(name, error) from error
        return as_declared(results, graph.outputs, self._walk.builder)

    def _with_copies(
        self, copied: Sequence[Step], outputs: Sequence[ir.Value], is_final: bool, name: str
    ) -> list[Value]:
        steps = [
            step._replace(frame=dataclasses.replace(step.frame, caught=(Unsupported,)))
            for step in (*self._steps(name), *copied)
        ]
        self._count(steps)
        try:
            results = self._walk.run_steps(steps, outputs, self._step.frame, is_final=is_final)
        except BranchesDiffer:
            raise
        except Unsupported as error:
            raise _Fails(name, error) from error
        return as_declared(results, outputs, self._walk.builder)

    def _lower_unaffected(self) -> None:
        """Lowers first what depends on no If, so that it is not copied and stays a constant."""
        affected, first, rest = set(self._step.node.outputs), [], []
        for step in self._rest:
            if step.is_if or not affected.isdisjoint(step.reads()):
                affected.update(step.node.outputs)
                rest.append(step)
            else:
                first.append(step)
        self._leave(rest)
        self._walk.run_steps(first, (), self._step.frame, is_final=True)

    def _leave_out(self, name: str, taken: Dim, error: Unsupported) -> None:
        """Stops a run that takes this branch, and goes on with the other."""
        builder, is_other = self._walk.builder, sizes.equal(taken, int(name == _ELSE))
        if isinstance(error, Invalid):
            builder.require(is_other, f"it takes its {name}, which fails at {error}")
        else:
            builder.require(is_other, OTHER_RANK)
            is_unchecked = any(fault == OTHER_RANK for _, fault in builder.unchecked())
            if is_unchecked or not any(map(_reshapes, self._graphs.values())):
                raise error
        self._inline(_THEN if name == _ELSE else _ELSE)

    def _inline(self, name: str) -> None:
        self._rest.extendleft(reversed(self._steps(name)))

    def _leave(self, steps: Sequence[Step]) -> None:
        self._rest.clear()
        self._rest.extend(steps)

    def _steps(self, name: str, **changes: object) -> list[Step]:
        node, frame, _ = self._step
        graph, inner = self._graphs[name], frame.inside(f"{label(node)} > {name}", **changes)
        return [*steps_of(graph, inner), Step(node, frame, graph)]

    def _count(self, copies: Sequence[object]) -> None:
        self._walk.copied_nodes += len(copies)
        if self._walk.copied_nodes > limits.MAX_REPEATED_NODES:
            raise Unsupported(f"written out, it is over {limits.MAX_REPEATED_NODES:,} nodes")


def _reshapes(branch: ir.Graph) -> bool:
    """Returns whether a branch reshapes.

    Such an If tests a size that one use of the model keeps. Any other may well go both ways.
    """
    return any(node.op_type in ("Squeeze", "Unsqueeze", "Reshape") for node in branch)


def _misfit(ranks: Sequence[int | None], outputs: Sequence[ir.Value]) -> tuple[int, int]:
    """Where no rank is stated the lower is meant, as by PyTorch's squeeze of a dynamic axis."""
    pairs = zip(ranks, outputs, strict=True)
    wrong = sum(y.shape is not None and len(y.shape) != rank for rank, y in pairs)
    return wrong, sum(filter(None, ranks))
