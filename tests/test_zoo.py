"""More architectures of transformers, each compiled once for all its sizes."""

import pytest

from tests.support import DATA, assert_same, compiled, recorded_cases


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name for path in (DATA / "zoo").iterdir()))
def test_right_in_linalg(name):
    folder = DATA / "zoo" / name
    run = compiled(folder / "model.onnx")
    for feeds, answers in recorded_cases(folder):
        assert_same(run(feeds), [answers["y"]], 1e-4)
