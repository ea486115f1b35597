"""RNN, GRU and LSTM in any form, as a Loop over the steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lowering.common.dtypes import FLOATS, INT64
from lowering.common.errors import Unsupported
from lowering.common.formulas.recurrent import (
    Activation,
    clipped,
    directions,
    gru_step,
    lstm_step,
    named_activations,
)
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._axes import flipped, larger, moved, padded_at_end
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, Size, loop, op

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _activations(
    *,
    op_type: str,
    direction: str = "forward",
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    **others: Any,
) -> list[list[Activation]]:
    return named_activations(op_type, direction, activations, activation_alpha, activation_beta)


def _is_defined(x: Expr, w: Expr, r: Expr, *, op_type: str, **attributes: Any) -> bool:
    try:
        _activations(op_type=op_type, **attributes)
    except Unsupported:
        return False
    return x.rank == w.rank == r.rank == 3


@decomposition(
    "GRU LSTM RNN",
    since=11,
    types=FLOATS,
    uses="""Add Concat Elu Expand Gather Greater HardSigmoid LeakyRelu Less Loop MatMul Max Min Mul
    Pad Range Relu Reshape Shape Sigmoid Slice Softplus Softsign Sub Tanh ThresholdedRelu
    Transpose Unsqueeze Where""",
    grade=Grade.ROUNDING,
    when=_is_defined,
    widen=True,
)
def step_by_step(
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    first_h: Expr | None = None,
    first_c: Expr | None = None,
    peepholes: Expr | None = None,
    *,
    op_type: str,
    site: Site,
    direction: str,
    layout: int = 0,
    **attributes: Any,
) -> Sequence[Expr | None]:
    """Multiplies all the inputs at once, and then loops over the steps of each direction.

    The number of nodes is fixed. Memory is that of the gates' sums for all steps.
    """
    x, hidden = moved(x, layout, 0), attributes.get("hidden_size") or r.size(2)
    functions, ways = _activations(op_type=op_type, direction=direction, **attributes), []
    width = _GATES[op_type] * hidden
    for side, backwards in enumerate(directions(direction)):

        def own(operand: Expr, *sizes: Size, axis: int = 0, side: int = side) -> Expr:
            """Returns this direction's part, with the sizes that the layer tells."""
            part = operand.at(axis, side)
            pairs = zip(part.dims or [None] * len(sizes), sizes, strict=True)
            return part.reshape(*sizes) if any(n != 0 and dim is None for dim, n in pairs) else part

        cell = _Cell(
            op_type,
            hidden,
            functions[side],
            attributes,
            own(w, width, 0),
            own(r, width, hidden),
            None if bias is None else own(bias, 2 * width),
            None if peepholes is None else own(peepholes, 3 * hidden),
        )
        states = [
            _blank_state(x, hidden) if first is None else own(first, 0, hidden, axis=layout)
            for first in (first_h, first_c)[: 2 if op_type == "LSTM" else 1]
        ]
        ways.append(_run(cell, x, states, lengths, backwards, site.needs(0)))
    every, *last = zip(*ways, strict=True)
    y = moved(_stacked(every, 1), 2, 0 if layout else 2) if site.needs(0) else None
    return [y, *(_stacked(states, layout) for states in last)]


def _blank_state(x: Expr, hidden: Size) -> Expr:
    """Repeats a row, so that its width is inferred even if the batch is dynamic."""
    return op.Expand(x.zeros(hidden), x.vector(x.size(1), 1))


def _stacked(parts: Sequence[Expr], axis: int) -> Expr:
    rows = [part.unsqueeze(axis) for part in parts]
    return op.Concat(*rows, axis=axis) if len(rows) > 1 else rows[0]


def _activated(activation: Activation, x: Expr) -> Expr:
    name, parameters = activation
    if name == "Affine":
        return parameters[0] * x + parameters[1]
    if name == "ScaledTanh":
        return parameters[0] * op.Tanh(parameters[1] * x)
    return op[name](x, **dict(zip(("alpha", "beta"), parameters, strict=False)))


