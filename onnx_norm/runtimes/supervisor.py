"""Programs in processes of their own, so that a crash or an endless loop is only an error here."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from onnx_norm.errors import root_cause
from onnx_norm.runtimes.clock import Clock
from onnx_norm.runtimes.programs import Program, ProgramError


@contextlib.contextmanager
def isolated(load: Callable[[], Program], role: str, clock: Clock) -> Iterator[Program]:
    """A fork has the model and the imports already, and does not run the user's script again."""
    if not hasattr(os, "fork"):
        yield load()
        return
    child = _Child(load, role, clock)
    try:
        name, on_cpu = child.start()
        yield Program(name, child.call, on_cpu)
    finally:
        child.stop()


class _Child:
    def __init__(self, load: Callable[[], Program], role: str, clock: Clock) -> None:
        self._load, self._role, self._clock = load, role, clock
        self._pid = 0

    def start(self) -> Any:
        """Returns the program's name, and what it runs on the CPU."""
        self._pipe, theirs = multiprocessing.Pipe()
        # Python and JAX warn of other threads' locks.
        # The child starts from scratch all that it uses.
        with warnings.catch_warnings(action="ignore"):
            self._pid = os.fork()
        if not self._pid:
            self._pipe.close()
            _serve(self._load, theirs)
        theirs.close()
        return self._receive(f"loading {self._role}", self._clock.load_limit)

    def call(self, feeds: object) -> Any:
        if not self._pid:  # It crashed on other inputs.
            self.start()
        with contextlib.suppress(OSError):
            self._pipe.send(feeds)
        return self._receive(f"running {self._role}", self._clock.call_limit)

    def stop(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            self._reap()

    def _receive(self, activity: str, limit: float) -> Any:
        self._clock.wait(self._pipe.poll, activity, limit)
        try:
            error, answer = self._pipe.recv()
        except (EOFError, OSError):
            raise ProgramError(f"it crashed ({self._reap()})") from None
        if error:
            raise ProgramError(error)
        return answer

    def _reap(self) -> str | None:
        """Returns how the process ended."""
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._pid = 0
        self._pipe.close()
        return signal.strsignal(-status) if status < 0 else f"exit status {status}"


def _serve(load: Callable[[], Program], pipe: Any) -> NoReturn:
    def attempt(work: Callable[[], Any]) -> Any:
        try:
            return "", work()
        except Exception as error:
            return str(error) if isinstance(error, ProgramError) else root_cause(error), None

    try:
        faulthandler.disable()
        gc.freeze()  # Collecting the parent's objects would copy every page that holds one.
        error, program = attempt(load)
        pipe.send((error, program and (program.name, program.on_cpu)))
        while True:
            feeds = pipe.recv()
            pipe.send(attempt(lambda: program(feeds)))  # noqa: B023
    finally:
        os._exit(0)  # Nothing of the parent's may be cleaned up or flushed twice.
