import numpy as np
import pytest

from onnx_norm.runtimes.programs import ProgramError
from tests.lower.support import Stored, check, scalar
from tests.support import assert_same, edges, floats, parse, run_jit, values

X = floats(3, 4, 5)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    "indices", [np.int32([[0, -1], [2, -3]]), np.int64(-2), scalar(-2), np.zeros((0, 2), np.int64)]
)
def test_gather(axis, indices):
    check("Gather", X, indices, axis=axis)


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_stops_the_run(index):
    with pytest.raises(ProgramError, match="out of range"):
        check("Gather", X, np.int64([index]), expected=[X[:1]])


def test_gather_elements():
    check("GatherElements", X, values(np.int64, 2, 7, 1) % 8 - 4, axis=1)


@pytest.mark.parametrize(
    ("shape", "batch_dims"), [((2, 2), 0), ((3,), 0), ((3, 2, 1), 1), ((3, 2), 1)]
)
def test_gather_nd(shape, batch_dims):
    check("GatherND", X, Stored(values(np.int64, *shape) % 6 - 3), batch_dims=batch_dims)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_apply_updates_in_order(reduction):
    places = Stored(np.int64([[0, 1], [-1, 2], [0, 1]]))
    check("ScatterND", X, places, floats(3, 5), reduction=reduction)
    indices = values(np.int64, 2, 6, 3) % 8 - 4
    check("ScatterElements", X, indices, floats(2, 6, 3), axis=1, reduction=reduction)


def test_scatter_of_opset_9():
    check("Scatter", floats(4), np.int64([3, 0]), floats(2), opset=9)


@pytest.mark.parametrize(
    "x",
    [
        values(np.bool_, 3, 4, 2),
        edges(np.float32),
        np.zeros((2, 2), np.int32),
        floats(2, 0),
        np.float32(1),
    ],
)
def test_non_zero(x):
    check("NonZero", x)


def test_the_mean_of_integers_rounds_down_and_does_not_overflow():
    top = np.iinfo(np.int64).max
    operands = np.int64([top, -3, 9]), Stored(np.int64([0, 1, 0])), np.int64([top, -4, top - 2])
    check(
        "ScatterElements",
        *operands,
        reduction="mean",
        opset=29,
        expected=[np.int64([top - 1, -4, 9])],
    )


@pytest.mark.parametrize(("mode", "starts"), [("linear", [2, 0, 1]), ("circular", [3, 0, 6])])
def test_tensor_scatter(mode, starts):
    check("TensorScatter", X, floats(3, 2, 5), np.int64(starts), mode=mode, opset=24)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf_vectorizer(mode):
    pool = {
        "pool_int64s": [1, 2, 1, 2, 0, 0],
        "ngram_counts": [0, 2],
        "ngram_indexes": [0, 1, 2, 3],
    }
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2}
    check(
        "TfIdfVectorizer",
        values(np.int32, 3, 9) % 3,
        mode=mode,
        weights=[0.5, 2.0, 3.0, 4.0],
        **pool,
        **lengths,
    )


@pytest.mark.parametrize("mode", ["IDF", "TFIDF"])
def test_tf_idf_weights_follow_the_pool(mode):
    pool = {"pool_int64s": [1, 2, 1, 3], "ngram_counts": [0, 2], "ngram_indexes": [3, 0, 1]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1}
    expected = [np.float32([10, 100, 0, 1 if mode == "IDF" else 2])]
    weights, tokens = [1.0, 10.0, 100.0], np.int32([1, 1, 2, 3])
    check(
        "TfIdfVectorizer", tokens, mode=mode, weights=weights, expected=expected, **pool, **lengths
    )


def test_many_stored_indices_into_a_dynamic_axis():
    indices = np.arange(-128, 128)
    model = parse(f"""(float[n] x) => (float[256] y) <int64[256] i = {{{", ".join(map(str, indices))}}}>
        {{ y = GatherElements(x, i) }}""")
    assert_same(run_jit(model, x=floats(128)), [floats(128)[indices]])
