"""From a generated node that fails, the narrowest limits that the evidence supports."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx_norm.probe.blame import Feature, as_limits
from onnx_norm.probe.cells import signature_of
from onnx_norm.probe.node_tests import decides_a_shape
from onnx_norm.targets.rows import TYPES, Row, with_limits
from onnx_norm.targets.uses import Use
from onnx_norm.types.signature import TypeSignature

# An unusual feature that fails this often is ruled out as a whole.
_OFTEN = 1 / 3
# One that real models are full of must fail this often.
_NEARLY_ALWAYS = 0.8
_COMMON = frozenset(
    """B C axes axis bias dynamic-shapes group keepdims min max pads perm steps strides transA
    transB""".split()  # noqa: SIM905
)
_MOST_CULPRITS = 3
# An experiment can always take these away, so they count only if that helped.
ONLY_AS_CAUSES = ("constant", "types")
_RANKS = ("max_rank", "min_rank")


class Evidence(NamedTuple):
    """The features of the nodes that pass, and of those that fail."""

    passing: Sequence[frozenset[Feature]]
    failing: Sequence[frozenset[Feature]]

    def counts(self, features: Collection[Feature]) -> tuple[int, int]:
        """How many nodes with all of these pass, and how many fail."""
        passed, failed = (sum(each.issuperset(features) for each in side) for side in self)
        return passed, failed

    def share(self, *features: Feature) -> float:
        """Of the nodes with all of these, those that fail. One more is taken to pass."""
        passed, failed = self.counts(features)
        return failed / (failed + passed + 1)


class Culprits(NamedTuple):
    """A node that has all of `features` is to be ruled out."""

    features: tuple[Feature, ...]
    # False if nothing was found that sets the node apart from those that pass.
    is_explained: bool = True


def culprits(
    use: Use, features: Collection[Feature], causes: Collection[Feature], evidence: Evidence
) -> Culprits:
    """For a failing node with these features, which passed without any one of the `causes`."""
    suspects = sorted((f for f in features if f in causes or f.key not in ONLY_AS_CAUSES), key=str)
    # The legalizer lifts the limit of the first row, so the likeliest comes first.
    suspects.sort(key=lambda f: (-evidence.share(f), f.key != "avoid"))
    for feature in suspects:
        if evidence.share(feature) >= (_NEARLY_ALWAYS if _is_common(feature, use) else _OFTEN):
            return Culprits((feature,))
    if proved := [feature for feature in suspects if feature in causes]:
        found = _among_causes(use, proved, evidence)
        if all(_is_common(feature, use) for feature in found) and evidence.share(*found) < _OFTEN:
            # Something that no experiment could change must take part.
            narrower = ((*found, feature) for feature in suspects if feature not in causes)
            found = max([found, *narrower], key=lambda together: evidence.share(*together))
        return Culprits(found)
    # No experiment was possible on them, but two features may nearly always fail together.
    pair = _likeliest_pair([f for f in sorted(features, key=str) if f.key != "constant"], evidence)
    if pair and evidence.share(*pair) >= _NEARLY_ALWAYS:
        return Culprits(pair)
    # All that is left to say is its rank, and the pattern that fails most.
    rank = use.rank or 0
    bounds = {Feature("max_rank", "", rank - 1), Feature("min_rank", "", rank + 1)}
    odd = [feature for feature in suspects if feature.key == "avoid"][:1]
    return Culprits((*odd, *(f for f in suspects if f in bounds)), is_explained=False)


def _among_causes(use: Use, causes: Sequence[Feature], evidence: Evidence) -> tuple[Feature, ...]:
    """None of them fails often by itself. An unusual one is cheap to rule out all the same."""
    pair = _likeliest_pair(causes, evidence)
    if pair and evidence.share(*pair) >= _OFTEN:
        return pair
    unusual = [feature for feature in causes if not _is_common(feature, use)]
    return tuple(unusual[:1] or causes[:_MOST_CULPRITS])


def _likeliest_pair(features: Sequence[Feature], evidence: Evidence) -> tuple[Feature, ...]:
    pairs = itertools.combinations(features, 2)
    return max(pairs, key=lambda pair: evidence.share(*pair), default=())


def _is_common(feature: Feature, use: Use) -> bool:
    key, name, value = feature
    if key == "constant":
        return not decides_a_shape(use.op_type, name)
    if key == "attributes" and isinstance(value, str):
        return bool(value == signature_of(use.op_type, use.opset).defaults.get(name))
    return key in (*_RANKS, "types") or name in _COMMON


def ruled_out(
    rows: Sequence[Row],
    together: Sequence[Feature],
    signature: TypeSignature,
    passed: Collection[Feature],
) -> list[Row]:
    """Rows that admit the same nodes, but for those that have all of these features.

    Of a string attribute's values, only those that `passed` stay.
    """
    # At the other opsets, a device has no kernel that could be at fault.
    on_device = {row.since for row in rows if not row.fallback}
    split = [
        part
        for row in rows
        for part in (_parts(row, together, signature, passed) if row.since in on_device else [row])
    ]
    kept = [row for index, row in enumerate(split) if row not in split[:index]]
    # An opset's rows must not all go, or those of an older one would apply.
    emptied = {row.since for row in rows} - {row.since for row in kept}
    nothing = [Row(since, {signature.outputs[0]: frozenset()}) for since in emptied if kept]
    return sorted([*kept, *nothing], key=lambda row: row.since)


def _parts(
    row: Row, together: Sequence[Feature], signature: TypeSignature, passed: Collection[Feature]
) -> Iterator[Row]:
    """One for each feature, without it. The types come first, so that others keep one row."""
    for key, name, dtype in together:
        if key == "types":
            listed = row.types.get(name, frozenset(TYPES.values()) & signature.allowed[name])
            if listed != {dtype}:
                yield replace(row, types={**row.types, name: listed - {dtype}})
            if dtype not in listed:
                return
            row = replace(row, types={**row.types, name: frozenset({dtype})})
    parts = [_without(row, feature, passed) for feature in together if feature.key != "types"]
    yield from [row] if row in parts else filter(None, parts)


def _without(row: Row, feature: Feature, passed: Collection[Feature]) -> Row | None:
    """None if it would admit nothing."""
    key, name, value = feature
    limits = as_limits([feature], passed)
    if key == "attributes":
        if name in row.attributes:
            is_text, listed = isinstance(value, str), row.attributes[name]
            limits = {key: {name: tuple(x for x in listed if (x == value) != is_text)}}
        if not limits[key][name]:
            return None
    elif key in _RANKS and (old := getattr(row, key)) is not None:
        limits = {key: (min if key == "max_rank" else max)(old, value)}
    row = with_limits(row, limits)
    return None if row.max_rank is not None and (row.min_rank or 0) > row.max_rank else row
