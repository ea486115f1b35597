"""Prints `docs/operators.md` from the registries: `python -m onnx_norm.table`."""

from __future__ import annotations

import onnx

from lowering.common import schemas
from lowering.common.traits import Trait, operators_with
from lowering.core.registry import Registry
from lowering.ops import SHARED
from onnx_norm.choices import BACKENDS
from onnx_norm.decompositions.registry import (
    RUNTIME_ONLY,
    Decomposition,
    all_decompositions,
    takes_operand,
)
from onnx_norm.decompositions.unhandled import UNHANDLED
from onnx_norm.emit import backend_named
from onnx_norm.emit.backend import Backend
from onnx_norm.emit.tosa import TosaBackend
from onnx_norm.types.signature import signature_at

_HEADER = """\
# Operators

This page lists the operators that `--emit` can lower. It is the output of:

```sh
python -m onnx_norm.table
```

## The default domain

The table has each operator of ONNX's default domain, from opset 7 on.

| Entry | Meaning |
| --- | --- |
| rule | We have a lowering for it. |
| body | It is lowered through ONNX's definition of the operator as a function. |
| same | The dialect lowers it as linalg does. |
| own | The dialect has a lowering that uses its own ops. |
| and int8 | It can be part of [a quantized layer](tosa.md#quantized-layers). |
| no | It is refused. |

An attribute or a type that a lowering cannot honour is refused by name. The limits of
[TOSA](tosa.md#what-tosa-refuses) and of [StableHLO](stablehlo.md#refusals) apply.
Sequences and optionals are lowered [only inside a graph](linalg.md#sequences-and-optionals).

"""
_OTHERS = """
## Other domains

These are [decomposed into standard operators](domains.md), so every target and dialect has them.
The last column has the options of ONNX Runtime's schema that are refused by name.

| Domain | Operator | Decomposition | Not covered |
| --- | --- | --- | --- |
"""
_UNHANDLED = """
## Refused operators

ONNX Runtime runs these on a CPU. They are refused, unless the target takes their domain.

| Domain | Operators | Why | What to do |
| --- | --- | --- | --- |
"""


def table() -> str:
    # Of the back ends that have the same rules, the first stands for all.
    by_rules = {
        _standard(backend.rules): backend for backend in map(backend_named, reversed(BACKENDS))
    }
    backends = sorted(by_rules.values(), key=lambda backend: BACKENDS.index(backend.name))
    rows = [["Operator", *(backend.name for backend in backends)], ["---"] * (len(backends) + 1)]
    for op_type in sorted(schemas.standard_operators()):
        rows.append([op_type, *(_cell(op_type, backend) for backend in backends)])
    return (
        _HEADER
        + "".join(f"| {' | '.join(row)} |\n" for row in rows)
        + _other_domains()
        + _refused()
    )


def _standard(rules: Registry) -> Registry:
    """Returns the parent of a registry that adds only operators of other domains."""
    return rules.parent if rules.parent and all("." in name for name in rules.rules) else rules


def _refused() -> str:
    return _UNHANDLED + "".join(
        f"| {row.domain or 'default'} | {', '.join(row.op_types.split())} "
        f"| {row.reason[0].upper()}{row.reason[1:]}. | {row.remedy} |\n"
        for row in UNHANDLED
    )


def _other_domains() -> str:
    others = sorted(
        (d for d in all_decompositions() if d.domain), key=lambda d: (d.domain, d.op_type)
    )
    names = {RUNTIME_ONLY: "default, in ONNX Runtime alone"}
    return _OTHERS + "".join(
        f"| {names.get(d.domain, d.domain)} | {d.op_type} | `{d.name}` | {_not_covered(d)} |\n"
        for d in others
    )


def _not_covered(found: Decomposition) -> str:
    signature = signature_at(found.op_type, 1, found.domain)
    operands = enumerate(signature.schema.inputs if signature else ())
    formals = [formal for index, formal in operands if not takes_operand(found.formula, index)]
    fixed = [f"`{name}` other than {value}" for name, value in found.fixed.items()]
    return ", ".join([*fixed, *(f"`{formal.name}`" for formal in formals)])


def _cell(op_type: str, backend: type[Backend]) -> str:
    shared = _support(op_type)
    is_own = _overrides(backend.rules, op_type)
    follows_data = backend.data_dependent_shapes or backend.bounded_shapes
    if not follows_data and op_type in operators_with(Trait.DATA_DEPENDENT_SHAPE):
        return "only of constants" if is_own else "no"
    if backend.rules is SHARED or shared == "no":
        return shared
    in_integers = backend is TosaBackend and op_type in TosaBackend.integer_rules.rules
    return ("own" if is_own else "same") + (", and int8" if in_integers else "")


def _overrides(rules: Registry, op_type: str) -> bool:
    """Whether this registry, or one between it and the shared rules, has the operator."""
    return rules.parent is not None and (
        op_type in rules.rules or _overrides(rules.parent, op_type)
    )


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
