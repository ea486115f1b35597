"""The command says on a terminal what a long step is doing, and says it nowhere else."""

import contextlib
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pty = pytest.importorskip("pty")

# The step holds the interpreter's lock, as MLIR does, until the test has seen it and sends a byte.
SCRIPT = """
import contextlib, ctypes, os, sys
from onnx_norm import progress
progress.DELAY_SECONDS = 0
with progress.shown() if sys.argv[1] == "command" else contextlib.nullcontext():
    with progress.step("Writing"), progress.step("weights", 4_000_000) as advance:
        advance(1_000_000)
        if not (child := os.fork()):
            with progress.step("forked"):
                os._exit(0)
        os.waitpid(child, 0)
        ctypes.PyDLL(None).getchar()
    print("Done", file=sys.stderr)
"""


def start(caller, stderr):
    command = [sys.executable, "-c", SCRIPT, caller]
    environment = os.environ | {"TERM": "xterm", "FORCE_COLOR": "1"}
    return subprocess.Popen(
        command, cwd=ROOT, env=environment, stdin=subprocess.PIPE, stderr=stderr
    )


def on_a_terminal(caller, awaited):
    ours, theirs = pty.openpty()
    with start(caller, theirs) as process, os.fdopen(ours, "rb", buffering=0) as screen:
        os.close(theirs)
        shown = b""
        while awaited and shown.count(awaited) < 2:
            shown += screen.read(4096)
        process.stdin.close()
        with contextlib.suppress(OSError):  # How Linux says that the other end is closed.
            while more := screen.read(4096):
                shown += more
    return shown


def test_the_line_is_redrawn_while_the_lock_is_held_and_erased_before_the_command_prints():
    shown = on_a_terminal("command", b"Writing: weights, 1 of 4 MB")
    assert b"forked" not in shown and b"\x1b[?25h" in shown  # The cursor is back.
    assert shown.endswith(b"\x1b[2KDone\r\n")


def test_a_library_call_shows_nothing():
    assert on_a_terminal("library", b"") == b"Done\r\n"


def test_a_pipe_gets_nothing():
    assert start("command", subprocess.PIPE).communicate()[1] == b"Done\n"
