"""The math functions that kernels write out, in units in the last place."""

import math

import numpy as np
import pytest

from tests.codegen.machines import MACHINES, pretend
from tests.codegen.support import native
from tests.support import parse

GRAPH = """(float[N] x) => (a, b, c, d, e, f) {
  a = Exp(x) b = Tanh(x) c = Erf(x) d = Elu(x) e = Log(x) f = Log1p(x)
}"""
EXACT = {
    "exp": np.exp,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "log": np.log,
    "log1p": np.log1p,
}
MOST_UNITS = 2


def operands():
    """Every exponent, and more of the places where the results are neither 0 nor at their limits."""
    everywhere = np.arange(0, 2**32, 40_009).astype(np.uint32).view(np.float32)
    ends = [
        0,
        -0.0,
        np.inf,
        -np.inf,
        88.72283,
        88.72284,
        -103.97207,
        -103.97208,
        0.625,
        1,
        -1,
        4,
        10,
    ]
    ranges = np.linspace(-105, 90, 50_000), np.linspace(-4.5, 4.5, 100_000)
    return np.concatenate([everywhere, *map(np.float32, (ends, *ranges))])


@pytest.mark.parametrize("machine", MACHINES)
@np.errstate(all="ignore")
def test_the_whole_range(machine, monkeypatch):
    pretend(monkeypatch, MACHINES[machine])
    x = operands()
    for (name, function), y in zip(
        EXACT.items(), native(parse(GRAPH, opset=29, ir_version=13))(x), strict=True
    ):
        rounded = np.float32(exact := function(x.astype(float)))
        is_finite, is_number = np.isfinite(rounded), ~np.isnan(rounded)
        np.testing.assert_array_equal(y[~is_finite], rounded[~is_finite], name)
        assert (np.signbit(y) == np.signbit(rounded))[is_number].all(), name
        units = abs(y - exact) / np.spacing(abs(rounded))
        assert units[is_finite].max() <= MOST_UNITS, name
