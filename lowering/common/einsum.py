"""Einsum's equation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Returns the labels of each operand's axes, and of the result's, or raises `ValueError`."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(texts := left.split(",")) != len(ranks):
        raise ValueError(f"the equation has {len(texts)} terms for {len(ranks)} operands")
    unnamed = [rank - len(text.replace(".", "")) for text, rank in zip(texts, ranks, strict=True)]
    inputs = [_labels(text, count) for text, count in zip(texts, unnamed, strict=True)]
    if [len(labels) for labels in inputs] != list(ranks):
        raise ValueError("a term of the equation does not suit its operand's rank")
    uses = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(a for a in uses if a.isalpha() and uses[a] == 1))
    output = _labels(right, max(unnamed))
    if len(set(output)) != len(output) or not set(output) <= set(uses):
        raise ValueError("a label of the result is repeated, or is in no operand")
    return inputs, output


def _labels(text: str, unnamed: int) -> list[str]:
    """The axes under an ellipsis are numbered from the last, as they broadcast."""
    if (match := _TERM.fullmatch(text)) is None:
        raise ValueError(f"'{text}' is not a term of an equation")
    head, ellipsis, tail = match.groups()
    return [*head, *map(str, range(-unnamed if ellipsis else 0, 0)), *tail]
