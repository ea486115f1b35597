"""RNN, GRU and LSTM, and other operators on batches of sequences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lowering.common.dtypes import INT64
from lowering.common.errors import Unsupported
from lowering.common.formulas.recurrent import (
    clipped,
    directions,
    gru_step,
    lstm_step,
    named_activations,
)
from lowering.core import sizes
from lowering.core.builder import Iteration
from lowering.core.registry import rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor, stack
from lowering.ops.activations import relu, sigmoid, softplus

_Activation = Callable[[Tensor], Tensor]
# From one step's X·Wᵀ + Wb and the states, the next states. The hidden state comes first.
_Cell = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]

# Each takes its alpha and its beta, if it has them, and then its operand.
_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Relu": relu,
    "Tanh": Tensor.tanh,
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + x.abs()),
    "Affine": lambda a, b, x: a * x + b,
    "ScaledTanh": lambda a, b, x: a * (b * x).tanh(),
    "HardSigmoid": lambda a, b, x: (a * x + b).maximum(0).minimum(1),
    "LeakyRelu": lambda a, x: (x < 0).where(a * x, x),
    "ThresholdedRelu": lambda a, x: (x > a).where(x, 0),
    "Elu": lambda a, x: (x < 0).where(a * x.apply("expm1"), x),
}


class _Layer(NamedTuple):
    """The operands and attributes that all three operators have."""

    x: Tensor
    w: Tensor
    r: Tensor
    b: Tensor | None
    lengths: Tensor | None
    initial: Sequence[Tensor | None]
    direction: str
    layout: int
    hidden_size: int | None

    def run(self, gates: int, cell: Callable[[int], _Cell]) -> list[Tensor]:
        """Returns all hidden states, then each last state. `cell` gets a direction's index."""
        self._check(gates)
        x = self.x.moveaxis(self.layout, 0)
        runs = [
            self._one_direction(x, side, cell(side), backwards)
            for side, backwards in enumerate(directions(self.direction))
        ]
        every, *last = zip(*runs, strict=True)
        y = stack(every, 1)
        return [y.moveaxis(2, 0) if self.layout else y, *(stack(s, self.layout) for s in last)]

    def recurrence(self, side: int, first: int, count: int) -> _Activation:
        """Returns H·Rᵀ + Rb, for `count` gates from `first`."""
        hidden = self.r.shape[2]
        start, width = first * hidden, count * hidden
        weights = self.r.at(0, side).slice(0, start, width).transpose([1, 0])
        self.x.builder.commit(weights)
        if self.b is None:
            return lambda h: h @ weights
        bias = self.b.at(0, side).slice(0, self.r.shape[1] + start, width)
        self.x.builder.commit(bias)
        return lambda h: h @ weights + bias

    def _check(self, gates: int) -> None:
        if self.x.rank != 3 or self.r.rank != 3 or self.layout not in (0, 1):
            raise Unsupported("X and R must have rank 3, and the layout must be 0 or 1")
        sides, hidden = len(directions(self.direction)), self.hidden_size or self.r.shape[2]
        batch = self.x.shape[1 - self.layout]
        _require_shape("W", self.w, [sides, gates * hidden, self.x.shape[2]])
        _require_shape("R", self.r, [sides, gates * hidden, hidden])
        _require_shape("B", self.b, [sides, 2 * gates * hidden])
        for state in self.initial:
            leading = [batch, sides] if self.layout else [sides, batch]
            _require_shape("an initial state", state, [*leading, hidden])
        if self.lengths is not None:
            require_lengths(self.lengths, batch, self.x.shape[self.layout])

    def _one_direction(self, x: Tensor, side: int, cell: _Cell, backwards: bool) -> list[Tensor]:
        builder, (steps, batch, _) = x.builder, x.shape
        shape = (batch, self.r.shape[2])
        inputs = x @ self.w.at(0, side).transpose([1, 0])
        if self.b is not None:
            inputs += self.b.at(0, side).slice(0, 0, self.w.shape[1]).reshape(inputs.shape[2:])
        builder.commit(inputs)
        lengths = None if self.lengths is None else self.lengths.cast(INT64).reshape([batch, 1])

        def step(iteration: Dim, states: Sequence[Tensor]) -> Iteration:
            time = steps - 1 - iteration if backwards else iteration
            new = [state.reshape(shape) for state in cell(inputs.at(0, time), states)]
            builder.commit(new[0])
            if lengths is None:
                return Iteration(new, new[:1])
            is_live = lengths > time
            kept = [is_live.where(*pair) for pair in zip(new, states, strict=True)]
            return Iteration(kept, [is_live.where(new[0], 0)])

        initial = [
            x.lift(0).broadcast(shape) if s is None else s.at(self.layout, side).reshape(shape)
            for s in self.initial
        ]
        *last, every = builder.loop(steps, initial, step)
        # As in ONNX Runtime, an empty sequence ends in zeros and not in its initial state.
        has_run = (builder.constant(steps, INT64) if lengths is None else lengths) > 0
        return [every.flip(0) if backwards else every, *(has_run.where(s, 0) for s in last)]


