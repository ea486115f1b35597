"""Converters for the operators that resample."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnx_norm.rewriter.opsets.arguments import lacking
from onnx_norm.rewriter.opsets.call import Call, Crossing, Operand, Replacement, Untranslatable

_COORDINATES = "coordinate_transformation_mode"
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_EMPTY = np.zeros(0, np.float32)


def upsample_as_resize(call: Call, at: Crossing) -> Call | Replacement:
    resize = replace(call, op_type="Resize")
    # Its scales are at least 1, which the converter of Resize could not tell.
    return resize if at.opset == 10 else _asymmetric(resize, "floor").emit


def resize_with_coordinates(call: Call, at: Crossing) -> Call:
    is_nearest = at.attribute(call, "mode") == "nearest"
    return _asymmetric(call, _rounding_of_opset_10(call.operand(1), at) if is_nearest else "floor")


def resize_without_coordinates(call: Call, at: Crossing) -> Call:
    mode, scales = at.attribute(call, "mode"), call.operand(2)
    if (coordinates := at.attribute(call, _COORDINATES)) != "asymmetric":
        raise at.lacks(f"Resize with {coordinates} coordinates")
    if _has_sizes(call, at):
        raise at.lacks("Resize to 'sizes'")
    if mode == "cubic" or at.attribute(call, "exclude_outside"):
        raise at.lacks("Resize with these weights")
    rounding = at.attribute(call, "nearest_mode")
    if mode == "nearest" and rounding != _rounding_of_opset_10(scales, at):
        raise at.lacks(f"nearest_mode '{rounding}' for these scales")
    return Call("Resize", [call.operand(0), scales], {"mode": mode})


def _asymmetric(call: Call, rounding: str) -> Call:
    x, scales = call.inputs
    attributes = {**call.attributes, _COORDINATES: "asymmetric", "nearest_mode": rounding}
    return Call("Resize", [x, _EMPTY, scales], attributes)


def _rounding_of_opset_10(scales: Operand, at: Crossing) -> str:
    """ONNX Runtime rounds up along an axis that shrinks."""
    known = at.constant(scales)
    if known is None or known.min() < 1 < known.max():
        raise Untranslatable("opset 10 may round each axis of this Resize differently")
    return "ceil" if known.min() < 1 else "floor"


def resize_with_gaps(call: Call, at: Crossing) -> Call | Replacement:
    call = call.with_operand(2, None) if _has_sizes(call, at) else call.with_operand(3, None)
    return lacking(_COORDINATES, "tf_half_pixel_for_nn")(call, at)


def resize_without_gaps(call: Call, at: Crossing) -> Call:
    for index in (1, 2):
        if call.operand(index) is None:
            call = call.with_operand(index, _EMPTY)
    return call


def _has_sizes(call: Call, at: Crossing) -> bool:
    return call.operand(3) is not None and at.dims(call.operand(3)) != [0]


def grid_sample_up(call: Call, at: Crossing) -> Call:
    mode = at.attribute(call, "mode")
    return call.with_attributes(mode=_GRID_MODES.get(mode, mode))


def grid_sample_down(call: Call, at: Crossing) -> Call:
    if at.rank(call) != 4:
        raise at.lacks("GridSample in other than two dimensions")
    mode, names = at.attribute(call, "mode"), {new: old for old, new in _GRID_MODES.items()}
    return call.with_attributes(mode=names.get(mode, mode))


def roi_align_up(call: Call, at: Crossing) -> Call:
    return call.with_attributes(**{_COORDINATES: "output_half_pixel"})


def roi_align_down(call: Call, at: Crossing) -> Call:
    if at.attribute(call, _COORDINATES) != "output_half_pixel":
        raise at.lacks("half-pixel RoiAlign")
    return call.without(_COORDINATES)


def evenly_cropped(call: Call, at: Crossing) -> Call:
    """To reach an `output_shape`, the two ConvTransposes take an odd element from opposite ends."""
    wanted = call.attributes.get("output_shape")
    if wanted is None or at.attribute(call, "auto_pad").startswith("SAME"):
        return call
    x, kernel = at.dims(call.operand(0)), at.dims(call.operand(1))
    problem = Untranslatable(f"opset {at.opset} may crop to 'output_shape' at the other end")
    if x is None or kernel is None:
        raise problem
    for axis in range(2 - len(x), 0):
        size, width = x[axis], kernel[axis]
        stride, dilation, extra = (
            call.attributes[name][axis] if name in call.attributes else default
            for name, default in (("strides", 1), ("dilations", 1), ("output_padding", 0))
        )
        if size is None or width is None:
            raise problem
        if (stride * (size - 1) + extra + (width - 1) * dilation + 1 - wanted[axis]) % 2:
            raise problem
    return call
