"""What a file's name says that it holds."""

from __future__ import annotations

from pathlib import Path

from onnx_norm.errors import InputError
from onnx_norm.report import Code, Report, Warning

ONNX, MLIR, REPORT = "an ONNX model", "MLIR", "a JSON report"
OBJECT, FLATBUFFER, STORED = "an object file", "a TOSA flatbuffer", "a stored model"
_SUFFIXES = {
    ONNX: ".onnx .pb .onnxtxt .onnxtext .onnxjson .textproto .txtpb .prototxt .pbtxt .json",
    MLIR: ".mlir .mlirbc",
    REPORT: ".json",
    OBJECT: ".o .obj",
    FLATBUFFER: ".tosa",
    STORED: ".compiled",
    "a program for IREE's own tools": ".vmfb",
    "C source": ".c .h",
    "a model in ONNX Runtime's own format": ".ort",
    "a PyTorch checkpoint": ".pt .pth",
    "a plot": ".svg",
    "a target or memory file": ".toml",
    "an archive of arrays": ".npz",
}


def implied_contents(path: Path) -> list[str]:
    return [kind for kind, names in _SUFFIXES.items() if path.suffix.lower() in names.split()]


def is_bytecode(path: Path) -> bool:
    """Whether MLIR by this name is bytecode, and not text."""
    return path.suffix.lower() == ".mlirbc"


def header_beside(path: Path) -> Path:
    """The C header of the object file `path`."""
    if path.suffix.lower() == ".h" or not path.name or (path.exists() and not path.is_file()):
        raise InputError(f"cannot write {path}: name an object file, such as model.o")
    return path.with_suffix(".h")


def warn_if_misnamed(path: Path, contents: str, report: Report) -> None:
    """Other tools go by the extension, and would fail on the file far from here."""
    if (implied := implied_contents(path)) and contents not in implied:
        reason = f"{path} holds {contents}, but its name is one for {implied[-1]}"
        remedy = f"Give it a name that ends in {_SUFFIXES[contents].split()[0]}."
        if (contents, implied[-1]) == (MLIR, FLATBUFFER):
            remedy = "For one, pass --emit tosa --flatbuffer."
        warning = Warning(code=Code.FILE_NAME, reason=reason, remedy=remedy)
        if warning not in report.warnings:
            report.warnings.append(warning)
