"""One cell of the table: an operator at an opset with some types, as a model with inputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_ir import DataType

from lowering.common.dtypes import BOOL, FLOAT, INT64, STANDARD, Array, finite_range
from onnx_norm.probe.samples import SAMPLES, Sample
from onnx_norm.targets.target import Binding
from onnx_norm.types.elements import convert
from onnx_norm.types.signature import Signature, signature_at

# With more combinations than this, one variable changes at a time.
MAX_COMBINATIONS = 64
# The result's type is an attribute of these.
_TYPED_BY_ATTRIBUTE = ("Cast", "ConstantOfShape")

# Gives the elements of the operand at some position.
Fill: TypeAlias = Callable[[DataType, tuple[int, ...], int], Array]


def plain_values(dtype: DataType, shape: tuple[int, ...], position: int) -> Array:
    """Small values that every type holds, with no zero to divide by."""
    pool = [1, 0, 0, 1, 1] if dtype == BOOL else [3, 1, 5, 2, 4, 1, 2]
    if dtype.is_floating_point():
        return _cycled([0.5, -0.75, 1.5, 0.25, -2.0, 3.0, -0.125], dtype, shape, position)
    return _cycled(
        [*pool, -2, -3] if dtype != BOOL and dtype.is_signed() else pool, dtype, shape, position
    )


def large_values(dtype: DataType, shape: tuple[int, ...], position: int) -> Array:
    """Integers that a detour through a float, or through the other signedness, gets wrong."""
    if not dtype.is_integer():
        return plain_values(dtype, shape, position)
    low, high = map(int, finite_range(dtype))
    pool = [high - 2, 3, high // 2 + 3, low + 5, high - 1, high // 3, high // 2 + 2]
    return _cycled(pool, dtype, shape, position)


def _cycled(pool: list[Any], dtype: DataType, shape: tuple[int, ...], position: int) -> Array:
    elements = [pool[(i + 2 * position) % len(pool)] for i in range(math.prod(shape))]
    return np.array(elements, dtype.numpy()).reshape(shape)


@dataclass(frozen=True)
class Cell:
    op_type: str
    opset: int
    binding: Binding
    sample: Sample

    def build(self, fill: Fill = plain_values) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """The model, with its outputs declared, and its inputs."""
        signature = _signature(self.op_type, self.opset)
        operands, attributes = _arguments(self.sample, signature)
        feeds, stored = {}, []
        for position, given in operands.items():
            variable = signature.input_variable(position)
            dtype = self.binding.get(variable) or _default(signature, variable)
            if isinstance(given, tuple):
                feeds[f"x{position}"] = fill(dtype, given, position)
            else:
                stored.append(
                    numpy_helper.from_array(convert(np.array(given), dtype), f"x{position}")
                )
        names = [f"x{i}" if i in operands else "" for i in range(max(operands) + 1)]
        outputs = [f"y{i}" for i in range(self.sample.results)]
        node = helper.make_node(self.op_type, names, outputs, **attributes, **self._typing())
        inputs = [
            helper.make_tensor_value_info(name, DataType.from_numpy(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            helper.make_graph([node], self.op_type, inputs, declared, stored),
            opset_imports=opsets,
            ir_version=max(helper.find_min_ir_version_for(opsets), 4),
        )
        return _with_declared_outputs(model, signature, self.binding, feeds), feeds

    def _typing(self) -> dict[str, Any]:
        """The attributes that must follow the types."""
        if self.op_type == "Cast":
            return {"to": int(self.binding["T2"])}
        if self.op_type == "ConstantOfShape":
            return {"value": numpy_helper.from_array(np.ones(1, self.binding["T2"].numpy()))}
        is_float_mod = self.op_type == "Mod" and self.binding["T"].is_floating_point()
        return {"fmod": 1} if is_float_mod else {}


def cells(op_type: str, opset: int) -> Iterator[Cell]:
    """The cells of one operator; none if it does not exist at this opset."""
    signature = signature_at(op_type, opset)
    if signature is None or signature.schema.deprecated:
        return
    sample = SAMPLES[op_type]
    used = [signature.input_variable(position) for position in _arguments(sample, signature)[0]]
    if op_type in _TYPED_BY_ATTRIBUTE:
        used += signature.outputs[:1]
    options = {v: [t for t in STANDARD if t in signature.allowed[v]] for v in used if "(" not in v}
    usual = {variable: _default(signature, variable) for variable in options}
    if op_type in ("Cast", "Pow") or math.prod(map(len, options.values())) <= MAX_COMBINATIONS:
        bindings = [
            dict(zip(options, t, strict=True)) for t in itertools.product(*options.values())
        ]
    else:
        bindings = [usual | {v: t} for v, types in options.items() for t in types if t != usual[v]]
        # Data operands come to one type before any target sees them.
        bindings += [
            {v: t if t in options[v] and usual[v] == FLOAT else usual[v] for v in options}
            for t in STANDARD
            if t.is_floating_point()
        ]
    for binding in {tuple(binding.items()): binding for binding in bindings}.values():
        yield Cell(op_type, opset, binding, sample)


def _signature(op_type: str, opset: int) -> Signature:
    signature = signature_at(op_type, opset)
    assert signature is not None
    return signature


def _default(signature: Signature, variable: str) -> DataType:
    allowed = signature.allowed[variable]
    is_index = variable not in signature.outputs and signature.schema.name == "OneHot"
    preferred = (INT64,) if is_index else (FLOAT, INT64, *STANDARD)
    return next(dtype for dtype in preferred if dtype in allowed)


def _arguments(sample: Sample, signature: Signature) -> tuple[dict[int, Any], dict[str, Any]]:
    formals = [formal.name for formal in signature.schema.inputs]
    operands = dict(enumerate(sample.operands))
    operands |= {formals.index(n): given for n, given in sample.keywords.items() if n in formals}
    return operands, {
        n: given for n, given in sample.keywords.items() if n in signature.schema.attributes
    }


def _with_declared_outputs(
    model: onnx.ModelProto, signature: Signature, binding: Binding, feeds: dict[str, Array]
) -> onnx.ModelProto:
    """Where ONNX infers no rank or type, they are those of the first input."""
    inferred = onnx.shape_inference.infer_shapes(model).graph
    found = {value.name: value.type for value in (*inferred.output, *inferred.value_info)}
    for index, output in enumerate(model.graph.output):
        tensor = found[output.name].tensor_type
        if tensor.HasField("shape"):
            dims = [d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim]
        else:
            dims = [None] * next(iter(feeds.values())).ndim
        dtype = tensor.elem_type or binding[signature.output_variable(index)]
        output.type.CopyFrom(helper.make_tensor_type_proto(dtype, dims))
    return model
