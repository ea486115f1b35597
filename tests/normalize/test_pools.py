"""Pools in ceil mode, whose size ONNX infers wrongly before opset 22."""

import itertools

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.support import assert_same, codes, floats, normalized, parse, run_jit, run_ort

PADDED = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"
POOLS = ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, ", "LpPool<"]


def pool(call, shape, declared="[N, C, H, W]", opset=19):
    return parse(f"(float{list(shape)} x) => (float{declared} y) {{ y = {call}>(x) }}", opset)


def opset_of(model):
    return model.opset_import[0].version


@pytest.mark.parametrize("start", POOLS)
@pytest.mark.parametrize(
    ("attributes", "sizes", "opset"),
    [
        (PADDED, (5, 5), 19),
        ("kernel_shape = [2, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1", (5, 6), 19),
        ('kernel_shape = [1, 1], strides = [2, 2], auto_pad = "VALID", ceil_mode = 1', (4, 6), 19),
        # One axis needs ceil mode, and the other has no padding to give up.
        ("kernel_shape = [1, 2], strides = [2, 2], ceil_mode = 1", (4, 5), 22),
    ],
)
def test_the_true_shape_may_be_declared(start, attributes, sizes, opset):
    x = floats(1, 2, *sizes)
    [expected] = run_ort(pool(start + attributes, x.shape, opset=22), x=x)
    model = pool(start + attributes, x.shape, list(expected.shape))
    result = normalized(model).model
    assert opset_of(result) == opset
    assert_same(run_ort(result, x=x), [expected])
    assert_same(run_jit(model, x=x), [expected])


@pytest.mark.parametrize("start", POOLS)
def test_the_true_size_is_folded(start):
    model = parse(
        f"""(float[1, 1, 5, 5] x, float base) => (float y) <int64 axis = {{2}}> {{
            p = {start}{PADDED}>(x) s = Shape(p) rows = Gather(s, axis) y = Pow(base, rows) }}""",
        18,
    )
    feeds = {"x": floats(1, 1, 5, 5), "base": np.array(2, np.float32)}
    assert_same(run_ort(normalized(model).model, **feeds), [np.float32(8)])


def test_annotations_from_onnx_are_corrected():
    model = parse(f"""(float[1, 1, 5, 5] x) => (float[1, 1, 4, 4] y, int64[1, 1, 4, 4] where) {{
        p, where = MaxPool<{PADDED}>(x) y = Neg(p) }}""")
    model, x = onnx.shape_inference.infer_shapes(model), floats(1, 1, 5, 5)
    result = normalized(model).model
    assert onnx.printer.to_text(result).count("[1,1,3,3]") == 3
    assert_same(run_ort(result, x=x), run_ort(model, x=x))


def test_a_pool_whose_operand_is_out_of_sight():
    header = '<domain: "local", opset_import: ["" : 20]>'
    model = parse(
        "(float[1, 1, 5, 5] x) => (float[1, 1, 3, 3] y) { y = local.Pool(x) }",
        functions=f"{header} Pool (a) => (b) {{ b = MaxPool<{PADDED}>(a) }}",
    )
    x = floats(1, 1, 5, 5)
    expected = run_ort(pool(f"MaxPool<{PADDED}", x.shape), x=x)
    assert_same(run_ort(normalized(model).model, x=x), expected)


def test_a_pool_that_onnx_counts_right_is_left_alone():
    assert codes(normalized(pool(f"MaxPool<{PADDED}", (1, 1, 6, 6))).report.changes) == []


@pytest.mark.parametrize("start", ["MaxPool<", "AveragePool<count_include_pad = 1, "])
def test_windows_of_every_kind(start):
    for size, kernel, stride, dilation in itertools.product((5, 6), (2, 3), (2, 3), (1, 2)):
        call = f"""{start} kernel_shape = [{kernel}, 3], strides = [{stride}, 2], ceil_mode = 1,
            dilations = [{dilation}, 1], pads = [1, 0, {kernel - 1}, 0]"""
        x = floats(1, 1, size, 4)
        [expected] = run_ort(pool(call, x.shape, opset=22), x=x)
        result = onnx_norm.normalize(pool(call, x.shape, list(expected.shape)))
        assert_same(run_ort(result.model, x=x), [expected])
