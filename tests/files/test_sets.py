"""Files that belong together are replaced together, or not at all."""

import errno
import itertools
import os
import resource
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.files import atomic
from onnx_norm.report import Report
from tests.files.support import contents, save_external, weighty
from tests.support import parse
from tests.tools import needs


def negation(size):
    return parse(f"(float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}")


def fail_once(monkeypatch, owner, name, call, error):
    """That call of the function, counted from 0, raises `error`."""
    function, calls = getattr(owner, name), itertools.count()

    def failing(*arguments):
        if next(calls) == call:
            raise error
        return function(*arguments)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize(
    ("owner", "name", "call"),
    [(os, "fsync", 1), (os, "fsync", 3), (Path, "rename", 0), (Path, "rename", 2), (Path, "replace", 0)],
    ids=["header", "report", "first rename", "last rename", "object"],
)  # fmt: skip
def test_object_header_plot_and_report(owner, name, call, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["m.onnx", "--emit", "object", "--plot", "m.svg", "--report", "m.json"]
    onnx.save(negation(4), "m.onnx")
    assert command(*flags)[0] == 0
    onnx.save(negation(4096), "m.onnx")
    before = contents(tmp_path)
    fail_once(monkeypatch, owner, name, call, OSError(errno.ENOSPC, "No space left on device"))
    status, _, errors = command(*flags)
    assert status == 2 and "No space left" in errors
    assert contents(tmp_path) == before


def test_new_weights_go_if_the_report_fails(command, tmp_path, monkeypatch):
    model = save_external(weighty(), tmp_path / "m.onnx")
    (out := tmp_path / "out").mkdir()
    fail_once(monkeypatch, Report, "to_json", 0, KeyboardInterrupt())
    assert command(model, "-o", out / "m.onnx", "--report", out / "r.json")[0] == 130
    assert not contents(out)


def test_an_interrupt_after_the_first_rename_completes_the_set(tmp_path, monkeypatch):
    def write(text):
        with atomic.together():
            for name in "ab":
                with atomic.replacing(tmp_path / name) as file:
                    file.write(text)

    def interrupted(source, path):
        monkeypatch.undo()
        source.replace(path)
        raise KeyboardInterrupt

    write(b"old")
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new", b"new"]


@pytest.mark.parametrize(
    ("to", "name"), [("object", "m.o"), ("tosa", "m.tosa"), ("stablehlo", "m.mlirbc"), ("linalg", "m.mlirbc")]
)  # fmt: skip
def test_native_writers_on_a_full_disk(to, name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # The limit would cut a cached import.
    if to == "tosa":
        needs("tosa-translate")
    model = parse("(float[100000] x) => (float[100000] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(1e5, dtype="f4"), "w"))
    lowered, limits = onnx_norm.lower(model, to), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(onnx_norm.InputError, match=f"cannot write .*{name}: File too large"):
            lowered.save(tmp_path / name, flatbuffer=to == "tosa")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not contents(tmp_path)


def test_verifying_without_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(onnx_norm.InputError, match="TMPDIR"):
        onnx_norm.verify(negation(2))


@pytest.mark.parametrize(
    "array",
    [np.array([1, -3], ml_dtypes.int4), np.array(["a\rb"], object), np.array([b"\xff"], object)],
    ids=["int4", "carriage return", "bytes"],
)
def test_text_that_would_lose_a_tensor_is_not_written(array, tmp_path):
    tensor = onnx.numpy_helper.from_array(array, "w")
    model = parse("() => (float y) { y = Identity(w) }", opset=21)
    model.graph.initializer.append(tensor)
    kind = onnx.helper.make_tensor_type_proto(tensor.data_type, array.shape)
    model.graph.output[0].type.CopyFrom(kind)
    with pytest.raises(onnx_norm.InputError, match=r"Write \.textproto"):
        onnx_norm.normalize(model).save(tmp_path / "m.onnxtxt")
    assert not contents(tmp_path)


def test_the_files_of_another_librarys_writer(tmp_path):
    def write(text, error=None):
        with atomic.replacing_by_name(tmp_path / "m.onnx") as path:
            path.with_name("m.onnx.data").write_bytes(text)
            if error:
                raise error
            path.write_bytes(text)

    write(b"old")
    with pytest.raises(onnx_norm.InputError, match="No space left"):
        write(b"new", OSError(errno.ENOSPC, "No space left on device"))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old", b"old"]
    write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new", b"new"]
