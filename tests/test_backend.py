"""What the backend adds to `lower`. ONNX's own node tests run through it in test_standard.py."""

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm import InputError, backend
from tests.support import assert_same, floats, parse

X, W, B = (floats(2, seed=seed) for seed in range(3))
DEFAULTS = """(float[2] w, float[2] x, float[2] b) => (float[2] y)
    <float[2] w = {2, 3}, float[2] b = {10, 20}> { p = Mul(x, w) y = Add(p, b) }"""


def test_a_fed_value_replaces_the_default_for_that_call():
    prepared, w, b = backend.prepare(parse(DEFAULTS)), np.float32([2, 3]), np.float32([10, 20])
    assert_same(prepared.run({"x": X, "w": W}), [X * W + b])
    assert_same(prepared.run({"x": X, "b": B}), [X * w + B])
    assert_same(prepared.run([W, X, B]), [X * W + B])
    assert_same(prepared.run([X]), [X * w + b])


def test_a_fed_value_that_decides_a_shape():
    model = parse("""(float[6] x, int64[2] shape) => (float[M, N] y)
        <int64[2] shape = {2, 3}> { y = Reshape(x, shape) }""")
    x = floats(6)
    assert_same(backend.run_model(model, {"x": x, "shape": np.int64([3, 2])}), [x.reshape(3, 2)])


@pytest.mark.parametrize(
    ("inputs", "message"), [({"x": X, "W": W}, "no input 'W'"), ([W, X], "1 or 3 inputs, not 2")]
)
def test_a_value_that_would_go_unused_is_an_error(inputs, message):
    with pytest.raises(InputError, match=message):
        backend.run_model(parse(DEFAULTS), inputs)


def test_is_compatible_takes_the_keywords_of_prepare():
    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    assert backend.is_compatible(model)
    assert not backend.is_compatible(model, "CUDA")
    assert not backend.is_compatible(model, to="tosa")
    assert backend.is_compatible(model, to="tosa", dims={"N": 2})
    with pytest.raises(InputError, match="engine"):
        backend.is_compatible(model, engine="other")


NEG = "(float[2] x) => (float[2] y) { y = Neg(x) }"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"engnie": "iree"}, "no keyword 'engnie'"),
        ({"weights": "arguments"}, "no keyword 'weights'"),
        ({"opset_version": 13}, "no keyword 'opset_version'"),
        ({"floats": "nonsense"}, "floats must be"),
        ({"interface": ["nonsense"]}, "interface must be"),
        ({"keep_float32": ["Neg"]}, "needs --floats float16"),
        ({"inputs": {"x": X}}, "only for --floats float16"),
        ({"forbid": ["float"]}, 'forbid needs to="tosa"'),
        ({"to": "memref", "engine": "iree"}, "only in the engine jit"),
        ({"allow": {"precision": False}}, "a list of names"),
        ({"ranges": [0, 1]}, "a mapping by name"),
    ],
)
def test_a_keyword_that_would_go_unused_is_an_error(keywords, message):
    for function in (backend.prepare, backend.is_compatible):
        with pytest.raises(InputError, match=message):
            function(parse(NEG), **keywords)


def test_run_model_takes_the_keywords_of_prepare():
    with pytest.raises(InputError, match="no keyword 'engnie'"):
        backend.run_model(parse(NEG), [X], engnie="iree")


def test_keywords_hold_for_each_compilation():
    prepared = backend.prepare(
        parse(DEFAULTS), floats="float16", allow="precision", interface=iter(["floats"])
    )
    x, w = X.astype("f2"), W.astype("f2")
    assert_same(prepared.run({"x": x, "w": w}), [x * w + np.float16([10, 20])], 1e-2)
    with pytest.raises(InputError, match="run has no keyword 'engine'"):
        prepared.run([x], engine="iree")


def test_run_node_uses_all_that_it_is_given():
    node = onnx.helper.make_node("Softmax", ["x"], ["y"])
    [y] = backend.run_node(node, [np.zeros((1, 2, 2), "f4")], opset_version=11)
    assert (y == 0.25).all()
    for arguments, message in [
        ({"inputs": [X, W]}, "takes 1 inputs, not 2"),
        ({"inputs": {"x": X, "w": W}}, "no input 'w'"),
        ({"inputs": [X], "outputs_info": [("f4", (2,))] * 2}, "needs 1 entries"),
        ({"inputs": [X], "opset": 11}, "no keyword 'opset'"),
    ]:
        with pytest.raises(InputError, match=message):
            backend.run_node(node, **arguments)


def test_the_tolerances_of_onnxs_test_runner_are_accepted():
    assert_same(backend.prepare(parse(NEG), "CPU", rtol=1e-3, atol=1e-5).run([X]), [-X])


def test_verify_and_save_refuse_what_they_would_ignore(tmp_path):
    model = parse(NEG)
    with pytest.raises(InputError, match="needs a result of lower"):
        onnx_norm.verify(model, engine="iree")
    with pytest.raises(InputError, match="seed must be a whole number"):
        onnx_norm.verify(model, seed=0.5)
    for to, name in [("linalg", "m.mlirbc"), ("object", "m.o")]:
        with pytest.raises(InputError, match="would not be text"):
            onnx_norm.lower(model, to).save(tmp_path / name, generic=True)
