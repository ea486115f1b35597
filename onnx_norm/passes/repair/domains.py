"""Operators of other domains: kept, with their types repaired, or expanded into standard ones."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Collection, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    INTEGERS,
    LOW_PRECISION_INTEGERS,
    STANDARD,
    element_type,
    type_name,
)
from lowering.common.graphs import nested_graphs
from onnx_norm.analysis.ranges import NAMES
from onnx_norm.decompositions.registry import RUNTIME_ONLY, Site, Uncovered, decompositions_of
from onnx_norm.decompositions.search import rewrite_by
from onnx_norm.decompositions.unhandled import unhandled
from onnx_norm.errors import root_cause
from onnx_norm.passes.compute_types import ComputeTypes, computed_in
from onnx_norm.passes.repair.promotion import promote_operands
from onnx_norm.passes.repair.strings.lists import listed
from onnx_norm.passes.repair.webgpu_kernels import gap_of
from onnx_norm.report import Change, Code, Grade, Refusal, Vocabulary
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import (
    ConvertOpset,
    Decision,
    Refuse,
    Retype,
    Rewrite,
    apply,
    rewrite_to_fixed_point,
)
from onnx_norm.types.domains import MICROSOFT, ML, NOT_ON_CPU, unpaired
from onnx_norm.types.elements import holds
from onnx_norm.types.signature import signature_at

# Formulas take negative axes, and Softmax along one axis.
OPSET_OF_FORMULAS = 13
_IR_WITH_PACKED_INTEGERS = 10
_FOR_STRINGS = "Export it with integers in their place, and look the strings up outside the model."
# Their coefficients and their results are floats, whatever the features are.
_COMPUTED_IN_FLOAT = frozenset({"LinearRegressor", "SVMRegressor"})


def is_foreign(node: ir.Node, context: Context) -> bool:
    """Whether it is of another domain, or ONNX Runtime's own addition to the default one."""
    if node.domain:
        return True
    if node in context.editor.inserted or signature_at(node.op_type, context.source_opset):
        return False
    return bool(decompositions_of(RUNTIME_ONLY, node.op_type))


def repair_foreign(node: ir.Node, context: Context) -> list[ir.Node] | None:
    """Returns the standard nodes that take its place, or None if it stays."""
    if not node.domain:
        return _expand(node, context, Code.OPSET, f"opset {context.source_opset} does not have it")
    context.editor.infer(node)
    rewrite_to_fixed_point(node, context, [_operand_types])
    if node in context.refused:
        return []
    if not context.options.keeps(node):
        return _expand_domain(node, context)
    if (node.domain, node.op_type) in NOT_ON_CPU and context.target.operators:
        return _expand(node, context, Code.TARGET_FORM, "ONNX Runtime runs it only on GPUs")
    if context.target.consumer == "webgpu" and (gap := gap_of(node, context.facts)):
        why = f"{context.target.name}'s {node.op_type} is not right with {gap}"
        return _expand(node, context, Code.TARGET_FORM, why)
    rewrite_to_fixed_point(node, context, [_kernel_types])
    if lacking := _lacking_types(node, context):
        why = f"ONNX Runtime has no {node.op_type} of {' with '.join(lacking)}"
        return _expand(node, context, Code.ILLEGAL_TYPE, why)
    return None


def _operand_types(node: ir.Node, context: Context) -> Decision | None:
    signature = context.signature(node)
    assert signature is not None
    for variable, types in signature.operands(node).items() if node.domain else ():
        allowed, distinct = signature.allowed[variable], set(types.values())
        if len(distinct) == 1 and distinct <= allowed:
            continue
        names = ", ".join(dict.fromkeys(f"'{signature.input_name(i)}'" for i in types))
        # Indices, lengths and masks are bounded by a dimension, so they may be narrowed.
        is_index = allowed <= {INT32, INT64} and (
            distinct <= {*INTEGERS} or (distinct <= {BOOL, *INTEGERS} and "mask" in names)
        )
        is_scale = allowed == {FLOAT} and "scale" in names and variable not in signature.outputs
        if is_index or is_scale or allowed == {BOOL}:
            reason = f"{names} cast to {type_name(wanted := max(allowed))}"
            return Retype(Code.OPERAND_TYPE, reason, dict.fromkeys(types, wanted))
        if len(distinct) > 1 and FLOAT in allowed:
            return promote_operands(node, context, types, signature.results(node, variable))
        if FLOAT not in allowed and node.domain == MICROSOFT:
            reason = f"{names} must have one type of {_listed(allowed)}, not {_listed(distinct)}"
            return Refuse(Code.AMBIGUOUS, reason, "Cast the operands to the type that you mean.")
        if node.domain == MICROSOFT and distinct <= {BOOL, *INTEGERS} and _rounds(node):
            reason = f"{node.op_type} of integers is a float, as in PyTorch"
            return Retype(Code.PROMOTION, reason, dict.fromkeys(types, FLOAT))
    return None


