"""Inputs and outputs, for a consumer that takes sizes with one name to be equal.

A Slice of the whole tensor hides a size's name, and leaves the interface as it is.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import TypeAlias

import onnx_ir as ir

from onnx_norm.analysis.symbolic import Sizes
from onnx_norm.analysis.terms import parts_of
from onnx_norm.passes.legalize.outputs import pass_through
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NeedsOpset, NodeBuilder
from onnx_norm.rewriter.context import Context

# An input or an output, and one of its axes.
_Port: TypeAlias = tuple[ir.Value, int]
# Not the greatest int64, with which ONNX Runtime would drop the Slice.
_END = 2**62


def separate_names(context: Context, apart: Sizes, by_name: Sizes) -> None:
    _hide_names(_meeting(context, apart) | _doubted(context, by_name), context)


def _meeting(context: Context, sizes: Sizes) -> set[_Port]:
    """Returns the inputs that are broadcast against each other, where one may be 1."""
    graph = context.model.graph
    ports = {(x, axis): name for x in graph.inputs for axis, name in _names(x)}
    if len({*ports.values()}) == len(ports):
        return set()
    for node in context.nodes():
        sizes.shape(next(iter(node.outputs), None))
    meeting = set()
    for symbol in sizes.terms.symbols.values():
        met = [port for n in parts_of(symbol, "broadcast") if (port := n.parts) in ports]
        counts = Counter(ports[port] for port in met)
        meeting |= {port for port in met if counts[ports[port]] > 1}
    return meeting


def _doubted(context: Context, sizes: Sizes) -> set[_Port]:
    """Of the ports that share an output's name, returns those not proved to agree with most."""
    graph = context.model.graph
    named = defaultdict[str, list[_Port]](list)
    for x in dict.fromkeys((*graph.inputs, *graph.outputs)):
        for axis, name in _names(x):
            named[name].append((x, axis))
    doubted = set[_Port]()
    for ports in named.values():
        if len(ports) > 1 and not all(x.is_graph_input() for x, _ in ports):
            terms = {(x, i): tuple((sizes.shape(x) or [])[i : i + 1]) for x, i in ports}
            [(usual, _)] = Counter(terms.values()).most_common(1)
            doubted |= {port for port in ports if terms[port] not in (usual, ())}
    return doubted


def _hide_names(ports: Collection[_Port], context: Context) -> None:
    graph = context.model.graph
    for x in dict.fromkeys((*graph.inputs, *graph.outputs)):
        if not (names := {axis: name for axis, name in _names(x) if (x, axis) in ports}):
            continue
        whole = functools.partial(_whole, [*names])
        if (node := x.producer()) is not None and not _hides_names(node):
            pass_through(x, whole, _reason(x, context), context)
        elif x.is_graph_input() and not all(map(_hides_names, x.consumers())):
            readers, reason = [*x.uses()], _reason(x, context)
            context.changed(readers[0].node, Code.TARGET_FORM, reason)
            b = NodeBuilder(context.editor, graph[0], f"{Code.TARGET_FORM}: {reason}")
            b.stem = str(x.name)
            copy = whole(x, b)
            for reader, index in readers:
                reader.replace_input_with(index, copy)
            _forget(context, {*names.values()})


def _names(value: ir.Value) -> Iterator[tuple[int, str]]:
    for axis, dim in enumerate(value.shape or ()):
        if isinstance(dim, ir.SymbolicDim) and dim.value:
            yield axis, dim.value


def _hides_names(node: ir.Node) -> bool:
    ends = node.inputs[2] if node.op_type == "Slice" and len(node.inputs) > 2 else None
    return bool(ends and ends.const_value is not None and _END in ends.const_value.numpy())


def _reason(port: ir.Value, context: Context) -> str:
    why = f"{context.target.name} takes sizes with one name to be equal"
    if context.opset < 10:
        raise NeedsOpset(11, why)
    return f"'{port.name}' passes through a Slice, because {why}"


def _whole(axes: list[int], x: ir.Value, b: NodeBuilder) -> ir.Value:
    copy = b.op("Slice", x, starts=[0] * len(axes), ends=[_END] * len(axes), axes=axes)
    b.facts.promise(copy, b.facts.shape(x))
    return copy


def _forget(context: Context, names: Collection[str]) -> None:
    """ONNX Runtime shares a buffer between values whose annotated shapes are equal."""
    for y in (y for node in context.nodes() for y in node.outputs if not y.is_graph_output()):
        if y.shape is not None:
            y.shape = ir.Shape(None if str(dim) in names else dim for dim in y.shape)
