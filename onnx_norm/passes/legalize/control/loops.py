"""A Loop as a formula, and the forms of it that cost only a few more nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from lowering.common.dtypes import BOOL, INT64, finite_range
from onnx_norm.analysis.control_shapes import LoopParts
from onnx_norm.analysis.symbolic import sizes_of
from onnx_norm.analysis.terms import Term
from onnx_norm.passes.legalize.control._tensors import number, scalar, zeros
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.copies import Copier
from onnx_norm.rewriter.expr import Expr, branch, op, while_loop
from onnx_norm.targets.guards import guards_of, mark_guarded
from onnx_norm.targets.patterns import Pattern, shows
from onnx_norm.targets.patterns.control import shifted_state

FOREVER = int(finite_range(INT64)[1])


class Turn(NamedTuple):
    """What one iteration gives. `goes_on` is None if that is always true."""

    goes_on: Expr | None
    state: Sequence[Expr]
    rows: Sequence[Expr] = ()


# Takes the iteration's number and the state.
Step: TypeAlias = Callable[..., Turn]


class OldLoop:
    """The Loop that is being replaced. Its count and its conditions are scalars here."""

    def __init__(self, b: NodeBuilder, parts: LoopParts) -> None:
        count, starts = (None if x is None else scalar(Expr(b, x)) for x in parts.node.inputs[:2])
        self.builder, self.parts, facts = b, parts, b.facts
        self.count = number(b, FOREVER) if count is None else count
        # With no condition operand the spec ignores the body's, but ONNX Runtime obeys it.
        self.starts = number(b, 1, BOOL) if starts is None else starts
        self.may_end_early = parts.may_end_early(facts.constant)
        self.initial = [Expr(b, x) for x in parts.initial if x is not None]
        self.shapes = [facts.proved_shape(x) or Expr(b, x).shape for x in parts.carried]
        self.row_dims = [*map(facts.dims, parts.rows)]
        self.keeps_shapes = Pattern.GROWING_STATE in guards_of(parts.node) or not shows(
            Pattern.GROWING_STATE, parts.node, facts
        )
        self._copier = Copier(b)

    def turn(self, iteration: Expr, *state: Expr, is_alike: bool = True) -> Turn:
        """Inserts a copy of the body. With `is_alike`, all that is known of its shapes holds."""
        b, body = self.builder, self.parts.body
        bounds = [
            x.unsqueeze(0) if b.facts.rank(formal) else x
            for x, formal in zip((iteration, number(b, 1, BOOL)), body.inputs, strict=False)
        ]
        arguments = [x.value for x in (*bounds, *state)]
        copier = self._copier if is_alike else Copier(b, is_alike=False)
        goes_on, *rest = (Expr(b, y) for y in copier.inline(body, arguments))
        ends = scalar(goes_on) if self.may_end_early else None
        return Turn(ends, rest[: len(state)], rest[len(state) :])

    def run(self, count: Expr, state: Sequence[Expr], step: Step, *, early: bool) -> list[Expr]:
        """Returns a Loop's results. `state` begins with the old one, and the rest keeps its shapes.

        With `early` it obeys the conditions, and otherwise only the count.
        """
        more = [x.shape for x in state[len(self.shapes) :]]
        shapes = None if self.keeps_shapes else [*self.shapes, *more]
        return repeat(count, state, step, self.starts if early else None, shapes)

    def if_it_runs(
        self, then: Callable[[], list[Expr]], otherwise: Callable[[], list[Expr]]
    ) -> list[Expr]:
        runs = self.starts & (self.count > 0)
        if (known := runs.elements) is None:
            return branch(runs, then, otherwise)
        return then() if known.all() else otherwise()

    def counted(self) -> Expr:
        """Returns the number of iterations, if the body does not end them."""
        count = self.count
        if not self.parts.starts(self.builder.facts.constant):
            count = self.starts.where(count, 0)
        return at_least_zero(count)


def repeat(
    count: Expr,
    state: Sequence[Expr],
    step: Step,
    starts: Expr | None = None,
    shapes: Sequence[ir.Shape | None] | None = None,
) -> list[Expr]:
    """Without `starts`, it runs `count` times whatever the step says."""

    def turn(iteration: Expr, condition: Expr, *carried: Expr) -> list[Expr]:
        goes_on, following, rows = step(iteration, *carried)
        return [condition if starts is None or goes_on is None else goes_on, *following, *rows]

    first = count.constant(True, BOOL) if starts is None else starts
    return while_loop(count, first, state, turn, shapes)


def at_least_zero(count: Expr) -> Expr:
    """A count that follows from static sizes becomes a constant, as it may for the consumer."""
    term = next(iter(sizes_of(count.builder.facts).elements(count.value) or ()), None)
    return count.constant(max(term, 0)) if isinstance(term, int) else count.maximum(0)


def with_bounds(loop: OldLoop) -> list[Expr]:
    """States the count and the condition, as scalars."""
    if loop.may_end_early:
        return loop.run(loop.count, loop.initial, loop.turn, early=True)
    return loop.run(loop.counted(), loop.initial, loop.turn, early=False)


def with_copied_state(loop: OldLoop) -> list[Expr]:
    """Copies each carried value that takes another's place, before that place is overwritten."""
    places = shifted_state(loop.parts, loop.builder.facts)

    def step(iteration: Expr, *state: Expr) -> Turn:
        turn = loop.turn(iteration, *state)
        copies = [y.unsqueeze(0).at(0, 0) if i in places else y for i, y in enumerate(turn.state)]
        return turn._replace(state=copies)

    return loop.run(loop.count, loop.initial, step, early=True)


