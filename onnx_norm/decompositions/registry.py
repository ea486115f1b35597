"""How a decomposition is declared, and when it fits a node."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import onnx_ir as ir
from onnx_ir import DataType

from onnx_norm.report import Grade
from onnx_norm.rewriter.builder import Build, Builder
from onnx_norm.rewriter.expr import Formula, building, expressions
from onnx_norm.targets.target import Pattern
from onnx_norm.types.signature import Signature

_F = TypeVar("_F", bound=Formula)
_declared: list[Decomposition] = []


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
    pattern: Pattern | None

    @property
    def name(self) -> str:
        return self.formula.__name__

    def bind(self, node: ir.Node, signature: Signature | None, b: Builder) -> Build | None:
        """None if the node has operands, attributes or results that the formula does not cover."""
        given = {name: attribute.value for name, attribute in node.attributes.items()}
        implied = {**(signature.defaults if signature else {}), "op_type": node.op_type}
        keywords = _keywords(self.formula, implied, given)
        if any(name not in keywords and given[name] != implied.get(name) for name in given):
            return None
        operands = list(node.inputs)
        while operands and operands[-1] is None:
            operands.pop()
        try:
            inspect.signature(self.formula).bind(*operands, **keywords)
        except TypeError:
            return None
        if any(result.name for result in node.outputs[1:]) and not _has_many_results(self.formula):
            return None
        first = expressions(b, operands[: self.when.__code__.co_argcount])
        if not self.when(*first, **_keywords(self.when, implied, given)):
            return None
        return building(self.formula, *operands, **keywords)


def decomposition(
    op_types: str,
    *,
    types: Collection[DataType],
    uses: str,
    domain: str = "",
    since: int = 1,
    grade: Grade = Grade.EXACT,
    when: Callable[..., bool] = lambda: True,
    pattern: Pattern | None = None,
) -> Callable[[_F], _F]:
    """Register a formula for these operators, where the first operand has one of these `types`.

    Operands are positional. An attribute that the formula names as a keyword has the schema's
    default; `**attributes` takes the others that the node sets, and `op_type` the operator.
    `when` takes as many of the same as it names. `uses` lists the operators that the formula
    inserts, but for Cast; `ReduceSum:int64` needs a kernel for that very type. With
    `pattern`, it serves only a target that avoids that.
    """

    def register(formula: _F) -> _F:
        for op_type in op_types.split():
            _declared.append(
                Decomposition(
                    formula, domain, op_type, since, types, uses.split(), grade, when, pattern
                )
            )
        return formula

    return register


@functools.cache
def all_decompositions() -> Sequence[Decomposition]:
    for path in sorted(Path(__file__).parent.glob("*/[!_]*.py")):
        importlib.import_module(f"{__package__}.{path.parent.name}.{path.stem}")
    return _declared


@functools.cache
def decompositions_of(domain: str, op_type: str) -> Sequence[Decomposition]:
    return [d for d in all_decompositions() if (d.domain, d.op_type) == (domain, op_type)]


def _keywords(
    function: Callable[..., Any], implied: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    parameters = inspect.getfullargspec(function)
    named = {name: x for name, x in {**implied, **given}.items() if name in parameters.kwonlyargs}
    return {**given, **named} if parameters.varkw else named


def _has_many_results(formula: Formula) -> bool:
    return str(formula.__annotations__["return"]) != "Expr"
