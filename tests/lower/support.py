"""One-node models, lowered and compared with ONNX Runtime."""

import dataclasses

import numpy as np
import onnx
from onnx import helper

from onnx_norm.runtimes.programs import ProgramError
from tests.support import (
    assert_same,
    feeds_in_order,
    onnx_type,
    run_jit,
    run_ort,
    run_reference,
    side_by_side,
)


@dataclasses.dataclass
class Stored:
    """An operand that is an initializer, not an input."""

    array: np.ndarray


def ints(*numbers):
    return Stored(np.array(numbers, np.int64))


def scalar(number, dtype=np.int64):
    return Stored(np.array(number, dtype))


def one_node(op, operands, attributes, opset, results, *, dynamic):
    """The model, whose outputs are not yet declared, and its feeds."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    named = {n: x for n, x in zip(names, operands, strict=True) if n}
    feeds = {n: np.asarray(x) for n, x in named.items() if not isinstance(x, Stored)}
    outputs = [f"y{i}" for i in range(results)]

    def shape(array):
        # The length of a list of integers may decide a rank, and so must be static.
        is_list = array.ndim == 1 and array.dtype == np.int64
        return [None] * array.ndim if dynamic and not is_list else array.shape

    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, **attributes)],
        op,
        [helper.make_tensor_value_info(n, onnx_type(x.dtype), shape(x)) for n, x in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [onnx.numpy_helper.from_array(x.array, n) for n, x in named.items() if n not in feeds],
    )
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]
    ), feeds


def reference_results(model, feeds):
    """ONNX's evaluator stands in for a kernel that ONNX Runtime lacks."""
    try:
        return run_ort(model, **feeds)
    except ProgramError as error:
        if "NOT_IMPLEMENTED" not in str(error):
            raise
        return run_reference(model, **feeds)


def check(op, *operands, opset=22, results=1, expected=None, tolerance=None, **attributes):
    """With static and with dynamic dimensions."""
    model, feeds = one_node(op, operands, attributes, opset, results, dynamic=False)
    twin, _ = one_node(op, operands, attributes, opset, results, dynamic=True)
    expected = list(reference_results(model, feeds) if expected is None else expected)
    if twin != model:
        model = side_by_side([model, twin])
        feeds = feeds_in_order(model, [*feeds.values()] * 2)
        expected *= 2
    for output, array in zip(model.graph.output, map(np.asarray, expected), strict=True):
        output.type.CopyFrom(
            helper.make_tensor_type_proto(onnx_type(array.dtype), [None] * array.ndim)
        )
    assert_same(run_jit(model, **feeds), expected, tolerance)
