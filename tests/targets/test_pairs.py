"""Every spec-valid pair of operator and type runs right or is refused."""

import pytest

from tests.pairs import OPERATORS, WORKS, outcome
from tests.support import quick_share

# Without --allow. On onnx-mlir, so is every pair with bfloat16.
REFUSED = {
    "ort": {
        *(
            (op, "double")
            for op in [
                "Acos",
                "Asin",
                "Atan",
                "Atanh",
                "Conv",
                "ConvTranspose",
                "Erf",
                "Gelu",
            ]
        ),
        ("ReduceMean", "uint64"),
    },
    "onnx-mlir": {
        ("Erf", "double"),
        ("Gelu", "double"),
        ("ReduceMean", "int64"),
        ("ReduceMean", "uint64"),
    },
}


@pytest.mark.parametrize("target", REFUSED)
@pytest.mark.parametrize("op", quick_share(OPERATORS, 4))
def test_operator(op, target):
    for types in (types for name, types in WORKS if name == op):
        is_refused = (op, types) in REFUSED[target] or (
            target == "onnx-mlir" and "bfloat16" in types
        )
        assert outcome(op, types, target) == ("refused" if is_refused else "runs"), types
        if is_refused:
            assert outcome(op, types, target, allow=True) == "runs", types
