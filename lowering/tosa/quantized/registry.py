"""TOSA's rules, each followed by a look at whether integers can give the same."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lowering.core.registry import SHARED, Registry, Results, Rule
from lowering.tosa import rules

RULES = Registry(parent=rules.RULES)


@dataclass(frozen=True)
class Call:
    """One node, as its usual rule was called, and what that gave."""

    op_type: str
    rule: Rule
    operands: Sequence[Any]
    attributes: Mapping[str, Any]
    results: Any

    def operand(self, index: int) -> Any:
        return self.operands[index] if index < len(self.operands) else None

    def again(self, *leading: Any, **attributes: Any) -> Any:
        """The usual rule, with these in place of its first operands and of its attributes."""
        operands = (*leading, *self.operands[len(leading) :])
        return self.rule.function(*operands, **{**self.attributes, **attributes})


# It may note a form of the results, or give others in their place.
Follower: TypeAlias = Callable[[Call], Results | None]


def after(op_types: str) -> Callable[[Follower], Follower]:
    def register(follower: Follower) -> Follower:
        for op_type in op_types.split():
            usual = (*SHARED.rules[op_type], *rules.RULES.rules.get(op_type, ()))
            for rule in {each.since: each for each in usual}.values():
                both = _followed(op_type, rule, follower)
                RULES.rule(op_type, since=rule.since, widen=rule.widen)(both)
        return follower

    return register


def _followed(op_type: str, rule: Rule, follower: Follower) -> Callable[..., Results]:
    @functools.wraps(rule.function)
    def lower(*operands: Any, **attributes: Any) -> Results:
        results = rule.function(*operands, **attributes)
        instead = follower(Call(op_type, rule, operands, attributes, results))
        return results if instead is None else instead

    return lower
