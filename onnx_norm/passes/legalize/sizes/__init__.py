"""Guards for a consumer that takes dynamic sizes to be as they usually are."""

from __future__ import annotations

import functools

from onnx_norm.analysis.symbolic import BROADCASTS, Sizes, forget_sizes
from onnx_norm.passes.legalize.sizes.broadcasts import Broadcasts
from onnx_norm.passes.legalize.sizes.names import separate_names
from onnx_norm.passes.legalize.sizes.reshapes import guard_reshape
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import ConvertOpset, Decision, apply
from onnx_norm.targets.patterns import Pattern

# From here on, a Slice can end at a size.
_FIRST_OPSET = 11


def guard_sizes(context: Context) -> None:
    avoid = context.target.avoid
    fresh = functools.partial(Sizes, context.facts, context.options.ranges)
    if context.refused:
        return
    if avoid & {Pattern.EMPTY_BROADCASTS, Pattern.EMPTY_RESHAPES}:
        broadcasts = Broadcasts(context, sizes := fresh())
        for node in context.nodes("Expand", "Reshape", *BROADCASTS):
            decision: Decision | None = None
            if node.op_type == "Reshape" and Pattern.EMPTY_RESHAPES in avoid:
                decision = guard_reshape(node, context, sizes)
            elif node.op_type != "Reshape" and Pattern.EMPTY_BROADCASTS in avoid:
                decision = broadcasts.guard(node)
            if decision is not None:
                if context.opset < _FIRST_OPSET:
                    decision = ConvertOpset(_FIRST_OPSET, "dynamic sizes need guards")
                apply(decision, node, context)
    if Pattern.SHARED_NAMES in avoid and not context.refused:
        separate_names(context, fresh(), fresh(by_name=True))
    forget_sizes(context.facts)
