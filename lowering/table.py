"""Prints `docs/operators.md` from the registry: `python -m lowering.table > docs/operators.md`."""

from __future__ import annotations

import onnx

import lowering.ops  # noqa: F401  (registers the shared rules)
from lowering import schemas
from lowering.registry import SHARED
from lowering.tosa.quantized import RULES
from lowering.tosa.rules import DATA_SHAPED

FIRST_OPSET = 7
_HEADER = """\
# Operators

What `--emit linalg` and `--emit tosa` lower, for each operator of ONNX's default domain from opset
7 on. "Rule" is a lowering of our own; "body" goes through ONNX's definition of the operator as a
function. An attribute or a type that a lowering cannot honour is refused by name. For TOSA, "same"
is linalg's lowering, and "own" is one that knows TOSA's ops; [its limits](tosa.md#limits) apply.

This page is the output of `python -m lowering.table`.

| Operator | linalg | TOSA |
| --- | --- | --- |
"""


def table() -> str:
    names = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
    return _HEADER + "".join(
        f"| {name} | {_support(name)} | {_in_tosa(name)} |\n" for name in names
    )


def _in_tosa(op_type: str) -> str:
    if op_type in DATA_SHAPED:
        return "only of constants"
    if _support(op_type) == "no":
        return "no"
    return "own" if op_type in RULES.rules else "same"


def _support(op_type: str) -> str:
    """Each way of lowering, with the opset from which it applies."""
    starts: list[tuple[str, int]] = []
    for opset in range(FIRST_OPSET, onnx.defs.onnx_opset_version() + 1):
        if schemas.schema(op_type, opset) is not None:
            has_body = schemas.has_body(op_type, opset)
            way = "rule" if SHARED.find(op_type, opset) else "body" if has_body else "no"
            if not starts or starts[-1][0] != way:
                starts.append((way, opset))
    return ", ".join(f"{way} from {at}" if i else way for i, (way, at) in enumerate(starts))


if __name__ == "__main__":
    print(table(), end="")
