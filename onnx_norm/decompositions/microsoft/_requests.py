"""Requests whose tokens are packed end to end, along the first axis."""

from __future__ import annotations

from typing import NamedTuple

from lowering.common.dtypes import INT64
from onnx_norm.rewriter.expr import Expr, Size, op


class Requests(NamedTuple):
    """Each request's first token and its number of tokens, as int64 vectors."""

    starts: Expr
    lengths: Expr

    @classmethod
    def between(cls, offsets: Expr, tokens: Size) -> Requests:
        count = offsets.size(0) - 1
        offsets = op.Gather(offsets.arange(tokens + 1), offsets)  # This checks their range.
        starts = offsets.slice(0, 0, count)
        return cls(starts, offsets.slice(0, 1, count + 1) - starts)

    @classmethod
    def of_equal_length(cls, x: Expr, count: Size, length: Size) -> Requests:
        """`x` is any value, and only says where to insert nodes."""
        return cls(x.arange(count) * length, op.Expand(x.index(length), x.vector(count)))

    def owners(self, tokens: Size) -> Expr:
        """Returns each token's request."""
        has_begun = ~(self.starts.arange(tokens).unsqueeze(1) < self.starts)
        return op.ReduceSum(has_begun.cast(INT64), axes=[1], keepdims=0) - 1

    def captured(self, x: Expr, counts: Expr, capacity: int, filler: float = 0) -> Expr:
        """Returns [request, capacity, ...]: the first `counts` tokens of each, then `filler`."""
        slots = x.arange(capacity)
        is_kept = slots < op.Min(counts.cast(INT64), self.lengths).unsqueeze(1)
        found = op.Gather(x, op.Where(is_kept, self.starts.unsqueeze(1) + slots, 0))
        return op.Where(is_kept.unsqueeze(*range(2, x.rank + 1)), found, filler)


class History:
    """Tokens that follow on from a past of fixed length, which is [request, length, ...]."""

    def __init__(self, requests: Requests, past: Expr, tokens: Expr) -> None:
        self._requests, self._length = requests, past.size(1)
        self._held = past.size(0) * self._length
        rest = [past.size(axis) for axis in range(2, past.rank)]
        self._joined = op.Concat(past.reshape_to(self._held, *rest), tokens, axis=0)
        self._owners = requests.owners(tokens.size(0))
        self._places = tokens.arange(tokens.size(0)) - op.Gather(requests.starts, self._owners)

    def before(self, distance: int) -> Expr:
        """Returns for each token the one that is so many places earlier."""
        return self._at(self._owners, self._places - distance)

    def last(self) -> Expr:
        """Returns the past for the next call."""
        lengths = self._requests.lengths
        places = lengths.unsqueeze(1) - self._length + lengths.arange(self._length)
        return self._at(lengths.arange(lengths.size(0)).unsqueeze(1), places)

    def _at(self, owners: Expr, places: Expr) -> Expr:
        """Places count from a request's first token, and are negative in its past."""
        in_tokens = op.Gather(self._requests.starts, owners) + self._held
        origins = op.Where(places < 0, (owners + 1) * self._length, in_tokens)
        return op.Gather(self._joined, origins + places)
