import numpy as np
import onnx

from onnx_norm.runtimes import programs
from tests.support import assert_same, floats, parse

X = floats(2, 128)


def weighty(seed=0):
    """Needs a change, and has weights on both sides of every size threshold."""
    model = parse(
        """(float[2, 128] x) => (float[256] y) {
            a = MatMul(x, large)
            b = Add(a, small)
            c = Pow(b, two)
            y = Reshape(c, flat)
        }"""
    )
    stored = {
        "large": floats(128, 128, seed=seed),
        "small": floats(128),
        "two": np.int64(2),
        "flat": np.int64([-1]),
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in stored.items()
    )
    return model


def save_external(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"location": f"{path.name}.data", "size_threshold": 0} | options
    onnx.save(model, path, save_as_external_data=True, **options)
    return path


def assert_loads(path, seed=0):
    onnx.checker.check_model(path, full_check=True)
    expected = ((X @ floats(128, 128, seed=seed) + floats(128)) ** 2).ravel()
    assert_same(programs.in_onnx_runtime(path)({"x": X}), [expected], 1e-3)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
