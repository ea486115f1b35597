"""Outputs that need one more node before a consumer returns them."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from lowering.common.dtypes import element_type
from onnx_norm.analysis.facts import Facts
from onnx_norm.passes.legalize.barriers import copied
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.targets.patterns import Pattern
from onnx_norm.targets.patterns.values import data_values

_VIEWS = ("Dropout", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
# With this operand, or with no other, they change nothing.
_NEUTRAL = {"Add": 0, "Concat": None, "Div": 1, "Mul": 1, "Pow": 1, "Sub": 0, "Sum": 0, "Tile": 1}


def copy_shared_outputs(context: Context) -> None:
    """For a consumer that frees a buffer once for each output that is a view of it."""
    if Pattern.SHARED_OUTPUTS not in context.target.avoid or context.refused:
        return
    taken = set[ir.Value | None]()
    for y in dict.fromkeys(context.model.graph.outputs):
        buffer = _buffer(y, context.facts)
        if buffer.producer() is None or context.facts.is_constant(y):
            continue
        # It computes equal sizes once, so any two results of arithmetic on sizes may be one.
        key = buffer if buffer in data_values(context.facts) or _is_a_copy(buffer) else None
        if key in taken:
            why = f"{context.target.name} frees a buffer twice if two outputs share it"
            pass_through(y, copied, f"'{y.name}' is copied, because {why}", context)
        taken.add(key)


def pass_through(
    y: ir.Value, build: Callable[[ir.Value, NodeBuilder], ir.Value], reason: str, context: Context
) -> None:
    """Makes what `build` gives the graph's output, in place of `y`. Other readers keep `y`."""
    node, outputs = y.producer(), context.model.graph.outputs
    assert node is not None
    context.changed(node, Code.TARGET_FORM, reason)
    new = build(y, NodeBuilder(context.editor, node, f"{Code.TARGET_FORM}: {reason}", after=True))
    new.type, new.shape, y.shape = y.type, y.shape, context.facts.shape(y)
    new.name, y.name = y.name, new.name
    new.doc_string, y.doc_string = y.doc_string, None
    new.metadata_props.update(y.metadata_props)
    outputs[:] = [new if each is y else each for each in outputs]


def _is_a_copy(y: ir.Value) -> bool:
    node = y.producer()
    return node is not None and node.op_type in ("And", "Where") and len({*node.inputs[-2:]}) == 1


def _buffer(value: ir.Value, facts: Facts) -> ir.Value:
    """Returns the value whose buffer it may share."""
    while (node := value.producer()) is not None and (x := _viewed(node, facts)) is not None:
        value = x
    return value


def _viewed(node: ir.Node, facts: Facts) -> ir.Value | None:
    x = node.inputs[0] if node.inputs else None
    if node.op_type in _VIEWS:
        return x
    if node.op_type == "Cast":
        return x if element_type(x) == element_type(node.outputs[0]) else None
    if node.op_type not in _NEUTRAL:
        return None
    arrays = {each: facts.constant(each) for each in node.inputs if each is not None}
    neutral = _NEUTRAL[node.op_type]
    others = [each for each, a in arrays.items() if a is None or not (a == neutral).all()]
    return others[0] if len(others) == 1 and len(arrays) == len(node.inputs) else None