def only_if_it_runs(loop: OldLoop) -> list[Expr]:
    """Keeps a Loop that has no iteration from the consumer, by an If if its results need that."""
    b, count = loop.builder, loop.count

    def run(count: Expr) -> list[Expr]:
        found = loop.run(count, loop.initial, loop.turn, early=loop.may_end_early)
        mark_guarded(b.nodes[-1], [Pattern.IDLE_LOOP])
        return found

    def idle() -> list[Expr]:
        pairs = zip(loop.parts.rows, loop.row_dims, strict=True)
        rows = [zeros(b, Expr(b, y).dtype, [0, *(n or 0 for n in dims or ())]) for y, dims in pairs]
        return [*loop.initial, *rows]

    if loop.keeps_shapes and not loop.row_dims:
        return run(loop.counted())
    return loop.if_it_runs(lambda: run(count), idle)


def with_guarded_exit(loop: OldLoop) -> list[Expr]:
    """The body computes the condition, in a way that hides its form.

    Each carried value has the same static sizes going in and going round, and a choice gives the
    first ones if the body never runs.
    """
    sizes, parts = sizes_of(loop.builder.facts), loop.parts
    ends = zip(map(sizes.shape, parts.initial), map(sizes.shape, parts.following), strict=True)
    static = [_static_sizes(*pair) if loop.keeps_shapes else [] for pair in ends]

    def pinned(state: Sequence[Expr]) -> list[Expr]:
        return [x.reshape(*dims) if any(dims) else x for x, dims in zip(state, static, strict=True)]

    def step(iteration: Expr, is_on: Expr, *state: Expr) -> list[Expr]:
        goes_on, following, rows = loop.turn(iteration, *state)
        goes_on = iteration < loop.count if goes_on is None else goes_on
        pairs = zip(following, state, static, strict=True)
        hidden = [
            y if y.value is x.value else _kept_dynamic(y, dims, iteration) for y, x, dims in pairs
        ]
        return [is_on & goes_on, *pinned(hidden), *rows]

    first, shapes = pinned(loop.initial), None if loop.keeps_shapes else loop.shapes
    has_run = loop.starts & (loop.count > 0)
    if (known := has_run.elements) is None:  # The consumer may know a size that we do not.
        unknown = has_run.where(number(loop.builder, 1), 0)
        first = [_kept_dynamic(x, dims, unknown) for x, dims in zip(first, static, strict=True)]
    found = while_loop(loop.count, loop.starts, first, step, shapes)
    mark_guarded(loop.builder.nodes[-1], [Pattern.EARLY_EXIT])
    if known is not None and known.all():
        return found
    finals = [op.Where(has_run, y, x) for y, x in zip(found, first, strict=False)]
    return [*finals, *found[len(finals) :]]


def _kept_dynamic(y: Expr, dims: Sequence[int], unknown: Expr) -> Expr:
    """A Slice of the whole, up to an end that depends on `unknown`, hides any static size."""
    axes = [axis for axis, size in enumerate(dims) if not size and (y.dims or dims)[axis] != 0]
    if not axes or ((node := y.value.producer()) and node.op_type == "Slice"):
        return y
    ends = [unknown + FOREVER // 2] * len(axes)
    whole = op.Slice(y, y.vector(*[0] * len(axes)), y.vector(*ends), axes=axes)
    return whole.known_as(y.shape)


def _static_sizes(first: Sequence[Term] | None, following: Sequence[Term] | None) -> list[int]:
    """Returns them as a Reshape takes them, with 0 for a dynamic one."""
    pairs = zip(first or (), following or first or (), strict=False)
    return [next((size for size in pair if isinstance(size, int)), 0) for pair in pairs]
