"""Forms on which the probe's generated nodes showed WebGPU to fail."""

import pytest

import onnx_norm
from tests import consumers
from tests.support import assert_same, floats, parse, run_ort
from tests.tools import needs_consumer

# The graph, the shapes of its inputs, and the opset.
CASES = {
    "an inner ellipsis": (
        '(float[N,4,4] a, float[2,4,4] b) => (float[?,?,?,?] y) { y = Einsum<equation = "...ijB,k...jB->...jiBk">(a, b) }',
        [(3, 4, 4), (2, 4, 4)],
        21,
    ),
    "a broadcast scale": (
        "(float[N,5] x, float[1] s) => (float[N,5] y) { y = RMSNormalization(x, s) }",
        [(3, 5), (1,)],
        23,
    ),
    "groups in three dimensions": (
        "(float[N,4,3,3,3] x, float[6,2,2,1,2] w) => (float[N,6,2,3,2] y) { y = Conv<group = 2>(x, w) }",
        [(2, 4, 3, 3, 3), (6, 2, 2, 1, 2)],
        21,
    ),
    "a sampled volume": (
        "(float[N,2,3,3,3] x, float[N,2,1,2,3] g) => (float[N,2,2,1,2] y) { y = GridSample(x, g) }",
        [(2, 2, 3, 3, 3), (2, 2, 1, 2, 3)],
        20,
    ),
    "a resized vector": (
        "(float[N] x) => (float[?] y) <float[1] s = {1.5}> { y = Resize(x, , s) }",
        [(4,)],
        19,
    ),
    "another activation": (
        """(float[3,N,2] x, float[1,6,2] w, float[1,6,2] r) => (float[?,?,?,?] y) {
        y = GRU<hidden_size = 2, activations = ["Sigmoid", "Softsign"]>(x, w, r) }""",
        [(3, 2, 2), (1, 6, 2), (1, 6, 2)],
        21,
    ),
    "clipped peepholes": (
        """(float[3,N,2] x, float[1,8,2] w, float[1,8,2] r, float[1,6] p) => (float[?,?,?,?] y) {
        y = LSTM<hidden_size = 2, clip = 0.5>(x, w, r, , , , , p) }""",
        [(3, 2, 2), (1, 8, 2), (1, 8, 2), (1, 6)],
        21,
    ),
}  # fmt: skip


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.consumers)])
@pytest.mark.parametrize("name", CASES)
def test_it_avoids_that_kernel_and_gives_the_same_results(name, is_real):
    graph, shapes, opset = CASES[name]
    if is_real:
        needs_consumer("webgpu")
    model = parse(graph, opset)
    feeds = {
        port.name: floats(*shape, seed=seed)
        for seed, (port, shape) in enumerate(zip(model.graph.input, shapes, strict=True))
    }
    result = onnx_norm.normalize(model, "webgpu")
    assert result.report.changes or [each.code for each in result.report.warnings] == ["fallback"]
    [actual] = consumers.run_on("webgpu" if is_real else "ort", result.model, [feeds])
    assert_same(actual, run_ort(model, **feeds))
