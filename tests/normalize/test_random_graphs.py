"""Random small graphs of mixed types, against an interpreter of PyTorch's rules in NumPy."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import helper

import onnx_norm
from tests.normalize.test_repair import pytorch_promotion
from tests.pairs import assert_onnx_mlir_runs, run_anywhere
from tests.support import (
    FLOATS,
    ORDINARY,
    UNSIGNED,
    assert_same,
    normalized,
    onnx_type,
    run_jit,
    run_ort,
)

BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "Less": np.less,
    "Equal": np.equal,
}
UNARY = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Relu": lambda x: np.maximum(x, np.zeros_like(x)),
    "Transpose": np.transpose,
    "CumSum": lambda x: np.cumsum(x, 0, np.int64 if x.dtype == bool else x.dtype),
    "ReduceMax": lambda x: x.max(keepdims=True),
}


class Ambiguous(Exception):
    pass


def promoted(*arrays):
    common = pytorch_promotion(*(array.dtype.type for array in arrays))
    if common is None:
        raise Ambiguous
    return [array.astype(common) for array in arrays]


def evaluate(op, a, b, c, to):
    if op == "Cast":
        assume(not (a.dtype.type in FLOATS and to in UNSIGNED and (a < 0).any()))  # Undefined.
        return a.astype(to)
    if op == "Where":
        return np.where(c.astype(bool), *promoted(a, b))
    operands = promoted(a, b) if op in BINARY else [a]
    if op in ("Sub", "Neg") and operands[0].dtype == bool:
        raise Ambiguous
    return (BINARY | UNARY)[op](*operands)


@st.composite
def graphs(draw):
    """A model, its inputs, and its outputs or None if it should be refused."""
    arrays = {}
    for index in range(3):
        dtype = draw(st.sampled_from(ORDINARY))
        numbers = draw(st.lists(st.integers(-3, 3), min_size=4, max_size=4))
        arrays[f"v{index}"] = (
            np.array(np.abs(numbers) if dtype in UNSIGNED else numbers).astype(dtype).reshape(2, 2)
        )
    feeds, nodes, is_ambiguous = dict(arrays), [], False
    opset = draw(st.sampled_from([11, 13, 14, 18, 21, 23]))
    for _ in range(draw(st.integers(1, 5))):
        op, name = draw(st.sampled_from([*BINARY, *UNARY, "Cast", "Where"])), f"v{len(arrays)}"
        a, b, c = (draw(st.sampled_from(list(arrays))) for _ in range(3))
        to = draw(st.sampled_from([t for t in ORDINARY if opset >= 13 or t != FLOATS[1]]))
        try:
            with np.errstate(all="ignore"):
                arrays[name] = evaluate(op, arrays[a], arrays[b], arrays[c], to)
        except Ambiguous:
            arrays[name], is_ambiguous = arrays[a], True
        if arrays[name].dtype.type in FLOATS:  # Past this, when to round is the consumer's choice.
            assume(abs(arrays[name].astype(float)).max() <= 127)
        operands = {"Where": [c, a, b], "CumSum": [a, "axis"]}.get(
            op, [a, b] if op in BINARY else [a]
        )
        nodes.append(
            helper.make_node(
                op, operands, [name], **({"to": onnx_type(to)} if op == "Cast" else {})
            )
        )
        if is_ambiguous:
            break
    nodes.append(helper.make_node("Cast", [name], ["y"], to=onnx_type(np.float64)))
    ports = [
        helper.make_tensor_value_info(n, onnx_type(x.dtype), ["M", "M"]) for n, x in feeds.items()
    ]
    output = helper.make_tensor_value_info("y", onnx_type(np.float64), [None, None])
    graph = helper.make_graph(
        nodes, "random", ports, [output], [onnx.numpy_helper.from_array(np.int64(0), "axis")]
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return model, feeds, None if is_ambiguous else [arrays[name].astype(float)]


@pytest.mark.parametrize("consumer", ["ort", "onnx-mlir", "linalg"])
@settings(max_examples=150)
@given(graphs())
def test_valid_a_fixed_point_and_right_or_refused(consumer, drawn):
    model, feeds, expected = drawn
    target = "portable" if consumer == "linalg" else consumer
    try:
        result = normalized(model, target=target).model
    except onnx_norm.RefusedError as error:
        found = {refusal.code for refusal in error.report.refusals} - {"interface"}
        assert found == ({"ambiguous"} if expected is None else set())
        return
    assert expected is not None
    if consumer == "onnx-mlir":
        assert_onnx_mlir_runs(result)
        assert_same(run_anywhere(result, feeds), expected)
    else:
        assert_same((run_ort if consumer == "ort" else run_jit)(result, **feeds), expected)
