"""The formulas that decompositions and lowering rules share, against independent references."""

import numpy as np
import pytest

from lowering.common.formulas import windows
from lowering.common.formulas.resampling import TRANSFORMATIONS
from onnx_norm.decompositions.registry import Uncovered
from tests.normalize.test_decompositions import DECOMPOSITIONS, decomposed
from tests.support import assert_same, floats, parse, run_ort


def by(name, model):
    [found] = (each for each in DECOMPOSITIONS if each.name == name)
    return decomposed(found, model)


def resize(transformation, mode="linear"):
    """One axis grows by a fraction, and the other shrinks to a single element."""
    return parse(
        f"""(float[1, 1, 7, 5] x) => (float[1, 1, h, w] y)
        <float[8] roi = {{0, 0, 0.1, 0.3, 1, 1, 0.8, 0.9}}, float[4] scales = {{1, 1, 1.7, 0.3}}> {{
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "{transformation}">(x, roi, scales) }}"""
    )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_resize_reads_where_onnx_runtime_does(transformation, mode):
    model, x = resize(transformation, mode), floats(1, 1, 7, 5)
    assert_same(run_ort(by("resize_by_taps", model), x=x), run_ort(model, x=x))


def test_an_undefined_transformation_is_not_guessed():
    with pytest.raises(Uncovered):
        by("resize_by_taps", resize("centred"))


@pytest.mark.parametrize("op_type", ["Acosh", "Asinh", "Cosh", "Sinh"])
def test_hyperbolic_functions_hold_from_the_tiny_to_the_edge_of_overflow(op_type):
    x = np.float32([0, 1e-30, 1e-4, 1, 1.0001, 19, 89.4, 89.5, 2**28, 3e38, np.inf, np.nan])
    x = np.concatenate([x, -x[1:5], -x[6:8]])
    model = parse(f"(float[n] x) => (float[n] y) {{ y = {op_type}(x) }}")
    [y] = run_ort(by(op_type.lower(), model), x=x)
    with np.errstate(all="ignore"):
        expected = getattr(np, op_type.lower())(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(y, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("size", "stride", "auto_pad", "pads"),
    [(7, 1, "SAME_UPPER", (1, 2)), (7, 1, "SAME_LOWER", (2, 1)), (8, 3, "SAME_UPPER", (1, 1))],
)
def test_same_padding_of_four_taps(size, stride, auto_pad, pads):
    assert windows.split_padding(windows.same_padding(size, stride, 4), auto_pad) == pads
