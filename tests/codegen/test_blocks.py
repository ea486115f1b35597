"""Floats by quantized weights, which stay packed."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes.programs import in_engine
from tests.codegen.nbits import NBits
from tests.codegen.support import assert_close, check, model_of, native, sized
from tests.support import floats, quick_share, run_ort

ROWS = sized("M", (43,), (1,), (7,), (0,))
CASES = [
    NBits(bits, block, zeros, level)
    for (bits, zeros, level), block in zip(
        itertools.product((4, 2, 8), (None, "packed", "float"), (0, 4)),
        itertools.cycle((32, 128, 16, 256, 64)),
        strict=False,
    )
]


def graph_of(case, rows="M"):
    return f"(float[{rows}, {case.depth}] a) => (y) {{ {case.node('y')} }}"


@pytest.mark.parametrize("case", quick_share(CASES, 7), ids=str)
def test_mat_mul_n_bits(case):
    def edit(feeds):
        """A block of zeros, and one whose products are the greatest."""
        feeds["a"][:1, : case.block], feeds["a"][1:2] = 0, -3

    check(graph_of(case), case.product, *ROWS, edit=edit, **case.weights("y"))


@pytest.mark.parametrize("level", [0, 4])
def test_as_in_onnx_runtime(level):
    """Whether it rounds at level 4 depends on the processor."""
    case = NBits(4, 32, "packed", level)
    model, a = model_of(graph_of(case, 5), **case.weights("y")), floats(5, case.depth)
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [5, case.columns]))
    assert_close(native(model)(a), run_ort(model, a=a), 1e-2 if level else 1e-5)


def test_one_zero_point_is_not_mistaken_for_a_type():
    """That of two bits is 2, which is also ONNX's number for uint8."""
    one, many = NBits(2, 16), NBits(2, 16, "packed")
    graph = f"(float[2, 300] a) => (y, z) {{ {one.node('y')} {many.node('z')} }}"
    weights = one.weights("y") | many.weights("z")
    check(graph, lambda a: (one.product(a), many.product(a)), **weights)


@pytest.mark.parametrize("level", [0, 4])
def test_a_nan_stays_in_its_row(level):
    case, a = NBits(4, 32, level=level), floats(3, 300)
    a[1, 299] = np.nan
    [y] = native(model_of(graph_of(case, 3), **case.weights("y")))(a)
    assert np.isnan(y).all(1).tolist() == np.isnan(y).any(1).tolist() == [False, True, False]


def test_a_scale_that_is_not_finite():
    case, a = NBits(4, 32), floats(3, 300)
    weights, expected = case.weights("y"), case.product(a)
    weights["y_scales"][5, 2] = expected[:, 5] = np.nan
    assert_close(native(model_of(graph_of(case, 3), **weights))(a), [expected])


def test_a_float_zero_point_after_a_dequantization():
    case = NBits(8, 16, "float", depth=16, columns=1)
    graph = f"(uint8[3, 16] x) => (y) {{ a = DequantizeLinear(x, s) {case.node('y')} }}"
    weights = case.weights("y")
    sign = np.sign(weights["y_scales"]).item()
    weights["y_scales"] *= sign
    check(graph, lambda x: case.product(x / 2) * sign, s=np.float32(0.5), **weights)


def test_weights_that_are_arguments(tmp_path):
    case, a = NBits(4, 32, "packed", columns=300), floats(3, 300)
    model = model_of(graph_of(case, 3), **case.weights("y"))
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=True)
    lowered = onnx_norm.lower(path, "object", weights="arguments")
    assert "y_codes" in lowered.weight_arguments
    assert_close(in_engine(lowered)({"a": a}), [case.product(a)])


# The type of the codes, the axis, the size of a block, and whether there are zero points.
WEIGHT_ONLY = [
    (ml_dtypes.int4, 0, 32, True),
    (ml_dtypes.uint4, 0, 48, False),
    (ml_dtypes.uint4, 0, 512, True),
    (ml_dtypes.int2, 0, 16, True),
    (np.int8, 1, 0, True),
    (np.uint8, 1, 0, False),
    (np.uint8, 0, 0, True),
    (np.int8, 0, 10, False),
    (np.int8, 1, 32, True),
    (np.int16, 1, 0, True),
]


@pytest.mark.parametrize("is_transposed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", quick_share(WEIGHT_ONLY, 4))
def test_dequantized_weights(case, is_transposed):
    dtype, axis, block, has_zeros = case
    info, rng, shape = ml_dtypes.iinfo(dtype), np.random.default_rng(0), [601, 37]
    each = [-(-n // block) if i == axis else n for i, n in enumerate(shape)] if block else [shape[axis]]  # fmt: skip
    w, z = (rng.integers(info.min, info.max, s, endpoint=True) for s in (shape, each))
    s = floats(*each)

    def spread(x):
        return (
            x.take(np.arange(shape[axis]) // block, axis) if block else np.expand_dims(x, 1 - axis)
        )

    matrix = (w - spread(z) * has_zeros) * spread(s).astype(float)
    weights = {"w": w.astype(dtype), "s": s} | ({"z": z.astype(dtype)} if has_zeros else {})
    graph = f"""(float[9, 601] a) => (y) {{
        b = DequantizeLinear<axis = {axis ^ is_transposed}, block_size = {block}>({", ".join(weights)})
        y = Gemm<transB = {int(is_transposed)}>(a, b) }}"""
    stored = {name: x.T if is_transposed else x for name, x in weights.items()}
    check(graph, lambda a: a @ matrix, **stored)
