import zlib

import pytest
from hypothesis import HealthCheck, settings

from onnx_norm.cli import main

pytest.register_assert_rewrite(
    "tests.support", "tests.lower.support", "tests.memory.support", "tests.tosa.support"
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=1, help="run one in this many cases of a sweep")


def pytest_collection_modifyitems(config, items):
    """By a hash, since a stride could fall in step with a parameter."""
    kept, left_out = [], []
    for item in items:
        is_sampled = zlib.crc32(item.nodeid.encode()) % config.option.sample == 0
        if is_sampled or not item.get_closest_marker("sweep"):
            kept.append(item)
        else:
            left_out.append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.fixture
def command(capfd):
    """Runs the command line, and returns its status, standard output and standard error."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return run
