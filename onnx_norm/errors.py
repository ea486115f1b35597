"""The errors that onnx_norm raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx_norm.report import Report

MAX_CAUSE_LENGTH = 400


class OnnxNormError(Exception):
    """Base of every error that onnx_norm raises."""


class InputError(OnnxNormError):
    """A file, an argument or the installation cannot be used."""


class RefusedError(OnnxNormError):
    """The model cannot be converted with the same results. `report` lists every reason."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def root_cause(error: BaseException) -> str:
    """The start of the innermost error, where wrappers have buried the reason."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = str(error).strip().splitlines()
    return " ".join(lines[:2])[:MAX_CAUSE_LENGTH] if lines else type(error).__name__
