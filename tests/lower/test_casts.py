"""Casts, and the element types that are stored one to a byte."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_ir import DataType

from lowering.common.dtypes import (
    BOOL,
    FLOAT,
    FLOAT16,
    LOW_PRECISION,
    LOW_PRECISION_FLOATS,
    LOW_PRECISION_INTEGERS,
    UINT8,
)
from lowering.common.errors import Unsupported
from lowering.core.weights import Weights
from lowering.linalg.builder import LinalgBuilder
from tests.lower.support import Stored, ints, one_node
from tests.support import run_jit

E8M0, E4M3 = DataType.FLOAT8E8M0, DataType.FLOAT8E4M3FN
SIGNED_FLOATS = sorted(set(LOW_PRECISION_FLOATS) - {E8M0})

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def each(dtypes):
    return pytest.mark.parametrize("dtype", sorted(dtypes), ids=str)


def every_value(dtype):
    return np.arange(2**dtype.bitwidth, dtype=f"u{dtype.numpy().itemsize}").view(dtype.numpy())


def assert_gives(expected, op, *operands, opset=28, dynamic=True, **attributes):
    """Bit for bit, except that one NaN is as good as another."""
    model, feeds = one_node(op, operands, attributes, opset, 1, dynamic=dynamic)
    model.ir_version = onnx.IR_VERSION
    kind = onnx.helper.np_dtype_to_tensor_dtype(expected.dtype)
    model.graph.output[0].type.CopyFrom(
        onnx.helper.make_tensor_type_proto(kind, [None] * expected.ndim)
    )
    (actual,) = run_jit(model, **feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual.astype(float), expected.astype(float))
    is_number = ~np.isnan(expected.astype(float))
    assert actual[is_number].tobytes() == expected[is_number].tobytes()


def with_neighbours(x):
    return np.concatenate([x, np.nextafter(x, x.dtype.type(np.inf)), np.nextafter(x, -x)])


def magnitudes_and_ties(dtype):
    levels = every_value(dtype).astype(float)
    levels = np.unique(abs(levels[np.isfinite(levels)]))
    levels = np.append(levels, 2 * levels[-1] - levels[-2])
    return levels, (levels[1:] + levels[:-1]) / 2


@each(LOW_PRECISION)
def test_every_value_is_decoded(dtype):
    x = every_value(dtype)
    assert_gives(x.astype(np.float32), "Cast", x, to=FLOAT)
    assert_gives(x.astype(np.float64), "Cast", Stored(x), to=DataType.DOUBLE)


@each(SIGNED_FLOATS)
@pytest.mark.parametrize("saturate", [0, 1])
def test_floats_round_and_overflow(dtype, saturate):
    x = with_neighbours(np.concatenate(magnitudes_and_ties(dtype)).astype(np.float32))
    x = np.concatenate([x, -x, every_value(DataType.BFLOAT16).astype(np.float32)])
    greatest = float(ml_dtypes.finfo(dtype.numpy()).max)
    expected = (x.clip(-greatest, greatest) if saturate else x).astype(dtype.numpy())
    assert_gives(expected, "Cast", x, to=dtype, saturate=saturate)


@each([*SIGNED_FLOATS, FLOAT16])
def test_doubles_round_once(dtype):
    levels, ties = magnitudes_and_ties(dtype)
    ties = ties[:-1]
    x = np.concatenate([np.nextafter(ties, 0), np.nextafter(ties, np.inf), ties, [np.nan]])
    expected = np.concatenate([levels[:-2], levels[1:-1], ties, [np.nan]])
    x, expected = np.append(x, -x), np.append(expected, -expected)
    assert_gives(expected.astype(dtype.numpy()), "Cast", x, to=dtype)


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_powers_of_two(source, mode, saturate):
    x = np.outer(2.0 ** np.arange(-130, 129), [1, 1.5]).ravel().astype(source)
    x = np.append(with_neighbours(x), np.array([0, np.inf, np.nan], source))
    within = x.clip(source(2.0**-127), source(2.0**127))
    expected = onnx.numpy_helper.to_float8e8m0(
        within if saturate else np.where(within == x, x, np.nan), round_mode=mode
    )
    assert_gives(expected, "Cast", x, to=E8M0, round_mode=mode, saturate=saturate)


def test_large_integers_round_once_to_powers_of_two():
    x = np.array([1, 3, 2**60 - 1, 2**60, 2**60 + 1, 2**64 - 1], np.uint64)
    for mode, powers in (("up", [0, 2, 60, 60, 61, 64]), ("down", [0, 1, 59, 60, 60, 63])):
        expected = (2.0 ** np.array(powers)).astype(E8M0.numpy())
        assert_gives(expected, "Cast", x, to=E8M0, round_mode=mode)


@each(LOW_PRECISION_INTEGERS)
def test_integers_wrap_and_floats_round(dtype):
    x = np.arange(-300, 300)
    assert_gives(x.astype(dtype.numpy()), "Cast", x, to=dtype)
    whole = every_value(dtype)
    exact = whole.astype(np.float32)
    for x in (exact * 1.03125, exact - np.sign(exact) / 2):  # As in ONNX Runtime.
        assert_gives(whole, "Cast", x, to=dtype)


def test_between_narrow_types_and_bool():
    x = every_value(DataType.FLOAT8E5M2)
    assert_gives(x.astype(np.float32).clip(-448, 448).astype(E4M3.numpy()), "Cast", x, to=E4M3)
    assert_gives(x.astype(np.float32) != 0, "Cast", x, to=BOOL)
    x = every_value(DataType.INT4)
    assert_gives(x.astype(np.int8).astype(ml_dtypes.uint2), "Cast", x, to=DataType.UINT2)
    assert_gives(np.array(1.0).astype(E4M3.numpy()), "Cast", np.array(True), to=E4M3)
    assert_gives(np.zeros((0, 2), E4M3.numpy()), "Cast", np.zeros((0, 2)), to=E4M3)


@each([E4M3, DataType.FLOAT6E2M3, DataType.INT4, DataType.UINT2])
def test_large_stored_tensors(dtype):
    x = np.resize(every_value(dtype), (301, 301))
    assert_gives(x.astype(np.float32), "Cast", Stored(x), to=FLOAT)


@each([DataType.FLOAT8E5M2, DataType.INT4])
def test_data_movement(dtype):
    x = every_value(dtype).reshape(4, -1)
    assert_gives(x.T, "Transpose", x)
    assert_gives(x.T, "Transpose", Stored(x))
    assert_gives(x.reshape(-1, 2), "Reshape", x, ints(-1, 2))
    assert_gives(np.full(3, x[1, 1]), "ConstantOfShape", ints(3), value=tensor_of(x[1, 1:2]))


def tensor_of(array):
    return onnx.numpy_helper.from_array(array)


@each([E4M3, DataType.FLOAT8E4M3FNUZ, DataType.FLOAT8E5M2])
def test_comparisons_see_values(dtype):
    x = every_value(dtype)
    assert_gives(np.isnan(x.astype(float)), "IsNaN", x)
    assert_gives(np.isinf(x.astype(float)), "IsInf", x)


def test_arithmetic_on_narrow_types_is_refused():
    builder = LinalgBuilder(Weights())
    builder.begin([])
    x = builder.constant([1, 2], E4M3)
    with pytest.raises(Unsupported, match="add is not defined for float8e4m3fn"):
        builder.commit(x + x)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (DataType.BFLOAT16, DataType.INT16),
        (DataType.UINT16, FLOAT16),
        (E4M3, UINT8),
        (DataType.INT4, DataType.FLOAT4E2M1),
    ],
    ids=str,
)
def test_bit_cast(source, dtype):
    x = every_value(source)
    assert_gives(x.view(dtype.numpy()), "BitCast", x, to=dtype)
    assert_gives(x[:9].view(dtype.numpy()), "BitCast", Stored(x[:9]), to=dtype)
