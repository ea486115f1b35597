"""A program whose types the exporter's optimizer has overwritten. torch itself is not imported.

The optimizer also folds constants and drops casts by those types, so correcting annotations would
not do. The program still holds PyTorch's graph, and that is translated again.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from lowering.common.graphs import subgraphs
from onnx_norm.errors import RefusedError
from onnx_norm.files.exporter import ExportedProgram, fx_node, onnx_type
from onnx_norm.report import Code, Refusal, Report


def as_meant(program: ExportedProgram) -> ir.Model:
    """Returns the program's model or, if that has lost a type, one that was not optimized."""
    if (lost := next(_lost_powers(program), None)) is None:
        return program.model
    model, plain = program.model, None
    try:
        plain = _translated(program)
        again = sys.modules["torch.onnx"].ONNXProgram(plain.clone(), program.exported_program)
        again.optimize()
    except sys.modules["torch.onnx"].OnnxExporterError:  # It needed a table of translations.
        plain = None
    if plain is None or [*_contents(again.model.graph)] != [*_contents(model.graph)]:
        reason = (
            f"the exporter's optimizer lost PyTorch's type for '{lost.name}', and the model is no "
            "longer what its ExportedProgram translates to"
        )
        remedy = "Export with optimize=False, or with onnx_norm.torch.export."
        raise RefusedError(
            Report(refusals=[Refusal(code=Code.AMBIGUOUS, reason=reason, remedy=remedy)])
        )
    for ours, theirs in zip(_ports(plain), _ports(model), strict=True):
        ours.shape = theirs.shape  # These have the user's names for dimensions.
    plain.metadata_props.update(model.metadata_props)
    plain.doc_string = model.doc_string
    return plain


def _lost_powers(program: ExportedProgram) -> Iterator[Any]:
    """Pow is the one operator that the exporter leaves to give another type than its operand's."""
    if program.exported_program is None or hasattr(program, "report"):  # That one is our own.
        return
    nodes = program.model.graph.all_nodes()
    stated = {(fx_node(node), y.type) for node in nodes for y in node.outputs}
    for module in program.exported_program.graph_module.modules():
        for fx in module.graph.nodes if hasattr(module, "graph") else ():
            if not str(fx.target).startswith("aten.pow.Tensor"):
                continue
            wanted, base = (each.meta["val"].dtype for each in (fx, fx.args[0]))
            if wanted != base and (fx, onnx_type(wanted)) not in stated:
                yield fx


def _translated(program: ExportedProgram) -> ir.Model:
    graph = program.model.graph
    model: ir.Model = (
        sys.modules["torch.onnx"]
        .export(
            program.exported_program,
            input_names=[value.name for value in graph.inputs],
            output_names=[value.name for value in graph.outputs],
            opset_version=program.model.opset_imports[""],
            optimize=False,
            verbose=False,
        )
        .model
    )
    return model


def _ports(model: ir.Model) -> list[ir.Value]:
    return [*model.graph.inputs, *model.graph.outputs]


def _contents(graph: ir.Graph) -> Iterator[object]:
    """Returns all that decides the graph's results, without its names."""
    places = {value: place for place, value in enumerate(graph.inputs)}

    def operand(value: ir.Value | None) -> object:
        if value is None or (tensor := value.const_value) is None:
            return None if value is None else places.get(value)
        return tensor.dtype, tensor.shape, hash(tensor.tobytes())

    for node in graph:
        inner = dict(subgraphs(node))
        attributes = [
            ir.serde.serialize_attribute(a) for n, a in node.attributes.items() if n not in inner
        ]
        yield node.op_identifier(), attributes, [*map(operand, node.inputs)]
        yield [[*_contents(body)] for body in inner.values()]
        places.update((value, len(places) + index) for index, value in enumerate(node.outputs))
    yield [*map(operand, graph.outputs)]
