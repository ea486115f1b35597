"""Programs in processes of their own, so that a crash in compiled code is only an error here."""

from __future__ import annotations

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from onnx_norm.errors import root_cause
from onnx_norm.verification.programs import Program, ProgramError


@contextlib.contextmanager
def isolated(load: Callable[[], Program]) -> Iterator[Program]:
    """A fork has the model and the imports already, and does not run the user's script again."""
    if not hasattr(os, "fork"):
        yield load()
        return
    child = _Child(load)
    try:
        yield Program(child.receive(), child.call)
    finally:
        child.stop()


class _Child:
    def __init__(self, load: Callable[[], Program]) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._fate = ""
        # Python warns of other threads' locks. The child starts from scratch all that it uses.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._pid = os.fork()
        if not self._pid:
            self._pipe.close()
            _serve(load, theirs)
        theirs.close()

    def call(self, feeds: object) -> Any:
        with contextlib.suppress(OSError):
            self._pipe.send(feeds)
        return self.receive()

    def receive(self) -> Any:
        try:
            error, answer = self._pipe.recv()
        except (EOFError, OSError):
            self._wait()
            raise ProgramError(self._fate) from None
        if error:
            raise ProgramError(error)
        return answer

    def stop(self) -> None:
        if not self._fate:
            os.kill(self._pid, signal.SIGKILL)
            self._wait()
        self._pipe.close()

    def _wait(self) -> None:
        if not self._fate:
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            self._fate = f"it crashed ({cause})"


def _serve(load: Callable[[], Program], pipe: Any) -> NoReturn:
    def attempt(work: Callable[[], Any]) -> Any:
        try:
            return "", work()
        except Exception as error:
            return str(error) if isinstance(error, ProgramError) else root_cause(error), None

    try:
        faulthandler.disable()
        error, program = attempt(load)
        pipe.send((error, program and program.name))
        while True:
            feeds = pipe.recv()
            pipe.send(attempt(lambda: program(feeds)))  # noqa: B023
    finally:
        os._exit(0)  # Nothing of the parent's may be cleaned up or flushed twice.
