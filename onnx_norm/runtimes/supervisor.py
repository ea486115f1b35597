"""Programs in processes of their own, so that a crash or an endless loop is only an error here.

`isolated` forks, for one program. A `Worker` is spawned, and loads one model after another. Either
child is sent the name of a session's method with its arguments, and answers (error, result).
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import math
import multiprocessing
import os
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from lowering.common.dtypes import Array
from onnx_norm.errors import root_cause
from onnx_norm.runtimes.clock import Clock
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError

if TYPE_CHECKING:
    from onnx_norm.runtimes.consumers import Consumer

# Imports can be slow on a cold machine, and must not count against a case.
_START_SECONDS = 300


@contextlib.contextmanager
def isolated(load: Callable[[], LoadedProgram], role: str, clock: Clock) -> Iterator[LoadedProgram]:
    """A fork has the model and the imports already, and does not run the user's script again."""
    if not hasattr(os, "fork"):
        yield load()
        return
    child = _Child(_Fork, _Session(load))

    def start() -> Any:
        child.start()
        child.send("load")
        clock.wait(child.has_answered, f"loading {role}", clock.load_limit)
        return child.answer()

    def run(feeds: Mapping[str, Array]) -> Any:
        if not child.is_running:  # It crashed on other inputs.
            start()
        child.send("run", feeds)
        clock.wait(child.has_answered, f"running {role}", clock.call_limit)
        return child.answer()

    try:
        name, on_cpu = start()
        yield LoadedProgram(name, run, on_cpu)
    finally:
        child.stop()


class Worker:
    """A consumer that raises an error, crashes or hangs costs one `ProgramError`.

    With `is_fresh`, each model gets a new process, for a consumer that keeps state.
    """

    def __init__(self, consumer: Consumer, timeout: float, *, is_fresh: bool = False) -> None:
        self._timeout, self._is_fresh = timeout, is_fresh
        self._child = _Child(_Spawn, _ConsumerSession(consumer, is_fresh))
        self._folder = tempfile.TemporaryDirectory(prefix="onnx_norm-")
        self._path = Path(self._folder.name, "model.onnx")

    def start(self) -> str:
        """Returns the consumer's description."""
        self._child.start()
        return str(self._call("describe", timeout=_START_SECONDS))

    def load(self, model: onnx.ModelProto) -> bool:
        """Returns whether any of it falls back to the CPU."""
        if self._is_fresh and not hasattr(os, "fork"):
            self._child.stop()
        onnx.save(model, self._path)
        return self._load()

    def run(self, feeds: Mapping[str, Array]) -> list[Any]:
        if not self._child.is_running:  # It crashed on other inputs.
            self._load()
        return list(self._call("run", feeds, timeout=self._timeout))

    def close(self) -> None:
        self._child.stop()
        self._folder.cleanup()

    def _load(self) -> bool:
        if not self._child.is_running:
            self.start()
        _, on_cpu = self._call("load", self._path, timeout=self._timeout)
        return bool(on_cpu)

    def _call(self, method: str, *arguments: object, timeout: float) -> Any:
        self._child.send(method, *arguments)
        if not self._child.has_answered(timeout):
            self._child.stop()
            raise ProgramError("it hung")
        return self._child.answer()


class _Child:
    """The parent's side of the protocol."""

    def __init__(self, kind: type[_Fork | _Spawn], session: _Session) -> None:
        self._kind, self._session = kind, session
        self._process: _Fork | _Spawn | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        self.stop()
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = self._kind(self._session, theirs, self._pipe)

    def send(self, method: str, *arguments: object) -> None:
        with contextlib.suppress(OSError):  # `answer` tells of a crash.
            self._pipe.send((method, arguments))

    def has_answered(self, within: float) -> bool:
        try:
            return self._pipe.poll(within)
        except OSError:  # So Windows says that it has ended.
            return True

    def answer(self) -> Any:
        try:
            error, result = self._pipe.recv()
        except (EOFError, OSError):
            status = self.stop()
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise ProgramError(f"it crashed ({how})") from None
        if error:
            raise ProgramError(error)
        return result

    def stop(self) -> int:
        """Returns the exit status, or a signal's number negated."""
        process, self._process = self._process, None
        if process is None:
            return 0
        with self._pipe:
            return process.kill()


class _Fork:
    def __init__(self, session: _Session, pipe: Connection, parents_end: Connection) -> None:
        # Python and JAX warn of other threads' locks. The child starts anew all that it uses.
        with warnings.catch_warnings(action="ignore"):
            self._pid = os.fork()
        if self._pid:
            return
        try:
            parents_end.close()
            faulthandler.disable()
            gc.freeze()  # Collecting the parent's objects would copy every page that holds one.
            session.serve(pipe)
        finally:
            os._exit(0)  # Nothing of the parent's may be cleaned up or flushed twice.

    def kill(self) -> int:
        os.kill(self._pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


class _Spawn:
    def __init__(self, session: _Session, pipe: Connection, parents_end: Connection) -> None:
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=self._main, args=(session, pipe))
        self._process.start()

    @staticmethod
    def _main(session: _Session, pipe: Connection) -> None:
        if hasattr(os, "setsid"):
            os.setsid()  # Whatever the consumer starts then ends with it.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        session.serve(pipe)

    def kill(self) -> int:
        assert self._process.pid
        with contextlib.suppress(AttributeError, OSError):  # Not every system has groups.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        return self._process.exitcode or 0


class _Session:
    """The child's side of the protocol."""

    def __init__(self, load: Callable[..., LoadedProgram]) -> None:
        self._load = load

    def serve(self, pipe: Connection) -> None:
        while True:
            try:
                method, arguments = pipe.recv()
            except EOFError:
                return
            try:
                pipe.send(("", getattr(self, method)(*arguments)))
            except Exception as error:  # Any error is an answer.
                reason = str(error) if isinstance(error, ProgramError) else root_cause(error)
                pipe.send((reason or "it failed", None))

    def load(self, *arguments: object) -> tuple[str, tuple[str, ...]]:
        """Returns the program's name, and what it runs on the CPU."""
        self._program = self._load(*arguments)
        return self._program.name, self._program.on_cpu

    def run(self, feeds: Mapping[str, Array]) -> list[Any]:
        return self._program(feeds)


class _ConsumerSession(_Session):
    def __init__(self, consumer: Consumer, is_fresh: bool) -> None:
        super().__init__(self._load_in_a_fork if is_fresh else consumer.load)
        self._consumer, self._forks = consumer, contextlib.ExitStack()

    def describe(self) -> str:
        return self._consumer.describe()

    def _load_in_a_fork(self, model: Path) -> LoadedProgram:
        self._forks.close()
        unlimited = Clock(math.inf, 0)  # The parent keeps the time.
        return self._forks.enter_context(
            isolated(lambda: self._consumer.load(model), "", unlimited)
        )