def _rounds(node: ir.Node) -> bool:
    """Whether the operator computes with floats, and does not just move elements."""
    return any(d.grade != Grade.EXACT for d in decompositions_of(node.domain, node.op_type))


def _listed(types: Collection[DataType]) -> str:
    return ", ".join(map(type_name, sorted(types)))


def _without_kernel(node: ir.Node, context: Context) -> dict[int, DataType]:
    """The operands of the first variable whose type ONNX Runtime does not run."""
    signature = context.signature(node)
    if signature is None or not node.domain or not decompositions_of(node.domain, node.op_type):
        return {}
    groups = signature.operands(node).items()
    return next((types for v, types in groups if not {*types.values()} <= signature.allowed[v]), {})


def _lacking_types(node: ir.Node, context: Context) -> Sequence[str]:
    """The name of a type, or those of a pair, for which ONNX Runtime has no kernel."""
    if lacking := _without_kernel(node, context):
        return [type_name(lacking[min(lacking)])]
    if (signature := context.signature(node)) is None:
        return ()
    inputs = zip(signature.inputs, node.inputs, strict=False)
    values = (*inputs, *zip(signature.outputs, node.outputs, strict=False))
    types = {variable: type_name(dtype) for variable, x in values if (dtype := element_type(x))}
    return unpaired(node.domain, node.op_type, types) or ()


def _kernel_types(node: ir.Node, context: Context) -> Decision | None:
    signature, lacking = context.signature(node), _without_kernel(node, context)
    if signature is None or not lacking:
        return None
    index, dtype = min(lacking.items())
    if dtype not in STANDARD and signature.input_variable(index) == "T_CACHE":
        return None  # It holds codes, and in a wider type they would be taken for values.
    if node.op_type == "MurmurHash3":
        return None  # A wider type has more bytes, and so another hash.
    allowed = signature.allowed[signature.input_variable(index)]
    wider = [t for t in (INT64, FLOAT, DOUBLE) if t in allowed and holds(t, dtype)]
    if node.op_type in _COMPUTED_IN_FLOAT:
        wider.append(FLOAT)
    if not wider:
        return None
    why = f"ONNX Runtime has no {node.op_type} of {type_name(dtype)}"
    types = ComputeTypes(dict.fromkeys(lacking, wider[0]))
    return computed_in(node, context, types, Code.ILLEGAL_TYPE, why)


def _expand_domain(node: ir.Node, context: Context) -> list[ir.Node] | None:
    options = context.options
    why = f"{(options.backend or options.target).name} does not take the domain {node.domain}"
    if options.expand_domains and not options.backend:
        why = f"the domain {node.domain} was to be expanded"
    if (node.domain, node.op_type) == (ML, "ZipMap"):
        return _as_tensor(node, context)
    if any(x and x.type is None and x.producer() in context.refused for x in node.inputs):
        context.refused.add(node)  # It lacks a type only because of a refusal that is reported.
        return []
    if decompositions_of(node.domain, node.op_type):
        return _expand(node, context, Code.TARGET_FORM, why)
    if found := unhandled(node.domain, node.op_type):
        refusal = Refuse(Code.UNSUPPORTED_OPERATOR, f"{why}, and {found.reason}", found.remedy)
        return apply(refusal, node, context)
    if options.backend:  # It refuses the node itself, along with all else that it lacks.
        return None
    reason, remedy = f"{why}, and there is no decomposition", "Export it as standard operators."
    if node.domain in (MICROSOFT, ML) or options.expand_domains:
        return apply(Refuse(Code.UNSUPPORTED_OPERATOR, reason, remedy), node, context)
    # The user may have given the consumer a kernel for an operator of their own.
    context.warn(node, Code.UNSUPPORTED_OPERATOR, reason, remedy)
    return None


