"""Converters up from the opsets before 7. Nothing goes down to those."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.opsets.call import Call, Crossing, Replacement, Untranslatable


def explicit_broadcast(call: Call, at: Crossing) -> Call | Replacement:
    """The second operand's axes lined up with those of the first from `axis` on."""
    plain, axis = call.without("broadcast", "axis"), call.attributes.get("axis")
    if not call.attributes.get("broadcast") or axis is None:
        return plain
    return _lined_up(plain, at, axis % max(at.rank(call), 1))


def slope_of_channels(call: Call, at: Crossing) -> Call | Replacement:
    """A vector had a slope for each channel."""
    dims = at.dims(call.operand(1))
    if dims is not None and (len(dims) != 1 or dims == [1]):
        return call
    return _lined_up(call, at, 1)


def _lined_up(call: Call, at: Crossing, axis: int) -> Call | Replacement:
    if (dims := at.dims(call.operand(1))) is None:
        raise Untranslatable(f"opset {at.opset} needs the rank of its second operand to be known")
    added = list(range(len(dims), at.rank(call) - axis))

    def with_last_axes(b: NodeBuilder) -> list[ir.Value]:
        return at.onward(b, call.with_operand(1, b.op("Unsqueeze", call.value(1), axes=added)))

    return with_last_axes if added else call


def in_test_mode(call: Call, at: Crossing) -> Call:
    """One result of BatchNormalization means test mode, whatever `is_test` says."""
    is_training = call.op_type == "Dropout" or call.results > 1
    if is_training and not call.attributes.get("is_test"):
        raise at.lacks(f"{call.op_type} with is_test = 0")
    return call.without("is_test")


def cast_by_number(call: Call, at: Crossing) -> Call:
    if (name := str(call.attributes.get("to")).upper()) not in DataType.__members__:
        raise at.lacks(f"type '{name}'")
    return call.with_attributes(to=DataType[name])


def concat_with_axis(call: Call, at: Crossing) -> Call:
    return call.with_attributes(axis=call.attributes.get("axis", 1))


def reshape_by_operand(call: Call, at: Crossing) -> Call:
    shape = np.array(call.attributes.get("shape", ()), np.int64)
    return call.without("consumed_inputs", "shape").with_operand(1, shape)


def pads_renamed(call: Call, at: Crossing) -> Call:
    return call.with_attributes(pads=call.attributes.get("paddings", ())).without("paddings")


def whole_norm(call: Call, at: Crossing) -> Call:
    if not float(p := at.attribute(call, "p")).is_integer():
        raise at.lacks(f"{call.op_type} with p = {p}")
    return call.with_attributes(p=int(p))


def selu_with_its_defaults(call: Call, at: Crossing) -> Call:
    """They had fewer digits."""
    spelled = {name: at.attribute(call, name) for name in ("alpha", "gamma")}
    return call.without("consumed_inputs").with_attributes(**spelled)


def split_by_attribute(call: Call, at: Crossing) -> Call:
    if call.operand(1) is None:
        return call
    return call.with_attributes(split=at.required_integers(call, 1).tolist()).with_operand(1, None)


def tile_every_axis(call: Call, at: Crossing) -> Call:
    repeats = np.ones(at.rank(call), np.int64)
    repeats[at.required_integers(call, 2).item()] = at.required_integers(call, 1).item()
    return call.with_operand(2, None).with_operand(1, repeats)


def upsample_by_scales(call: Call, at: Crossing) -> Call:
    names = ("height_scale", "width_scale")
    scales = [1.0, 1.0, *(call.attributes.get(name, 1.0) for name in names)]
    mode = at.attribute(call, "mode").replace("bilinear", "linear")
    return call.without(*names).with_attributes(scales=scales, mode=mode)
