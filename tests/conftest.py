import gc
import hashlib
import secrets
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from onnx_norm.cli import main
from onnx_norm.verification import search

pytest.register_assert_rewrite(
    "tests.support", "tests.lower.support", "tests.memory.support", "tests.tosa.support"
)

from tests.support import ROOT, exit_status  # noqa: E402  (Its assertions are rewritten too.)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A graph is a web of cycles, which the default threshold of 700 would scan many times as it grows.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=1, help="run one in this many cases of a sweep")
    parser.addoption("--salt", help="decides which cases those are (default: the commit)")


def pytest_configure(config):
    if config.option.sample < 1:
        raise pytest.UsageError("--sample must be at least 1")
    if hasattr(config, "workerinput"):
        config.option.salt = config.workerinput["salt"]
    elif config.option.sample > 1 and config.option.salt is None:
        config.option.salt = _commit() or secrets.token_hex(6)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """xdist's workers must all collect the same tests, even if a commit lands as they start."""
    node.workerinput["salt"] = node.config.option.salt


def _commit():
    """Empty outside a git checkout."""
    command = ["git", "rev-parse", "--short=12", "HEAD"]
    try:
        return subprocess.check_output(
            command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def pytest_report_header(config):
    """Before the tests too, for a run that is cut short."""
    return [f"salt: {config.option.salt}"] if config.option.sample > 1 else []


def pytest_terminal_summary(terminalreporter, config):
    if config.option.sample > 1:
        flags = f"--sample {config.option.sample} --salt {config.option.salt}"
        terminalreporter.write_line(f"To repeat this sample of the sweeps: {flags}")


def pytest_collection_modifyitems(config, items):
    """Samples by a hash, since a stride could fall in step with a parameter."""
    kept, left_out = [], []
    for item in items:
        digest = hashlib.sha256(f"{config.option.salt} {item.nodeid}".encode()).digest()
        is_sampled = int.from_bytes(digest) % config.option.sample == 0
        if is_sampled or not item.get_closest_marker("sweep"):
            kept.append(item)
        else:
            left_out.append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


def pytest_collection_finish():
    """Spares the collector the modules and the cases, which live to the end."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _fewer_extreme_runs(request, monkeypatch):
    """A tiny model is verified on hundreds of inputs. Few will do for a quick test of another part."""
    is_thorough = any(map(request.node.get_closest_marker, ("slow", "consumers")))
    if not is_thorough and request.path.parent.name != "verify":
        monkeypatch.setattr(search, "MAX_EXTREME_RUNS", 2 * search.MIN_EXTREME_RUNS)


@pytest.fixture
def command(capfd):
    """Runs the command line, and returns its status, standard output and standard error."""
    return lambda *arguments: (exit_status(main, arguments), *capfd.readouterr())
