import numpy as np
import pytest

import onnx_norm
from tests.lower.support import check, one_node
from tests.support import floats, values


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,ij->j", [(1, 3), (4, 3)]),
        ("ab,cd,bc->da", [(2, 3), (4, 5), (3, 4)]),
        ("iji,j...->...i", [(3, 2, 3), (2, 4)]),
        ("iii", [(3, 3, 3)]),
        ("aB", [(2, 3)]),
        ("i,,j->ji", [(2,), (), (3,)]),
        ("ijx,jky->ik", [(2, 0, 2), (0, 3, 2)]),
        ("ij,jk", [(0, 2), (2, 3)]),
    ],
)
def test_equations(equation, shapes):
    operands = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    check("Einsum", *operands, equation=equation, expected=[np.einsum(equation, *operands)])


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.int32, np.uint64])
def test_types(dtype):
    a, b = values(dtype, 2, 3, 9), values(dtype, 4, 9)
    exact = np.einsum("abc,dc->db", a.astype(float), b.astype(float))
    expected = (exact.astype(int) if a.dtype.kind == "i" else exact).astype(dtype)
    check("Einsum", a, b, equation="abc,dc->db", expected=[expected])


def test_contractions_stay_named():
    operands = [floats(2, 3, 4), floats(2, 5, 4)]
    model, _ = one_node("Einsum", operands, {"equation": "bik,bjk->bij"}, 22, 1, dynamic=False)
    assert "linalg.batch_matmul" in str(onnx_norm.lower(model).module)


@pytest.mark.parametrize(
    ("equation", "words"),
    [
        ("ij->ii", "a label of the result is repeated"),
        ("ij->k", "output contains a label"),
        ("i->i", "Rank of input 0"),
        ("ii->i", "a diagonal is not square"),
    ],
)
def test_bad_equations_are_refused(equation, words):
    with pytest.raises(onnx_norm.RefusedError, match=words):
        check("Einsum", floats(2, 3), equation=equation, expected=[floats(2)])


@pytest.mark.parametrize("shape", [(2, 3, 6, 6), (1, 1), (0, 2, 2), (2, 0, 0)])
def test_det(shape):
    x = values(np.float64, *shape)
    check("Det", x, expected=[np.linalg.det(x)], tolerance=1e-10)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_det_pivots_and_survives_singular_matrices(dtype):
    x = [
        [[0, 1, 0], [0, 0, 2], [3, 0, 0]],
        [[0, 1, 2], [0, 3, 4], [0, 5, 6]],
        [[1e-7, 1, 1], [1, 1, 0], [1, 2, 3]],
        [[1, 0, 0], [0, 1, 0], [np.nan, 0, 1]],
    ]
    check("Det", np.array(x, dtype), expected=[np.array([6, 0, -2, np.nan], dtype)])
