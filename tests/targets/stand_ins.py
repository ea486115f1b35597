"""Running a target's output on its consumer or, more quickly, in ONNX Runtime."""

import functools

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes.consumers import CONSUMERS
from onnx_norm.runtimes.programs import ProgramError, lacks_a_kernel
from tests import consumers
from tests.support import parse, quick_share
from tests.tools import needs_consumer

# The target, and what runs its output.
each_consumer = pytest.mark.parametrize(
    "place",
    [
        pytest.param(("onnx-mlir", "ort"), id="stand-in"),
        pytest.param(("onnx-mlir", "onnx-mlir"), id="onnx-mlir", marks=pytest.mark.consumers),
        pytest.param(("openvino", "openvino"), id="openvino", marks=pytest.mark.consumers),
    ],
)


def sampled(name, cases, every=4):
    """As parameters, of which the default run takes a share."""
    return pytest.mark.parametrize(name, quick_share(sorted(cases), every), ids=str)


def newest(graph, opset=29, **weights):
    model = parse(graph, opset, ir_version=onnx.IR_VERSION)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def run_at(place, model, feeds, **options):
    """Normalizes and runs it. A port whose type has changed is converted."""
    target, consumer = place
    result = onnx_norm.normalize(model, target, **options).model
    onnx.checker.check_model(result, full_check=True)
    given = {port.name: feeds[port.name].astype(_dtype(port)) for port in result.graph.input}
    if consumer != "ort":
        _prepare(consumer)
    try:
        [results] = consumers.run_on(consumer, result, [given])
    except ProgramError as error:
        if consumer == target or not lacks_a_kernel(error):
            raise
        [results] = consumers.run_on("ort", onnx_norm.normalize(result, "ort").model, [given])
    ports = zip(results, model.graph.output, strict=True)
    converted = [(y, y.astype(_dtype(port))) for y, port in ports]
    assert_identical([y for y, _ in converted], [back.astype(y.dtype) for y, back in converted])
    return [back for _, back in converted]


@functools.cache
def _prepare(consumer):
    needs_consumer(consumer)
    CONSUMERS[consumer].describe()  # Imported once, and not in each process.


def _dtype(port):
    return onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)


def assert_identical(actual, expected):
    """Even in the signs of zeros. One NaN is as good as another."""
    assert len(actual) == len(expected) > 0
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if "float" in want.dtype.name:
            got, want = got.astype(float), want.astype(float)
            np.testing.assert_array_equal(got, want, f"result {index}")
            got, want = np.signbit(got[got == 0]), np.signbit(want[want == 0])
        np.testing.assert_array_equal(got, want, f"result {index}")
