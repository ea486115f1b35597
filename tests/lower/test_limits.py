"""Small models that ask for more than any dialect can give."""

import pytest

import onnx_norm
from tests.support import parse


@pytest.mark.parametrize("dialect", ["linalg", "memref", "tosa"])
@pytest.mark.parametrize(
    ("sizes", "nodes", "words"),
    [
        ([2**62], "c = ConstantOfShape(s)", "limit of 2\\^48"),
        ([2**40, 2**40], "e = Expand(x, s) c = Exp(e)", "limit of 2\\^48"),
        ([2**61, 2**61], "c = Pad(x, s)", "limit of 2\\^48"),
        ([2**48], "e = Expand(x, s) c = Concat<axis=0>(e, e)", "limit of 2\\^48"),
        ([10**8], "t = ConstantOfShape<value=int64[1]{1}>(s) c = Reshape(x, t)", "limit of 16,384"),
    ],
)
def test_too_large_a_tensor_is_refused(sizes, nodes, words, dialect):
    model = parse(f"""(float[1] x) => (float y) <int64[{len(sizes)}] s = {{{str(sizes)[1:-1]}}}>
        {{ {nodes} y = ReduceMax<keepdims=0>(c) }}""")
    with pytest.raises(onnx_norm.RefusedError, match=words):
        onnx_norm.lower(model, dialect)


def test_deep_nests_of_loops_that_change_a_shape_are_refused():
    body = "o0 = Concat<axis=0>(v1, x)"
    for d in range(1, 21):
        body = f"""o{d} = Loop(n, "", x) <body = b{d}(int64 i{d}, bool c{d}, float[?] v{d})
            => (bool k{d}, float[?] o{d - 1}) {{ k{d} = Identity(c{d}) {body} }}>"""
    with pytest.raises(onnx_norm.RefusedError, match="too many loops that change a shape"):
        onnx_norm.lower(parse(f"(float[1] x, int64 n) => (float[?] o20) {{ {body} }}"), "linalg")


def test_calls_that_repeat_too_many_nodes_are_refused():
    header = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
    functions = f"{header} f0(a) => (b) {{ b = Atan(a) }}" + "".join(
        f"{header} f{i + 1}(a) => (b) {{ t = local.f{i}(a) b = local.f{i}(t) }}" for i in range(17)
    )
    model = parse("(float[1] x) => (float[1] y) { y = local.f17(x) }", functions=functions)
    with pytest.raises(onnx_norm.RefusedError, match="repeat 131,036 nodes"):
        onnx_norm.lower(model, "linalg")
