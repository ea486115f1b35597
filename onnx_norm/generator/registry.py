"""The families of nodes that the generator draws from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import onnx

from onnx_norm.generator.draft import Draft, Misfit

Build: TypeAlias = Callable[[Draft, str], object]


@dataclass(frozen=True)
class Family:
    operator: str
    domain: str
    build: Build
    # How often it is drawn. One with many forms needs more draws.
    weight: int
    # Its results have the same bits on every consumer, so a step function may follow.
    exact: bool

    def exists_at(self, opset: int) -> bool:
        if self.domain:
            return opset >= 13
        if not onnx.defs.has(self.operator, opset):
            return False
        return not onnx.defs.get_schema(self.operator, opset).deprecated

    def add_to(self, draft: Draft) -> None:
        """Raises `Misfit` if the node does not read the draft's result, or does not run."""
        self.build(draft, self.operator)
        if draft.unread is not None:
            raise Misfit(f"{self.operator} does not read the previous result")
        draft.is_exact &= self.exact


FAMILIES: dict[str, Family] = {}


def family(
    operators: str, *, domain: str = "", weight: int = 3, exact: bool = False
) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        for operator in operators.split():
            name = f"{domain}.{operator}" if domain else operator
            FAMILIES[name] = Family(operator, domain, build, weight, exact)
        return build

    return register
