"""The manual says what the code does."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from onnx_norm.report import Code
from onnx_norm.table import table
from onnx_norm.targets.file import load_target
from tests.support import ROOT


def test_the_operator_table_is_current():
    assert (ROOT / "docs" / "operators.md").read_text() == table()


def test_every_code_is_explained():
    explained = re.findall(
        r"^\| `([a-z0-9-]+)` \| (?:change|warning|refusal)",
        (ROOT / "docs" / "report.md").read_text(),
        re.M,
    )
    assert sorted(explained) == sorted(Code)


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def run(command, folder):
    """In a folder that has a clone's examples. Returns the finished process."""
    shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
    return subprocess.run(
        [sys.executable, *shlex.split(command)[1:]],
        cwd=folder,
        env={**os.environ, "COLUMNS": "120"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", ["architecture.md", "converting.md", "mlir.md", "targets.md"])
def test_the_commands_work(page, tmp_path):
    """Those of interface.md are a test of their own."""
    commands = "".join(blocks(f"docs/{page}", "sh")).splitlines()
    assert commands
    for command in commands:
        assert (done := run(command, tmp_path)).returncode == 0, done.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_print_what_is_shown(page, tmp_path):
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.M)
    assert steps
    for command, shown in steps:
        # Compared word by word, as a library's message may wrap in another place.
        assert run(command, tmp_path).stdout.split() == shown.split()


def test_the_tutorial_shows_its_model():
    model = (ROOT / "examples" / "pooling.onnxtxt").read_text()
    assert model in (ROOT / "docs" / "tutorial.md").read_text()


def test_the_example_target_file_is_read(tmp_path):
    [text] = blocks("docs/target-files.md", "toml")
    (tmp_path / "dsp.toml").write_text(text)
    assert load_target(tmp_path / "dsp.toml").operators["Softmax"][0].max_rank == 4


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            headings = re.findall(
                r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.M
            )
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {file}#{anchor}"