@rule("RNN", since=7, widen=True)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    direction: str,
    activations: Sequence[str],
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    layer = _Layer(x, w, r, b, lengths, [initial_h], direction, layout, hidden_size)
    functions = _activations("RNN", direction, activations, activation_alpha, activation_beta)

    def cell(side: int) -> _Cell:
        [f], recurrence = functions[side], layer.recurrence(side, 0, 1)
        return lambda given, states: [f(clipped(given + recurrence(states[0]), clip))]

    return layer.run(1, cell)


@rule("GRU", since=7, widen=True)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    direction: str,
    linear_before_reset: int,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    layer = _Layer(x, w, r, b, lengths, [initial_h], direction, layout, hidden_size)
    functions = _activations("GRU", direction, activations, activation_alpha, activation_beta)

    def cell(side: int) -> _Cell:
        f, g = functions[side]
        to_gates, to_candidate = layer.recurrence(side, 0, 2), layer.recurrence(side, 2, 1)

        def step(given: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
            [h], hidden = states, states[0].shape[1]
            gates = f(clipped(given.slice(1, 0, 2 * hidden) + to_gates(h), clip))
            update, reset = _split(gates, 2, hidden)
            own = given.slice(1, 2 * hidden, hidden)
            return [gru_step(h, update, reset, own, to_candidate, g, clip, linear_before_reset)]

        return step

    return layer.run(3, cell)


@rule("LSTM", since=7, widen=True)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    direction: str,
    input_forget: int,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    layer = _Layer(x, w, r, b, lengths, [initial_h, initial_c], direction, layout, hidden_size)
    functions = _activations("LSTM", direction, activations, activation_alpha, activation_beta)

    def cell(side: int) -> _Cell:
        recurrence, hidden = layer.recurrence(side, 0, 4), r.shape[2]
        _require_shape("P", p, [len(functions), 3 * hidden])
        peepholes = None if p is None else _split(p.slice(0, side, 1), 3, hidden)

        def step(given: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
            sums = _split(given + recurrence(states[0]), 4, hidden)
            return lstm_step(
                states[1], sums, peepholes, functions[side], clip, input_forget, x.builder.commit
            )

        return step

    return layer.run(4, cell)


def _activations(op_type: str, *attributes: Any) -> list[list[_Activation]]:
    return [
        [functools.partial(_ACTIVATIONS[name], *parameters) for name, parameters in side]
        for side in named_activations(op_type, *attributes)
    ]


def _split(x: Tensor, count: int, width: Dim) -> list[Tensor]:
    return [x.slice(1, index * width, width) for index in range(count)]


def _require_shape(name: str, x: Tensor | None, shape: Sequence[Dim]) -> None:
    if x is None:
        return
    if x.rank != len(shape):
        raise Unsupported(f"{name} must have rank {len(shape)}")
    for own, wanted in zip(x.shape, shape, strict=True):
        x.builder.require(sizes.equal(own, wanted), f"{name} has the wrong shape")


def require_lengths(lengths: Tensor, batch: Dim, steps: Dim) -> None:
    """Requires one length for each sequence, and none past the end."""
    _require_shape("sequence_lens", lengths, [batch])
    wide = lengths.cast(INT64)
    ((wide >= 0) & (wide <= steps)).require("a sequence length is out of range")


@rule("ReverseSequence", since=10)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2:
        raise Unsupported("the batch and time axes must be the first two")
    require_lengths(lengths, x.shape[batch_axis], x.shape[time_axis])
    times = x.positions(time_axis)
    ends = lengths.reshape([x.shape[batch_axis]]).along(batch_axis, x.rank)
    return x.gather({time_axis: (times < ends).where(ends - 1 - times, times)})
