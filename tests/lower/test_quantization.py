"""Quantization, the integer operators, shifts and packing."""

import ml_dtypes
import numpy as np
import pytest
from onnx_ir import DataType

import onnx_norm
from lowering.common.formulas.gguf import FORMATS
from tests.lower.support import Stored, check, one_node, scalar
from tests.lower.test_casts import assert_gives
from tests.support import floats, run_reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def codes(dtype, *shape, seed=0):
    info, rng = ml_dtypes.iinfo(dtype), np.random.default_rng([seed, *shape])
    return np.asarray(rng.integers(info.min, info.max + 1, shape)).astype(dtype)


def scales(*shape, seed=0):
    return np.asarray(abs(floats(*shape, seed=seed)) / 50 + 0.01, np.float32)


def check_with_evaluator(op, *operands, opset, **attributes):
    model, feeds = one_node(op, operands, attributes, opset, 1, dynamic=False)
    (expected,) = run_reference(model, **feeds)
    for dynamic in (False, True):
        assert_gives(expected, op, *operands, opset=opset, dynamic=dynamic, **attributes)


GRANULARITIES = [
    ((), {}),
    ((1,), {}),
    ((5,), {}),
    ((3,), {"axis": -3}),
    ((3, 3, 4), {"block_size": 2}),
]


@pytest.mark.parametrize(("shape", "attributes"), GRANULARITIES)
def test_granularities(shape, attributes):
    parameters = scales(*shape), codes(np.int8, *shape)
    check("QuantizeLinear", floats(3, 5, 4), *parameters, **attributes)
    check("DequantizeLinear", codes(np.int8, 3, 5, 4), *parameters, tolerance=0, **attributes)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16])
def test_ties_and_saturation(dtype):
    x = np.append(np.arange(-300, 300) / 4, [1e9, -1e9, np.inf, -np.inf]).astype(np.float32)
    check("QuantizeLinear", x, scalar(0.5, np.float32), scalar(7, dtype))


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors(shape):
    check("QuantizeLinear", floats(*shape), scales(), opset=10)
    check("DequantizeLinear", codes(np.int32, *shape), scales(), opset=10)


def test_precision_of_the_division():
    operands = floats(400).astype(np.float16), np.float16(0.003), np.int16(0)
    check("QuantizeLinear", *operands, opset=21)
    check_with_evaluator("QuantizeLinear", *operands, opset=23)
    check_with_evaluator("QuantizeLinear", *operands, opset=23, precision=DataType.FLOAT)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2])
def test_narrow_integers(dtype):
    parameters = scales(20, 3) * 9, codes(dtype, 20, 3)
    blocked = {"opset": 25, "block_size": 8}
    check_with_evaluator("QuantizeLinear", floats(20, 20), *parameters, **blocked)
    check_with_evaluator("DequantizeLinear", Stored(codes(dtype, 20, 20)), *parameters, **blocked)


def test_power_of_two_scales():
    x = floats(2, 8).astype(ml_dtypes.float4_e2m1fn)
    scale = scales(2, 2).astype(ml_dtypes.float8_e8m0fnu)
    check_with_evaluator("DequantizeLinear", x, scale, opset=25, block_size=4, output_dtype=1)


@pytest.mark.parametrize(
    "x", [floats(40, 50), abs(floats(9)), -abs(floats(9)), np.zeros(3, np.float32), floats()]
)
def test_dynamic_quantization(x):
    check("DynamicQuantizeLinear", x, opset=11, results=3, tolerance=0)


@pytest.mark.parametrize(
    ("a", "b", "b_zero"),
    [
        ((2, 3, 9), (9, 4), (4,)),
        ((2, 3, 9), (2, 9, 4), (2, 1, 4)),
        ((9,), (9,), ()),
        ((0, 2), (2, 3), ()),
    ],
)
def test_integer_products(a, b, b_zero):
    a, a_zero = codes(np.uint8, *a), codes(np.uint8)
    b, b_scale, b_zero = codes(np.uint8, *b, seed=1), scales(*b_zero), codes(np.uint8, *b_zero)
    check("MatMulInteger", a, b, a_zero, b_zero)
    check("QLinearMatMul", a, scales(), a_zero, b, b_scale, b_zero, scales() * 9, np.uint8(101))


def test_zero_points_for_rows():
    a, b, zero = codes(np.int8, 3, 3), codes(np.int8, 3, 2), codes(np.int8, 3)
    expected = (a.astype(np.int32) - zero[:, None]) @ b
    check("MatMulInteger", a, b, zero, expected=[expected])


@pytest.mark.parametrize(
    ("spatial", "group", "attributes"),
    [((7,), 1, {"pads": [2, 1]}), ((5, 6), 2, {"auto_pad": "SAME_UPPER", "strides": [2, 1]})],
)
def test_integer_convolutions(spatial, group, attributes):
    x, w = codes(np.uint8, 2, 4, *spatial), codes(np.uint8, 6, 4 // group, *[3] * len(spatial))
    x_zero, w_zero, bias = np.uint8(120), np.uint8(131), codes(np.int16, 6).astype(np.int32)
    check("ConvInteger", x, w, x_zero, w_zero, group=group, **attributes)
    operands = x, scales(), x_zero, w, scales(6), w_zero, scales() * 30, np.uint8(99), bias
    check("QLinearConv", *operands, group=group, **attributes)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.uint64])
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts_by_any_amount(dtype, direction):
    x = np.array([[0], [1], [-1], [-77], [77]]).astype(dtype)
    amounts = np.arange(-2, 70).astype(dtype)
    check_with_evaluator("BitShift", x, amounts, opset=28, direction=direction)


@pytest.mark.parametrize(
    ("word", "count", "attributes"),
    [
        (DataType.UINT8, 11, {"bits": 3}),
        (DataType.UINT32, 70, {"bits": 7}),
        (DataType.UINT32, 0, {"bits": 1}),
        (DataType.UINT8, 100, {"radix": 3, "group_size": 39}),
        (DataType.UINT32, 31, {"radix": 5, "group_size": 27}),
    ],
)
def test_packing(word, count, attributes):
    x = codes(np.uint8, count, 3) % (attributes.get("radix") or 2 ** attributes["bits"])
    packing = {"axis": 0, "output_type": word, **attributes}
    model, feeds = one_node("Pack", [x], packing, 29, 1, dynamic=False)
    (packed,) = run_reference(model, **feeds)
    check("Pack", x, opset=29, expected=[packed], **packing)
    for length in (scalar(count), np.int64(count)):
        check("Unpack", packed, length, opset=29, expected=[x], axis=0, **attributes)


@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats(name):
    elements, size, _ = FORMATS[name]
    x = codes(np.uint8, 512 * size)
    check_with_evaluator("DequantizePacked", x, opset=29, format=name, shape=[256, 2 * elements])


def test_gguf_codebook_formats_are_refused():
    x = codes(np.uint8, 66)
    with pytest.raises(onnx_norm.RefusedError, match="gguf:iq2_xxs"):
        check_with_evaluator("DequantizePacked", x, opset=29, format="gguf:iq2_xxs", shape=[256])
