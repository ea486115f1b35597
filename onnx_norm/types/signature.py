"""An operator's type variables, read from its schema."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common import schemas
from lowering.common.dtypes import element_type, type_name
from onnx_norm.types.domains import MICROSOFT, kernel_types, microsoft_schema

_TENSOR_TYPES = {f"tensor({type_name(dtype)})": dtype for dtype in DataType}


@dataclass(frozen=True, eq=False)
class TypeSignature:
    """The type variable of each operand and result, and the tensor types that each allows.

    A fixed type, such as `tensor(int64)`, is a variable that allows one type.
    """

    schema: onnx.defs.OpSchema
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    allowed: Mapping[str, frozenset[DataType]]
    # Variables of lists whose members need not agree, such as a Loop's carried values.
    heterogeneous: frozenset[str]

    @property
    def defaults(self) -> dict[str, Any]:
        found = schemas.defaults(self.schema.name, self.schema.since_version, self.schema.domain)
        return {name: attribute.value for name, attribute in found.items()}

    def input_variable(self, index: int) -> str:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output_variable(self, index: int) -> str:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def input_name(self, index: int) -> str:
        return str(self.schema.inputs[min(index, len(self.inputs) - 1)].name)

    def operands(self, node: ir.Node) -> dict[str, dict[int, DataType]]:
        """For each variable, the type of each tensor operand that it governs, by position."""
        groups: dict[str, dict[int, DataType]] = {}
        for index, value in enumerate(node.inputs if self.inputs else ()):
            variable = self.input_variable(index)
            if (dtype := element_type(value)) and variable not in self.heterogeneous:
                groups.setdefault(variable, {})[index] = dtype
        return groups

    def results(self, node: ir.Node, variable: str) -> list[int]:
        """The positions of the results that `variable` governs."""
        return [i for i in range(len(node.outputs)) if self.output_variable(i) == variable]


@functools.cache
def signature_at(op_type: str, opset: int, domain: str = "") -> TypeSignature | None:
    """The signature in force at `opset`; None if we know no such operator there."""
    if domain == MICROSOFT:
        schema = microsoft_schema(op_type)
    else:
        schema = schemas.schema(op_type, opset, domain)
    if schema is None:
        return None
    constraints = {c.type_param_str: list(c.allowed_type_strs) for c in schema.type_constraints}
    if domain:
        constraints.update(kernel_types(domain, op_type))
    parameters = [*schema.inputs, *schema.outputs]
    return TypeSignature(
        schema=schema,
        inputs=tuple(p.type_str for p in schema.inputs),
        outputs=tuple(p.type_str for p in schema.outputs),
        allowed={
            p.type_str: _tensor_types(constraints.get(p.type_str, [p.type_str])) for p in parameters
        },
        heterogeneous=frozenset(p.type_str for p in parameters if not p.is_homogeneous),
    )


def _tensor_types(names: Iterable[str]) -> frozenset[DataType]:
    return frozenset(_TENSOR_TYPES[name] for name in names if name in _TENSOR_TYPES)
