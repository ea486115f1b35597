import numpy as np
import pytest

from onnx_norm.runtimes.programs import ProgramError
from tests.lower.support import check, ints
from tests.support import bfloat16, edges, floats, values


@pytest.mark.parametrize(("axis", "k", "largest"), [(0, 3, 1), (1, 1, 0), (-1, 13, 0), (2, 21, 1)])
def test_top_k_gives_ties_to_the_lower_index(axis, k, largest):
    check("TopK", values(np.int32, 5, 1, 21), ints(k), results=2, axis=axis, largest=largest)


def test_top_k_of_long_rows_with_k_at_run_time():
    check("TopK", floats(2, 50_000).round(2), np.array([700]), results=2)


def test_top_k_with_k_as_an_attribute():
    check("TopK", floats(3, 8), results=2, k=2, opset=9)


def test_top_k_of_no_rows():
    expected = [floats(0, 2), np.zeros((0, 2), np.int64)]
    check("TopK", floats(0, 5), ints(2), results=2, expected=expected)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float64, np.int8, np.uint64])
def test_top_k_of_extremes_has_nan_as_the_greatest(dtype):
    x = np.tile(edges(dtype), 2)
    keys = x.astype(float) if dtype == bfloat16 else x
    order = np.argsort(-np.unique(keys, return_inverse=True)[1], kind="stable")
    check("TopK", x, ints(24), results=2, opset=24, expected=[x[order], order])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "length"), [(np.float32, 300), (np.float16, 311), (np.int8, 311)]
)
def test_a_few_of_many(dtype, length, largest):
    """With ties, with the best in one run or after the last, and with runs of only NaN."""
    x, special = (floats(2, length, 4) * 2).round().astype(dtype), edges(dtype)
    x[0, -2:, 0], x[0, 41:44, 1], x[0, :, 2] = (-99, 99), (-99, 99, 99), 0
    x[1, :, 0] = np.resize(special, length)
    if dtype != np.int8:
        x[1, :, 1:3], x[1, 200, 1:], x[1, 100, 3] = np.nan, np.inf, np.nan
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, 1, kind="stable")[:, :3]
    expected = [np.take_along_axis(x, order, 1), order]
    check("TopK", x, ints(3), results=2, axis=1, largest=largest, expected=expected)


def test_top_k_stops_if_k_is_too_large():
    with pytest.raises(ProgramError, match="K is larger"):
        check("TopK", floats(3), np.array([4]), results=2, expected=[floats(4), np.arange(4)])


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [None, -2])
def test_unique(axis, is_sorted):
    x = (values(np.int8, 2, 23, 2) > 0).astype(np.int8) if axis else floats(4, 9).round()
    check("Unique", x, results=4, sorted=is_sorted, axis=axis)


@pytest.mark.parametrize(
    "x",
    [np.tile(edges(np.float32), 2), edges(np.uint64), edges(np.bool_), floats(0, 2), floats()],
    ids=["nan", "unsigned", "bool", "empty", "scalar"],
)
def test_unique_as_in_numpy(x):
    check("Unique", x, results=4, expected=np.unique(x.ravel(), True, True, True))


@pytest.mark.parametrize(("axis", "count"), [(None, 7), (0, 3), (-1, 2), (1, 9), (1, 0)])
def test_compress(axis, count):
    check("Compress", floats(3, 4), np.arange(count) % 3 != 1, axis=axis)
