"""Every spec-valid pair of operator and type runs right or is refused."""

import pytest

from tests.pairs import OPERATORS, WORKS, outcome
from tests.support import quick_share

# Without --allow. On onnx-mlir, so is every pair with bfloat16.
REFUSED = {
    "ort": {
        *((op, "double") for op in ["Acos", "Asin", "Atan", "Atanh"]),
        ("ReduceMean", "uint64"),
    },
    "onnx-mlir": {("ReduceMean", "uint64")},
}


@pytest.mark.parametrize("target", REFUSED)
@pytest.mark.parametrize("op", quick_share(OPERATORS, 4))
def test_operator(op, target):
    for types in (types for name, types in WORKS if name == op):
        if target == "onnx-mlir" and "bfloat16" in types:
            expected = "interface"
        else:
            expected = "target-type" if (op, types) in REFUSED[target] else "runs"
        assert outcome(op, types, target) == expected, types
        if expected != "runs":
            assert outcome(op, types, target, allow=True) == "runs", types
