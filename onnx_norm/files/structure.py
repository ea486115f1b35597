"""Faults that leave a model no meaning. onnx_ir loads them all without complaint."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Iterator, Mapping

import onnx
import onnx_ir as ir

from lowering.common.graphs import defined_values, label, nested_graphs, subgraphs
from onnx_norm.errors import InputError
from onnx_norm.limits import MAX_DECLARED_ELEMENTS, MAX_EXPANDED_NODES, MAX_SCOPE_DEPTH

# In `graph.meta` of the main graph: what reading has mended, in the report's words.
MENDED = "onnx_norm.mended"
_AGAIN = "Export the model again."


def check_structure(model: ir.Model) -> None:
    """Raise `InputError` for the first fault. Nodes that are out of order are sorted."""
    _check_versions(model)
    _check_expansion(model)
    was_sorted, copied = False, 0
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        if next(_used_too_early(root, set()), None) is None:
            continue
        copied += _copy_outer_outputs(
            root, {}, {v.name for g in nested_graphs(root) for v in defined_values(g)}
        )
        if next(_used_too_early(root, set()), None) is None:
            continue
        try:
            root.sort()
        except ValueError:
            raise InputError(f"it has a cycle, through {_cycle(root)}. {_AGAIN}") from None
        for reader, value in _used_too_early(root, set()):
            raise InputError(f"{reader} '{value.name}', which nothing defines there. {_AGAIN}")
        was_sorted = True
    if was_sorted:
        note_mended(model, "nodes were sorted, so that each follows its operands")
    if copied:
        note_mended(model, f"{copied} outputs of subgraphs were outer values, and got an Identity")
    for value in (*model.graph.inputs, *model.graph.outputs):
        if (
            math.prod(d or 1 for d in value.shape or () if isinstance(d, int))
            > MAX_DECLARED_ELEMENTS
        ):
            problem = f"'{value.name}' declares the shape {value.shape}"
            raise InputError(f"{problem}; the limit is {MAX_DECLARED_ELEMENTS:,} elements.")


def note_mended(model: ir.Model, *reasons: str) -> None:
    model.graph.meta[MENDED] = (*model.graph.meta.get(MENDED, ()), *reasons)


def _check_versions(model: ir.Model) -> None:
    if not model.opset_imports:
        raise InputError(f"it names no opset, and may be cut short. {_AGAIN}")
    newest = onnx.defs.onnx_opset_version()
    for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
        if not 1 <= (opset := imports.get("", 1)) <= newest:
            problem = f"its opset is {opset}, and onnx {onnx.__version__} knows 1 to {newest}"
            raise InputError(f"{problem}. Upgrade onnx and onnx_norm, or export at an older opset.")
        if not all(0 <= version < 2**31 for version in imports.values()):
            raise InputError(f"an opset's version is out of range. {_AGAIN}")
    if not 1 <= model.ir_version <= onnx.IR_VERSION:
        problem = f"its IR version is {model.ir_version}, and onnx knows 1 to {onnx.IR_VERSION}"
        raise InputError(f"{problem}. Upgrade onnx, or export the model again.")


def _used_too_early(graph: ir.Graph, defined: set[ir.Value]) -> Iterator[tuple[str, ir.Value]]:
    """The values that are read where they are not yet defined, each with who reads it."""
    own = [*graph.inputs, *graph.initializers.values()]
    defined.update(own)
    for node in graph:
        for value in node.inputs:
            if value is not None and value not in defined:
                yield f"node '{label(node)}' reads", value
        for _, inner in subgraphs(node) if node.attributes else ():
            yield from _used_too_early(inner, defined)
        defined.update(node.outputs)
    yield from (("it has the output", value) for value in graph.outputs if value not in defined)


def _copy_outer_outputs(
    graph: ir.Graph, outer: Mapping[str | None, ir.Value], taken: set[str | None]
) -> int:
    """ONNX wants an Identity between an outer value and a subgraph's output. Returns how many."""
    own, count = {value.name: value for value in defined_values(graph)}, 0
    for value in dict.fromkeys(graph.outputs):
        if value.name not in own and value.name in outer:
            graph.append(ir.node("Identity", [outer[value.name]], outputs=[value]))
            while value.name in taken:
                value.name = f"{value.name}_copy"
            taken.add(value.name)
            count += 1
    inner = (body for node in graph for _, body in subgraphs(node))
    return count + sum(_copy_outer_outputs(body, {**outer, **own}, taken) for body in inner)


def _cycle(graph: ir.Graph) -> str:
    nodes = {
        node: [*node.predecessors(), *(n for _, g in subgraphs(node) for n in g)]
        for node in graph.all_nodes()
    }
    try:
        graphlib.TopologicalSorter(nodes).prepare()
    except graphlib.CycleError as error:
        return ", ".join(f"'{label(node)}'" for node in error.args[1][:-1][:4])
    return "its nodes"


def _check_expansion(model: ir.Model) -> None:
    """Count what the calls of local functions stand for, without writing any out."""
    measured: dict[ir.Function, tuple[int, int] | None] = {}

    def of_function(function: ir.Function, depth: int) -> tuple[int, int]:
        if function not in measured:
            measured[function] = None
            measured[function] = of_graph(function.graph, depth)
        if (found := measured[function]) is None:
            raise InputError(f"local function '{function.name}' calls itself. Write it as a Loop.")
        return found

    def of_graph(graph: ir.Graph, depth: int) -> tuple[int, int]:
        """Its number of nodes, and of levels below it."""
        count, height = len(graph), 0
        for node in graph if depth <= MAX_SCOPE_DEPTH else ():
            inner = [of_graph(g, depth + 1) for _, g in subgraphs(node)] if node.attributes else []
            if (
                model.functions
                and (function := model.functions.get(node.op_identifier())) is not None
            ):
                inner.append(of_function(function, depth + 1))
            for nodes, levels in inner:
                count, height = count + nodes, max(height, levels + 1)
        if depth + height > MAX_SCOPE_DEPTH:
            raise InputError(
                f"its functions and subgraphs are nested over {MAX_SCOPE_DEPTH} deep. Inline some."
            )
        if count > MAX_EXPANDED_NODES:
            raise InputError(
                f"it expands to over {MAX_EXPANDED_NODES:,} nodes. Write repeats as a Loop."
            )
        return count, height

    of_graph(model.graph, 0)
    for function in model.functions.values():
        of_function(function, 0)
