"""How a decomposition is declared, and when it fits a node."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import element_type
from onnx_norm.report import Grade
from onnx_norm.rewriter.builder import Build, NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.expr import Expr, Formula, building, expressions
from onnx_norm.types.domains import MICROSOFT, ML
from onnx_norm.types.signature import TypeSignature, signature_at

# The domain under which we list what only ONNX Runtime has in the default one.
RUNTIME_ONLY = "onnxruntime"
_F = TypeVar("_F", bound=Formula)
_declared: list[Decomposition] = []
_preferred: dict[str, Sequence[Formula]] = {}


class Uncovered(Exception):
    """A formula does not cover this: a phrase such as "attribute 'mode'"."""


class Site(NamedTuple):
    """What a formula with a `site` keyword learns about its node."""

    node: ir.Node
    context: Context

    def needs(self, result: int) -> bool:
        outputs = self.node.outputs[result : result + 1]
        return any(value.uses() or value.is_graph_output() for value in outputs)

    @property
    def takes_sizes_from_data(self) -> bool:
        """Whether a shape may depend on data, where the model is bound for."""
        backend = self.context.options.backend
        return backend is None or backend.data_dependent_shapes


@dataclass(frozen=True, eq=False)
class Decomposition:
    formula: Formula
    domain: str
    op_type: str
    since: int
    types: Collection[DataType]
    uses: Sequence[str]
    grade: Grade
    when: Callable[..., bool]
    lifts: Sequence[str]
    guards: bool
    widen: bool
    fixed: Mapping[str, Any]
    opt_in: str

    @property
    def name(self) -> str:
        return self.formula.__name__

    def bind(self, node: ir.Node, context: Context) -> Build:
        """Raises `Uncovered` for operands, attributes or results that the formula lacks.

        What it returns can raise that too, for what shows only while building.
        """
        # A node on its way to an opset that lacks its operator still has the old schema.
        signature = context.signature(node) or signature_at(node.op_type, context.source_opset)
        given = {name: attribute.value for name, attribute in node.attributes.items()}
        implied = {**(signature.defaults if signature else {}), **self.fixed}
        implied |= {"op_type": node.op_type, "site": Site(node, context)}
        keywords = _keywords(self.formula, implied, given)
        for name in given:
            if name not in keywords and (name not in implied or given[name] != implied[name]):
                raise Uncovered(f"attribute '{name}'")
        operands = list(node.inputs)
        while operands and operands[-1] is None:
            operands.pop()
        _check_call(self.formula, operands, keywords, signature)
        if any(result.name for result in node.outputs[1:]) and not _has_many_results(self.formula):
            raise Uncovered("more than one result")
        b = NodeBuilder(context.editor, node, "")
        asked = inspect.getfullargspec(self.when)
        first = expressions(b, operands if asked.varargs else operands[: len(asked.args)])
        if not self.when(*first, **_keywords(self.when, implied, given)):
            raise Uncovered("these operands and attributes")
        formula = _in_float(self.formula, node) if self.widen else self.formula
        return building(formula, *operands, **keywords)


def decomposition(
    op_types: str,
    *,
    types: Collection[DataType] = tuple(DataType),
    uses: str = "",
    domain: str = "",
    since: int = 1,
    grade: Grade = Grade.EXACT,
    when: Callable[..., bool] = lambda: True,
    lifts: str = "",
    guards: bool = False,
    widen: bool = False,
    fixed: Mapping[str, Any] | None = None,
    opt_in: str = "",
) -> Callable[[_F], _F]:
    """Register a formula for these operators, where the first operand has one of these `types`.

    Operands are positional. An attribute that the formula names as a keyword has the schema's
    default; `**attributes` takes the others that the node sets, and `op_type` the operator. `when`
    takes as many of the same as it names. `uses` lists the operators that the formula inserts, but
    for Cast; `ReduceSum:int64` needs a kernel for that very type. With `lifts`, it serves only a
    node that is past a target's limit on one of these subjects: an attribute, an operand, a pattern
    or "rank". "opset" is for a form that the opset lacks, though it has the operator. With
    `guards`, it keeps the operator as it is, and mends its operands or its result; the node is then
    marked as within that limit. With `widen`, it sees 16-bit floats as float. `fixed` has the
    attributes that it covers at one value only. With `opt_in`, it can change results, and needs
    that value of `--allow`.
    """

    def register(formula: _F) -> _F:
        for op_type in op_types.split():
            where = (formula, domain, op_type, since, types, uses.split())
            how = (grade, when, lifts.split(), guards, widen, fixed or {})
            _declared.append(Decomposition(*where, *how, opt_in=opt_in))
        return formula

    return register


# Other domains have no alternative to their decompositions, which therefore list no `uses`.
microsoft = functools.partial(decomposition, domain=MICROSOFT, grade=Grade.ROUNDING)
ml = functools.partial(decomposition, domain=ML, grade=Grade.ROUNDING)
runtime_only = functools.partial(decomposition, domain=RUNTIME_ONLY, grade=Grade.ROUNDING)


def prefer(op_types: str, formulas: Sequence[Formula]) -> None:
    """State the order in which these formulas are tried on these standard operators."""
    _preferred.update(dict.fromkeys(op_types.split(), formulas))


def rank_of(x: Expr, name: str) -> int:
    if x.rank < 0:
        raise Uncovered(f"'{name}' of unknown rank")
    return x.rank


def static_size(x: Expr, axis: int, name: str) -> int:
    if not isinstance(size := x.size(axis), int):
        raise Uncovered(f"'{name}' whose dimension {axis} is not static")
    return size


def one_of(name: str, given: str, choices: Collection[str]) -> str:
    """Returns an attribute's value, if it is among the choices."""
    if given not in choices:
        raise Uncovered(f"{name} = '{given}'")
    return given


