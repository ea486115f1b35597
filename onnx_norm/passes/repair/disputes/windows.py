"""The padding of pools and convolutions."""

from __future__ import annotations

import numpy as np

from lowering.common.dtypes import Array
from onnx_norm.decompositions.standard._windows import transposed_pads
from onnx_norm.decompositions.standard.explicit_pads import explicit_pads
from onnx_norm.decompositions.standard.pool import pool
from onnx_norm.passes.repair.disputes.suspect import Suspect
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.decisions import Decision, Refuse
from onnx_norm.rewriter.expr import Expr, op, restated

_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_SAME = ("SAME_UPPER", "SAME_LOWER")
_CROPS = "crops the input, or stops, where SAME padding would be negative"


def pads_beside_auto_pad(s: Suspect) -> Decision | None:
    mode, pads = s.attributes.get("auto_pad") or "NOTSET", s.attributes.get("pads")
    if pads is None or mode == "NOTSET" or (mode == "VALID" and not any(pads)):
        return None
    reason = "its pads are dropped, since ONNX Runtime follows auto_pad, and ONNX's inference them"
    return s.as_onnx_runtime(reason, restated(s.node, pads=None))


def implied_pads(s: Suspect) -> Decision | None:
    is_same = s.attributes.get("auto_pad") in _SAME
    if not ((is_same and any(s.attributes.get("output_padding", ()))) or s.is_misinferred()):
        return None
    if (pads := transposed_pads(s.dims(0) or [], s.dims(1) or [], s.attributes)) is None:
        return None
    reason = "its pads are spelled out, because ONNX infers another size than it gives"
    return s.as_onnx_runtime(reason, restated(s.node, pads=pads, auto_pad=None, output_shape=None))


def dilated_blocks(s: Suspect) -> Decision | None:
    """With the channels in the batch, each image has only one."""
    dilations, block, columns = s.attributes.get("dilations", [1]), s.constant(2), s.dims(0)
    if max(dilations, default=1) == 1 or len(dilations) == 2 or s.node in s.context.editor.inserted:
        return None
    if block is not None and columns and columns[1:2] == [block.prod()]:
        return None

    def by_channel(x: Expr, image: Expr, block: Expr) -> Expr:
        taps = (
            op.ReduceProd(block, keepdims=0)
            if block.elements is None
            else int(block.elements.prod())
        )
        batch, channels = x.size(0), x.size(1) // taps
        y = op.Col2Im(x.reshape(-1, taps, x.size(2)), image, block, **s.node.attributes)
        return op.Reshape(y, op.Concat(x.vector(batch, channels), image, axis=0))

    return s.as_specified(
        "mixes the channels of dilated blocks that are not planar", s.by(by_channel)
    )


def same_padding(s: Suspect) -> Decision | None:
    if s.attributes.get("auto_pad") not in _SAME:
        return None
    weights = _WEIGHTS.get(s.node.op_type)
    kernel = s.attributes.get("kernel_shape") or ((weights and s.dims(weights)) or [])[2:]
    strides, dilations = (
        s.attributes.get(n) or [1] * len(kernel) for n in ("strides", "dilations")
    )
    sizes = (s.dims(0) or [])[2:] or [None] * len(kernel)
    if not kernel or None in kernel or {*map(len, (strides, dilations, sizes))} != {len(kernel)}:
        return None
    if min(*kernel, *strides, *dilations) < 1:  # The checker refuses it.
        return None
    reach = (np.array(kernel) - 1) * dilations + 1
    # What the last window has of the input. A dynamic size counts as the one that leaves most.
    left = [(n - 1) % step + 1 if n else step for n, step in zip(sizes, strides, strict=True)]
    needed = reach - left
    if weights is not None:  # A convolution rounds a padding of -1 to nothing.
        form = s.by(explicit_pads, op_type=s.node.op_type, **s.attributes)
        return s.as_specified(_CROPS, form) if needed.min() < -1 else None
    if (is_dilated := (reach > kernel).any()) or needed.min() < 0:
        is_fixed = all(n or 1 in pair for n, *pair in zip(sizes, strides, reach, strict=True))
        fault = "leaves the dilations out of a pool's SAME padding" if is_dilated else _CROPS
        return _padded_pool(s, fault, np.maximum(needed, 0) if is_fixed else None)
    return None


def _padded_pool(s: Suspect, fault: str, needed: Array | None) -> Decision | None:
    """`needed` is each axis's padding, unless that depends on a dynamic size."""
    if needed is not None:
        before = needed // 2 if s.attributes["auto_pad"] == "SAME_UPPER" else needed - needed // 2
        pads = np.array([before, needed - before])
        if (pads < s.attributes["kernel_shape"]).all():  # ONNX Runtime takes no wider pads.
            form = restated(s.node, pads=pads.ravel().tolist(), auto_pad=None, ceil_mode=None)
            return s.as_specified(fault, form)
    if s.dims(0) is None or any(y.name for y in s.node.outputs[1:]):
        reason = f"ONNX Runtime {fault}, and no other form of it is known"
        return s.as_specified(
            fault, Refuse(Code.AMBIGUOUS, reason, "Export it with explicit pads.")
        )

    def gathered(x: Expr) -> Expr:
        return pool(x.widened(), op_type=s.node.op_type, **s.attributes).cast(x.dtype)

    return s.as_specified(fault, s.by(gathered), Grade.ROUNDING)
