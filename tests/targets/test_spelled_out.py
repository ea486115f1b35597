"""Signals, sorts, run-time axes, recurrent layers and statistics, where a consumer lacks them."""

from typing import NamedTuple

import numpy as np
import onnx
import pytest

import onnx_norm
from tests import consumers
from tests.support import (
    assert_same,
    floats,
    name_of,
    normalized,
    op_types,
    parse,
    quick_share,
    refusals,
    run_ort,
    values,
)
from tests.tools import needs_consumer

MLIR, OPENVINO = TARGETS = ("onnx-mlir", "openvino")
INF, NAN = np.inf, np.nan


class Case(NamedTuple):
    # Its results are y, and then y1, y2 and so on. Any `x` has dynamic sizes in a second run.
    body: str
    feeds: dict
    stored: str = ""
    # By default, ONNX Runtime's.
    expected: list | None = None
    opset: int = 21
    targets: tuple = TARGETS


def signal(length, parts=2, batch=(2,)):
    """Scaled, so that its spectrum has ordinary values."""
    return floats(*batch, length, parts) / np.float32(2 * length**0.5)


def spectrum(length, parts=2, batch=(2,), inverse=0, onesided=0):
    """NumPy's, as ONNX Runtime's own long transforms are off in the fourth digit."""
    x = signal(length, parts, batch) * np.float32(length if inverse else 1)
    given = x.astype(float) @ np.array([1, 1j])[:parts]
    y = (np.fft.ifft if inverse else np.fft.fft)(given)[..., : length // (1 + onesided) + onesided]
    body = f"y = DFT<inverse = {inverse}, onesided = {onesided}>(x)"
    return Case(body, {"x": x}, expected=[np.float32(np.stack([y.real, y.imag], -1))])


def stft(length):
    """One frame."""
    whole = spectrum(length, 1, onesided=1)
    stored = f"int64 n = {{{length}}}"
    return Case('y = STFT(x, n, "", n)', whole.feeds, stored, [whole.expected[0][:, None]])


def layer(op_type, attributes, ways=1, steps=4, lengths=None, count=None):
    gates, count = {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type], count or 2 + (op_type == "LSTM")
    shapes = {"w": (gates * 3, 2), "r": (gates * 3, 3), "b": (gates * 6,), "h": (3, 3)}
    shapes |= {"c": (3, 3), "p": (9,)} if op_type == "LSTM" else {}
    feeds = {name: floats(ways, *shapes[name], seed=ord(name)) / 4 for name in shapes}
    operands = ["x", "w", "r", "b", "n" if lengths else '""', *[*shapes][3:]]
    feeds |= {"x": floats(steps, 3, 2)} | ({"n": np.int32(lengths)} if lengths else {})
    results = ", ".join(["y", "y1", "y2"][:count])
    return Case(
        f"{results} = {op_type}<hidden_size = 3, {attributes}>({', '.join(operands)})", feeds
    )


def empty_layer():
    case = layer("GRU", 'activations = ["HardSigmoid", "Tanh"]', steps=0)
    return case._replace(expected=[np.zeros(each, "f") for each in ((0, 1, 3, 3), (1, 3, 3))])


def batch_first():
    """ONNX Runtime runs only the other layout."""
    usual = layer("RNN", 'clip = 0.5, direction = "bidirectional"', 2)
    y, h = model_of(usual, False)[1]
    feeds = usual.feeds | {name: usual.feeds[name].swapaxes(0, 1) for name in "xh"}
    body = usual.body.replace("<", "<layout = 1, ")
    return Case(body, feeds, expected=[y.transpose(2, 0, 1, 3), h.swapaxes(0, 1)])


def sorted_ties(length, k):
    x = values(np.int32, length)
    order = np.argsort(-x, kind="stable")[:k]
    stored = f"int64[1] k = {{{k}}}"
    return Case("y, y1 = TopK(x, k)", {"x": x}, stored, [x[order], order])


def model_of(case, is_dynamic):
    def port(name, array, is_open):
        sizes = [f"{name}{i}" if is_open else str(n) for i, n in enumerate(array.shape)]
        return f"{name_of(array.dtype)}[{', '.join(sizes)}] {name}".replace("[]", "")

    inputs = ", ".join(port(name, x, is_dynamic and name == "x") for name, x in case.feeds.items())
    stored = case.stored and f"<{case.stored}>"
    model = parse(f"({inputs}) => () {stored} {{ {case.body} }}", case.opset)
    names = [name for name in model.graph.node[-1].output if name]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    expected = case.expected or run_ort(model, **case.feeds)
    outputs = ", ".join(port(name, y, True) for name, y in zip(names, expected, strict=True))
    return parse(f"({inputs}) => ({outputs}) {stored} {{ {case.body} }}", case.opset), expected


def axes(*listed):
    return np.int64(listed)


BLOCK, TIES = floats(2, 3, 4), values(np.float32, 4, 3, 5).round()
ROWS = np.float32([[2, 1], [1, 2], [2, 1], [1, -0.0], [1, 0], [-INF, 7], [1, 2]])
PARAMETERS = {name: abs(floats(3, seed=ord(name))) for name in "sbmv"}
WIDE = np.int32(
    [[2**31 - 1, 2**31 - 2, 2**31 - 4], [-(2**31), -(2**31), 5], [7, -9, 0], [9, -7, 2]]
)
UNIQUE = "y, y1, y2, y3 = Unique"
GRAMS = """min_gram_length = 1, max_gram_length = 3, max_skip_count = 2, ngram_counts = [0, 2, 8],
    pool_int64s = [3, -1, 1, 2, 2, 1, 0, 0, 2, 1, 0, 1, 1, 1], ngram_indexes = [6, 0, 2, 1, 7, 4, 3],
    weights = [0.5, 2.0, 3.0, 1.0, 7.0, 0.25, 5.0]"""
TOKENS = {"x": values(np.int32, 2, 40) % 4 - 1}
MEL = "int64 n = {80}, int64 size = {400}, int64 rate = {16000}, float high = {7600}"

CASES = {
    "dft_400": spectrum(400, 1, onesided=1),
    "dft_4096": spectrum(4096, inverse=1),
    "dft_48000": spectrum(48_000, 1, ()),
    "dft_of_a_short_prime": spectrum(131),
    "dft_of_a_long_prime": spectrum(1031, batch=(2, 1)),
    "dft_of_one": spectrum(1),
    "dft_padded": Case("y = DFT<axis = 1>(x, n)", {"x": floats(2, 3, 4, 2)}, "int64 n = {7}", opset=17),
    "dft_cut_at_run_time": Case("y = DFT<onesided = 1>(x, n)", {"x": signal(9, 1), "n": np.array(6)}),
    "dft_axis_at_run_time": Case('y = DFT(x, "", a)', {"x": floats(2, 3, 4, 1), "a": np.array(-3)}),
    "real_inverse": Case("y = DFT<inverse = 1, onesided = 1>(x)", {"x": signal(5)}),
    "real_inverse_odd": Case("y = DFT<inverse = 1, onesided = 1>(x, n)", {"x": signal(5)}, "int64 n = {9}"),
    "stft": Case("y = STFT(x, n, w)", {"x": signal(50, 1), "w": floats(12)}, "int64 n = {5}"),
    "stft_of_complex": Case("y = STFT<onesided = 0>(x, n, w)", {"x": signal(9), "w": floats(4)}, "int64 n = {2}"),
    "stft_of_a_prime": stft(1031),
    "stft_at_run_time": Case('y = STFT<onesided = 0>(x, n, "", m)', {"x": signal(20), "n": np.array(3), "m": np.array(6)}),
    "mel": Case("y = MelWeightMatrix(n, size, rate, low, high)", {}, f"{MEL}, float low = {{20}}"),
    "mel_at_run_time": Case("y = MelWeightMatrix(n, size, rate, low, high)", {"low": np.array(20, "f")}, MEL, targets=(MLIR,)),
    "hamming": Case("y = HammingWindow<periodic = 0>(n)", {"n": np.array(9)}),
    "blackman": Case("y = BlackmanWindow(n)", {}, "int64 n = {400}"),
    "unique": Case(f"{UNIQUE}(x)", {"x": TIES}),
    "unique_unsorted": Case(f"{UNIQUE}<sorted = 0>(x)", {"x": values(np.int8, 5000)}),
    "unique_rows": Case(f"{UNIQUE}<axis = 0>(x)", {"x": ROWS}),
    "unique_columns": Case(f"{UNIQUE}<axis = -1, sorted = 0>(x)", {"x": ROWS.T[None]}),
    "unique_of_one": Case(f"{UNIQUE}(x)", {"x": floats(1)}),
    "unique_of_none": Case(f"{UNIQUE}(x)", {"x": floats(0)}),
    "unique_nan": Case(f"{UNIQUE}(x)", {"x": np.float32([3, NAN, INF, 0, 3, NAN])}, expected=[np.float32([0, 3, INF, NAN]), axes(3, 0, 2, 1), axes(1, 3, 2, 0, 1, 3), axes(1, 2, 1, 2)]),
    "top_of_columns": Case("y, y1 = TopK<axis = 0>(x, k)", {"x": TIES}, "int64[1] k = {2}"),
    "top_at_rank_7": Case("y, y1 = TopK<axis = 3>(x, k)", {"x": TIES.reshape(2, 1, 2, 3, 1, 1, 5)}, "int64[1] k = {2}"),
    "top_at_run_time": Case("y, y1 = TopK<largest = 0>(x, k)", {"x": floats(2, 900).round(), "k": axes(300)}),
    "top_none": Case("y, y1 = TopK(x, k)", {"x": TIES, "k": axes(0)}),
    "top_of_many": sorted_ties(60_000, 50_000),
    "det": Case("y = Det(x)", {"x": floats(2, 6, 6) / 2}),
    "det_with_swaps": Case("y = Det(x)", {"x": np.float32([[0, 2, 0], [1e-9, 0, 3], [4, 1, 0]])}),
    "det_singular": Case("y = Det(x)", {"x": np.float32([[[0, 1], [0, 2]]])}),
    **{
        mode.lower(): Case(f'y = TfIdfVectorizer<mode = "{mode}", {GRAMS}>(x)', TOKENS)
        for mode in ("TF", "IDF", "TFIDF")
    },
    **{
        f"{op}_axes": Case(f"y = {op}<keepdims = {keeps}>(x, a)", {"x": BLOCK, "a": listed})
        for op, keeps, listed in (
            ("ReduceSum", 0, axes(-1, 0)),
            ("ReduceMean", 1, axes(1)),
            ("ReduceMax", 0, axes(0)),
            ("ReduceL2", 0, axes(2, 0, 1)),
            ("ReduceLogSumExp", 1, axes(0, -2)),
            ("ReduceMin", 1, axes()),
        )
    },
    **{
        f"any_number_of_axes_{len(listed)}_{noop}": Case(f"x1 = Cast<to = 7>(x) y = ReduceProd<noop_with_empty_axes = {noop}>(z, x1)", {"x": np.int8(listed), "z": BLOCK / 2})
        for listed, noop in (([], 0), ([], 1), ([2, -3], 0))
    },
    "no_axes_listed": Case("y = ReduceSumSquare<axes: ints = []>(x)", {"x": floats(5)}, opset=13),
    "maximum_of_none": Case("y = ReduceMax(x, a)", {"x": floats(2, 0, 3), "a": axes(1)}),
    "squeeze": Case("y = Squeeze(x, a)", {"x": floats(1, 2, 1, 1, 3), "a": axes(-2, 0)}),
    "unsqueeze": Case("y = Unsqueeze(x, a)", {"x": BLOCK, "a": axes(-1, 1)}),
    "slice": Case("y = Slice(x, s, e, a, d)", {"x": BLOCK, "a": axes(-1, 0)}, "int64[2] s = {3, 1}, int64[2] e = {0, 9}, int64[2] d = {-2, 1}"),
    "pad": Case('y = Pad<mode = "edge">(x, p, "", a)', {"x": BLOCK, "a": axes(-1, 0)}, "int64[4] p = {1, 0, 2, 3}"),
    "cum_sum": Case("y = CumSum<exclusive = 1>(x, a)", {"x": floats(2, 1, 3), "a": np.array(-2)}),
    "cum_sum_of_a_found_one": Case("n = Shape<start = 1>(x) s = Concat<axis = 0>(one, n) t = Reshape(x, s) y = CumSum<reverse = 1>(t, a)", {"x": floats(1, 5)}, "int64[1] one = {1}, int64 a = {0}"),
    "least_of_no_bounded_values": Case("t = Cast<to = 1>(x) y = ReduceMin(t, a)", {"x": values(np.int8, 2, 0)}, "int64[1] a = {1}"),
    "uneven_split": Case("y, y1, y2 = Split<num_outputs = 3>(x)", {"x": floats(5)}),
    "split": Case("y, y1, y2 = Split<axis = -1>(x, s)", {"x": BLOCK, "s": axes(1, 0, 3)}),
    "wide_mean": Case("y = ReduceMean(z, a)", {"z": WIDE}, "int64[1] a = {1}"),
    "long_mean": Case("y = ReduceMean<keepdims = 0>(x)", {"x": np.full(70_000, -69_999, np.int32)}, targets=(MLIR,)),
    "training": Case("y, y1, y2 = BatchNormalization<training_mode = 1, momentum = 0.8>(x, s, b, m, v)", {"x": BLOCK + 9, **PARAMETERS}),
    "dropout": Case("y, y1 = Dropout(x, r, t)", {"x": BLOCK, "t": np.array(True)}, "float r = {0}"),
    "scalar_scale": Case("y = LayerNormalization<axis = 1>(x, s, b)", {"x": BLOCK, "s": floats(), "b": floats(3, 1)}),
    "hard_sigmoid": layer("RNN", 'activations = ["HardSigmoid"]'),
    "rnn_backwards": layer("RNN", 'direction = "reverse", clip = 0.5', lengths=[4, 0, 2]),
    "gru_both_ways": layer("GRU", 'direction = "bidirectional", activations = ["HardSigmoid", "Elu", "Softsign", "ScaledTanh"], activation_alpha = [0.3, 0.7, 1.5], activation_beta = [0.4, 0.6]', 2, lengths=[1, 4, 3]),
    "gru_linear": layer("GRU", "linear_before_reset = 1, clip = 0.4"),
    "lstm_coupled": layer("LSTM", 'input_forget = 1, clip = 0.6, activations = ["HardSigmoid", "LeakyRelu", "Softplus"]'),
    "lstm_lengths": layer("LSTM", 'direction = "bidirectional"', 2, lengths=[2, 4, 1]),
    "dynamic_weights": Case("y = RNN<hidden_size = 3>(z, x, r)", {"z": floats(4, 2, 2), "x": floats(1, 3, 2), "r": floats(1, 3, 3) / 4}),
    "dynamic_batch": Case("y, y1 = GRU<hidden_size = 1, clip = 0.5>(x, w, r)", {"x": floats(5, 2, 2), "w": floats(1, 3, 2), "r": floats(1, 3, 1)}),
    "no_steps": empty_layer(),
    "batch_first": batch_first(),
}  # fmt: skip
RUNS = [f"{name}-{shapes}" for name in CASES for shapes in ("static", "dynamic")]
RUNS = [run for run in RUNS if run.endswith("static") or "x" in CASES[run.split("-")[0]].feeds]


def prepared(run):
    name, shapes = run.split("-")
    return CASES[name], *model_of(CASES[name], shapes == "dynamic")


@pytest.mark.parametrize("run", quick_share(RUNS, 8))
def test_the_rewrite_gives_the_same_results(run):
    case, model, expected = prepared(run)
    result = onnx_norm.normalize(model, MLIR).model
    assert_same(run_ort(result, **case.feeds), expected, 2e-5)


@pytest.mark.consumers
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("run", "target"),
    [(run, target) for run in RUNS for target in CASES[run.split("-")[0]].targets],
)
def test_the_consumer_runs_it_right(run, target):
    needs_consumer(target)
    case, model, expected = prepared(run)
    [actual] = consumers.run_on(target, normalized(model, target=target).model, [case.feeds])
    assert_same(actual, expected, 2e-5)


@pytest.mark.parametrize("length", [4096, 48_000, 65_537])
def test_a_long_transform_has_few_nodes_and_no_square_table(length):
    result = onnx_norm.normalize(model_of(spectrum(length), False)[0], MLIR).model
    assert "DFT" not in op_types(result) and len(result.graph.node) < 150
    assert result.ByteSize() < 2**19 + 64 * length


@pytest.mark.parametrize("target", TARGETS)
def test_dropout_that_may_drop_is_refused(target):
    model = parse("(float[4] x, float r, bool t) => (float[4] y) { y = Dropout(x, r, t) }")
    assert "without 'training_mode'" in refusals(model, "target-form", target=target)[0].reason
