"""Forms and chains that OpenVINO miscomputes or does not load, with static and dynamic shapes.

It takes other paths for the two: only with static shapes does it compile a chain into one kernel.
"""

from typing import NamedTuple

import numpy as np
import onnx
import pytest

import onnx_norm
from tests import consumers
from tests.support import assert_same, floats, normalized, onnx_type, parse, run_ort
from tests.tools import needs_consumer

INF, NAN = np.inf, np.nan


class Case(NamedTuple):
    body: str
    feeds: dict
    stored: str = ""
    opset: int = 21
    # By default, ONNX Runtime's.
    expected: np.ndarray | None = None


EDGES = np.float32([1.5, NAN, INF, -INF, -2, 0, 3e38, 7, -0.25, 1e-3])

CASES = {
    **{
        f"a tested value is read again: {test}": Case(
            f"t = Add(x, one) c = {test}(t) y = Where(c, one, t)", {"x": EDGES}, "float one = {1}"
        )
        for test in (
            "IsNaN",
            "IsInf",
            "IsInf<detect_negative = 0>",
            "IsInf<detect_positive = 0>",
            "IsInf<detect_negative = 0, detect_positive = 0>",
        )
    },
    "rounding by a large offset": Case(
        "t = Add(x, c) y = Sub(t, c)", {"x": EDGES}, "float c = {12582912}"
    ),
    "Softplus": Case("y = Softplus(x)", {"x": floats(3, 5)}),
    "a root of a quotient is rounded": Case(
        "q = Div(a, b) r = Sqrt(q) y = Floor(r)",
        {"a": np.arange(4, 800, 4, np.float32), "b": np.arange(1, 200, dtype=np.float32)},
    ),
}


def prepared(case, is_dynamic):
    """Returns the model, the true ranges of its 64-bit inputs, and its right results."""
    model = parse(
        f"() => (y) {f'<{case.stored}>' * bool(case.stored)} {{ {case.body} }}", case.opset
    )

    def port(name, x, dims):
        return onnx.helper.make_tensor_value_info(name, onnx_type(x.dtype.type), dims)

    for name, x in case.feeds.items():
        names = [f"{name}{axis}" for axis in range(x.ndim)]
        model.graph.input.append(port(name, x, names if is_dynamic else x.shape))
    [y] = run_ort(model, **case.feeds) if case.expected is None else [case.expected]
    model.graph.output[0].CopyFrom(port("y", y, [None] * y.ndim))
    wide = {name: x for name, x in case.feeds.items() if x.dtype == np.int64 and x.size}
    return model, {name: (int(x.min()), int(x.max())) for name, x in wide.items()}, [y]


@pytest.mark.parametrize("name", CASES)
def test_the_rewrite_gives_the_same_results(name):
    model, ranges, expected = prepared(CASES[name], is_dynamic=False)
    result = normalized(model, target="openvino", ranges=ranges)
    assert_same(run_ort(result.model, **CASES[name].feeds), expected)


@pytest.mark.consumers
@pytest.mark.sweep
@pytest.mark.parametrize("shapes", ["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_openvino_runs_it_right(name, shapes):
    needs_consumer("openvino")
    model, ranges, expected = prepared(CASES[name], shapes == "dynamic")
    result = onnx_norm.normalize(model, "openvino", ranges=ranges)
    [actual] = consumers.run_on("openvino", result.model, [CASES[name].feeds])
    assert_same(actual, expected)
