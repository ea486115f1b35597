"""Local functions, which have no types of their own: each way of calling one gets its own body."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import onnx_ir as ir
from onnx_ir import DataType
from onnx_ir.passes.common import InlinePass

from lowering.common.dtypes import Array, element_type, type_name
from lowering.common.graphs import defined_values, nested_graphs, resolved_attributes, subgraphs
from onnx_norm.analysis.facts import Facts
from onnx_norm.report import Change, Code
from onnx_norm.rewriter.context import Context, Instance
from onnx_norm.rewriter.workspace import Names
from onnx_norm.targets.patterns import Pattern

# A larger constant is a weight, and no reason to give a call its own body.
MAX_BOUND_ELEMENTS = 1024
# Before this version a function had no place for annotations.
_IR_WITH_FUNCTION_ANNOTATIONS = 10


def inline_functions(context: Context) -> None:
    # What must stay in float32 depends on both sides of a call.
    is_wanted = (
        context.options.floats is not None or Pattern.LOCAL_FUNCTIONS in context.target.avoid
    )
    if is_wanted and InlinePass()(context.model).modified:
        reason = "local functions were inlined"
        context.report.changes.append(Change(code=Code.TARGET_FORM, reason=reason))


def is_call(node: ir.Node, model: ir.Model) -> bool:
    return bool(model.functions) and node.op_identifier() in model.functions


def body_for(
    call: ir.Node, meant: Mapping[int, DataType], context: Context
) -> tuple[ir.Graph | None, bool]:
    """The body for this call's types, attributes and small constants, and whether it is new.

    `meant` has the types declared for its results.
    There is none for a call that passes a graph, since a graph cannot be in two places.
    """
    if any(subgraphs(call)):
        return None, False
    attributes = sorted(call.attributes.values(), key=lambda attribute: attribute.name)
    facts = context.facts
    constants = [None if v is None else _small_constant(v, facts) for v in call.inputs]
    key = (
        tuple(None if array is None else (array.shape, array.tobytes()) for array in constants),
        call.op_identifier(),
        tuple(meant.items()),
        tuple(value and repr(value.type) for value in call.inputs),
        tuple(ir.serde.serialize_attribute(a).SerializeToString() for a in attributes),
    )
    is_new = key not in context.instances
    if is_new:
        original = context.model.functions[call.op_identifier()]
        copy = _bound_copy(original, call)
        for index, value in enumerate(copy.outputs):
            if index in meant and value.producer() is not None:
                value.type = ir.TensorType(meant[index])
        context.instances[key] = Instance(original, copy)
        for formal, array in zip(copy.inputs, constants, strict=False):
            if array is not None:
                facts.bind(formal, array)
        context.scopes.enter(copy.graph, call, original.name, function=True)
    context.instances[key].calls.append(call)
    return context.instances[key].copy.graph, is_new


def commit_functions(context: Context) -> None:
    """Put the changed copies in the model, and drop the originals that they replace."""
    functions, changed = context.model.functions, _changed(context)
    names = Names({function.name for function in functions.values()})
    copies: dict[ir.Function, list[Instance]] = defaultdict(list)
    for instance in changed:
        copies[instance.original].append(instance)
        types = (type_name(element_type(value)) for value in instance.copy.inputs)
        _install(instance, names.fresh("_".join((instance.original.name, *types))), context)
    replaced = {instance.original for instance in context.instances.values()} if changed else set()
    for original in replaced - _reachable(replaced, context.model):
        del functions[original.identifier()]
    for original, instances in copies.items():
        if len(instances) == 1 and original.identifier() not in functions:
            del functions[instances[0].copy.identifier()]
            _install(instances[0], original.name, context)


def drop_unused_functions(context: Context) -> bool:
    """Repair follows calls, so these were not repaired. ONNX Runtime does not look at them."""
    functions = context.model.functions
    unused = {*functions.values()} - _reachable({*functions.values()}, context.model)
    for function in unused:
        del functions[function.identifier()]
    if unused:
        reason = f"{len(unused)} local functions that nothing calls were dropped"
        context.report.changes.append(Change(code=Code.STRUCTURE, reason=reason))
    return bool(unused)


def _changed(context: Context) -> list[Instance]:
    """The copies that were edited, and those that call them."""
    by_body = {instance.copy.graph: instance for instance in context.instances.values()}
    pending = [body for body in by_body if body in context.editor.edited]
    changed = set(pending)
    while pending:
        for call in by_body[pending.pop()].calls:
            caller = None if call.graph is None else context.scopes.root(call.graph)
            if caller in by_body and caller not in changed:
                changed.add(caller)
                pending.append(caller)
    return [instance for body, instance in by_body.items() if body in changed]


def _install(instance: Instance, name: str, context: Context) -> None:
    model, copy = context.model, instance.copy
    copy.name = name
    if context.opset:
        copy.opset_imports[""] = context.opset
    # Other callers' shapes may differ, and onnx_ir would not read input annotations back.
    is_annotated = model.ir_version >= _IR_WITH_FUNCTION_ANNOTATIONS
    for value in copy.inputs if is_annotated else defined_values(copy.graph):
        value.type = value.shape = None
    model.functions[copy.identifier()] = copy
    for call in instance.calls:
        call.op_type = name


def _reachable(candidates: set[ir.Function], model: ir.Model) -> set[ir.Function]:
    """The functions that anything but `candidates` calls, directly or not."""
    others = [f.graph for f in model.functions.values() if f not in candidates]
    pending, found = [model.graph, *others], set()
    while pending:
        for function in _callees(pending.pop(), model):
            if function not in found:
                found.add(function)
                pending.append(function.graph)
    return found


def _callees(root: ir.Graph, model: ir.Model) -> Iterator[ir.Function]:
    for graph in nested_graphs(root):
        yield from (model.functions[n.op_identifier()] for n in graph if is_call(n, model))


def _small_constant(value: ir.Value, facts: Facts) -> Array | None:
    dtype = element_type(value)
    return facts.constant(value, 1 if dtype and dtype.is_floating_point() else MAX_BOUND_ELEMENTS)


def _bound_copy(function: ir.Function, call: ir.Node) -> ir.Function:
    """A copy with the call's operand types, and its attributes in place of references."""
    copy = function.clone()
    actuals = [*call.inputs, *[None] * len(copy.inputs)]
    for formal, actual in zip(copy.inputs, actuals, strict=False):
        if actual is None:
            for node, index in formal.uses():
                node.replace_input_with(index, None)
        else:
            formal.type = actual.type
    for value in copy.outputs:
        if value.producer() is not None:
            value.type = None  # An annotation here can suit only one of the callers.
    given = {**function.attributes, **call.attributes}
    for graph in nested_graphs(copy.graph):
        for node in graph:
            attributes = resolved_attributes(node, given)
            node.attributes.clear()
            node.attributes.update(attributes)
    return copy