def _as_tensor(node: ir.Node, context: Context) -> list[ir.Node]:
    """Without --allow this is refused, and done all the same so that other refusals show too."""
    reason = "replaced by its tensor of probabilities, with a column for each class"
    rewrite = Rewrite(Code.INTERFACE, reason, lambda _: node.inputs, opt_in="interface")
    if "interface" in context.options.allow:
        [maps], labels = node.outputs, node.attributes.get("classlabels_strings")
        if labels and maps in context.model.graph.outputs:
            port = Vocabulary(str(maps.name), "output", listed(labels), of="columns")
            context.report.vocabularies.append(port)
            maps.metadata_props[NAMES] = json.dumps(port.names)
        return apply(rewrite, node, context)
    problem = "its result is a list of maps, which no standard operator gives"
    remedy = "Pass --allow interface to get the tensor of probabilities, a column per class."
    refusal = Refusal(code=Code.INTERFACE, reason=problem, remedy=remedy, **context.place_of(node))
    context.report.refusals.append(refusal)
    return context.editor.rewrite(node, rewrite.build, f"{Code.INTERFACE}: {reason}")


def _expand(node: ir.Node, context: Context, code: Code, why: str) -> list[ir.Node]:
    if context.opset < OPSET_OF_FORMULAS:
        return apply(
            ConvertOpset(OPSET_OF_FORMULAS, f"{node.op_type} is decomposed"), node, context
        )
    if any(element_type(x) in LOW_PRECISION_INTEGERS for x in node.inputs):
        _allow_packed_integers(context)
    [found] = decompositions_of(node.domain or RUNTIME_ONLY, node.op_type)
    changes = len(context.report.changes)
    try:
        _check_operands(node)
        decision = rewrite_by(found, node, context, code, why)
        return apply(_with_every_result(decision, node, context), node, context)
    except Uncovered as error:
        reason = f"{why}, and its decomposition does not cover {error}"
        refusal = Refuse(Code.UNSUPPORTED_OPERATOR, reason, _FOR_STRINGS if _strings(node) else "")
    # No checker knows these operators, so a formula is the first to find a count or a size wrong.
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        reason = f"its attributes and operands do not fit each other ({root_cause(error)})"
        refusal = Refuse(Code.INVALID_MODEL, reason, "Correct this where the model is exported.")
    del context.report.changes[changes:]
    return apply(refusal, node, context)


def _allow_packed_integers(context: Context) -> None:
    """ONNX Runtime's own operators took them before ONNX had them, in any IR version."""
    if (version := context.model.ir_version) < _IR_WITH_PACKED_INTEGERS:
        context.model.ir_version = _IR_WITH_PACKED_INTEGERS
        reason = f"IR version {version} became {_IR_WITH_PACKED_INTEGERS}, which has 4-bit integers"
        context.report.changes.append(Change(code=Code.OPSET, reason=reason))


def _check_operands(node: ir.Node) -> None:
    if strings := _strings(node):
        raise Uncovered(strings[0])
    for value in filter(None, node.inputs):
        if element_type(value) is None:
            raise Uncovered(f"'{value.name}', whose type is {type_name(None)}")


def _strings(node: ir.Node) -> list[str]:
    """Describes each attribute and operand that holds strings."""
    lists = [name for name, a in node.attributes.items() if name.endswith("_strings") and a.value]
    given = [x.name for x in node.inputs if x and element_type(x) == DataType.STRING]
    return [
        *(f"strings, as in '{name}'" for name in lists),
        *(f"'{name}', whose type is string" for name in given),
    ]


def _with_every_result(decision: Rewrite, node: ir.Node, context: Context) -> Rewrite:
    def build(b: NodeBuilder) -> Sequence[ir.Value | None]:
        built = decision.build(b)
        assert not isinstance(built, ir.Value)
        for index, value in enumerate(node.outputs):
            if Site(node, context).needs(index) and not any(built[index : index + 1]):
                raise Uncovered(f"result {index}, '{value.name}'")
        return built

    return dataclasses.replace(decision, build=build)


def drop_unused_domains(context: Context) -> None:
    """A consumer may refuse a domain that the model only imports."""
    keeps_all = context.target.domains is None and not context.options.expand_domains
    if keeps_all or context.options.backend:
        return
    model, used, dropped = context.model, {""}, set[str]()
    bodies = [(function.graph, function.opset_imports) for function in model.functions.values()]
    for root, imports in (*bodies, (model.graph, model.opset_imports)):
        used |= {node.domain for graph in nested_graphs(root) for node in graph}
        for domain in imports.keys() - used:
            if not context.options.keeps_domain(domain) and context.opset:
                del imports[domain]
                dropped.add(domain)
    if dropped - model.opset_imports.keys():
        reason = f"it no longer imports {', '.join(sorted(dropped - model.opset_imports.keys()))}"
        context.report.changes.append(Change(code=Code.TARGET_FORM, reason=reason))
