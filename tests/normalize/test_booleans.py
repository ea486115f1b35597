import numpy as np
import pytest

from tests.support import (
    assert_same,
    normalized,
    op_types,
    parse,
    refusals,
    run_jit,
    run_ort,
)

A, B = np.array([False, False, True, True]), np.array([False, True, False, True])


def check(model, expected, **feeds):
    result = normalized(model).model
    assert_same(run_ort(result, **feeds), expected)
    assert_same(run_jit(model, **feeds), expected)
    return result


@pytest.mark.parametrize(
    ("op", "logic", "expected"),
    [
        ("Mul", "And", A & B),
        ("Min", "And", A & B),
        ("Add", "Or", A | B),
        ("Max", "Or", A | B),
        ("Sum", "Or", A | B),
        ("BitwiseXor", "Xor", A ^ B),
    ],
)
def test_arithmetic_is_logic(op, logic, expected):
    model = parse(f"(bool[4] a, bool[4] b) => (bool[4] y) {{ y = {op}(a, b) }}")
    assert op_types(check(model, [expected], a=A, b=B)) == [logic]


@pytest.mark.parametrize(("operands", "expected"), [("a", A), ("a, b, a", A | B)])
def test_max_of_one_or_many(operands, expected):
    check(
        parse(f"(bool[4] a, bool[4] b) => (bool[4] y) {{ y = Max({operands}) }}"),
        [expected],
        a=A,
        b=B,
    )


@pytest.mark.parametrize("operands", ["a, x", "x, a"])
def test_a_mask_times_a_float_is_a_float(operands):
    x = np.float32([1.5, -2.5, 300.25, -0.75])
    model = parse(f"(bool[4] a, float[4] x) => (float[4] y) {{ t = Mul({operands}) y = Neg(t) }}")
    check(model, [-(A * x)], a=A, x=x)


@pytest.mark.parametrize(
    ("node", "shape", "reference"),
    [
        ("ReduceSum(m)", "1", lambda m: m.sum(keepdims=True)),
        ("ReduceProd(m)", "1", lambda m: m.prod(keepdims=True)),
        ("CumSum(m, axis)", "N", np.cumsum),
    ],
)
def test_counts_are_int64(node, shape, reference):
    mask = np.ones(816, bool)
    text = f"(bool[N] m) => (int64[{shape}] y) <int64 axis = {{0}}> {{ t = {node} y = Neg(t) }}"
    check(parse(text), [-reference(mask)], m=mask)


@pytest.mark.parametrize("opset", [11, 13, 18, 20])
@pytest.mark.parametrize("columns", [0, 3])
@pytest.mark.parametrize(("op", "reference"), [("ReduceMax", np.any), ("ReduceMin", np.all)])
def test_any_and_all(op, reference, columns, opset):
    mask = np.array([[0, 0, 0], [0, 1, 0], [1, 1, 1]], bool)[:, :columns]
    node = f"{op}<keepdims = 0>(m, axes)" if opset >= 18 else f"{op}<keepdims = 0, axes = [1]>(m)"
    model = parse(f"(bool[3, N] m) => (bool[3] y) <int64[1] axes = {{1}}> {{ y = {node} }}", opset)
    check(model, [reference(mask, axis=1)], m=mask)


def test_a_chain_rewrites_in_one_run_and_new_values_have_type_and_shape():
    model = parse(
        """(bool[4] a, bool[4] b) => (int64[4] y) <int64 axis = {0}> {
            both = Mul(a, b)
            y = CumSum(both, axis)
        }"""
    )
    result = check(model, [np.cumsum(A & B)], a=A, b=B)
    assert op_types(result) == ["And", "Cast", "CumSum"]
    annotated = {v.name: v.type.tensor_type for v in result.graph.value_info}
    for node in result.graph.node[:2]:
        assert [d.dim_value for d in annotated[node.output[0]].shape.dim] == [4]
        assert annotated[node.output[0]].elem_type
        assert [entry.key for entry in node.metadata_props] == ["onnx_norm.why"]


def test_every_ambiguous_node_is_refused_at_once():
    found = refusals(
        parse("(bool[4] a) => (bool[4] y, bool[4] z) { y = Sub(a, a) z = Neg(a) }"), "ambiguous"
    )
    assert [refusal.node for refusal in found] == ["y", "z"]
    assert "Xor" in found[0].remedy
