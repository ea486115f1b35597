"""The manual says what the code does."""

import doctest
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
from onnx_norm.targets.patterns import Pattern
from tests.support import ROOT
from tests.tools import needs, needs_consumer

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FOLDERS = ["onnx_norm", "lowering", "tests", "lit_tests", "benchmarks", "examples"]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def blocks(page, language):
    return [code for kind, code in CODE_BLOCK.findall(read(page)) if kind == language]


def prose(page):
    return CODE_BLOCK.sub("", read(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def leads_somewhere(file, anchor):
    return file.exists() and (not anchor or anchor in anchors(file))


def test_links_lead_somewhere():
    links = [
        (page.name, page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose(page))
    ]
    assert len(links) > len(PAGES)
    assert [link for link in links if not leads_somewhere(*link[1:])] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", read("README.md"), re.M)
    assert sorted(ROOT / each for each in listed) == sorted(PAGES[1:])


def test_the_source_cites_pages_that_exist():
    sources = [
        path
        for folder in FOLDERS
        for pattern in ("*.py", "*.toml", "*.sh", "*.c")
        for path in (ROOT / folder).rglob(pattern)
    ]
    cited = [
        (source.name, ROOT / page, anchor)
        for source in sources
        for page, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", read(source))
    ]
    assert cited
    assert [each for each in cited if not leads_somewhere(*each[1:])] == []


def test_the_pages_cite_paths_that_exist():
    """A path may start at any folder, as `linalg/builder.py` does. Capitals mark a placeholder."""
    tree = [path for folder in [*FOLDERS, "docs", ".ci"] for path in (ROOT / folder).rglob("*")]
    names = "".join(f"/{path.relative_to(ROOT).as_posix()}\n" for path in [*ROOT.iterdir(), *tree])
    whole = rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w/.-]*\w"
    partial = r"(?<=`)[\w/]+(?:\.py|/)(?=`)"
    cited = {
        (page.name, path.rstrip("/"))
        for page in PAGES
        for path in re.findall(f"{whole}|{partial}", read(page))
        if path.islower()
    }
    assert cited
    assert [(page, path) for page, path in sorted(cited) if f"/{path}\n" not in names] == []


@pytest.mark.parametrize("page", PAGES[2:], ids=lambda page: page.name)
def test_a_page_starts_with_an_example(page):
    opening, *_ = re.split(r"^## (?!The failing model)", read(page), flags=re.M)
    assert CODE_BLOCK.search(opening)


def test_the_operator_table_is_current():
    assert read("docs/operators.md") == table()


def test_every_code_is_explained():
    row = r"^\| `([a-z0-9-]+)` \| (?:change|warning|refusal)"
    assert sorted(re.findall(row, read("docs/report.md"), re.M)) == sorted(Code)


def test_every_pattern_is_explained():
    formats, _ = read("docs/target-files.md").split("### Guards")
    assert [pattern for pattern in Pattern if f"`{pattern}`" not in formats] == []


def test_the_tutorial_shows_its_model():
    assert read("examples/pooling.onnxtxt") in read("docs/tutorial.md")


def test_the_example_target_file_is_read(tmp_path):
    [text] = blocks("docs/target-files.md", "toml")
    (tmp_path / "dsp.toml").write_text(text)
    assert load_target(tmp_path / "dsp.toml").operators["Softmax"][0].max_rank == 4


@pytest.fixture
def run(tmp_path):
    """Runs a command in a folder that has a clone's examples."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    def run(command):
        program, *arguments = shlex.split(command)
        return subprocess.run(
            [sys.executable if program == "python" else program, *arguments],
            cwd=tmp_path,
            env={**os.environ, "COLUMNS": "120", "PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    return run


def marker(page, session):
    """Of the examples, the default run has only the README's first."""
    if "examples/export.py" in session:
        return pytest.mark.torch
    if "$ onnx-mlir" in session:
        return pytest.mark.consumers
    return () if page.name == "README.md" else pytest.mark.slow


def sessions():
    """Each `console` block stands alone, except that the tutorial's follow one another."""
    for page in PAGES:
        found = blocks(page, "console")
        for number, session in enumerate(["".join(found)] if page.stem == "tutorial" else found):
            yield pytest.param(session, id=f"{page.stem}-{number}", marks=marker(page, session))


def steady(output):
    """Without what depends on the machine: line breaks, rules, errors, and the count of runs."""
    return " ".join(re.sub(r"─+|\S+(?= +ok$)|\d+(?= runs of)", "", output, flags=re.M).split())


@pytest.mark.parametrize("session", [*sessions()])
def test_the_commands_print_what_is_shown(session, run):
    """In what is shown, `...` stands for any text."""
    if "$ onnx-mlir" in session:
        needs_consumer("onnx-mlir")
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M)
    assert steps
    for command, shown in steps:
        printed = run(command).stdout
        is_shown = doctest.OutputChecker().check_output
        assert is_shown(steady(shown), steady(printed), doctest.ELLIPSIS), printed


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "architecture",
        "converting",
        "deploying",
        "interface",
        "serving",
        pytest.param("stablehlo", marks=pytest.mark.xla),
    ],
)
def test_the_first_commands_work(page, run):
    """For the pages that do not show what their commands print."""
    commands = blocks(f"docs/{page}.md", "sh")[0].splitlines()
    if page == "deploying":
        needs("gcc")
    for command in commands:
        assert (done := run(command)).returncode == 0, done.stdout
