"""A consumer in a process of its own, so that a crash or a hang costs one case."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import onnx

from lowering.common.dtypes import Array
from onnx_norm.errors import root_cause
from onnx_norm.runtimes.clock import Clock
from onnx_norm.runtimes.consumers import Consumer
from onnx_norm.runtimes.supervisor import isolated

# Imports can be slow on a cold machine, and must not count against a case.
_START_SECONDS = 300


class Failed(Exception):
    """The consumer raised an error, crashed, or took too long."""


class Worker:
    """With `is_fresh`, each model gets a new process, for a consumer that keeps state."""

    def __init__(self, consumer: Consumer, timeout: float, *, is_fresh: bool = False) -> None:
        self._consumer, self._timeout, self._is_fresh = consumer, timeout, is_fresh
        self._folder = tempfile.TemporaryDirectory(prefix="onnx_norm-")
        self._process: Any = None
        self._pipe: Any = None

    def start(self) -> str:
        """Returns the consumer's description."""
        self._stop()
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        session = _Session(self._consumer, self._is_fresh)
        self._process = context.Process(target=_serve, args=(session, theirs))
        self._process.start()
        theirs.close()
        return str(self._call("describe", (), _START_SECONDS))

    def load(self, model: onnx.ModelProto) -> bool:
        """Returns whether any of it falls back to the CPU."""
        if self._is_fresh and not hasattr(os, "fork"):
            self._stop()
        onnx.save(model, Path(self._folder.name, "model.onnx"))
        return self._load()

    def run(self, feeds: Mapping[str, Array]) -> list[Any]:
        if self._process is None:  # It crashed on other inputs.
            self._load()
        return list(self._call("run", (feeds,), self._timeout))

    def close(self) -> None:
        self._stop()
        self._folder.cleanup()

    def _load(self) -> bool:
        if self._process is None:
            self.start()
        return bool(self._call("load", (Path(self._folder.name, "model.onnx"),), self._timeout))

    def _stop(self) -> None:
        if self._process is not None:
            with contextlib.suppress(AttributeError, OSError):  # Not every system has groups.
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _call(self, method: str, arguments: tuple[Any, ...], timeout: float) -> Any:
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(timeout):
                raise TimeoutError
            error, result = self._pipe.recv()
        except (EOFError, OSError) as lost:
            self._stop()
            raise Failed("it hung" if isinstance(lost, TimeoutError) else "it crashed") from None
        if error:
            raise Failed(error)
        return result


class _Session:
    """The worker's own side."""

    def __init__(self, consumer: Consumer, is_fresh: bool) -> None:
        self._consumer, self._is_fresh = consumer, is_fresh
        self._stack = contextlib.ExitStack()

    def describe(self) -> str:
        return self._consumer.describe()

    def load(self, model: Path) -> tuple[str, ...]:
        self._stack.close()
        if self._is_fresh:  # The parent keeps the time.
            forked = isolated(lambda: self._consumer.load(model), "", Clock(float("inf"), 0))
            self._program = self._stack.enter_context(forked)
        else:
            self._program = self._consumer.load(model)
        return self._program.on_cpu

    def run(self, feeds: Mapping[str, Array]) -> list[Any]:
        return self._program(feeds)


def _serve(session: _Session, pipe: Connection) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # Whatever the consumer starts then ends with it.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(("", getattr(session, method)(*arguments)))
        except Exception as error:  # Any error is an answer: this case does not run.
            pipe.send((root_cause(error) or "it failed", None))
