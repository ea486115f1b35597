"""Every spec-valid pair of operator and ordinary type, lowered and run."""

import pytest

from onnx_norm.probe.values import plain_values, without_negative_floats
from tests.pairs import OPERATORS, WORKS, cell_of, hard_values, reference
from tests.support import assert_same, compiled, feeds_in_order, side_by_side


def feeds_for(cell, is_hard):
    fill = hard_values(cell.op_type, cell.binding) if is_hard else plain_values
    return cell.build(without_negative_floats(fill) if cell.op_type == "Cast" else fill)[1]


@pytest.mark.slow
@pytest.mark.parametrize("op", OPERATORS)
def test_operator(op):
    cells = {types: cell_of(op, types) for name, types in WORKS if name == op}
    model = side_by_side([cell.build()[0] for cell in cells.values()])
    run = compiled(model)
    for is_hard in (False, True):
        feeds = {types: feeds_for(cell, is_hard) for types, cell in cells.items()}
        arrays = [array for each in feeds.values() for array in each.values()]
        results = iter(run(feeds_in_order(model, arrays)))
        for types, cell in cells.items():
            print(types)  # Shown on a failure.
            expected = reference(cell, feeds[types])
            actual = [next(results) for _ in expected]
            assert_same(actual, expected, 1e-7 if types == "double" else None)
