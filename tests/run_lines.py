"""The RUN lines of a lit file, run in this process: starting Python takes longer than most cases.

A line is `[not] COMMAND [2>&1] [| FileCheck ARGUMENTS]`. Commands other than ours go to the shell.
"""

import io
import re
import shlex
import subprocess
from unittest import mock

from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

from onnx_norm import cli, opt
from onnx_norm.rewriter.decisions import TRACE
from tests.support import exit_status

TOOLS = {"%onnx-norm": cli.main, "%opt": opt.main}


def run_file(path, scratch, capfd):
    lines = re.findall(r"^# RUN: (.*)", path.read_text(), re.MULTILINE)
    assert lines, f"{path} has no RUN line"
    paths = {"%s": path, "%S": path.parent, "%t": scratch / "out.tmp"}
    for line in lines:
        _run_line(re.sub("%[sSt]", lambda name: shlex.quote(str(paths[name[0]])), line), capfd)


def _run_line(line, capfd):
    command, is_checked, check_arguments = line.partition(" | FileCheck ")
    status = _run_command(command.removeprefix("not ").removesuffix(" 2>&1"))
    output, errors = capfd.readouterr()
    transcript = f"{line}\n{errors}{output}"
    assert (status != 0) == command.startswith("not "), f"exit status {status}: {transcript}"
    if is_checked:
        text = errors + output if command.endswith(" 2>&1") else output
        assert _file_check(check_arguments, text) == 0, f"FileCheck fails: {transcript}"


def _run_command(command):
    tool, *arguments = shlex.split(command)
    if tool not in TOOLS:
        return subprocess.run(command, shell=True).returncode
    level = TRACE.level
    try:
        with mock.patch.object(TRACE, "handlers", []):  # `--trace` lasts as long as the process.
            return exit_status(TOOLS[tool], arguments)
    finally:
        TRACE.setLevel(level)


def _file_check(arguments, text):
    options = parse_argv_options(["FileCheck", *shlex.split(arguments)])
    with mock.patch("sys.stdin", io.StringIO(text)):
        return Matcher.from_opts(options).run()
