"""Small faults of form that consumers reject: in imports, in names, and in stored tensors."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from lowering.common.graphs import all_graphs, defined_values, nested_graphs
from onnx_norm.analysis.facts import PLAIN_CONSTANTS, stored_tensor
from onnx_norm.files.preserve import preserved
from onnx_norm.files.serialize import description, slots
from onnx_norm.files.structure import MENDED
from onnx_norm.report import Change, Code, Report
from onnx_norm.rewriter.workspace import Names
from onnx_norm.types.domains import MICROSOFT, ML
from onnx_norm.types.signature import signature_at

# The newest versions that ONNX Runtime loads.
_NEWEST = {"": 28, ML: 5, MICROSOFT: 1}
_NUMBER_FIELDS = ("double_data", "float_data", "int32_data", "int64_data", "uint64_data")
_OPSET_WITH_PLAIN_CONSTANTS = 12
_VARIADIC = frozenset({"If", "Loop", "Scan", "SequenceMap", "Split"})


def tidy(model: ir.Model, report: Report) -> None:
    reasons = [*model.graph.meta.get(MENDED, ()), *_mend_imports(model)]
    renamed, bodies = 0, {function.graph for function in model.functions.values()}
    is_early = 0 < model.opset_imports.get("", 0) < _OPSET_WITH_PLAIN_CONSTANTS
    for graph in all_graphs(model):
        if not graph.name and graph not in bodies:
            graph.name = "graph"
            reasons.append("a graph had no name, and got one")
        renamed += _rename_repeats(graph)
        if trimmed := _trim_constants(graph):
            reasons.append(f"{trimmed} Constants lost all but their value, as in ONNX Runtime")
        if is_early and (stored := _store_plain_constants(graph)):
            reasons.append(f"{stored} Constants hold a tensor, as they must at this opset")
    if doubled := _keep_raw_data(model):
        reasons.append(f"{doubled} tensors had their data in two fields, and keep the raw one")
    if renamed:
        reasons.append(
            f"{renamed} repeated node names got a suffix, because ONNX Runtime rejects them"
        )
    if named := _name_counted_results(model):
        reasons.append(
            f"{named} results got a name, because their nodes depend on how many they have"
        )
    report.changes += [Change(code=Code.STRUCTURE, reason=reason) for reason in reasons]


def _mend_imports(model: ir.Model) -> Iterator[str]:
    """As in ONNX Runtime: a missing import is the newest, and a function's are the model's."""
    imports, functions = model.opset_imports, model.functions.values()
    used = {node.domain for graph in all_graphs(model) for node in graph}
    for domain in sorted(used.difference(imports, *(f.opset_imports for f in functions))):
        if domain in _NEWEST:
            imports[domain] = _NEWEST[domain]
            name = domain or "ai.onnx"
            yield f"it used {name} without importing it, and imports version {imports[domain]}"
    for function in functions:
        own = function.opset_imports
        nodes = (node for graph in nested_graphs(function.graph) for node in graph)
        for node in (node for node in nodes if node.domain in imports):
            version, name = imports[node.domain], node.domain or "ai.onnx"
            if node.domain not in own or _since(node, own[node.domain]) != _since(node, version):
                own[node.domain] = version
                yield f"function '{function.name}' imports the model's version of {name}, {version}"


def _since(node: ir.Node, opset: int) -> int | None:
    signature = signature_at(node.op_type, opset, node.domain)
    return None if signature is None else signature.schema.since_version


def _trim_constants(graph: ir.Graph) -> int:
    """ONNX Runtime reads only a Constant's first attribute. Returns how many had more to them."""
    constants = (node for node in graph if node.op_type == "Constant" and not node.domain)
    count = 0
    for node in constants:
        first, *others = list(node.attributes) or [""]
        if (others or node.inputs) and first.startswith("value") and not any(node.inputs):
            node.resize_inputs(0)
            for name in others:
                del node.attributes[name]
            count += 1
    return count


def _store_plain_constants(graph: ir.Graph) -> int:
    """ONNX Runtime takes `value_float` and its kin at any opset. Returns how many there were."""
    plain = [
        (node, tensor)
        for node in graph
        if node.op_type == "Constant" and node.attributes.keys() & PLAIN_CONSTANTS and node.outputs
        if (tensor := stored_tensor(node.outputs[0])) is not None
    ]
    for node, tensor in plain:
        node.attributes.clear()
        node.attributes["value"] = ir.AttrTensor("value", tensor)
    return len(plain)


def _keep_raw_data(model: ir.Model) -> int:
    """A graph editor that sets `raw_data` can leave the old numbers behind. Returns how many."""
    count = 0
    for tensor, store in slots(model):
        if isinstance(tensor, ir.TensorProtoTensor) and (proto := tensor.raw).HasField("raw_data"):
            if any(getattr(proto, field) for field in _NUMBER_FIELDS):
                store(ir.Tensor(tensor.numpy(), tensor.dtype, **description(tensor)))
                count += 1
    return count


def _rename_repeats(graph: ir.Graph) -> int:
    named = [node for node in graph if node.name]
    firsts = {node.name: node for node in reversed(named)}
    names = Names(set(firsts))
    repeats = [node for node in named if firsts[node.name] is not node]
    for node in repeats:
        node.name = names.fresh(str(node.name))
    return len(repeats)


def _name_counted_results(model: ir.Model) -> int:
    """onnx_ir drops a last result that has no name, and a Split in two would split in one."""
    graphs = list(all_graphs(model))
    counting = [node for graph in graphs for node in graph if _counts_its_results(node)]
    nameless = [value for node in counting for value in node.outputs if not value.name]
    if nameless:
        taken = {value.name for graph in graphs for value in defined_values(graph)}
        names = Names(taken | preserved(model).pinned)
        for value in nameless:
            value.name = names.fresh("unused")
    return len(nameless)


def _counts_its_results(node: ir.Node) -> bool:
    is_training = node.op_type == "BatchNormalization" and "training_mode" in node.attributes
    return not node.domain and (is_training or node.op_type in _VARIADIC)
