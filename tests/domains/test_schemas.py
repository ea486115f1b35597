"""Our table of com.microsoft's types, and our formulas' defaults, against ONNX Runtime's own."""

import inspect
import itertools

import numpy as np
import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from onnx_norm.decompositions.registry import all_decompositions
from onnx_norm.generator import families
from onnx_norm.types.domains import MICROSOFT, ML, NOT_ON_CPU, kernel_types, unpaired
from onnx_norm.types.signature import signature_at

OURS = {d.op_type: d for d in all_decompositions() if d.domain == MICROSOFT}
SCHEMAS = {s.name: s for s in runtime.get_all_operator_schema() if s.domain == MICROSOFT}
KERNELS = [k for k in runtime.get_all_opkernel_def() if k.provider == "CPUExecutionProvider"]


def default_of(attribute):
    proto = onnx.AttributeProto.FromString(attribute._default_value)
    value = onnx.helper.get_attribute_value(proto) if proto.type else None
    return value.decode() if isinstance(value, bytes) else value


def test_the_generator_has_every_operator_that_runs():
    generated = {each.operator for each in families().values() if each.domain == MICROSOFT}
    on_cpu = {op_type for op_type in OURS if (MICROSOFT, op_type) not in NOT_ON_CPU}
    assert generated == on_cpu - {"SparseAttention"}  # It runs only with its buffers bound.


@pytest.mark.parametrize("op_type", OURS)
def test_operands_and_results(op_type):
    ours, theirs = signature_at(op_type, 1, MICROSOFT).schema, SCHEMAS[op_type]
    for side in ("inputs", "outputs"):
        formals = [(formal.name, formal.typeStr) for formal in getattr(theirs, side)]
        assert [(formal.name, formal.type_str) for formal in getattr(ours, side)] == formals


@pytest.mark.parametrize("op_type", OURS)
def test_defaults(op_type):
    found = OURS[op_type]
    defaults = {**(inspect.getfullargspec(found.formula).kwonlydefaults or {}), **found.fixed}
    for name, attribute in SCHEMAS[op_type].attributes.items():
        assert not (attribute.required and name in defaults), name
        if (theirs := default_of(attribute)) is None or name not in defaults:
            continue
        if defaults[name] is None:  # The formula leaves it to the standard operator.
            schema = onnx.defs.get_schema(op_type.removeprefix("QLinear"))
            assert onnx.helper.get_attribute_value(schema.attributes[name].default_value) == theirs
        else:
            ours = defaults[name]
            assert (np.float32(ours) if isinstance(ours, float) else ours) == theirs, name


@pytest.mark.parametrize(
    ("domain", "op_type"),
    [
        (d.domain, d.op_type)
        for d in all_decompositions()
        if d.domain in (MICROSOFT, ML) and (d.domain, d.op_type) not in NOT_ON_CPU
    ],
)
def test_every_combination_that_we_keep_has_a_kernel(domain, op_type):
    kernels = [k.type_constraints for k in KERNELS if (k.domain, k.op_name) == (domain, op_type)]
    signature = signature_at(op_type, 5, domain) or signature_at(op_type, 3, domain)
    listed = {c.type_param_str: c.allowed_type_strs for c in signature.schema.type_constraints}
    listed |= kernel_types(domain, op_type)
    variables = {
        v: types
        for v, types in listed.items()
        if v in signature.inputs or op_type == "LabelEncoder"
    }

    def has_kernel(types):
        return any(all(t in kernel.get(v, [t]) for v, t in types.items()) for kernel in kernels)

    for choice in itertools.product(*variables.values()):
        types = dict(zip(variables, choice, strict=True))
        if not unpaired(domain, op_type, {v: t[len("tensor(") : -1] for v, t in types.items()}):
            in_float = {v: t.replace("(float16", "(float") for v, t in types.items()}
            assert has_kernel(types) or has_kernel(in_float), types
