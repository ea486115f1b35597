"""Whether a node's integers stay in a range: always, or if the model's inputs are small enough."""

from __future__ import annotations

import bisect
import enum
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

from lowering.common.dtypes import BOOL, element_type
from lowering.common.intervals import ANY, Interval
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.overflow import named_dims, passes_ranges_on
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.analysis.roles import Roles

# No more is assumed of an input than that it fits in this many bits and a sign.
_MOST_BITS = 31
# A dimension is a length, so a bound of this many bits on it needs no flag.
_AMPLE_SIZE_BITS = 24
Claim: TypeAlias = Callable[[Ranges], bool]
Place: TypeAlias = Mapping[str, Any]


@dataclass
class Assumptions:
    """What the results rest on, beside what the user has stated."""

    inputs: dict[str, Interval] = field(default_factory=dict)
    # The greatest dynamic dimension.
    size: int | None = None
    # The operators that get no NaN or infinity.
    finite: set[str] = field(default_factory=set)
    # The inputs that reach a result as numbers, found before rewrites blur their uses.
    numbers: set[str] | None = None
    # The ranges that only the user can vouch for, and the first node that needs that.
    to_state: dict[str, Interval] = field(default_factory=dict)
    place: Place | None = None
    # Whether it also takes a bound on a dimension that `--range` has no name for.
    has_unnamed_sizes: bool = False


class _Sizes(enum.Enum):
    NONE = enum.auto()
    NAMED = enum.auto()
    ALL = enum.auto()


class _Trial(NamedTuple):
    """The supposition that the inputs, and these dynamic dimensions, have so many bits."""

    bits: int
    narrows_stated: bool
    sizes: _Sizes = _Sizes.ALL
    narrows_inputs: bool = True
    narrows_numbers: bool = True


