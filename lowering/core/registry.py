"""Operator rules: how one is declared, found and called."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import onnx_ir as ir

from lowering.common.errors import Unsupported
from lowering.core.builder import Builder
from lowering.core.containers import Value
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor

# A rule declares how it wants an operand by annotating the parameter. Where older opsets have an
# attribute of the same name, the same parameter receives it.
Sizes: TypeAlias = Annotated[Sequence[Dim], Tensor.sizes]  # These may vary at run time.

Results: TypeAlias = Value | Sequence[Value | None]
_Function = TypeVar("_Function", bound=Callable[..., Results])


class Stream(NamedTuple):
    """What tells one execution of a random node from every other."""

    state: Tensor
    # Differs for each node, and for each call of a function that holds it.
    node: int
    # Of the loops around the node, outermost first.
    iterations: Sequence[Dim]


@dataclass(frozen=True)
class Site:
    """What a rule with a `site` keyword learns about its node."""

    builder: Builder
    results: int
    # Calling this gives the module a random state.
    stream: Callable[[], Stream]


@dataclass(frozen=True)
class Subgraph:
    """A graph in an attribute. Calling it lowers it, and gives tensors or containers.

    A body that is lowered once and runs many times needs its `iteration`, for its random nodes.
    """

    graph: ir.Graph
    lower: Callable[..., list[Any]]
    # The same, within the model's limit on writing a graph out again and again.
    repeated: Callable[..., list[Any]]

    def __call__(self, *arguments: Value, iteration: Sequence[Dim] = ()) -> list[Any]:
        return self.lower(*arguments, iteration=iteration)


@dataclass(frozen=True)
class Rule:
    """One operator from one opset on. With `widen`, it sees 16-bit floats as float."""

    function: Callable[..., Results]
    since: int
    widen: bool

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @functools.cached_property
    def _positional(self) -> list[tuple[str, Callable[[Tensor], Any] | None]]:
        """The operands' parameters, each with the conversion that its annotation asks for."""
        hints = typing.get_type_hints(self.function, include_extras=True)
        return [
            (name, _conversion(hints.get(name)))
            for name, parameter in self.parameters.items()
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        ]

    def __call__(
        self,
        operands: Sequence[Any],
        attributes: Mapping[str, Any],
        defaults: Mapping[str, Any],
        site: Site,
    ) -> Results:
        if unknown := [name for name in attributes if name not in self.parameters]:
            raise Unsupported(f"attribute '{unknown[0]}' is not supported")
        keywords = {n: v for n, v in {**defaults, "site": site}.items() if n in self.parameters}
        keywords.update(attributes)
        arguments = list(operands)
        while arguments and arguments[-1] is None:
            arguments.pop()
        for index, (name, convert) in enumerate(self._positional[: len(arguments)]):
            if convert and (operand := arguments[index]) is not None:
                try:
                    arguments[index] = convert(operand)
                except Unsupported as error:
                    raise Unsupported(f"operand '{name}': {error}") from error
        return self.function(*arguments, **keywords)


class Registry:
    """Rules by domain, operator and since-version. What it lacks, `parent` may have."""

    def __init__(self, parent: Registry | None = None) -> None:
        self.parent = parent
        # Newest first. Outside the default domain, an operator's name starts with its domain.
        self.rules: dict[str, list[Rule]] = {}

    def instead_of(self, shared: Callable[..., Results]) -> Callable[[_Function], _Function]:
        """Register the decorated function wherever `shared` is, and with its parameters."""

        def register(function: _Function) -> _Function:
            @functools.wraps(shared)
            def lower(*operands: Any, **attributes: Any) -> Results:
                return function(*operands, **attributes)

            assert self.parent is not None
            for op_type, versions in self.parent.rules.items():
                for each in versions:
                    if each.function is shared:
                        self.rule(op_type, since=each.since, widen=each.widen)(lower)
            return function

        return register

    def rule(
        self, *op_types: str, domain: str = "", since: int = 1, widen: bool = False
    ) -> Callable[[_Function], _Function]:
        """Register the decorated function. Operands are positional and attributes are keywords."""

        def register(function: _Function) -> _Function:
            for op_type in op_types:
                versions = self.rules.setdefault(qualified_name(op_type, domain), [])
                assert all(rule.since != since for rule in versions), f"two rules for {op_type}"
                versions.append(Rule(function, since, widen))
                versions.sort(key=lambda rule: -rule.since)
            return function

        return register

    def find(self, op_type: str, opset: int, domain: str = "") -> Rule | None:
        versions = self.rules.get(qualified_name(op_type, domain), ())
        own = next((rule for rule in versions if rule.since <= opset), None)
        return own or (self.parent.find(op_type, opset, domain) if self.parent else None)


def qualified_name(op_type: str, domain: str) -> str:
    return f"{domain}.{op_type}" if domain else op_type


def _conversion(hint: Any) -> Callable[[Tensor], Any] | None:
    for option in (hint, *typing.get_args(hint)):
        if typing.get_origin(option) is Annotated:
            return typing.cast(Callable[[Tensor], Any], option.__metadata__[0])
    return None


SHARED = Registry()
rule = SHARED.rule
