"""Seeded inputs that suit a graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import BOOL, Array, element_type, finite_range
from onnx_norm.errors import InputError
from onnx_norm.limits import MAX_MADE_BYTES
from onnx_norm.types.elements import convert
from onnx_norm.verification.inputs.cases import is_mask
from onnx_norm.verification.inputs.decoders import Decoder
from onnx_norm.verification.inputs.distributions import (
    EXTREMES,
    TAME_INTERVALS,
    Distribution,
    Sampler,
)
from onnx_norm.verification.inputs.requests import Packing
from onnx_norm.verification.inputs.roles import roles, thresholds
from onnx_norm.verification.inputs.strings import Strings
from onnx_norm.verification.subject import Subject

Feeds = Mapping[str, Array]
T = TypeVar("T")

ATTEMPTS = 8
# The lengths of the past and of the new tokens.
DECODER_STEPS = ((3, 1), (0, 4), (5, 2), (1, 1))
# Real decoders are slow enough that each row counts.
DECODER_BATCH = 2
# For an input that decides a size, or that the user said is small.
MAX_SMALL_VALUE = 9
# A size that every range cuts down to its upper end.
_GREATEST = 2**63 - 1


class Generator:
    """For a typed model without local functions. `needed_sizes` are what its operators fix."""

    def __init__(
        self,
        model: ir.Model,
        subject: Subject,
        rng: np.random.Generator,
        decoder: Decoder | None,
        needed_sizes: Mapping[str, int],
        strings: Strings,
        packings: Sequence[Packing],
    ) -> None:
        self._strings, self._packings = strings, packings
        self._decoder, self._fixed = decoder, dict[str, Array]()
        self.rng, self._stated, self._planned = rng, subject.report.dims, subject.size_ranges
        self.ranges = subject.input_ranges | self._planned
        self._needed_sizes = {n: x for n, x in needed_sizes.items() if n not in self.ranges}
        self._inputs = {str(value.name): value for value in model.graph.inputs}
        self._needed = {name: x for name, x in self._inputs.items() if not x.is_initializer()}
        self._roles, self._thresholds = roles(model), thresholds(model, subject.model)
        self._has_small_integers = subject.assumes_small_integers

    def ordinary(self) -> Iterator[Feeds]:
        """Values of about 1. Dynamic dimensions have other sizes each time."""
        for attempt in range(ATTEMPTS if self._needed else 2):
            past, new = DECODER_STEPS[attempt % len(DECODER_STEPS)]
            yield self._feeds(past, new, functools.partial(_ordinary_size, attempt))

    def at_ends(self) -> Iterator[Feeds]:
        """With the least sizes that buffers are planned for, and then with the greatest."""
        if self._planned:
            yield self._feeds(0, 0, lambda _: 0)
            yield self._feeds(_GREATEST, _GREATEST, lambda _: _GREATEST)

    def extreme(self, like: Feeds, turn: int) -> Feeds:
        """First each distribution for all inputs, then mixtures."""
        is_mixed = turn >= len(EXTREMES)
        # Edge values matter in pairs, so they take the most draws.
        choices = (*EXTREMES, Sampler.edges, Sampler.edges, Sampler.ordinary)
        common = self._any(choices) if is_mixed else EXTREMES[turn]
        feeds = dict(like)
        for name, array in like.items():
            if not self._stays_small(name) and name not in self._fixed:
                chosen = self._any(choices) if is_mixed and self.rng.random() < 0.3 else common
                feeds[name] = self._draw(name, array.shape, chosen)
        return feeds

    def tame(self, name: str, shape: Sequence[int]) -> Array:
        """From an interval that some operator needs."""
        if name in self._fixed:
            return self._fixed[name]
        greatest = MAX_SMALL_VALUE if self._stays_small(name) else math.inf
        intervals = [ends for ends in TAME_INTERVALS if ends[1] <= greatest]
        low, high = self._any(intervals)
        return self._draw(name, shape, lambda sampler: sampler.between(low, high))

    def _feeds(self, past: int, new: int, wanted: Callable[[int], int]) -> Feeds:
        """`wanted` gives the size of a dimension, from the number of those that have one."""
        sizes = {**self._needed_sizes, **self._stated}
        if self._decoder:
            self._size_the_step(self._decoder, sizes, past, new)
        shapes = {name: self._shape(x, sizes, wanted) for name, x in self._needed.items()}
        feeds = {name: self._draw(name, shape, Sampler.ordinary) for name, shape in shapes.items()}
        fixed = self._decoder.fixed_inputs(shapes, not past) if self._decoder else {}
        fixed |= {each.offsets: each.draw(shapes, self.rng) for each in self._packings}
        self._fixed = {name: x.astype(feeds[name].dtype) for name, x in fixed.items()}
        return feeds | self._fixed

    def _size_the_step(self, decoder: Decoder, sizes: dict[str, int], past: int, new: int) -> None:
        """A prompt on an empty past, one further token, or several. Masks span both."""
        new = self._size(self._inputs[decoder.tokens], 1, sizes, new)
        for name in decoder.masks if self._planned else ():  # The past leaves room for the new.
            past = min(
                past, max(self._size(self._inputs[name], -1, dict(sizes), _GREATEST) - new, 0)
            )
        held = max(self._size(self._inputs[name], -2, sizes, past) for name in decoder.caches)
        # ONNX Runtime's GroupQueryAttention takes no batch of several tokens after a past.
        is_alone = held > 0 and new > 1 and decoder.counts_mask
        self._size(self._inputs[decoder.tokens], 0, sizes, 1 if is_alone else DECODER_BATCH)
        if decoder.switches and not past:
            held = 0
            for name in decoder.encoder_caches:
                self._leave_empty(self._inputs[name], sizes)
        total = decoder.total(held, new)
        for name in decoder.masks:
            self._size(self._inputs[name], -1, sizes, total)

    def _leave_empty(self, cache: ir.Value, sizes: dict[str, int]) -> None:
        """Unless its length is stated. The inputs that share that dimension's name keep theirs."""
        assert cache.shape is not None
        if (name := str(cache.shape[-2])) not in self._stated and name not in self.ranges:
            sizes.setdefault(f"{cache.name}:{len(cache.shape) - 2}", 0)

    def _size(self, value: ir.Value, axis: int, sizes: dict[str, int], wanted: int) -> int:
        """Of one axis: `wanted`, unless it is static, has a size already, or has a range."""
        assert value.shape is not None
        axis %= len(value.shape)
        if isinstance(dim := value.shape[axis], int) and dim >= 0:
            return dim
        name = (None if isinstance(dim, int) else dim.value) or f"#{axis - len(value.shape)}"
        name = place if (place := f"{value.name}:{axis}") in self.ranges else name
        low, high = self.ranges.get(name, (wanted, wanted))
        size = sizes.setdefault(name, int(min(max(wanted, low), high)))
        return sizes.get(place, size)

    def _any(self, choices: Sequence[T]) -> T:
        return choices[int(self.rng.integers(len(choices)))]

    def _stays_small(self, name: str) -> bool:
        value = self._inputs[name]
        is_integer = value.dtype is not None and value.dtype.is_integer()
        return self._roles[value].decides_size or (is_integer and self._has_small_integers)

    def _draw(self, name: str, shape: Sequence[int], distribution: Distribution) -> Array:
        value = self._inputs[name]
        dtype, rows = element_type(value), self._roles[value].table_size
        assert dtype is not None
        sampler = Sampler(self.rng, dtype, shape, self._thresholds)
        if dtype == ir.DataType.STRING:
            return self._strings.draw(name, shape, self.rng)
        if dtype.numpy().kind == "c":
            return convert(np.asarray(self.rng.standard_normal(shape)), dtype)
        if is_mask(name) or dtype == BOOL:
            mask = np.asarray(self.rng.random(shape) < self.rng.choice((0.4, 0.7, 0.95)))
            if is_mask(name) and shape:
                mask[..., :1] = True
            array = convert(mask, dtype)
        elif rows is not None and dtype.is_integer():
            array = sampler.between(-rows if distribution is Sampler.edges else 0, rows - 1)
        else:
            array = distribution(sampler)
        return self._within_range(value, array)

    def _shape(
        self, value: ir.Value, sizes: dict[str, int], wanted: Callable[[int], int]
    ) -> list[int]:
        if value.shape is None or element_type(value) is None:
            raise InputError(f"cannot make up '{value.name}', which is no tensor of known rank")
        shape = [self._size(value, n, sizes, wanted(len(sizes))) for n in range(len(value.shape))]
        if math.prod(shape) * 8 > MAX_MADE_BYTES:
            raise InputError(f"'{value.name}' is too large to make up, with the shape {shape}")
        return shape

    def _within_range(self, value: ir.Value, array: Array) -> Array:
        """Elements outside the stated range are drawn anew from it, some from its very ends."""
        if (ends := self.ranges.get(str(value.name))) is None:
            return array
        dtype = ir.DataType.from_numpy(array.dtype)
        low, high = max(ends[0], finite_range(dtype)[0]), min(ends[1], finite_range(dtype)[1])
        inside = (low <= array) & (array <= high)
        shares = self.rng.uniform(-0.1, 1.1, array.shape)
        between = convert(
            np.asarray(low * (1 - shares.clip(0, 1)) + high * shares.clip(0, 1)), dtype
        )
        first, last = (np.asarray(end).astype(array.dtype) for end in (low, high))
        return np.where(inside, array, np.where(shares >= 1, last, np.clip(between, first, last)))


def _ordinary_size(attempt: int, count: int) -> int:
    """Distinct sizes expose mixed-up axes; equal ones suit names that secretly agree."""
    return (2 + count, 7 - count % 4, 1, 4, 8, 32, 2, 16)[attempt]