class Proofs:
    """It follows nodes that are inserted later, and records in `assumed` what it assumes."""

    def __init__(
        self,
        graph: ir.Graph,
        facts: Facts,
        stated: Mapping[str, Interval],
        roles: Roles,
        assumed: Assumptions,
        place_of: Callable[[ir.Node], Place],
    ) -> None:
        self._graph, self._facts, self._stated = graph, facts, stated
        self.roles, self._assumed, self._place_of = roles, assumed, place_of
        self._within = functools.cache(self._ranges_within)
        self._inputs_within = functools.cache(self._find_inputs_within)
        # For each trial, the values that the claims rest on.
        self._sources: dict[_Trial, set[ir.Value]] = defaultdict(set)
        if assumed.numbers is None:
            assumed.numbers = {str(v.name) for v in graph.inputs if roles.is_number(v)}
        self._numbers = assumed.numbers.union(stated)

    @functools.cached_property
    def ranges(self) -> Ranges:
        return Ranges(self._graph, self._facts, self._stated)

    def holds_for_ample_sizes(self, claim: Claim) -> bool:
        return claim(self._within(_Trial(_AMPLE_SIZE_BITS, narrows_stated=False)))

    def assume_within(self, value: ir.Value, limit: Interval, node: ir.Node | None) -> bool:
        return self.assume(lambda ranges: ranges.of(value) <= limit, [value], node)

    def assume(self, claim: Claim, values: Sequence[ir.Value], node: ir.Node | None) -> bool:
        """Record the widest ranges under which a claim about `values` holds, if there are any."""
        if claim(self.ranges):
            return True
        if (trial := self._widest(claim)) is None:
            return False
        # The user must state a number's range, so ask for none that the claim can do without.
        if self._numbers and claim(self._within(lengths := trial._replace(narrows_numbers=False))):
            trial = lengths
        any_sizes = self._within(trial._replace(sizes=_Sizes.NONE))
        needs_sizes = not claim(any_sizes) and any_sizes.assumes_sizes
        if needs_sizes and claim(self._within(any_inputs := trial._replace(narrows_inputs=False))):
            trial = any_inputs
        self._assume_of_inputs(trial, values, node)
        if needs_sizes:
            self._assume_of_sizes(trial, claim, values, node)
        return True

    def ranges_for(self, claim: Claim, values: Sequence[ir.Value]) -> dict[str, Interval]:
        """The widest ranges of the inputs with which the claim holds, if those are enough."""
        trial, sources = self._widest(claim), set(behind(values))
        if trial is None or not claim(self._within(trial._replace(sizes=_Sizes.NONE))):
            return {}
        return {str(v.name): each for v, each in self._inputs_within(trial).items() if v in sources}

    def _widest(self, claim: Claim) -> _Trial | None:
        # What the user has stated is narrowed only if nothing else will do.
        narrows_stated = not claim(self._within(_Trial(1, narrows_stated=False)))
        trials = [_Trial(bits, narrows_stated) for bits in range(1, _MOST_BITS + 1)]
        if not claim(self._within(trials[0])):
            return None
        too_wide = bisect.bisect_left(trials, True, key=lambda each: not claim(self._within(each)))
        return trials[too_wide - 1]

    def _assume_of_inputs(
        self, trial: _Trial, values: Sequence[ir.Value], node: ir.Node | None
    ) -> None:
        known = self._sources[trial]
        new = set(behind(values, lambda n: passes_ranges_on(n) and not known.issuperset(n.outputs)))
        known |= new
        for value, interval in self._inputs_within(trial).items():
            if value in new:
                _narrow(self._assumed.inputs, {str(value.name): interval})
                if value.name in self._numbers:
                    self._ask_for({str(value.name): interval}, node)

    def _assume_of_sizes(
        self, trial: _Trial, claim: Claim, values: Sequence[ir.Value], node: ir.Node | None
    ) -> None:
        most = 2**trial.bits - 1
        self._assumed.size = min(most, self._assumed.size or most)
        is_length = trial.bits >= _AMPLE_SIZE_BITS or not (node and self.roles.gives_a_number(node))
        if is_length and not trial.narrows_stated:
            return
        if not claim(self._within(trial._replace(sizes=_Sizes.NAMED))):
            self._assumed.has_unnamed_sizes = True
        sources = set(behind(values))
        self._ask_for(
            self._dims_within(trial, [v for v in self._graph.inputs if v in sources]), node
        )

    def _ask_for(self, ranges: Mapping[str, Interval], node: ir.Node | None) -> None:
        _narrow(self._assumed.to_state, ranges)
        if self._assumed.place is None:
            self._assumed.place = {} if node is None else self._place_of(node)

    def _find_inputs_within(self, trial: _Trial) -> dict[ir.Value, Interval]:
        """Those that may be larger."""
        limit = Interval(1 - 2**trial.bits, 2**trial.bits - 1)
        return {
            value: self.ranges.of(value) & limit
            for value in self._graph.inputs
            if element_type(value) not in (None, BOOL) and not self.ranges.of(value) <= limit
            if trial.narrows_inputs and (trial.narrows_stated or value.name not in self._stated)
            if trial.narrows_numbers or value.name not in self._numbers
        }

    def _dims_within(self, trial: _Trial, inputs: list[ir.Value]) -> dict[str, Interval]:
        limit = Interval(0, 2**trial.bits - 1)
        return {
            name: self._stated.get(name, limit) & limit
            for name in named_dims(inputs)
            if trial.narrows_stated or name not in self._stated
        }

    def _ranges_within(self, trial: _Trial) -> Ranges:
        assumed = {str(value.name): each for value, each in self._inputs_within(trial).items()}
        if trial.sizes is not _Sizes.NONE:
            assumed |= self._dims_within(trial, list(self._graph.inputs))
        dimension = Interval(0, 2**trial.bits - 1) if trial.sizes is _Sizes.ALL else None
        return Ranges(self._graph, self._facts, {**self._stated, **assumed}, dimension=dimension)


def _narrow(ranges: dict[str, Interval], others: Mapping[str, Interval]) -> None:
    ranges.update({name: each & ranges.get(name, ANY) for name, each in others.items()})
