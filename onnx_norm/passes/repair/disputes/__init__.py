"""Nodes that ONNX Runtime reads in one way, and the specification or another consumer in another.

Each gets a form that all read alike. ONNX Runtime's reading holds, unless it plainly breaks the
specification and no exporter relies on that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from lowering.common.dtypes import element_type
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.analysis.size_rules import WINDOWS
from onnx_norm.passes.repair.disputes import (
    broadcasts,
    counts,
    masks,
    positions,
    resizes,
    signals,
    windows,
)
from onnx_norm.passes.repair.disputes.suspect import Suspect
from onnx_norm.passes.repair.shapes import correct_shapes_after
from onnx_norm.passes.repair.walk import REPAIR_RULES
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, rewrite_to_fixed_point

_RULES: Mapping[str, Sequence[Callable[[Suspect], Decision | None]]] = {
    **dict.fromkeys(
        WINDOWS, (windows.pads_beside_auto_pad, windows.same_padding, windows.wide_pads)
    ),
    "Attention": (masks.lone_query, masks.lowest_mask),
    "BatchNormalization": (broadcasts.channel_statistics,),
    "Bernoulli": (masks.inverted_draw,),
    "Col2Im": (windows.dilated_blocks,),
    "ConvTranspose": (windows.pads_beside_auto_pad, windows.implied_pads),
    "DFT": (signals.misfit_spectrum,),
    "Dropout": (masks.blank_mask,),
    "Einsum": (broadcasts.broadcast_labels,),
    "NonZero": (positions.scalar_search,),
    "PRelu": (broadcasts.widening_slope,),
    "Range": (counts.stored_count, counts.run_time_count),
    "Resize": (
        resizes.negative_axes,
        resizes.ignored_region,
        resizes.unchanged_sizes,
        resizes.unfiltered_axes,
        resizes.rounded_sizes,
        resizes.run_time_copy,
    ),
    "Slice": (positions.far_ends,),
    "Squeeze": (positions.empty_axes,),
    "TopK": (positions.none_on_top,),
    "Upsample": (resizes.unchanged_sizes, resizes.run_time_copy),
}


def settle_disputes(context: Context) -> None:
    ranges = functools.cache(
        lambda: Ranges(context.model.graph, context.facts, context.options.ranges)
    )

    def disputed(node: ir.Node, context: Context) -> Decision | None:
        suspect = Suspect(node, context, ranges)
        return next(filter(None, (rule(suspect) for rule in _RULES.get(node.op_type, ()))), None)

    before = set(context.editor.inserted)
    for node in context.nodes(*_RULES):
        if node.inputs and node.inputs[0] and all(map(element_type, filter(None, node.inputs))):
            rewrite_to_fixed_point(node, context, (*REPAIR_RULES, disputed))
    if settled := context.editor.inserted - before:
        correct_shapes_after(settled, context)
