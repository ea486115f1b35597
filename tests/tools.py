"""Programs from outside Python."""

import importlib
import os
import shutil

import pytest

from onnx_norm.runtimes.clock import Clock
from onnx_norm.runtimes.consumers import CONSUMERS
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError
from onnx_norm.runtimes.supervisor import isolated


def needs_consumer(name):
    """Without it a test is skipped, except in CI. onnx-mlir has no package, so not even CI has it."""
    try:
        with isolated(
            lambda: LoadedProgram(CONSUMERS[name].describe(), list), name, Clock(None, 0)
        ):
            pass
    except ProgramError as error:
        is_expected = name != "onnx-mlir" and os.environ.get("CI")
        (pytest.fail if is_expected else pytest.skip)(f"{name}: {error}")


def needs(program):
    """The program's path. Without it a test is skipped, except in CI, which must have it."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def needs_module(name):
    """The same, for a module."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)
