"""How a Loop's body treats a sequence or an optional that it carries."""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import element_type
from lowering.common.graphs import appended_to, nested_graphs
from onnx_norm.analysis.control_shapes import LoopParts
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.facts import Facts
from onnx_norm.passes.legalize.control.containers import Dims, Held, Layout, common_dims, dims_in

# These bring in no tensor but their operands.
_EDITS = """Identity If Loop Optional OptionalGetElement SequenceConstruct SequenceEmpty
    SequenceErase SequenceInsert""".split()  # noqa: SIM905
# Where such an operator has the tensors that it puts in.
_PUT = {"Optional": slice(1), "SequenceConstruct": slice(None), "SequenceInsert": slice(1, 2)}


def is_container(value: ir.Value | None) -> bool:
    return value is not None and isinstance(value.type, ir.SequenceType | ir.OptionalType)


def layout_of(value: ir.Value, dims: Dims | None, length: int = 0) -> Layout:
    is_optional = isinstance(value.type, ir.OptionalType)
    inner = value.type.elem_type if isinstance(value.type, ir.OptionalType) else value.type
    return Layout(
        value.dtype or ir.DataType.UNDEFINED,
        dims,
        isinstance(inner, ir.SequenceType),
        is_optional,
        length,
    )


def stacks_rows(loop: LoopParts, index: int, facts: Facts) -> bool:
    """Whether each iteration only appends one tensor, of a shape that does not change."""
    appended = appended_to(loop.carried[index], loop.following[index])
    if appended is None or len(appended) != 1 or (dims := facts.dims(appended[0])) is None:
        return False
    shape = facts.proved_shape(appended[0]) or ir.Shape(dims)
    open_axes = {axis for axis, dim in enumerate(shape) if dim == ir.SymbolicDim(None)}
    # A sequence that is only joined must agree in all else, or the model fails.
    result = loop.node.outputs[index]
    return not open_axes or (
        not result.is_graph_output()
        and bool(result.uses())
        and all(
            reader.op_type == "ConcatFromSequence"
            and reader.graph is loop.node.graph
            and (
                reader.attributes.get_int("new_axis", 0)
                or reader.attributes.get_int("axis", 0) % len(dims) not in open_axes
            )
            for reader in result.consumers()
        )
    )


def carried_layout(loop: LoopParts, index: int, first: Held, facts: Facts) -> Layout:
    """Returns a layout for whatever the body may put in."""
    formal, following = loop.carried[index], loop.following[index]
    inside = {*nested_graphs(loop.body)}
    every, is_all = dims_in(first), True
    if element_type(following):
        every.append(facts.dims(following))
    for value in behind([following], lambda node: node.graph in inside and _edits(node)):
        node = value.producer()
        if value is formal or not is_container(value):
            continue
        if node is not None and node.graph in inside and _edits(node):
            put = node.inputs[_PUT.get(node.op_type, slice(0))]
            every += (facts.dims(x) for x in put if x and not is_container(x))
            is_all &= not (
                node.op_type in ("If", "Loop") and isinstance(value.type, ir.OptionalType)
            )
        elif node is not None or value.graph is loop.body or value.graph not in inside:
            every.append(facts.dims(value))
            is_all = False
    if all(dims is None for dims in every):
        every += (facts.dims(formal), *(facts.dims(x) for x in _first_inserted(formal)))
        is_all = False
    dims = common_dims(every)
    return layout_of(formal, dims if is_all and None not in every else [None] * len(dims))


def _first_inserted(sequence: ir.Value) -> list[ir.Value]:
    inserts = (node for node in sequence.consumers() if node.op_type == "SequenceInsert")
    return [x for node in inserts for x in node.inputs[1:2] if x is not None]


def _edits(node: ir.Node) -> bool:
    return node.op_type in _EDITS and any(map(is_container, node.outputs))
