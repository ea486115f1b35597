import numpy as np
import pytest

import onnx_norm
from onnx_norm.runtimes import programs
from tests.lower.support import check, ints, scalar
from tests.support import (
    FLOATS,
    NUMBERS,
    assert_same,
    bfloat16,
    edges,
    floats,
    parse,
    values,
)

REDUCTIONS = """ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean ReduceL1 ReduceL2
    ReduceSumSquare""".split()  # noqa: SIM905


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions(op):
    x = floats(2, 1, 4)
    check(op, x, ints(-1, 1))
    check(op, x, keepdims=0)
    check(op, x, axes=[0], keepdims=0, opset=11)
    check(op, values(np.int32, 3, 4), ints(1))


@pytest.mark.parametrize("op", REDUCTIONS[:4])
def test_nothing_to_reduce(op):
    check(op, floats(2, 0), ints(1))
    check(op, floats(2, 3), noop_with_empty_axes=1)
    check(op, floats())


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_sums_of_16_bit_floats_accumulate_in_float(dtype):
    ones = np.ones(4096, dtype)
    check("ReduceSum", ones, expected=[np.array([4096], dtype)])
    check("CumSum", ones, scalar(0), expected=[np.arange(1, 4097).astype(dtype)])
    check("MatMul", ones, ones, expected=[np.array(4096, dtype)])


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(("op", "reference"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_the_first_or_last_extremum(op, reference, dtype, last):
    row = edges(dtype)[1:] if dtype in FLOATS else edges(dtype)
    x = np.stack([np.tile(row, 2), np.tile(row[1:2], 2 * len(row)), np.tile(row[::-1], 2)])
    expected = x.shape[1] - 1 - reference(x[:, ::-1], 1) if last else reference(x, 1)
    check(op, x, axis=-1, keepdims=0, select_last_index=last, expected=[expected])


def test_arg_max_along_the_first_axis():
    check("ArgMax", values(np.int32, 5, 2, 3))


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
def test_cumulative(op, exclusive, reverse):
    check(op, floats(2, 3, 4), scalar(-2), exclusive=exclusive, reverse=reverse, opset=26)


def test_cumulative_sum_of_nothing():
    check("CumSum", floats(2, 0), scalar(1))


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_does_not_overflow(op, opset):
    check(op, floats(2, 3, 4) * 100, axis=1, opset=opset, tolerance=1e-4)


def test_logarithms_of_sums():
    x = np.float32([[1000, 999], [-np.inf, -np.inf], [np.inf, 1], [-1000, -1001]])
    check("ReduceLogSumExp", x, ints(1), expected=[np.logaddexp(x[:, :1], x[:, 1:])])
    check("ReduceLogSum", abs(floats(3, 4)), ints(0))


def test_layer_normalization():
    check(
        "LayerNormalization", floats(2, 3, 4), floats(3, 4), floats(3, 4, seed=1), axis=1, results=3
    )
    check("LayerNormalization", values(np.float16, 2, 4) * np.float16(300), values(np.float16, 4))


def test_rms_normalization():
    check("RMSNormalization", floats(2, 3, 4), floats(4), epsilon=0.1, opset=23)


def test_other_normalizations():
    x, scale, bias = floats(2, 4, 3), floats(4), floats(4, seed=1)
    check("BatchNormalization", x, scale, bias, bias, abs(scale), epsilon=0.1)
    check("BatchNormalization", x, scale, bias, bias, abs(scale), training_mode=1, results=3)
    check("InstanceNormalization", x, scale, bias, tolerance=1e-4)
    check("GroupNormalization", x, scale, bias, num_groups=2, opset=21, tolerance=1e-4)
    check("MeanVarianceNormalization", x, axes=[0, 2], opset=13)
    for p in (1, 2):
        check("LpNormalization", x * (floats(2, 1, 3) > 0), axis=1, p=p)


@pytest.mark.parametrize("opset", [11, 13])
def test_hardmax_takes_the_first(opset):
    check("Hardmax", floats(3, 4, 2).round(), axis=1, opset=opset)


@pytest.mark.parametrize("shape", [(2, 0), (0, 2)])
def test_hardmax_of_nothing(shape):
    check("Hardmax", floats(*shape))


def test_integer_means_and_norms_at_the_limits():
    top = np.iinfo(np.int64).max
    check("ReduceMean", np.int64([top, top]), expected=[np.int64([top])])
    check("ReduceMean", x := np.int64([2**60 + 1]), noop_with_empty_axes=1, expected=[x])
    check("ReduceMean", np.zeros((2, 0), np.int32), ints(1))
    check("ReduceL2", np.int32([2**31 - 1] * 2))


@pytest.mark.parametrize("dialect", ["linalg", "tosa"])
@pytest.mark.parametrize(
    ("opset", "spatial", "results"),
    [(9, 1, "y, m, v, sm, sv"), (7, 0, "y, m, v, sm, sv"), (13, 1, 'y, "", "", "", ""')],
)
def test_old_batch_normalization_trains_if_it_has_more_results(opset, spatial, results, dialect):
    trains, dims, axes = "sm" in results, (2,) if spatial else (2, 3), (0, 2) if spatial else 0
    x, scale, bias, mean = floats(4, 2, 3), *(floats(*dims, seed=seed) for seed in range(3))
    feeds = {"x": x, "s": scale, "b": bias, "mean": mean, "var": abs(scale)}
    kind, attribute = f"float{list(dims)}", "" if spatial else ", spatial = 0"
    model = parse(
        f"""(float[4,2,3] x, {kind} s, {kind} b, {kind} mean, {kind} var)
        => (float[4,2,3] y {f", {kind} v" * trains})
        {{ {results} = BatchNormalization<momentum = 0.75{attribute}>(x, s, b, mean, var) }}""",
        opset,
    )
    scale, bias, mean, var = (each.reshape(2, -1) for each in [*feeds.values()][1:])
    if trains:
        mean, var = x.mean(axes).reshape(2, -1), x.var(axes).reshape(2, -1)
    y = (x - mean) / np.sqrt(var + 1e-5) * scale + bias
    running = [feeds["var"] * 0.75 + x.var(axes) * 0.25] if trains else []
    assert_same(programs.in_engine(onnx_norm.lower(model, dialect))(feeds), [y, *running])
