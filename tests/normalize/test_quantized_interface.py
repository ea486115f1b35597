"""`--interface quantized`."""

import numpy as np
import pytest

import onnx_norm
from tests.support import floats, normalized, op_types, parse, refusals, run_ort

STORED = "<float s = {0.05}, uint8 z = {120}, float[3] t = {0.1, 0.2, 0.4}, int8[3] u = {1, -2, 3}>"


def test_ports_keep_their_names_and_layout():
    model = parse(f"""(float[2, 3] x) => (float[6] y, float[3, 2] also, float[3, 2] twice) {STORED} {{
        a = Transpose(x) q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, s, z) twice = Add(d, d)
        r = QuantizeLinear<axis = 0>(d, t, u) also = DequantizeLinear<axis = 0>(r, t, u)
        k = Constant<value_ints = [6]>() y = Reshape(d, k) }}""")
    result = onnx_norm.normalize(model, interface="quantized")
    ports = [(p.name, p.side, p.type, p.zero_point, p.axis) for p in result.report.quantization]
    assert ports == [
        ("x", "input", "uint8", 120, None),
        ("y", "output", "uint8", 120, None),
        ("also", "output", "int8", [1, -2, 3], 0),
    ]
    [warning] = result.report.warnings
    assert "'twice' stays float" in warning.reason
    x = np.uint8([[0, 7, 255], [120, 121, 90]])
    np.testing.assert_array_equal(run_ort(result.model, x=x)[0], x.T.ravel())
    assert onnx_norm.verify(model, result, inputs={"x": floats(2, 3) * 4})


def test_nothing_of_the_two_nodes_is_left():
    model = parse("""(float[4] x) => (float[4] y) <float s = {0.05}> {
        q = QuantizeLinear(x, s) n = BitwiseNot(q) y = DequantizeLinear(n, s) }""")
    result = normalized(model, interface="quantized")
    assert set(op_types(result.model)) <= {"BitwiseNot", "Identity"}
    assert not result.model.graph.initializer
    with pytest.raises(onnx_norm.InputError, match="--range"):
        onnx_norm.normalize(model, interface="quantized", ranges={"x": (0, 1)})


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Relu(x)",
        "q, a, b = DynamicQuantizeLinear(x) y = DequantizeLinear(q, a, b)",
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Add(d, x)",
    ],
)
def test_a_model_with_nothing_to_drop_is_refused(nodes):
    model = parse(f"(float[2, 3] x) => (float[2, 3] y) {STORED} {{ {nodes} }}")
    assert len(refusals(model, "interface", interface="quantized")) == 1
