"""The time that a verification takes: its limit, and how much to spare for extras."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from onnx_norm import progress

# The default limit for one call is a minute, and one more for each 100 MB of weights.
BASE_SECONDS, BYTES_PER_SECOND = 60, 100e6 / 60
# Compiling takes longer than running.
LOAD_FACTOR = 10
# For each kind of work that is worth repeating only if it is quick.
SPARE_SECONDS = 10


class TimeLimitError(Exception):
    """A program was stopped."""


class Clock:
    def __init__(self, timeout: float | None, weight_bytes: int) -> None:
        default = round(BASE_SECONDS + weight_bytes / BYTES_PER_SECOND)
        self.call_limit = default if timeout is None else timeout
        self.load_limit = LOAD_FACTOR * max(self.call_limit, BASE_SECONDS)

    def wait(self, is_done_within: Callable[[float], bool], activity: str, limit: float) -> None:
        """Blocks until the work is done, or raises `TimeLimitError`."""
        deadline = time.monotonic() + limit
        with progress.step(activity):
            while not is_done_within(min(max(deadline - time.monotonic(), 0), 1)):
                if time.monotonic() >= deadline:
                    raise TimeLimitError(f"{activity} took over {limit:g} s")


class SpareTime:
    """Spare time, shared by all the loops of one kind."""

    def __init__(self) -> None:
        self._left: float = SPARE_SECONDS

    def rounds(self, least: int, most: int) -> Iterator[int]:
        for count in range(most):
            if count >= least and self._left <= 0:
                return
            start = time.monotonic()
            try:
                yield count
            finally:
                self._left -= time.monotonic() - start
