"""Writing a function in MLIR's own syntax, for code that is the same in every model."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

# A value of type index: its name, or a number.
Index: TypeAlias = str | int


class Function:
    """Collects the ops of one function. A value is its name."""

    def __init__(self, name: str, parameters: Mapping[str, str], result: str = "") -> None:
        listed = ", ".join(f"{parameter}: {kind}" for parameter, kind in parameters.items())
        self._heading = f"func.func private @{name}({listed}){f' -> {result}' if result else ''}"
        self._result = result
        self._numbers = itertools.count()
        self._constants: dict[str, str] = {}
        self._lines: list[str] = []

    def text(self, returned: str = "") -> str:
        constants = (f"{name} = arith.constant {each}" for each, name in self._constants.items())
        end = f"return {returned} : {self._result}" if returned else "return"
        return "\n".join([f"{self._heading} {{", *constants, *self._lines, end, "}"])

    def op(self, text: str) -> str:
        """Adds an op with one result."""
        self._lines.append(f"{(name := self._fresh())} = {text}")
        return name

    def effect(self, text: str) -> None:
        """Adds an op with no result."""
        self._lines.append(text)

    def apply(self, name: str, kind: str, *operands: str) -> str:
        """Adds an op whose operands have one type."""
        return self.op(f"{name} {', '.join(operands)} : {kind}")

    def convert(self, name: str, x: str, source: str, kind: str) -> str:
        return x if source == kind else self.op(f"{name} {x} : {source} to {kind}")

    def compare(self, predicate: str, kind: str, a: str, b: str) -> str:
        name = "cmpf" if predicate[0] == "o" else "cmpi"
        return self.op(f"arith.{name} {predicate}, {a}, {b} : {kind}")

    def multiply_add(self, kind: str, a: str, b: str, c: str) -> str:
        """Rounds once where the machine can, and never calls a library to do so."""
        return self.op(f"llvm.intr.fmuladd({a}, {b}, {c}) : ({kind}, {kind}, {kind}) -> {kind}")

    def constant(self, number: float, kind: str) -> str:
        is_float = "f" in kind.rsplit("x", 1)[-1]
        literal = f"{number:.9e}" if is_float else str(number)
        typed = f"dense<{literal}> : {kind}" if "vector" in kind else f"{literal} : {kind}"
        if typed not in self._constants:
            self._constants[typed] = self._fresh()
        return self._constants[typed]

    def index(self, *terms: Index | Sequence[Index]) -> str:
        """Returns the sum of the terms. A sequence stands for its product."""

        def folded(name: str, values: Sequence[Index]) -> str:
            named = (self.constant(x, "index") if isinstance(x, int) else x for x in values)
            return functools.reduce(lambda a, b: self.apply(name, "index", a, b), named)

        products = ([term] if isinstance(term, int | str) else term for term in terms)
        return folded("arith.addi", [folded("arith.muli", each) for each in products])

    def on_indices(self, name: str, a: Index, b: Index) -> str:
        return self.apply(f"arith.{name}", "index", self.index(a), self.index(b))

    def load(self, buffer: str, at: Index, count: int, element: str) -> str:
        """Returns a vector from a buffer of rank 1."""
        kinds = f"{memref(element)}, {vector(count, element)}"
        return self.op(f"vector.load {buffer}[{self.index(at)}] : {kinds}")

    def store(self, x: str, buffer: str, at: Index, count: int, element: str) -> None:
        kinds = f"{memref(element)}, {vector(count, element)}"
        self.effect(f"vector.store {x}, {buffer}[{self.index(at)}] : {kinds}")

    def loop(
        self,
        bounds: tuple[Index, Index, Index],
        body: Callable[[str, list[str]], Sequence[str] | None],
        carried: Sequence[str] = (),
        kind: str = "",
    ) -> list[str]:
        """Adds an `scf.for`. What it carries has one type, and `body` returns the next values."""
        start, end, step = map(self.index, bounds)
        counter, inner = self._fresh(), [self._fresh() for _ in carried]
        heading, kinds = f"scf.for {counter} = {start} to {end} step {step}", [kind] * len(inner)
        if results := [self._fresh() for _ in carried]:
            pairs = ", ".join(map("{} = {}".format, inner, carried))
            heading = f"{', '.join(results)} = {heading} iter_args({pairs}) -> ({', '.join(kinds)})"
        self.effect(f"{heading} {{")
        if following := body(counter, inner):
            self.effect(f"scf.yield {', '.join(following)} : {', '.join(kinds)}")
        self.effect("}")
        return results

    def call(self, name: str, parameters: Mapping[str, str], given: Mapping[str, str]) -> None:
        """A parameter that is not `given` gets the value of the same name."""
        arguments = ", ".join(given.get(parameter, parameter) for parameter in parameters)
        self.effect(f"func.call @{name}({arguments}) : ({', '.join(parameters.values())}) -> ()")

    def _fresh(self) -> str:
        return f"%{next(self._numbers)}"


def vector(count: int, element: str) -> str:
    return f"vector<{count}x{element}>"


def memref(element: str) -> str:
    return f"memref<?x{element}>"
