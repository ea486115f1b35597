import numpy as np
import pytest

import onnx_norm
from onnx_norm.runtimes.programs import ProgramError
from tests.lower.support import check, one_node
from tests.support import assert_same, floats, parse, run_jit, run_ort, values

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 3


def operands(op, sides=1, lengths=None, steps=5):
    """All that the operator takes, for a batch of 4."""
    width = GATES[op] * HIDDEN
    weights = [floats(sides, *shape) / 3 for shape in ((width, 2), (width, HIDDEN), (2 * width,))]
    lengths = None if lengths is None else np.array(lengths, np.int32)
    more = [floats(sides, 4, HIDDEN, seed=1), floats(sides, 3 * HIDDEN) / 3] if op == "LSTM" else []
    return [floats(steps, 4, 2), *weights, lengths, floats(sides, 4, HIDDEN), *more]


def check_layer(op, given, **attributes):
    attributes = {"tolerance": 1e-4, **attributes}
    check(op, *given, results=3 if op == "LSTM" else 2, hidden_size=HIDDEN, **attributes)


@pytest.mark.parametrize("op", GATES)
def test_lengths_and_clip_in_both_directions(op):
    check_layer(op, operands(op, 2, [5, 2, 0, 1]), direction="bidirectional", clip=0.7)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1, "direction": "reverse", "clip": 1.0}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Affine"], "activation_alpha": [0.5], "activation_beta": [0.1]}),
        ("GRU", {"activations": ["HardSigmoid", "Elu"]}),
        ("GRU", {"activations": ["Softsign", "ThresholdedRelu"], "activation_alpha": [0.3]}),
        ("LSTM", {"activations": ["Sigmoid", "Softplus", "Relu"]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.2, 1.5],
                "activation_beta": [0.4, 0.7],
            },
        ),
    ],
)
def test_attributes(op, attributes):
    check_layer(op, operands(op), **attributes)


def test_rnn_with_an_alpha_for_each_direction():
    attributes = {"activation_alpha": [0.9, 0.2], "activation_beta": [0.0, 0.0]}
    attributes |= {"activations": ["Tanh", "LeakyRelu"], "direction": "bidirectional"}
    check_layer("RNN", operands("RNN", 2), **attributes)


def test_batch_first_layout():
    given, attributes = operands("LSTM", 2, [5, 2, 3, 1]), {"direction": "bidirectional"}
    model, feeds = one_node(
        "LSTM", given, {"hidden_size": HIDDEN, **attributes}, 22, 3, dynamic=False
    )
    y, *last = run_ort(model, **feeds)
    for index in (0, 5, 6):
        given[index] = given[index].swapaxes(0, 1).copy()
    expected = [np.moveaxis(y, 2, 0), *(state.swapaxes(0, 1) for state in last)]
    check_layer("LSTM", given, layout=1, expected=expected, **attributes)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_types(dtype):
    given = [x.astype(np.float16).astype(np.float32) for x in operands("GRU")[:3]]
    model, feeds = one_node("GRU", given, {"hidden_size": HIDDEN}, 22, 2, dynamic=False)
    expected = [y.astype(dtype) for y in run_ort(model, **feeds)]
    check_layer("GRU", [x.astype(dtype) for x in given], expected=expected, tolerance=2e-3)


def test_no_steps():
    expected = [floats(0, 1, 4, HIDDEN), np.zeros((1, 4, HIDDEN), np.float32)]
    check_layer("GRU", operands("GRU", steps=0), expected=expected)


def test_an_activation_without_defaults_is_refused():
    with pytest.raises(onnx_norm.RefusedError, match="ScaledTanh lacks an alpha or a beta"):
        check_layer("GRU", operands("GRU"), activations=["Sigmoid", "ScaledTanh"])


@pytest.mark.parametrize("time_axis", [0, 1])
def test_reverse_sequence(time_axis):
    x, lengths = values(np.int8, 4, 4, 2), np.array([4, 0, 1, 3])
    check("ReverseSequence", x, lengths, time_axis=time_axis, batch_axis=1 - time_axis)


def test_a_length_past_the_end_stops_the_run():
    with pytest.raises(ProgramError, match="out of range"):
        check("ReverseSequence", floats(2, 2), np.array([1, 3]), expected=[floats(2, 2)])


@pytest.mark.parametrize("dims", ["3, 4", "B, T"])
def test_scan_of_opset_8(dims):
    batch = dims[0]
    graph = f"""(int64[{batch}] n, float[{batch}, 2] s, float[{dims}, 2] a, float[{dims}, 2] b)
        => (float[{batch}, 2] last, float[{dims}, 2] every) {{
        last, every = Scan<num_scan_inputs = 2, directions = [0, 1], body = step
            (float[2] t, float[2] p, float[2] q) => (float[2] u, float[2] v) {{
                u = Add(t, p)
                v = Mul(u, q)
            }}>(n, s, a, b)
    }}"""
    model = parse(graph, opset=8)
    feeds = {"n": np.array([4, 1, 3]), "s": floats(3, 2), "a": floats(3, 4, 2)}
    feeds["b"] = floats(3, 4, 2, seed=1)
    assert_same(run_jit(model, **feeds), run_ort(model, **feeds))
