"""One use of an operator, as far as a target's limits ask about it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import element_type
from onnx_norm.analysis.facts import Facts, stored_tensor
from onnx_norm.targets.guards import guards_of
from onnx_norm.targets.patterns import Pattern, shows
from onnx_norm.types.signature import TypeSignature

# A node's types, by the type variables of its schema.
Binding: TypeAlias = Mapping[str, DataType]


@dataclass(frozen=True)
class Use:
    op_type: str
    opset: int
    types: Binding
    # With the schema's defaults.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # The highest of the operands' ranks. None if one is not known.
    rank: int | None = 0
    # By their names in the schema: the operands, results and attributes that it has,
    present: frozenset[str] = frozenset()
    # the operands that are not stored in the model,
    computed: frozenset[str] = frozenset()
    # and those that may have several elements.
    vectors: frozenset[str] = frozenset()
    shows: Callable[[Pattern], bool] = lambda _: False
    # The subjects of the limits that it is guarded against.
    guarded: frozenset[str] = frozenset()


def binding(
    node: ir.Node, signature: TypeSignature, changes: Mapping[int, DataType] | None = None
) -> Binding:
    """The type of each variable, were these operands to change."""
    found = {
        signature.output_variable(index): dtype
        for index, value in enumerate(node.outputs)
        if (dtype := element_type(value)) and value.name
    }
    for variable, types in signature.operands(node).items():
        index, dtype = next(iter(types.items()))
        found[variable] = (changes or {}).get(index, dtype)
    return {name: dtype for name, dtype in found.items() if name not in signature.heterogeneous}


def detailed_use(node: ir.Node, signature: TypeSignature, opset: int, facts: Facts) -> Use:
    operands = [(signature.input_name(i), x) for i, x in enumerate(node.inputs) if x is not None]
    pairs = zip(signature.schema.outputs, node.outputs, strict=False)
    results = [formal.name for formal, value in pairs if value.name]
    ranks = [facts.rank(x) for _, x in operands]
    return Use(
        node.op_type,
        opset,
        binding(node, signature),
        signature.defaults | {name: a.value for name, a in node.attributes.items()},
        None if None in ranks else max(filter(None, ranks), default=0),
        frozenset([*dict(operands), *results, *node.attributes]),
        frozenset(name for name, x in operands if stored_tensor(x) is None),
        frozenset(name for name, x in operands if facts.dims(x) not in ([], [1])),
        functools.partial(shows, node=node, facts=facts),
        guards_of(node),
    )