class _Cell(NamedTuple):
    """One direction of a layer."""

    op_type: str
    hidden: Size
    activations: Sequence[Activation]
    attributes: dict[str, Any]
    w: Expr
    r: Expr
    bias: Expr | None
    peepholes: Expr | None

    def product(self, is_recurrent: bool, first: int, count: int) -> Callable[[Expr], Expr]:
        """Returns X·Wᵀ + Wb or H·Rᵀ + Rb, for `count` gates from `first`."""
        weights, gates = self.r if is_recurrent else self.w, _GATES[self.op_type]
        matrix = (weights if count == gates else self.part(weights, first, count)).transpose(1, 0)
        if self.bias is None:
            return lambda x: x @ matrix
        bias = self.part(self.bias, first + gates * is_recurrent, count)
        return lambda x: x @ matrix + bias

    def part(self, x: Expr, first: int, count: int = 1, axis: int = 0) -> Expr:
        return x.slice(axis, first * self.hidden, (first + count) * self.hidden)

    def stepper(self) -> Callable[..., list[Expr]]:
        """Returns what gives the next states from X·Wᵀ + Wb and the states, the hidden one first.

        What no step changes is computed here, outside the loop.
        """
        functions = [functools.partial(_activated, each) for each in self.activations]
        clip, f = self.attributes.get("clip"), functions[0]
        if self.op_type == "GRU":
            to_gates, to_candidate = self.product(True, 0, 2), self.product(True, 2, 1)
            is_linear = self.attributes.get("linear_before_reset", 0)

            def gru(given: Expr, h: Expr) -> list[Expr]:
                gates = f(clipped(self.part(given, 0, 2, axis=1) + to_gates(h), clip))
                update, reset = (self.part(gates, index, axis=1) for index in range(2))
                own, g = self.part(given, 2, axis=1), functions[1]
                return [gru_step(h, update, reset, own, to_candidate, g, clip, is_linear)]

            return gru
        recurrence = self.product(True, 0, _GATES[self.op_type])
        if self.op_type == "RNN":
            return lambda given, h: [f(clipped(given + recurrence(h), clip))]
        couples, p = self.attributes.get("input_forget", 0), self.peepholes
        peepholes = None if p is None else [self.part(p, index) for index in range(3)]

        def lstm(given: Expr, h: Expr, c: Expr) -> list[Expr]:
            total = given + recurrence(h)
            sums = [self.part(total, index, axis=1) for index in range(4)]
            return lstm_step(c, sums, peepholes, functions, clip, couples)

        return lstm


def _run(
    cell: _Cell,
    x: Expr,
    states: Sequence[Expr],
    lengths: Expr | None,
    backwards: bool,
    stacks: bool,
) -> list[Any]:
    """Returns all hidden states if it `stacks` them, and then each last state."""
    steps, stepper = x.size(0), cell.stepper()
    # A Loop that never runs cannot tell the shape of what it stacks, so this one always does.
    count, may_be_empty = larger(steps, 1), isinstance(steps, Expr) or not steps
    if may_be_empty:
        x = padded_at_end(x, 0, 1)
    inputs = cell.product(False, 0, _GATES[cell.op_type])(x)
    ends = None if lengths is None else lengths.cast(INT64).unsqueeze(1)
    last_time = count - 1 if backwards else 0

    def step(iteration: Expr, *states: Expr) -> list[Expr]:
        time = last_time - iteration if backwards else iteration
        new = stepper(inputs.at(0, time), *states)
        if ends is None:
            return [*new, *new[:stacks]]
        is_live = time < ends
        kept = [is_live.where(*pair) for pair in zip(new, states, strict=True)]
        return [*kept, is_live.where(new[0], 0)] if stacks else kept

    last = loop(x.index(count), states, step)
    every = last.pop() if stacks else None
    if every is not None:
        every = flipped(every, 0) if backwards else every
        every = every.slice(0, 0, steps) if may_be_empty else every
    if ends is not None or may_be_empty:
        # As in ONNX Runtime, an empty sequence ends in zeros and not in its initial state.
        has_run = (x.index(steps) if ends is None else ends) > 0
        last = [has_run.where(state, 0) for state in last]
    return [every, *last]
