import itertools

import numpy as np
import pytest
from onnx_ir import DataType

from onnx_norm.types.elements import holds, is_exact_in
from tests.support import (
    FLOATS,
    INTEGERS,
    STANDARD,
    assert_same,
    edges,
    name_of,
    normalized,
    onnx_type,
    op_types,
    parse,
    run_ort,
    run_reference,
)


def casts(*types):
    lines = [f"v{i + 1} = Cast<to = {onnx_type(t)}>(v{i})" for i, t in enumerate(types[1:])]
    header = f"({name_of(types[0])}[N] v0) => ({name_of(types[-1])}[N] v{len(lines)})"
    return parse(f"{header} {{ {' '.join(lines)} }}")


def witnesses(dtype):
    extra = (
        [np.finfo(dtype).max, np.finfo(dtype).tiny, 1 + np.finfo(dtype).eps]
        if dtype in (np.float16, np.float32, np.float64)
        else []
    )
    extra += [1e30] if dtype in FLOATS[1:] else []
    return np.concatenate([edges(dtype), np.array(extra).astype(dtype)])


def exactly(array):
    return [
        repr(float(v)) if v != v or abs(v) == np.inf else v
        for v in (array.astype(float) if array.dtype.type in FLOATS else array).tolist()
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("first", "middle"), list(itertools.permutations(STANDARD, 2)))
def test_a_round_trip_goes_just_where_the_middle_holds_every_value(first, middle):
    x = witnesses(first)
    is_held = exactly(x.astype(middle)) == exactly(x)
    wide, narrow = DataType(onnx_type(middle)), DataType(onnx_type(first))
    assert holds(wide, narrow) == is_exact_in(x, wide) == is_held
    left = op_types(normalized(casts(first, middle, first)).model)
    assert left == (["Identity"] if is_held else ["Cast", "Cast"])


def test_two_roundings_stay_two():
    model = casts(np.float64, np.float32, np.float16)
    assert normalized(model).report.changes == []


@pytest.mark.parametrize("last", [np.bool_, np.float16, *INTEGERS])
def test_a_detour_through_a_wider_type_is_cut(last):
    model, x = casts(np.int16, np.int64, last), edges(np.int16)
    result = normalized(model).model
    assert len(result.graph.node) == 1
    assert_same(run_ort(result, v0=x), run_reference(model, v0=x), tolerance=0)


def test_a_value_is_cast_to_a_type_once():
    model = parse(
        """(int32[3] x, float[3] e) => (int32[3] y, int32[3] z, double[3] w) {
            w = Cast<to = 11>(x)
            y = Pow(x, e)
            z = Pow(y, e)
        }"""
    )
    result = normalized(model).model
    seen = [
        (node.input[0], node.attribute[0].i) for node in result.graph.node if node.op_type == "Cast"
    ]
    assert len(seen) == len(set(seen)) == 5
    feeds = {"x": np.int32([9, 2, 10]), "e": np.float32([0.5, 2, 1.5])}
    assert_same(run_ort(result, **feeds), run_ort(model, **feeds))


def test_cast_like_becomes_cast():
    model = parse("(double[N] x, int32 like) => (int32[N] y) { t = Neg(like) y = CastLike(x, t) }")
    result = normalized(model).model
    assert op_types(result) == ["Cast"]
    feeds = {"x": np.array([-1.9, 2.5]), "like": np.int32(0)}
    assert_same(run_ort(result, **feeds), run_ort(model, **feeds))
