import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes.programs import ProgramError
from tests.lower.support import Stored, check, ints, scalar
from tests.support import STANDARD, assert_same, floats, parse, run_jit, run_ort, values

X = floats(2, 3, 4)
BIG = np.iinfo(np.int64)


@pytest.mark.parametrize(
    "shape", [(24,), (4, -1), (0, 0, 2, 2), (1, 6, 1, 4, 1), (3, 2, 4), (0, -1), (2, 1, 1, 12)]
)
def test_reshape(shape):
    check("Reshape", X, ints(*shape))
    check("Reshape", X, np.int64(shape))


def test_reshape_of_scalars_and_of_nothing():
    check("Reshape", floats(1, 1), ints())
    check("Reshape", floats(), ints(1, 1))
    check("Reshape", floats(2, 0, 3), ints(0, 7), allowzero=1)


@pytest.mark.parametrize("axis", [0, 1, -1, 3])
def test_flatten(axis):
    check("Flatten", X, axis=axis)


def test_squeeze_and_unsqueeze():
    check("Squeeze", floats(1, 3, 1), ints(-1))
    check("Squeeze", floats(1, 3, 1), axes=[0, 2], opset=11)
    check("Squeeze", X)
    check("Unsqueeze", X, ints(-1, 1))
    check("Unsqueeze", X, axes=[0], opset=11)


@pytest.mark.parametrize("dtype", STANDARD)
def test_every_type_moves(dtype):
    x = values(dtype, 2, 3, 4)
    check("Transpose", x, perm=[2, 0, 1], expected=[x.transpose(2, 0, 1)])
    stored = values(dtype, 2, 3, 60)
    check("Concat", x, Stored(stored), axis=-1, expected=[np.concatenate([x, stored], -1)])


def test_transpose_reverses_by_default():
    check("Transpose", X)


def test_expand_and_tile():
    for shape in ([2, 1, 4], [1], [3, 0]):
        check("Expand", floats(3, 1), ints(*shape))
        check("Expand", floats(3, 1), np.int64(shape))
    check("Tile", X, ints(2, 1, 3))
    check("Tile", X, np.int64([1, 2, 0]))


def test_concat_with_an_empty_operand():
    check("Concat", X, floats(2, 0, 4), floats(2, 1, 4), axis=1)


def test_concat_of_an_empty_operand_and_a_dynamic_one():
    model = parse(
        "(float[0, 2] a, float[n, m] b) => (float[0, k] y) { y = Concat<axis = 1>(a, b) }"
    )
    assert run_jit(model, a=floats(0, 2), b=floats(0, 3))[0].shape == (0, 5)


def test_split():
    check("Split", X, ints(1, 0, 3), axis=-1, results=3)
    check("Split", X, np.int64([2, 1]), axis=1, results=2)
    check("Split", floats(7), num_outputs=3, results=3)
    check("Split", X, axis=2, results=2, opset=11)


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (1, BIG.max, 1),
        (-1, BIG.min, -1),
        (-100, 100, 2),
        (3, 1, 1),
        (100, -3, -2),
        (-100, -100, -1),
        (0, 4, BIG.max),
    ],
)
def test_slice(start, end, step):
    expected = [X[..., start:end:step]] if start > -100 or step > 0 else [X[..., :1]]
    check("Slice", X, ints(start), ints(end), ints(-1), ints(step), expected=expected)
    check(
        "Slice", X, np.int64([start]), np.int64([end]), ints(2), np.int64([step]), expected=expected
    )


def test_slice_with_attributes():
    check("Slice", X, starts=[1, -2], ends=[9, 9], opset=9)


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu(upper):
    check("Trilu", X, upper=upper)
    check("Trilu", X, np.int64(-1), upper=upper)


def test_sources():
    check("Shape", X, start=-2)
    check("Size", X)
    check("Identity", X)
    check("ConstantOfShape", np.int64([2, 3]), value=onnx.numpy_helper.from_array(np.int32([7])))
    check("ConstantOfShape", ints(30, 30))
    check("Constant", value_floats=[1.5, -2.0])
    check("Constant", value_int=0)


