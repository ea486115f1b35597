"""The manual says what the code does."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from lowering.table import table
from onnx_norm.report import Code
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


@pytest.mark.slow
@pytest.mark.parametrize("page", ["command-line.md", "memory.md", "onnx-mlir.md", "tosa.md"])
def test_the_commands_work(page, tmp_path):
    """Those of export.md are a test of their own."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    assert blocks
    for line in "".join(blocks).splitlines():
        subprocess.run([sys.executable, *shlex.split(line)[1:]], cwd=tmp_path, check=True)


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            headings = re.findall(
                r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.M
            )
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {file}#{anchor}"
