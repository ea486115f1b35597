"""Prints `docs/operators.md` from the registry: `python -m lowering.table > docs/operators.md`."""

from __future__ import annotations

from pkgutil import resolve_name

import onnx

from lowering.common import schemas
from lowering.common.backends import BACKENDS, Backend
from lowering.common.traits import Trait, operators_with
from lowering.ops import SHARED

_HEADER = """\
# Operators

What `--emit linalg` and `--emit tosa` lower, for each operator of ONNX's default domain from opset
7 on. "Rule" is a lowering of our own; "body" goes through ONNX's definition of the operator as a
function. An attribute or a type that a lowering cannot honour is refused by name. For TOSA, "same"
is linalg's lowering, and "own" is one that knows TOSA's ops;
[its limits](mlir.md#what-tosa-refuses) apply.

This page is the output of `python -m lowering.table`.

"""


def table() -> str:
    backends = [backend for backend in BACKENDS.values() if backend.rules]
    rows = [["Operator", *(backend.name for backend in backends)], ["---"] * (len(backends) + 1)]
    for op_type in sorted(schemas.standard_operators()):
        rows.append([op_type, *(_cell(op_type, backend) for backend in backends)])
    return _HEADER + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _cell(op_type: str, backend: Backend) -> str:
    rules, shared = resolve_name(backend.rules), _support(op_type)
    if backend.static_shapes and op_type in operators_with(Trait.DATA_DEPENDENT_SHAPE):
        return "only of constants"
    if rules is SHARED or shared == "no":
        return shared
    return "own" if op_type in rules.rules else "same"


def _support(op_type: str) -> str:
    """Each way of lowering, with the opset from which it applies."""
    starts: list[tuple[str, int]] = []
    for opset in range(schemas.FIRST_OPSET, onnx.defs.onnx_opset_version() + 1):
        if schemas.schema(op_type, opset) is not None:
            has_body = schemas.has_body(op_type, opset)
            way = "rule" if SHARED.find(op_type, opset) else "body" if has_body else "no"
            if not starts or starts[-1][0] != way:
                starts.append((way, opset))
    return ", ".join(f"{way} from {at}" if i else way for i, (way, at) in enumerate(starts))


if __name__ == "__main__":
    print(table(), end="")
