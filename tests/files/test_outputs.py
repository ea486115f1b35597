"""No output replaces an input, and one that cannot be written or is misnamed says so."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.probe.__main__ import main as probe
from tests.files.support import X, contents, save_external, weighty
from tests.support import codes


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_external(weighty(), tmp_path / "m.onnx")


@pytest.mark.parametrize("linked", ["m.onnx", "m.onnx.data"])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("m.norm.onnx", []),
        ("m.linalg.mlir", ["--emit", "linalg"]),
        ("m.tosa.mlir", ["--emit", "tosa"]),
        ("out.onnx", ["-o", "out.onnx"]),
        ("r.json", ["--report", "r.json"]),
        ("r.json", ["--check", "--report", "r.json"]),
        ("p.svg", ["--emit", "memref", "--plot", "p.svg"]),
    ],
)
def test_an_input_that_is_a_link_to_an_output(linked, name, flags, model, command):
    model.with_name(linked).rename(name)
    model.with_name(linked).symlink_to(name)
    before = contents(model.parent)
    status, _, err = command(model, *flags)
    assert status == 2 and "it is an input" in err
    assert contents(model.parent) == before


def test_check_has_no_default_output_to_guard(model, command):
    model.rename("m.norm.onnx")
    model.symlink_to("m.norm.onnx")
    assert command(model, "--check")[0] == 1


def test_new_weights_do_not_take_the_name_of_an_input(model, command):
    (out := model.parent / "out").mkdir()
    with (out / "x.onnx.data").open("wb") as file:
        np.savez(file, x=X)
    before = contents(out)
    assert command(model, "-o", out / "x.onnx", "--verify", "--inputs", out / "x.onnx.data")[0] == 0
    assert before.items() <= contents(out).items()


@pytest.mark.parametrize("flags", [[], ["--inputs", "."], ["--inputs", "test_data_set_0"]])
def test_test_data_is_an_input(flags, model, command):
    (folder := model.with_name("test_data_set_0")).mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(X), folder / "input_0.pb")
    status, _, err = command(model, "--verify", *flags, "-o", folder / "input_0.pb")
    assert status == 2 and "it is an input" in err


def test_python_does_not_put_mlir_or_a_plot_in_the_models_place(model):
    lowered = onnx_norm.lower(model, "memref")
    for write in (lowered.save, lowered.plot):
        with pytest.raises(onnx_norm.InputError, match="it is an input"):
            write(model)


@pytest.mark.parametrize("consumer", [["--command", "sh mine.py"], ["--backend", "mine"]])
def test_the_probe_keeps_its_consumer(consumer, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.toml").write_text("# The only copy.")
    (tmp_path / "mine.py").symlink_to("mine.toml")
    assert probe([*consumer, "--name", "mine", "--operators", "Abs"]) == 2
    assert "it is an input" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("flags", "is_misnamed"),
    [
        (["--emit", "linalg", "-o", "x.onnx"], True),
        (["--emit", "tosa", "-o", "x.ONNXTXT"], True),
        (["-o", "x.ort"], True),
        (["--report", "x.onnx"], True),
        (["-o", "x.json", "--report", "r.json"], False),
        (["--emit", "linalg", "-o", "x.txt"], False),
    ],
)
def test_a_name_for_another_kind_of_file(flags, is_misnamed, model, command):
    status, _, err = command(model, *flags)
    assert (status, "warning[file-name]" in err) == (0, is_misnamed)


def test_the_report_has_that_warning_once(model):
    lowered = onnx_norm.lower(model)
    lowered.save("x.onnx")
    lowered.save("x.onnx")
    assert codes(lowered.report.warnings) == ["file-name"]


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
@pytest.mark.parametrize(("redirect", "cause"), [(">/dev/full", "No space"), (">&-", "closed")])
def test_standard_output_that_takes_nothing(redirect, cause, model):
    script = f'"$0" -m onnx_norm m.onnx -o - {redirect}'
    done = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert line.startswith("error: cannot write to standard output") and cause in line
