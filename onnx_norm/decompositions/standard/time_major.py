"""A recurrent layer with the batch first is the usual one between transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.rewriter.expr import Expr, results

# The positions, after X, of the initial states.
_STATES = (4, 5)


@decomposition("GRU", uses="GRU Transpose", lifts="layout")
@decomposition("LSTM", uses="LSTM Transpose", lifts="layout")
@decomposition("RNN", uses="RNN Transpose", lifts="layout")
def time_major(
    x: Expr, *others: Expr | None, op_type: str, site: Site, layout: int, **attributes: Any
) -> Sequence[Expr]:
    count = len(site.node.outputs)
    if not layout:
        return results(op_type, count, x, *others, **attributes)
    operands = [
        each.transpose(1, 0, 2) if each is not None and position in _STATES else each
        for position, each in enumerate(others)
    ]
    y, *states = results(op_type, count, x.transpose(1, 0, 2), *operands, **attributes)
    return [y.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in states)]