@pytest.mark.parametrize("limits", [(0, 5, 1), (10, -3, -4), (3, 3, 1), (3, 0, 1), (0, 900, 3)])
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_range(limits, dtype):
    check("Range", *map(dtype, limits))
    check("Range", *(scalar(limit, dtype) for limit in limits))


def test_shape_arithmetic_makes_no_tensor():
    model = parse(
        """(float[B, S, 4] x) => (float[N, 2] y) <int64 i = {0}, int64[1] a = {0}, int64[1] two = {2}> {
            s = Shape(x)
            n = ReduceProd(s)
            half = Div(n, two)
            t = Concat<axis = 0>(half, two)
            y = Reshape(x, t)
        }"""
    )
    assert "xi64>" not in str(onnx_norm.lower(model))
    assert_same(run_jit(model, x=X), run_ort(model, x=X))


def test_a_power_of_a_dimension():
    model = parse("(float[N] x, int64 k) => (int64[1] y) { s = Shape(x) y = Pow(s, k) }")
    assert_same(run_jit(model, x=floats(3), k=np.int64(39)), [np.int64([3**39])])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    check("Pad", X, ints(0, 2, 1, 1, 0, 3), np.float32(7), mode=mode)
    check("Pad", X, np.int64([2, -1, -1, 1]), None, np.int64([-1, 1]), mode=mode)


def test_pad_with_attributes_and_of_nothing():
    check("Pad", X, pads=[0, 0, 1, 0, 0, 2], value=-3.0, opset=10)
    check("Pad", floats(0, 2), ints(1, 0, 1, 0))


def test_axes_at_run_time():
    check("Squeeze", floats(1, 3, 1, 2), np.int64([-2, 0]))
    check("Unsqueeze", X, np.int64([4, -5]))
    check("Slice", X, ints(1, -1), ints(9, 0), np.int64([-1, 1]), ints(2, -1))
    check("CumSum", X, np.int32(-2), reverse=1)
    for keepdims in (0, 1):
        check("ReduceMean", X, np.int64([2, 0]), keepdims=keepdims)
        check("ReduceMax", floats(2, 0, 3), np.int64([1]), keepdims=keepdims)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space(mode):
    check("DepthToSpace", floats(2, 8, 2, 3), blocksize=2, mode=mode)
    check("SpaceToDepth", floats(2, 2, 4, 6), blocksize=2, mode=mode, opset=28)


def test_eye_like_and_one_hot():
    check("EyeLike", floats(3, 4), k=-1, dtype=7)
    check("OneHot", np.int64([[0, -1], [5, -4]]), np.int64(3), np.float32([2, 7]), axis=1)


def test_a_slice_of_dynamic_size_is_returned_with_its_own_rows():
    model = parse(
        "(float[2, 9] x, int64[1] n) => (float[2, N] y) <int64[1] a = {0}, int64[1] b = {1}> { t = Neg(x) y = Slice(t, a, n, b) }"
    )
    assert_same(run_jit(model, x=floats(2, 9), n=np.int64([4])), [-floats(2, 9)[:, :4]])


def test_range_counts_without_rounding_or_overflow():
    check("Range", *np.float32([0.1, 0.4, 0.1]))
    check("Range", np.int64(0), np.int64(10), scalar(BIG.max))


@pytest.mark.parametrize(
    "limits", [np.int64([BIG.max, -10, 1]), np.float32([0, np.nan, 1]), np.float32([0, np.inf, 1])]
)
def test_range_that_cannot_be_counted(limits):
    with pytest.raises(ProgramError, match=r"too far apart|too large"):
        check("Range", *limits, expected=[limits])


def test_slice_by_the_least_step():
    operands = np.int64([[-1], [BIG.min], [2], [BIG.min]])
    check("Slice", X, *operands)
    check("Slice", X, *map(Stored, operands))
