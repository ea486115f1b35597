"""A consumer in a process of its own, so that a crash or a hang costs one cell."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
from multiprocessing.connection import Connection
from typing import Any

from onnx_norm.errors import root_cause
from onnx_norm.probe.consumers import Consumer

# Imports can be slow on a cold machine, and must not count against a cell.
_START_SECONDS = 300


class Failed(Exception):
    """The consumer raised an error, crashed, or took too long."""


class Worker:
    def __init__(self, consumer: Consumer, timeout: float) -> None:
        self._consumer = consumer
        self._timeout = timeout
        self._process: Any = None
        self._pipe: Any = None

    def start(self) -> str:
        """Returns the consumer's description."""
        self.stop()
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._consumer, theirs))
        self._process.start()
        theirs.close()
        return str(self._call("describe", (), _START_SECONDS))

    def run(self, *arguments: Any) -> Any:
        if self._process is None:
            self.start()
        return self._call("run", arguments, self._timeout)

    def stop(self) -> None:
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
            self.stop()
            raise Failed("it hung" if isinstance(lost, TimeoutError) else "it crashed") from None
        if error:
            raise Failed(error)
        return result


def _serve(consumer: Consumer, pipe: Connection) -> None:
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
            pipe.send(("", getattr(consumer, method)(*arguments)))
        except Exception as error:  # Any error is an answer: this cell does not run.
            pipe.send((root_cause(error), None))
