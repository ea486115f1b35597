"""Rewrites at the far ends of their inputs, and a second run on what they wrote."""

import numpy as np
import pytest

import onnx_norm
from tests.support import assert_same, floats, op_types, parse, run_ort
from tests.targets.stand_ins import each_consumer, run_at


def layer(op_type, attributes="", steps="T", batch="2", starts=True):
    width, states = 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type], "hc"[: 1 + (op_type == "LSTM")]
    firsts = "".join(f", float[1,{batch},3] {name}0" for name in states if starts)
    lasts = "".join(f", float[1,{batch},3] {name}" for name in states)
    operands = "x, w, r" + (", , , " + ", ".join(f"{name}0" for name in states)) * starts
    return parse(
        f"""(float[{steps},{batch},2] x, float[1,{width},2] w, float[1,{width},3] r{firsts})
        => (float[{steps},1,{batch},3] y{lasts}) {{
        y, {", ".join(states)} = {op_type}<hidden_size = 3{attributes}>({operands}) }}""",
        21,
    )


def feeds_for(model, steps):
    ports = ((x.name, x.type.tensor_type.shape.dim) for x in model.graph.input)
    return {name: floats(*(dim.dim_value or steps for dim in dims)) / 4 for name, dims in ports}


@pytest.mark.parametrize(
    ("consumer", "op_type", "starts"),
    [
        ("ort", "RNN", True),
        *(
            pytest.param("onnx-mlir", *form, marks=pytest.mark.consumers)
            for form in (("RNN", True), ("GRU", True), ("LSTM", True), ("LSTM", False))
        ),
    ],
)
def test_a_layer_with_no_step_ends_in_zeros(consumer, op_type, starts):
    """ONNX Runtime gives zeros, but it leaves an LSTM's cell state unset and aborts on a GRU."""
    model = layer(op_type, ', direction = "reverse"', starts=starts)
    kept = op_types(onnx_norm.normalize(model, "onnx-mlir").model)
    assert op_type in kept and ("Where" in kept) == starts
    place, some = ("onnx-mlir", consumer), feeds_for(model, 3)
    y, *states = expected = run_ort(model, **some)
    assert_same(run_at(place, model, some), expected)
    assert_same(run_at(place, model, feeds_for(model, 0)), [y[:0], *map(np.zeros_like, states)])


@each_consumer
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_long_axis_wraps_widely(place, is_fed):
    """The product of the size and the pad is past int32."""
    fed, stored = (", int64[2] p", "") if is_fed else ("", "<int64[2] p = {50000, 3}>")
    graph = f'(float[N] x{fed}) => (float[M] y) {stored} {{ y = Pad<mode = "wrap">(x, p) }}'
    x, pads = np.arange(70_001, dtype="f"), np.int64([50_000, 3])
    assert_same(run_at(place, parse(graph, 21), {"x": x, "p": pads}), [np.pad(x, pads, "wrap")])


@each_consumer
def test_a_determinant_keeps_a_nan(place):
    x = np.float32([[[1, 2], [np.nan, 3]], [[0, np.nan], [0, 1]], [[1, 2], [4, 3]]])
    model = parse("(float[N,2,2] x) => (float[N] y) { y = Det(x) }", 21)
    assert_same(run_at(place, model, {"x": x}), [np.float32([np.nan, np.nan, -5])])


def test_a_pool_of_grams_may_start_late():
    model = parse(
        """(int64[N] x) => (float[2] y) { y = TfIdfVectorizer<mode = "TF", min_gram_length = 1,
        max_gram_length = 2, max_skip_count = 0, ngram_counts = [1, 2], pool_int64s = [7, 1, 2, 1],
        ngram_indexes = [1, 0]>(x) }""",
        21,
    )
    x = np.int64([7, 7, 2, 1])
    assert_same(run_at(("onnx-mlir", "ort"), model, {"x": x}), run_ort(model, x=x))


def resize(listed, operands):
    return parse(
        f"(float[1,2,H,W] x, {listed}[4] s) => (float[?,?,?,?] y) {{ y = Resize({operands}) }}", 21
    )


SOFT = ', activations = ["Sigmoid", "Softsign"]'
AGAIN = {
    "gru": ("webgpu", layer("GRU", SOFT, "4", "N", starts=False)),
    "gru of any length": ("webgpu", layer("GRU", SOFT, "T", "N", starts=False)),
    "lstm": ("webgpu", layer("LSTM", SOFT.replace("]", ', "Tanh"]'), "4", "N")),
    "guarded rnn": ("onnx-mlir", layer("RNN")),
    "resize by sizes": ("openvino", resize("int64", "x, , , s")),
    "resize by scales": ("openvino", resize("float", "x, , s")),
}


@pytest.mark.parametrize("name", AGAIN)
def test_a_second_run_changes_nothing(name):
    target, model = AGAIN[name]
    once = onnx_norm.normalize(model, target).model
    again = onnx_norm.normalize(once, target)
    assert not again.report.changes and again.model == once
