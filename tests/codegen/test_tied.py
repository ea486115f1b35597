"""An embedding table that a product reads too."""

import numpy as np
import pytest

import onnx_norm
from onnx_norm.emit.lowered import backend_of
from onnx_norm.runtimes.programs import in_engine
from tests.memory.test_codegen import with_weights
from tests.support import assert_same, floats


@pytest.mark.parametrize(
    "product", ["t = Transpose(w) y = MatMul(e, t)", "y = Gemm<transB = 1>(e, w)"]
)
def test_it_is_stored_once(product):
    graph = f"(int64[N] i) => (float[N, 33] e, float[N, 1001] y) {{ e = Gather(w, i) {product} }}"
    lowered = onnx_norm.lower(with_weights(graph, w=(w := floats(1001, 33))), "native")
    assert sum(x.size for x in backend_of(lowered).weights.resources.values()) < 1.2 * w.size
    rows, y = in_engine(lowered, "native")({"i": (i := np.int64([1000, 0, -2, 17, 64]))})
    assert np.array_equal(rows, w[i])
    assert_same([y], [w[i] @ w.T], 1e-4)
