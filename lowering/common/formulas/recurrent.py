"""One step of an RNN, a GRU or an LSTM, and which activations a layer names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lowering.common.errors import Unsupported
from lowering.common.formulas.operands import T

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The defaults of as many of alpha and beta as each takes.
# None is for a default on which ONNX and ONNX Runtime do not agree.
_DEFAULTS: Mapping[str, Sequence[float | None]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    "Affine": [None, None],
    "Elu": [1.0],
    "HardSigmoid": [0.2, 0.5],
    "LeakyRelu": [0.01],
    "ScaledTanh": [None, None],
    "ThresholdedRelu": [None],
}
_SPELLINGS = {name.lower(): name for name in _DEFAULTS}


class Activation(NamedTuple):
    name: str
    # Its alpha and then its beta, if it takes them.
    parameters: Sequence[float]


def directions(direction: str) -> list[bool]:
    """Returns, for each direction, whether it runs backwards."""
    if direction not in _BACKWARDS:
        raise Unsupported(f"'{direction}' is not a direction that ONNX defines")
    return _BACKWARDS[direction]


def named_activations(
    op_type: str,
    direction: str,
    names: Sequence[str],
    alphas: Sequence[float],
    betas: Sequence[float],
) -> list[list[Activation]]:
    """Returns each direction's functions. Only those that take an alpha or a beta use one up."""
    count, supplies = len(_USUAL[op_type]), (iter(alphas), iter(betas))
    every = _USUAL[op_type] * len(directions(direction))
    if op_type == "RNN":  # The default names two functions, even for one direction.
        names = names[: len(every)]
    if len(names := names or every) != len(every):
        raise Unsupported(f"there are {len(names)} activations, not {len(every)}")
    found = []
    for given in names:
        if (name := _SPELLINGS.get(given.lower())) is None:
            raise Unsupported(f"'{given}' is not an activation that ONNX defines")
        parameters = [next(*pair) for pair in zip(supplies, _DEFAULTS[name], strict=False)]
        if None in parameters:
            raise Unsupported(f"{given} lacks an alpha or a beta, and has no agreed default")
        found.append(Activation(name, [each for each in parameters if each is not None]))
    return [found[start : start + count] for start in range(0, len(found), count)]


def clipped(x: T, limit: float | None) -> T:
    return x if limit is None else x.maximum(-limit).minimum(limit)


def gru_step(
    h: T,
    update: T,
    reset: T,
    given: T,
    recurrence: Callable[[T], T],
    g: Callable[[T], T],
    clip: float | None,
    linear_before_reset: int,
) -> T:
    """Returns the next state. `given` and `recurrence` are the candidate's two terms."""
    past = reset * recurrence(h) if linear_before_reset else recurrence(reset * h)
    return (1 - update) * g(clipped(given + past, clip)) + update * h


def lstm_step(
    c: T,
    sums: Sequence[T],
    peepholes: Sequence[T] | None,
    functions: Sequence[Callable[[T], T]],
    clip: float | None,
    input_forget: int,
    shared: Callable[[T], object] = lambda _: None,
) -> list[T]:
    """Returns the next hidden state and cell state, which `shared` is told is read twice.

    The gates are in ONNX's order: input, output, forget, candidate.
    """
    f, g, h = functions

    def gate(index: int, c: T) -> T:
        total = sums[index] if peepholes is None else sums[index] + peepholes[index] * c
        return f(clipped(total, clip))

    admit = gate(0, c)
    keep = 1 - admit if input_forget else gate(2, c)
    c = keep * c + admit * g(clipped(sums[3], clip))
    shared(c)
    # As in ONNX Runtime, the cell state is not clipped on its way into h.
    return [gate(1, c) * h(c), c]
