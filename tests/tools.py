"""Programs from outside Python."""

import os
import shutil

import pytest


def needs(program):
    """The program's path. Without it a test is skipped, except in CI, which must have it."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path
