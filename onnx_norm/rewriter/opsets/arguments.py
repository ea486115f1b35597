"""Converters for arguments that were added, renamed, or turned from attributes into operands."""

from __future__ import annotations

from dataclasses import replace

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from lowering.common.dtypes import BOOL, FLOAT, FLOATS, Array, finite_range
from onnx_norm.analysis.facts import PLAIN_CONSTANTS
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.opsets.call import Call, Converter, Crossing, Replacement, Untranslatable
from onnx_norm.types.elements import convert, is_exact_in


def unchanged(call: Call, at: Crossing) -> Call:
    return call


def refused(call: Call, at: Crossing) -> Call:
    raise Untranslatable(f"{call.op_type} means something else in opset {at.opset}")


def dropping(*names: str) -> Converter:
    """For attributes that act only on types which the older schema lacks."""
    return lambda call, at: call.without(*names)


def lacking(name: str, *values: str) -> Converter:
    """For values of an attribute that the entered schema does not know."""

    def converter(call: Call, at: Crossing) -> Call:
        if (value := call.attributes.get(name)) in values:
            raise at.lacks(f"{name} '{value}'")
        return call

    return converter


def to_operands(*names: str, dtype: npt.DTypeLike = np.int64) -> Converter:
    """These attributes become the operands after the first."""

    def converter(call: Call, at: Crossing) -> Call:
        for index, name in enumerate(names, 1):
            if name in call.attributes:
                call = call.with_operand(index, np.array(call.attributes[name], dtype, ndmin=1))
        return call.without(*names)

    return converter


def to_attributes(*names: str) -> Converter:
    """The operands after the first become these lists."""

    def converter(call: Call, at: Crossing) -> Call:
        for index, name in enumerate(names, 1):
            if call.operand(index) is not None:
                elements = at.required_integers(call, index).ravel().tolist()
                if not elements:  # Runtimes read an empty attribute as an absent one.
                    raise at.lacks(f"{call.op_type} with empty '{name}'")
                call = call.with_operand(index, None).with_attributes(**{name: elements})
        return call

    return converter


def reduction_down(call: Call, at: Crossing) -> Call | Replacement:
    axes = call.operand(1)
    is_empty = axes is None or at.dims(axes) == [0]
    plain = call.without("noop_with_empty_axes")
    if not is_empty:
        return to_attributes("axes")(plain, at)
    if not at.attribute(call, "noop_with_empty_axes"):
        return plain.with_operand(1, None)

    def over_a_new_axis(b: NodeBuilder) -> list[ir.Value]:
        x = b.op("Unsqueeze", call.value(0), axes=[0])
        return at.onward(b, Call(call.op_type, [x], {"axes": [0], "keepdims": 0}))

    return over_a_new_axis


def slice_down(call: Call, at: Crossing) -> Call | Replacement:
    if call.operand(4) is not None and (at.required_constant(call, 4) != 1).any():
        raise at.lacks("Slice with steps")
    return to_attributes("starts", "ends", "axes")(call.with_operand(4, None), at)


def top_k_down(call: Call, at: Crossing) -> Call:
    return call.with_attributes(k=at.required_integers(call, 1).item()).with_operand(1, None)


def clip_up(call: Call, at: Crossing) -> Call:
    for index, name in enumerate(("min", "max"), 1):
        call = call.with_operand(index, _like_data(at.attribute(call, name), call, at))
    return call.without("min", "max")


def clip_down(call: Call, at: Crossing) -> Call:
    """An absent bound is the end of the operand's type from opset 11, and of float before it."""
    dtype = at.dtype(call)
    for index, (name, sign) in enumerate((("min", -1), ("max", 1)), 1):
        if call.operand(index) is not None:
            bound = at.required_constant(call, index)
        elif dtype in FLOATS and dtype != FLOAT:
            bound = np.array(sign * float(ml_dtypes.finfo(dtype.numpy()).max))
        else:
            continue
        call = call.with_operand(index, None).with_attributes(
            **{name: _float(bound, name, call, at)}
        )
    return call


def pad_up(call: Call, at: Crossing) -> Call | Replacement:
    if "value" in call.attributes:
        call = call.with_operand(2, _like_data(call.attributes["value"], call, at))
    return to_operands("pads")(call.without("value"), at)