@functools.cache
def all_decompositions() -> Sequence[Decomposition]:
    for path in sorted(Path(__file__).parent.glob("*/[!_]*.py")):
        importlib.import_module(f"{__package__}.{path.parent.name}.{path.stem}")
    return _declared


@functools.cache
def decompositions_of(domain: str, op_type: str) -> Sequence[Decomposition]:
    """Returns an operator's decompositions, in the order in which they are tried.

    Those that lift a limit come first, as they change least. `prefer` orders each kind.
    """
    found = [d for d in all_decompositions() if (d.domain, d.op_type) == (domain, op_type)]
    places = {formula: place for place, formula in enumerate(_preferred.get(op_type, ()))}
    return sorted(found, key=lambda d: (not d.lifts, places.get(d.formula, len(places)), d.name))


def _keywords(
    function: Callable[..., Any], implied: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    parameters = inspect.getfullargspec(function)
    named = {name: x for name, x in {**implied, **given}.items() if name in parameters.kwonlyargs}
    return {**given, **named} if parameters.varkw else named


def takes_operand(formula: Formula, index: int) -> bool:
    """Returns whether a formula reads this operand. One that it skips is annotated as None."""
    spec = inspect.getfullargspec(formula)
    return spec.annotations[spec.args[index]] != "None" if spec.args[index:] else bool(spec.varargs)


def _check_call(
    formula: Formula,
    operands: Sequence[ir.Value | None],
    keywords: Mapping[str, Any],
    signature: TypeSignature | None,
) -> None:
    def operand(index: int) -> str:
        is_named = signature is not None and index < len(signature.inputs)
        return f"operand {signature.input_name(index) if signature and is_named else index!r}"

    spec = inspect.getfullargspec(formula)
    for index, value in enumerate(operands):
        if value is not None and not takes_operand(formula, index):
            raise Uncovered(operand(index))
    for index, name in enumerate(spec.args):
        if "None" not in spec.annotations[name] and not any(operands[index : index + 1]):
            raise Uncovered(f"a node without {operand(index)}")
    for name in spec.kwonlyargs:
        if name not in keywords and name not in (spec.kwonlydefaults or {}):
            raise Uncovered(f"a node without attribute '{name}'")
        if spec.annotations[name] == "int" and not isinstance(keywords.get(name, 0), int):
            raise Uncovered(f"an attribute '{name}' that is no integer")


def _in_float(formula: Formula, node: ir.Node) -> Formula:
    def widened(*operands: Expr | None, **keywords: Any) -> list[Expr | None]:
        built = formula(*(x if x is None else x.widened() for x in operands), **keywords)
        pairs = zip([built] if isinstance(built, Expr) else built, node.outputs, strict=False)
        return [y if y is None else y.cast(element_type(old) or y.dtype) for y, old in pairs]

    return widened


def _has_many_results(formula: Formula) -> bool:
    return str(formula.__annotations__["return"]) != "Expr"
