"""Saying a node in another opset.

onnx's version converter needs a valid graph, inlines functions and drops metadata, so we do this
node by node. Most differences follow from the two schemas; `_MEANINGS` has those that do not.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnx_norm.analysis.facts import PLAIN_CONSTANTS, Facts
from onnx_norm.passes.builder import Builder
from onnx_norm.types.elements import FLOAT, bounds, convert, element_type
from onnx_norm.types.signature import Signature, signature

# Values of an attribute that older opsets do not know, and the opset that brought them.
_NEW_VALUES = {
    **{(op, "reduction", "mean"): 29 for op in ("ScatterElements", "ScatterND")},
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{(op, "reduction", v): 18 for op in ("ScatterElements", "ScatterND") for v in ("max", "min")},
}
# Attributes that became operands under another name or type.
_RENAMED = {("Pad", "value"): "constant_value", ("TopK", "k"): "K"}
OPSET_WITH_FLOORED_MOD = 28
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


class Untranslatable(Exception):
    """The other opset cannot say this."""


@dataclass
class Call:
    """An operator with its operands and attributes, as some opset names them."""

    op_type: str
    inputs: list[ir.Value | None]
    attributes: dict[str, Any]
    results: int

    @classmethod
    def of(cls, node: ir.Node) -> Call:
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        return cls(node.op_type, list(node.inputs), attributes, len(node.outputs))

    def emit(self, b: Builder) -> list[ir.Value]:
        return list(b.ops(self.op_type, self.inputs, self.attributes, self.results))


Plan = Callable[[Builder], list[ir.Value]]


def defaults(known: Signature) -> dict[str, Any]:
    return {
        name: ir.serde.deserialize_attribute(attribute.default_value).value
        for name, attribute in known.schema.attributes.items()
        if attribute.default_value.name
    }


def translate(call: Call, source: int, opset: int, facts: Facts) -> Plan | None:
    """How to build, at `opset`, what `call` means at `source`. None if it is said the same way."""
    old, new = signature(call.op_type, source), signature(call.op_type, opset)
    if old is None or (new and new.schema.since_version == old.schema.since_version):
        return None
    if new is None:
        raise Untranslatable(f"opset {opset} has no {call.op_type}")
    for (op_type, name, value), since in _NEW_VALUES.items():
        if op_type == call.op_type and call.attributes.get(name) == value and opset < since:
            raise Untranslatable(f"opset {opset} has no {name} '{value}'")
    if opset < source and (plan := _older_form(call, new, facts)):
        return plan
    since, restate = _MEANINGS.get(call.op_type, (0, None))
    if restate and min(source, opset) < since <= max(source, opset):
        complete = Call(call.op_type, call.inputs, defaults(old) | call.attributes, call.results)
        return restate(complete, source, opset, facts)
    moved = _moved(call, old, new, facts)
    is_same = moved == call and all(name in new.schema.attributes for name in call.attributes)
    return None if is_same else moved.emit


def _older_form(call: Call, new: Signature, facts: Facts) -> Plan | None:
    """For attributes that PyTorch's exporter sets throughout, and that old opsets do without."""
    lacking = {name: v for name, v in call.attributes.items() if name not in new.schema.attributes}
    plain = Call(call.op_type, call.inputs, {}, 1)
    if call.op_type == "Constant":
        for name in lacking.keys() & PLAIN_CONSTANTS.keys():
            plain.attributes["value"] = ir.tensor(np.array(lacking[name], PLAIN_CONSTANTS[name]))
            return plain.emit
    elif call.op_type == "Shape" and lacking:
        start, end = lacking.get("start", 0), lacking.get("end", np.iinfo(np.int64).max)
        return lambda b: [b.op("Slice", *plain.emit(b), starts=[start], ends=[end])]
    elif call.op_type == "Reshape" and lacking.get("allowzero"):
        x, shape = call.inputs
        # It matters only for a 0 in the shape, and only an empty tensor can take that.
        sizes = facts.constant(shape) if shape else None
        dims = facts.dims(x) if x and sizes is None else sizes
        return plain.emit if dims is not None and all(dims) else None
    return None


def _moved(call: Call, old: Signature, new: Signature, facts: Facts) -> Call:
    """Carry each argument over by name. The builder makes it an operand or an attribute."""
    before, after = defaults(old), defaults(new)
    formals = [formal.name for formal in new.schema.inputs]
    inputs, attributes = list(call.inputs), {}
    changed = {name: value for name, value in before.items() if after.get(name) != value}
    for name, value in (changed | call.attributes).items():
        operand = _RENAMED.get((call.op_type, name), name)
        if name in new.schema.attributes:
            attributes[name] = value
        elif operand in formals:
            attributes[operand] = _as_operand(call, operand, value)
        elif value != before.get(name):
            raise Untranslatable(f"that opset has no attribute '{name}'")
    is_list = new.schema.inputs and new.schema.inputs[-1].option == _VARIADIC
    while len(inputs) > len(formals) and not is_list:
        if (value := inputs.pop()) is not None:
            name = old.input_name(len(inputs))
            if name not in new.schema.attributes or (array := facts.constant(value)) is None:
                raise Untranslatable(f"that opset has no operand '{name}'")
            if array.size:
                attributes[name] = array.tolist()
    if call.results > new.schema.max_output:
        raise Untranslatable("that opset has fewer results")
    return Call(call.op_type, inputs, attributes, call.results)