def pad_down(call: Call, at: Crossing) -> Call | Replacement:
    if call.operand(2) is not None and at.attribute(call, "mode") == "constant":
        call = call.with_attributes(value=_float(at.required_constant(call, 2), "value", call, at))
    return to_attributes("pads")(call.with_operand(2, None), at)


def pad_every_axis(call: Call, at: Crossing) -> Call:
    if call.operand(3) is None:
        return call
    pads = np.zeros((2, at.rank(call)), np.int64)
    pads[:, at.required_integers(call, 3)] = at.required_integers(call, 1).reshape(2, -1)
    return call.with_operand(3, None).with_operand(1, pads.ravel())


def _like_data(number: float, call: Call, at: Crossing) -> Array:
    dtype = at.dtype(call)
    if not dtype.is_integer():
        return convert(np.array(number), dtype)
    number = min(max(number, finite_range(dtype)[0]), finite_range(dtype)[1])
    return np.array(number, dtype.numpy() if number == int(number) else np.float32)


def _float(array: Array, name: str, call: Call, at: Crossing) -> float:
    if not is_exact_in(array, at.dtype(call)) and at.dtype(call) not in FLOATS:
        raise Untranslatable(
            f"'{name}' does not fit the data, and opset {at.opset} cannot promote it"
        )
    if not is_exact_in(array, FLOAT):
        raise Untranslatable(f"opset {at.opset} keeps '{name}' as a float, which would round it")
    return float(array.item())


def constant_as_tensor(call: Call, at: Crossing) -> Call:
    for name in call.attributes.keys() & PLAIN_CONSTANTS.keys():
        array = np.array(call.attributes[name], PLAIN_CONSTANTS[name])
        return call.without(name).with_attributes(value=ir.tensor(array))
    return call


def undilated(call: Call, at: Crossing) -> Call:
    return call.without("dilations") if set(call.attributes.get("dilations", ())) <= {1} else call


def shape_then_slice(call: Call, at: Crossing) -> Call | Replacement:
    start, end = at.attribute(call, "start"), call.attributes.get("end")
    whole = call.without("start", "end")
    if start == 0 and end is None:
        return whole
    ends = [np.iinfo(np.int64).max if end is None else end]
    return lambda b: [b.op("Slice", *at.onward(b, whole), starts=[start], ends=ends)]


def reshape_without_zeros(call: Call, at: Crossing) -> Call:
    """`allowzero` matters only for a 0 in the shape, and only an empty tensor can take that."""
    if not call.attributes.get("allowzero"):
        return call
    sizes = at.constant(call.operand(1))
    dims = at.dims(call.operand(0)) if sizes is None else sizes
    return call.without("allowzero") if dims is not None and all(dims) else call


def split_up(call: Call, at: Crossing) -> Call:
    return call.with_attributes(num_outputs=call.results) if call.operand(1) is None else call


def split_down(call: Call, at: Crossing) -> Call:
    """From opset 18, the last of the equal parts may be smaller."""
    if call.operand(1) is None:
        dims = at.dims(call.operand(0))
        if dims is None or (size := dims[at.attribute(call, "axis")]) is None:
            raise Untranslatable("the parts of this Split may be unequal")
        ends = np.minimum(np.arange(call.results + 1) * -(-size // call.results), size)
        call = call.with_operand(1, np.diff(ends).astype(np.int64))
    return call.without("num_outputs")


def dft_up(call: Call, at: Crossing) -> Call:
    return call.with_operand(2, np.array(at.attribute(call, "axis"), np.int64)).without("axis")


def dft_down(call: Call, at: Crossing) -> Call:
    axis = -2 if call.operand(2) is None else at.required_integers(call, 2).item()
    return call.with_operand(2, None).with_attributes(axis=axis)


def gemm_with_bias(call: Call, at: Crossing) -> Call:
    if call.operand(2) is not None:
        return call
    return call.with_operand(2, np.zeros(1, at.dtype(call).numpy())).without("beta")


def scatter_elements(call: Call, at: Crossing) -> Call:
    return replace(call, op_type="ScatterElements")


def of_a_plain_value(call: Call, at: Crossing) -> Call | Replacement:
    """From opset 18, the operand of OptionalGetElement and OptionalHasElement need not be one."""
    x = call.operand(0)
    if isinstance(x, ir.Value) and (x.type is None or isinstance(x.type, ir.OptionalType)):
        return call
    if call.op_type == "OptionalGetElement":
        return lambda b: [call.value(0)]
    return lambda b: [b.constant(x is not None, BOOL)]
