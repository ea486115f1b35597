"""RNN, GRU and LSTM, in the forms that more consumers take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.common.dtypes import INT64
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op, results

# The positions of the lengths and the initial states. They count from the operand after X.
_LENGTHS, _STATES = 3, (4, 5)
# An LSTM's W, R, B and P have this many blocks, in the order input, output, forget, cell.
_BLOCKS = {0: 4, 1: 4, 2: 8, 6: 3}


def _has_activations_each_way(**attributes: Any) -> bool:
    has_parameters = "activation_alpha" in attributes or "activation_beta" in attributes
    has_two_sets = attributes.get("direction") == "bidirectional" and "activations" in attributes
    return has_two_sets and not has_parameters and not attributes.get("layout")


@decomposition(
    "GRU LSTM RNN",
    since=10,
    uses="Concat Slice",
    lifts="mixed-activations",
    when=_has_activations_each_way,
)
def each_direction(
    x: Expr, *others: Expr | None, op_type: str, site: Site, **attributes: Any
) -> Sequence[Expr]:
    """Splits a bidirectional layer into one for each direction."""
    names, ways = attributes["activations"], []
    for side, direction in enumerate(("forward", "reverse")):
        operands = [
            each if each is None or position == _LENGTHS else each.slice(0, side, side + 1)
            for position, each in enumerate(others)
        ]
        own = {"direction": direction, "activations": np.split(np.array(names), 2)[side].tolist()}
        ways.append(results(op_type, len(site.node.outputs), x, *operands, **attributes | own))
    pairs = enumerate(zip(*ways, strict=True))
    return [op.Concat(*pair, axis=0 if index else 1) for index, pair in pairs]


def _has_sigmoid_gates(**attributes: Any) -> bool:
    gates = attributes.get("activations", ())[::3]
    return "hidden_size" in attributes and all(name == "Sigmoid" for name in gates)


@decomposition(
    "LSTM",
    uses="Gather LSTM Mul",
    lifts="input_forget",
    grade=Grade.ROUNDING,
    when=_has_sigmoid_gates,
)
def coupled_gates(
    x: Expr, *others: Expr | None, site: Site, input_forget: int = 0, **attributes: Any
) -> Sequence[Expr]:
    """1 - sigmoid(z) is sigmoid(-z), so the forget gate gets the input gate's weights, negated."""
    operands, hidden = list(others), attributes["hidden_size"]
    for position, weights in enumerate(others):
        if input_forget and weights is not None and position in _BLOCKS:
            rows = np.arange(_BLOCKS[position] * hidden)
            forgets = rows // hidden % 4 == 2
            taken = op.Gather(
                weights, x.constant(np.where(forgets, rows - 2 * hidden, rows), INT64), axis=1
            )
            signs = x.constant(np.where(forgets, -1, 1))
            operands[position] = taken * (signs.unsqueeze(1) if position < 2 else signs)
    return results("LSTM", len(site.node.outputs), x, *operands, **attributes)


@decomposition(
    "GRU LSTM RNN",
    since=9,
    uses="Gather Greater Shape Where",
    lifts="idle-layer",
    guards=True,
)
def zeros_after_no_step(
    x: Expr, *others: Expr | None, op_type: str, site: Site, **attributes: Any
) -> Sequence[Expr]:
    """As in ONNX Runtime, an empty sequence ends in zeros and not in its initial state."""
    y, *states = results(op_type, len(site.node.outputs), x, *others, **attributes)
    has_run = x.index(x.size(attributes.get("layout", 0))) > 0
    return [y, *(has_run.where(state, 0) for state in states)]


@decomposition("GRU", uses="GRU Transpose", lifts="layout")
@decomposition("LSTM", uses="LSTM Transpose", lifts="layout")
@decomposition("RNN", uses="RNN Transpose", lifts="layout")
def time_major(
    x: Expr, *others: Expr | None, op_type: str, site: Site, layout: int, **attributes: Any
) -> Sequence[Expr]:
    """A recurrent layer with the batch first is the usual one between transposes."""
    count = len(site.node.outputs)
    if not layout:
        return results(op_type, count, x, *others, **attributes)
    operands = [
        each.transpose(1, 0, 2) if each is not None and position in _STATES else each
        for position, each in enumerate(others)
    ]
    y, *states = results(op_type, count, x.transpose(1, 0, 2), *operands, **attributes)
    return [y.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in states)]
