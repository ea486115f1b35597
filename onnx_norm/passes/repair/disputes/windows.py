"""The padding of pools and convolutions."""

from __future__ import annotations

import math

import numpy as np

from lowering.common.dtypes import INT64, Array
from lowering.common.formulas import windows
from onnx_norm.decompositions.standard._windows import transposed_pads
from onnx_norm.decompositions.standard.convolution import explicit_pads
from onnx_norm.decompositions.standard.pooling import pool
from onnx_norm.limits import MAX_FOLDED_ELEMENTS
from onnx_norm.passes.repair.disputes.suspect import Suspect
from onnx_norm.passes.repair.shapes import has_other_consumer
from onnx_norm.report import Grade
from onnx_norm.rewriter.decisions import Decision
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
    """A dilated block is a plain one with zeros between its elements."""
    dilations = s.attributes.get("dilations", [1])
    if max(dilations, default=1) == 1 or len(dilations) == 2:
        return None
    fault = "misplaces the elements of dilated blocks that are not planar"
    block = s.constant(2)
    if block is None or block.shape != (len(dilations),) or min(*block, *dilations) < 1:
        return s.without_a_form(fault, "Export it with a constant block_shape.")
    reach, taps = windows.reach(block, dilations), int(block.prod())
    if math.prod(reach.tolist()) > MAX_FOLDED_ELEMENTS:
        return s.without_a_form(fault, "Export it with smaller blocks.")
    rows = np.full(reach, taps)
    rows[tuple(slice(None, None, step) for step in dilations)] = np.arange(taps).reshape(block)

    def spread(x: Expr, image: Expr, _: Expr) -> Expr:
        padded = op.Pad(x.reshape(0, -1, taps, x.size(2)), pads=[0, 0, 0, 0, 0, 0, 1, 0])
        columns = op.Gather(padded, x.constant(rows.ravel(), INT64), axis=2).reshape(
            0, -1, x.size(2)
        )
        attributes = {**s.node.attributes, "dilations": None}
        return op.Col2Im(columns, image, image.constant(reach), **attributes)

    return s.as_specified(fault, s.by(spread))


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
    reach = windows.reach(np.array(kernel), dilations)
    # A dynamic size counts as the one that needs least: a multiple of the stride.
    ways = zip(sizes, strides, reach, strict=True)
    needed = np.array([windows.same_padding(n or step, step, each) for n, step, each in ways])
    if weights is not None:  # A convolution rounds a padding of -1 to nothing.
        form = s.by(explicit_pads, op_type=s.node.op_type, **s.attributes)
        return s.as_specified(_CROPS, form) if needed.min() < -1 else None
    if (is_dilated := (reach > kernel).any()) or needed.min() < 0:
        is_fixed = all(n or 1 in pair for n, *pair in zip(sizes, strides, reach, strict=True))
        fault = "leaves the dilations out of a pool's SAME padding" if is_dilated else _CROPS
        return _padded_pool(s, fault, np.maximum(needed, 0) if is_fixed else None)
    return None


def wide_pads(s: Suspect) -> Decision | None:
    """Dilated windows can all hold an element, though the pads are as wide as the kernel."""
    kernel, pads = (np.array(s.attributes.get(name, ())) for name in ("kernel_shape", "pads"))
    dilations = s.attributes.get("dilations", ())
    if s.node.op_type in _WEIGHTS or not 0 < 2 * len(kernel) == 2 * len(dilations) == len(pads):
        return None
    widest = pads.reshape(2, -1).max(axis=0)
    if (widest < kernel).all() or (widest >= windows.reach(kernel, dilations)).any():
        return None
    if has_other_consumer(s.context) or s.context.options.backend:
        return None
    return _padded_pool(s, "takes no pads as wide as a pool's kernel without its dilations", None)


def _padded_pool(s: Suspect, fault: str, needed: Array | None) -> Decision | None:
    """`needed` is each axis's padding, unless that depends on a dynamic size."""
    if needed is not None:
        pads = np.array(windows.split_padding(needed, s.attributes["auto_pad"]))
        if (pads < s.attributes["kernel_shape"]).all():  # ONNX Runtime takes no wider pads.
            form = restated(s.node, pads=pads.ravel().tolist(), auto_pad=None, ceil_mode=None)
            return s.as_specified(fault, form)
    if s.dims(0) is None or any(y.name for y in s.node.outputs[1:]):
        return s.without_a_form(
            fault, "Export it with explicit pads that are narrower than its kernel."
        )

    def gathered(x: Expr) -> Expr:
        return pool(x.widened(), op_type=s.node.op_type, **s.attributes).cast(x.dtype)

    return s.as_specified(fault, s.by(gathered), Grade.ROUNDING)
