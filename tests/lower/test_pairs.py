"""Every spec-valid pair of operator and ordinary type, lowered and run."""

import pytest

from onnx_norm.probe.values import plain_values, without_negative_floats
from tests.pairs import OPERATORS, WORKS, cell_of, hard_values, reference
from tests.support import assert_same, compiled


@pytest.mark.slow
@pytest.mark.parametrize("op", OPERATORS)
def test_operator(op):
    for types in (types for name, types in WORKS if name == op):
        cell = cell_of(op, types)
        run = compiled(cell.build()[0])
        for fill in (plain_values, hard_values(op, cell.binding)):
            feeds = cell.build(without_negative_floats(fill) if op == "Cast" else fill)[1]
            assert_same(run(feeds), reference(cell, feeds), 1e-7 if types == "double" else None)
