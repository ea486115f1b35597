"""An LSTM with quantized weights, which quantizes its input once and its state at every step.

ONNX's LSTM on the dequantized weights would skip those roundings, so this is a Loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.common.dtypes import INT64
from lowering.common.formulas.recurrent import lstm_step
from onnx_norm.decompositions.microsoft._activations import NAMES, activated, parameter_names
from onnx_norm.decompositions.microsoft._quantized import dynamic_product
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft
from onnx_norm.rewriter.expr import Expr, loop, op

Activation = Callable[[Expr], Expr]


@microsoft("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None,
    lengths: Expr | None,
    first_h: Expr | None,
    first_c: Expr | None,
    peepholes: Expr | None,
    w_scale: Expr,
    w_zero: Expr,
    r_scale: Expr,
    r_zero: Expr,
    *,
    site: Site,
    hidden_size: int,
    direction: str = "forward",
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
) -> list[Expr]:
    is_reversed = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}.get(
        direction
    )
    if is_reversed is None:
        raise Uncovered(f"the direction '{direction}'")
    names = activations or ["Sigmoid", "Tanh", "Tanh"] * len(is_reversed)
    functions = _activations(names, activation_alpha, activation_beta)
    ways = []
    for way, reverses in enumerate(is_reversed):

        def own(parameter: Expr | None, way: int = way) -> Expr | None:
            return None if parameter is None else parameter.at(0, way)

        def ordered(steps: Expr, reverses: bool = reverses) -> Expr:
            return _reversed(steps, lengths) if reverses else steps

        weights = (each.at(0, way) for each in (w, w_scale, w_zero))
        inputs = dynamic_product(_within_longest(ordered(x), lengths), *weights)
        if (biases := own(bias)) is not None:
            inputs += op.ReduceSum(biases.reshape(2, -1), axes=[0], keepdims=0)
        recurrence = [each.at(0, way) for each in (r, r_scale, r_zero)]
        cell = _Cell(
            hidden_size, functions[3 * way : 3 * way + 3], own(peepholes), clip, input_forget
        )
        blank = x.zeros(x.size(1), hidden_size)
        state = [blank if first is None else first.at(0, way) for first in (first_h, first_c)]
        y, h, c = _run(cell, inputs, recurrence, state, lengths, bool(site.node.outputs[0].name))
        ways.append((ordered(y).unsqueeze(1), h.unsqueeze(0), c.unsqueeze(0)))
    parts = zip(zip(*ways, strict=True), (1, 0, 0), strict=True)
    return [op.Concat(*each, axis=axis) for each, axis in parts]


class _Cell(NamedTuple):
    size: int
    activations: Sequence[Activation]
    peepholes: Expr | None
    clip: float | None
    couples_gates: int

    def step(self, gates: Expr, c: Expr) -> list[Expr]:
        def blocks(x: Expr, axis: int, count: int) -> list[Expr]:
            return [x.slice(axis, n * self.size, (n + 1) * self.size) for n in range(count)]

        peepholes = None if self.peepholes is None else blocks(self.peepholes, 0, 3)
        sums = blocks(gates, 1, 4)
        return lstm_step(c, sums, peepholes, self.activations, self.clip, self.couples_gates)


def _run(
    cell: _Cell,
    inputs: Expr,
    recurrence: Sequence[Expr],
    state: Sequence[Expr],
    lengths: Expr | None,
    has_y: bool,
) -> Sequence[Expr]:
    """Returns every step's output, and the last h and c."""
    count = inputs.index(inputs.size(0))

    def step(time: Expr, h: Expr, c: Expr, *last: Expr) -> list[Expr]:
        new_h, new_c = cell.step(inputs.at(0, time) + dynamic_product(h, *recurrence), c)
        if lengths is None:
            return [new_h, new_c, new_h]
        is_on = (time < lengths.cast(INT64)).unsqueeze(1)
        y, last_h = op.Where(is_on, new_h, 0), op.Where(is_on, new_h, last[0])
        # ONNX Runtime quantizes the state from Y if there is one, and else from Y_h. They differ
        # in the sequences that have ended, which share their range with the others.
        return [y if has_y else last_h, op.Where(is_on, new_c, c), last_h, y]

    if lengths is None:
        h, c, y = loop(count, state, step)
        return y, h, c
    _, c, h, y = loop(count, [*state, state[0] * 0], step)
    is_run = (lengths > 0).unsqueeze(1)
    return y, op.Where(is_run, h, 0), op.Where(is_run, c, 0)


def _reversed(steps: Expr, lengths: Expr | None) -> Expr:
    if lengths is None:
        return op.Slice(steps, starts=[-1], ends=[-(2**63)], axes=[0], steps=[-1])
    return op.ReverseSequence(steps, lengths.cast(INT64))


def _within_longest(x: Expr, lengths: Expr | None) -> Expr:
    """ONNX Runtime takes the range of no later steps."""
    if lengths is None:
        return x
    is_read = x.arange(x.size(0)) < op.ReduceMax(lengths).cast(INT64)
    return op.Where(is_read.unsqueeze(1, 2), x, 0)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each activation takes the next of the parameters that it needs. Names may be in any case."""
    unused = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[Activation] = []
    spellings = {name.lower(): name for name in NAMES}
    for given in names:
        name = spellings.get(given.lower(), given)
        parameters = {key: unused[key].pop(0) for key in parameter_names(name) if unused.get(key)}
        if name == "ThresholdedRelu" and not parameters:  # ONNX takes 1, and ONNX Runtime 0.
            raise Uncovered("the activation 'ThresholdedRelu' without its alpha")
        functions.append(functools.partial(activated, name=name, parameters=parameters))
    return functions
