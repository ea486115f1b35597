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
