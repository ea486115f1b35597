"""One cell of the table: an operator at an opset with some types, as a model with inputs."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.shape_inference import InferenceError
from onnx_ir import DataType

from lowering.common.dtypes import (
    FLOAT,
    INT8,
    INT64,
    LOW_PRECISION,
    STANDARD,
    UINT8,
    Array,
)
from onnx_norm.probe.samples import IMAGE, SAMPLES, Fed, Sample
from onnx_norm.probe.values import Fill, plain_values
from onnx_norm.targets.uses import Binding
from onnx_norm.types.elements import convert
from onnx_norm.types.signature import TypeSignature, signature_at

# With more combinations than this, one variable changes at a time.
MAX_COMBINATIONS = 64
# The result's type is an attribute of these.
_TYPED_BY_ATTRIBUTE = ("Cast", "ConstantOfShape")
_TYPES = (*STANDARD, *LOW_PRECISION)
_ORDINARY = (FLOAT, INT64, UINT8, *_TYPES)
_OPSET_WITH_EXTREME_SCATTERS = 18


@dataclass(frozen=True)
class Cell:
    op_type: str
    opset: int
    binding: Binding
    sample: Sample

    def build(self, fill: Fill = plain_values) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """A copy of the model, and its inputs."""
        return copy.deepcopy(self.model), self.feeds(fill)

    def feeds(self, fill: Fill = plain_values) -> dict[str, Array]:
        found = {}
        for position, (given, dtype) in self._operands.items():
            if isinstance(given, tuple):
                found[f"x{position}"] = fill(dtype, given, position)
            elif isinstance(given, Fed):
                found[f"x{position}"] = convert(np.array(given.elements), dtype)
        return found

    @functools.cached_property
    def model(self) -> onnx.ModelProto:
        """With its outputs declared."""
        signature, feeds = signature_of(self.op_type, self.opset), self.feeds()
        stored = [
            numpy_helper.from_array(convert(np.array(given), dtype), f"x{position}")
            for position, (given, dtype) in self._operands.items()
            if f"x{position}" not in feeds
        ]
        names = [f"x{i}" if i in self._operands else "" for i in range(max(self._operands) + 1)]
        outputs = [f"y{i}" for i in range(self.sample.results)]
        attributes = _arguments(self.sample, signature)[1] | self._typing()
        node = helper.make_node(self.op_type, names, outputs, **attributes)
        inputs = [
            helper.make_tensor_value_info(name, DataType.from_numpy(x.dtype), self._dims(x.shape))
            for name, x in feeds.items()
        ]
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph([node], self.op_type, inputs, declared, stored)
        return _with_declared_outputs(model_at(graph, self.opset), signature, self.binding, feeds)

    @property
    def is_valid(self) -> bool:
        """A variant may use what its opset lacks."""
        reduction = self.sample.keywords.get("reduction")
        if reduction in ("max", "min") and self.opset < _OPSET_WITH_EXTREME_SCATTERS:
            return False
        try:
            onnx.checker.check_model(self.model, full_check=True)
        except (KeyError, ValueError, onnx.checker.ValidationError, InferenceError):
            return False
        return True

    @property
    def data_type(self) -> DataType:
        return self.binding["T" if self.op_type == "Where" else next(iter(self.binding))]

    @property
    def ordinariness(self) -> tuple[int, ...]:
        """Greatest for the types that ONNX's node tests use most."""
        return tuple(-_ORDINARY.index(dtype) for dtype in self.binding.values())

    @functools.cached_property
    def _operands(self) -> dict[int, tuple[Any, DataType]]:
        signature, found = signature_of(self.op_type, self.opset), {}
        for position, given in _arguments(self.sample, signature)[0].items():
            variable = signature.input_variable(position)
            found[position] = given, self.binding.get(variable) or usual_type(signature, variable)
        return found

    def _dims(self, shape: tuple[int, ...]) -> list[int | str]:
        if not self.sample.is_dynamic or shape != self.sample.operands[0]:
            return list(shape)
        is_image = len(shape) == len(IMAGE)
        return [size if is_image and axis == 1 else f"n{axis}" for axis, size in enumerate(shape)]

    def _typing(self) -> dict[str, Any]:
        """The attributes that must follow the types."""
        if self.op_type == "Cast":
            return {"to": int(self.binding["T2"])}
        if self.op_type == "ConstantOfShape":
            return {"value": numpy_helper.from_array(np.ones(1, self.binding["T2"].numpy()))}
        is_float_mod = self.op_type == "Mod" and self.binding["T"].is_floating_point()
        return {"fmod": 1} if is_float_mod else {}


def model_at(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", opset)]
    ir_version = max(helper.find_min_ir_version_for(opsets), 4)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def cells(op_type: str, opset: int) -> Iterator[Cell]:
    """The cells of one operator; none if it does not exist at this opset."""
    signature = signature_at(op_type, opset)
    if signature is None or signature.schema.deprecated:
        return
    sample = SAMPLES[op_type]
    used = [signature.input_variable(position) for position in _arguments(sample, signature)[0]]
    if op_type in _TYPED_BY_ATTRIBUTE:
        used += signature.outputs[:1]
    options = {v: [t for t in _TYPES if t in signature.allowed[v]] for v in used if "(" not in v}
    usual = {variable: usual_type(signature, variable) for variable in options}
    is_whole = op_type in ("Cast", "DequantizeLinear", "Pow", "QuantizeLinear")
    if is_whole or math.prod(map(len, options.values())) <= MAX_COMBINATIONS:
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
        # A quantized operator may run only some mixes of signs.
        if op_type == "QLinearMatMul":
            signs = {v: [t for t in (INT8, UINT8) if t in options[v]] for v in options}
            mixes = itertools.product(*(signs[v] or options[v] for v in options))
            bindings += [dict(zip(options, mix, strict=True)) for mix in mixes]
    for binding in {tuple(binding.items()): binding for binding in bindings}.values():
        yield Cell(op_type, opset, binding, sample)


def signature_of(op_type: str, opset: int) -> TypeSignature:
    signature = signature_at(op_type, opset)
    assert signature is not None
    return signature


def usual_type(signature: TypeSignature, variable: str) -> DataType:
    allowed = signature.allowed[variable]
    is_index = variable not in signature.outputs and signature.schema.name == "OneHot"
    preferred = (INT64,) if is_index else (FLOAT, INT64, *STANDARD)
    return next(dtype for dtype in preferred if dtype in allowed)


def _arguments(sample: Sample, signature: TypeSignature) -> tuple[dict[int, Any], dict[str, Any]]:
    formals = [formal.name for formal in signature.schema.inputs]
    operands = dict(enumerate(sample.operands))
    operands |= {formals.index(n): given for n, given in sample.keywords.items() if n in formals}
    return operands, {
        n: given for n, given in sample.keywords.items() if n in signature.schema.attributes
    }


def _with_declared_outputs(
    model: onnx.ModelProto, signature: TypeSignature, binding: Binding, feeds: dict[str, Array]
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
