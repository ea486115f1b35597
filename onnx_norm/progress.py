"""A line on the terminal that says what a long step is doing.

Any code may name its `step`. Only the command has steps `shown`, so library calls stay quiet.
A process of its own draws the line. A thread would stand still while MLIR or LLVM holds the
interpreter's lock, and could hold a lock of its own when `--verify` forks.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

# A step that ends sooner is never shown.
DELAY_SECONDS = 0.5
FRAME_SECONDS = 0.1


class _Line:
    """The steps that are under way, outermost first, and the pipe to whoever draws them."""

    def __init__(self, pipe: Any) -> None:
        self.pid, self._pipe, self._steps = os.getpid(), pipe, list[str]()

    def enter(self, description: str) -> None:
        self._steps.append(description)
        self._send()

    def reword(self, description: str) -> None:
        self._steps[-1] = description
        self._send()

    def leave(self) -> None:
        self._steps.pop()
        self._send()

    def _send(self) -> None:
        with contextlib.suppress(EOFError, OSError):  # The work goes on without its line.
            self._pipe.send(": ".join(self._steps))
            if not self._steps:
                self._pipe.recv()  # The line is erased, so the command may print.


_line: _Line | None = None


@contextlib.contextmanager
def step(description: str, total_bytes: int = 0) -> Iterator[Callable[[int], None]]:
    """Names the work in the block, which must not print. It may call back with bytes just done."""
    line, done = _line, 0
    if line is None or line.pid != os.getpid():
        yield lambda count: None
        return

    def advance(count: int) -> None:
        nonlocal done
        done += count
        line.reword(f"{description}, {done / 1e6:,.0f} of {total_bytes / 1e6:,.0f} MB")

    line.enter(description)
    try:
        yield advance
    finally:
        line.leave()


@contextlib.contextmanager
def shown() -> Iterator[None]:
    """Shows the steps in the block, if standard error is a terminal."""
    global _line
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    import multiprocessing

    ours, theirs = multiprocessing.Pipe()
    drawer: Any = threading.Thread(target=_draw, args=[theirs], daemon=True)
    if hasattr(os, "fork"):  # Windows has none.
        drawer = multiprocessing.get_context("fork").Process(target=_serve, args=[theirs, ours])
    drawer.start()
    if hasattr(os, "fork"):
        theirs.close()
    _line = _Line(ours)
    try:
        yield
    finally:
        _line = None
        ours.close()
        drawer.join(1)  # A fork that outlives the command keeps the pipe open.


def _serve(pipe: Any, parents_end: Any) -> None:
    """Ends only with the pipe, so that an interrupted command still gets its cursor back."""
    parents_end.close()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    _draw(pipe)


def _draw(pipe: Any) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            _draw_step(pipe.recv(), pipe)
            pipe.send(None)


def _draw_step(text: str, pipe: Any) -> None:
    """Follows one outermost step, until an empty text says that it is over."""
    start = time.monotonic()
    if not (text := _latest(text, pipe, DELAY_SECONDS)):
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner, console = Spinner("line", Text(text)), Console(stderr=True)
    with Live(spinner, console=console, auto_refresh=False, transient=True) as live:
        while text:
            spinner.update(text=Text(f"{text} ({time.monotonic() - start:.0f} s)"))
            live.refresh()
            text = _latest(text, pipe, FRAME_SECONDS)


def _latest(text: str, pipe: Any, seconds: float) -> str:
    """Returns the text as it is after this time, or sooner if it becomes empty."""
    deadline = time.monotonic() + seconds
    while text and (left := deadline - time.monotonic()) > 0 and pipe.poll(left):
        text = pipe.recv()
    return text