def _as_operand(call: Call, name: str, value: Any) -> Any:
    if name in ("min", "max", "constant_value"):
        dtype = element_type(call.inputs[0]) or FLOAT
        if dtype.is_integer():  # The attribute is a float, and by default a huge one.
            value = min(max(value, bounds(dtype)[0]), bounds(dtype)[1])
            return (
                np.array(int(value), dtype.numpy())
                if value == int(value)
                else np.array(value, np.float32)
            )
        return convert(np.array(value), dtype)
    if name in ("ratio", "scales"):
        return np.array(value, np.float32)
    return [value] if name == "K" else value


def _along_rows(call: Call, source: int, opset: int, facts: Facts) -> Plan:
    """Before opset 13, these treat all axes from `axis` on as one."""
    [x], axis = call.inputs, call.attributes["axis"]
    assert x is not None
    if axis == -1 or axis + 1 == facts.rank(x):
        return call.emit
    if opset < source:
        raise Untranslatable(f"opset {opset} has {call.op_type} only along the last axes")
    return lambda b: [b.reshape_like(b.op(call.op_type, b.op("Flatten", x, axis=axis), axis=1), x)]


def _resize(call: Call, source: int, opset: int, facts: Facts) -> Plan:
    """Upsample, and the Resize of opset 10, have asymmetric coordinates."""
    if opset < source:
        raise Untranslatable(f"opset {opset} has another Resize")
    given = call.attributes.get("scales")
    scales = call.inputs[1] if given is None else np.array(given, np.float32)
    arguments = {"mode": call.attributes["mode"], "scales": scales}
    if opset >= 11:
        rounding = "floor"
        if call.op_type == "Resize" and arguments["mode"] == "nearest":
            # ONNX Runtime rounds up along an axis that shrinks.
            known = facts.constant(scales) if isinstance(scales, ir.Value) else scales
            if known is None or known.min() < 1 < known.max():
                raise Untranslatable("opset 10 may round each axis of this Resize differently")
            rounding = "ceil" if known.min() < 1 else "floor"
        arguments |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        arguments["roi"] = np.zeros(0, np.float32)
    return Call("Resize", call.inputs[:1], arguments, 1).emit


def _split(call: Call, source: int, opset: int, facts: Facts) -> Plan:
    """From opset 18, equal parts are asked for by number, and the last may be smaller."""
    x, *rest = call.inputs
    sizes = call.attributes.get("split") or next(iter(rest), None)
    arguments = {"axis": call.attributes["axis"], "split": sizes}
    if sizes is None and opset > source:
        arguments["num_outputs"] = call.results
    elif sizes is None:
        dims = facts.dims(x) if x else None
        if dims is None or (size := dims[arguments["axis"]]) is None:
            raise Untranslatable("the parts of this Split may be unequal")
        each = -(-size // call.results)
        arguments["split"] = [each] * (call.results - 1) + [size - each * (call.results - 1)]
    return Call("Split", [x], arguments, call.results).emit


def _grid_sample(call: Call, source: int, opset: int, facts: Facts) -> Plan:
    names = _GRID_MODES if opset > source else {new: old for old, new in _GRID_MODES.items()}
    call.attributes["mode"] = names.get(call.attributes["mode"], call.attributes["mode"])
    return call.emit


def _roi_align(call: Call, source: int, opset: int, facts: Facts) -> Plan:
    name, unshifted = "coordinate_transformation_mode", "output_half_pixel"
    if call.attributes.pop(name, unshifted) != unshifted:
        raise Untranslatable(f"opset {opset} has no half-pixel RoiAlign")
    call.attributes |= {name: unshifted} if opset > source else {}
    return call.emit


def _scatter(call: Call, source: int, opset: int, facts: Facts) -> Plan:
    return Call("ScatterElements", call.inputs, call.attributes, 1).emit


def floored_mod(b: Builder, *operands: ir.Value | None) -> ir.Value:
    """The remainder of floats, with the divisor's sign."""
    x, y = operands
    rest, zero = b.op("Mod", x, y, fmod=1), b.constant(0, element_type(x) or FLOAT)
    is_opposite = b.op("Less", b.op("Mul", b.op("Sign", rest), b.op("Sign", y)), zero)
    return b.op("Where", is_opposite, b.op("Add", rest, y), rest)


def _extended(call: Call, source: int, opset: int, facts: Facts) -> Plan:
    """The newer operator does more than the older, and its body says what."""
    is_plain = call.op_type == "Gemm" and all(x and facts.rank(x) == 2 for x in call.inputs[:2])
    if opset < source and not is_plain:
        raise Untranslatable(f"opset {opset} has a simpler {call.op_type}")
    return call.emit


def _different(call: Call, source: int, opset: int, facts: Facts) -> Plan:
    raise Untranslatable(f"{call.op_type} means something else in opset {opset}")


_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic
# The opset at which an operator changed in a way that its schemas do not show.
_MEANINGS: Mapping[str, tuple[int, Callable[[Call, int, int, Facts], Plan] | None]] = {
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), (13, _along_rows)),
    "GridSample": (20, _grid_sample),
    "GroupNormalization": (21, _different),
    **dict.fromkeys(("Gemm", "MeanVarianceNormalization"), (29, _extended)),
    "Resize": (11, _resize),
    "RoiAlign": (16, _roi_align),
    "Scan": (9, _different),
    "Scatter": (11, _scatter),
    "Split": (18, _split),
    "Upsample": (10, _resize),
}
