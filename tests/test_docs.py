"""The manual says what the code does."""

import re

from lowering.table import table
from onnx_norm.report import Code
from tests.support import ROOT


def test_the_operator_table_is_current():
    assert (ROOT / "docs" / "operators.md").read_text() == table()


def test_every_code_is_explained():
    explained = re.findall(
        r"^\| `([a-z-]+)` \| (?:change|warning|refusal)",
        (ROOT / "docs" / "report.md").read_text(),
        re.M,
    )
    assert sorted(explained) == sorted(Code)
