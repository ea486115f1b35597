"""Seeded models of one node or a short chain, with ONNX Runtime's answers.

They vary what type sweeps do not: attributes, ranks, opsets, optional inputs, empty and dynamic
shapes, and edge values. Each also computes with the sizes of its result, so that a size that is
inferred wrongly becomes a wrong value.

A family is a function that adds one operator to a `Draft`. Every module here registers some.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import pkgutil
from collections.abc import Sequence

import numpy as np

from onnx_norm.generator.draft import Draft, GeneratedCase, Misfit
from onnx_norm.generator.registry import FAMILIES, Family

# Later opsets are drawn more often, as in real files.
_OPSETS = (*range(7, 13), *range(11, 29), *range(17, 25))
_ATTEMPTS = 200


@functools.cache
def families() -> dict[str, Family]:
    """Returns the families by operator, which has its domain in front if that is not ONNX's."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return dict(sorted(FAMILIES.items()))


def generate(
    seed: int,
    operators: Sequence[str] = (),
    nodes: int | None = None,
    *,
    opset: int | None = None,
    has_edge_values: bool = True,
) -> GeneratedCase:
    """Returns a model that ONNX Runtime runs. It starts with one of `operators`, by default any.

    `nodes` is the most that the chain may have. With 1, nothing computes with the result's sizes.
    """
    chosen = [families()[name] for name in operators or families()]
    weighted = [family for family in chosen for _ in range(family.weight)]
    first = weighted[np.random.default_rng(seed).integers(len(weighted))]
    for attempt in itertools.count():
        rng = np.random.default_rng([seed, attempt])
        draft = Draft(rng, opset or int(rng.choice([n for n in _OPSETS if first.exists_at(n)])))
        draft.has_edge_values = has_edge_values
        try:
            first.add_to(draft)
        except Misfit as misfit:
            if attempt == _ATTEMPTS:
                raise RuntimeError(f"ONNX Runtime runs no {first.operator}: {misfit}") from None
            continue
        for _ in range(draft.pick(0, 0, 0, 1, 1, 2) if nodes is None else nodes - 1):
            draft = _extended(draft)
        try:
            return draft.finish(uses_sizes=nodes != 1)
        except Misfit:
            if attempt == _ATTEMPTS:
                raise
    raise AssertionError


def _extended(draft: Draft) -> Draft:
    """Returns the draft with one more node that reads its result, if one is found that fits."""
    candidates = [family for family in families().values() if family.exists_at(draft.opset)]
    for _ in range(8):
        longer = draft.continued()
        try:
            draft.pick(*candidates).add_to(longer)
        except Misfit:
            continue
        return longer
    return draft
