"""The schemas of other domains, from the TOML files here. ONNX itself knows only ai.onnx.ml.

Each operator of com.microsoft that has a decomposition is listed as ONNX Runtime 1.32 defines it:
each operand and result with its type variable, and the types in which the CPU provider runs each
variable. It runs float16 by way of float. A * marks a list whose members need not agree. `pairs`
lists the types that two variables can have together, if not all can.
"""

from __future__ import annotations

import functools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnx.defs import OpSchema

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
# ONNX Runtime has a kernel for these only on GPUs.
NOT_ON_CPU = frozenset({(MICROSOFT, "BiasSoftmax")})
_FORMALS = ("inputs", "outputs")


@functools.cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = {MICROSOFT: {}, ML: {}}
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        for domain, operators in tomllib.loads(path.read_text("utf-8")).items():
            table[domain] |= operators
    return table


def kernel_types(domain: str, op_type: str) -> Mapping[str, list[str]]:
    """The types in which ONNX Runtime runs some of the operator's variables."""
    entry = _table().get(domain, {}).get(op_type, {})
    return {
        variable: [f"tensor({name})" for name in names.split()]
        for variable, names in entry.items()
        if variable not in (*_FORMALS, "pairs")
    }


def unpaired(domain: str, op_type: str, types: Mapping[str, str]) -> tuple[str, str] | None:
    """Two of these variables' types that each have a kernel, but none together."""
    for variables, partners in _table().get(domain, {}).get(op_type, {}).get("pairs", {}).items():
        first, second = (types.get(variable) for variable in variables.split())
        if first and second and second not in partners.get(first, "").split():
            return first, second
    return None


def microsoft_schema(op_type: str) -> OpSchema | None:
    """It has only names and types, and is not registered with onnx."""
    if (entry := _table()[MICROSOFT].get(op_type)) is None:
        return None
    variables = kernel_types(MICROSOFT, op_type)

    def formal(text: str) -> OpSchema.FormalParameter:
        name, variable = text.removesuffix("*").split(":")
        kind = variable if variable in variables else f"tensor({variable})"
        return OpSchema.FormalParameter(name, kind, is_homogeneous=not text.endswith("*"))

    inputs, outputs = ([*map(formal, entry[side].split())] for side in _FORMALS)
    constraints = [(variable, types, "") for variable, types in variables.items()]
    return OpSchema(
        op_type, MICROSOFT, 1, inputs=inputs, outputs=outputs, type_constraints=constraints
    )
