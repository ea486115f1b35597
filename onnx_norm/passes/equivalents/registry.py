"""How an equivalent is declared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.passes.builder import Builder
from onnx_norm.passes.context import Context
from onnx_norm.report import Grade


@dataclass(frozen=True)
class Equivalent:
    description: str
    build: Callable[[Builder], ir.Value | Sequence[ir.Value]]
    grade: Grade = Grade.EXACT


# Gets the node, its first operand and that one's type. Returns None if it does not apply.
Rule: TypeAlias = Callable[[ir.Node, ir.Value, DataType, Context], Equivalent | None]
RULES: dict[str, list[tuple[Collection[DataType], Rule]]] = defaultdict(list)


def on(op_types: str, types: Collection[DataType]) -> Callable[[Rule], Rule]:
    """Register a rule for these operators, when their first operand has one of these types."""

    def register(rule: Rule) -> Rule:
        for op_type in op_types.split():
            RULES[op_type].append((types, rule))
        return rule

    return register


def reduce_like(b: Builder, op_type: str, x: ir.Value, node: ir.Node) -> ir.Value:
    """Another reduction, over the same axes as `node`."""
    arguments: dict[str, Any] = {name: given.value for name, given in node.attributes.items()}
    return b.op(op_type, x, *node.inputs[1:], **arguments)
