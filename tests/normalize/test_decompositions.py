"""Every standard decomposition, in every type, against the operator that it replaces."""

import dataclasses
import math
import warnings

import numpy as np
import onnx_ir as ir
import pytest

import onnx_norm
from lowering.common.dtypes import DOUBLE, INT8, STANDARD
from onnx_norm.decompositions.registry import all_decompositions
from onnx_norm.options import Options
from onnx_norm.probe import cells
from onnx_norm.report import Report
from onnx_norm.rewriter.context import Context
from onnx_norm.targets.target import LAST_OPSET
from onnx_norm.types.signature import signature_at
from onnx_norm.verification.evaluator import evaluator
from tests import pairs
from tests.support import (
    assert_same,
    floats,
    normalized,
    op_types,
    parse,
    quick_share,
    refusals,
    run_ort,
)


def model_for(found, dtype):
    """The probe's sample, and inputs, plain and hard."""
    usable = (n for n in (21, LAST_OPSET, 9) if next(cells.cells(found.op_type, n), None))
    usual = next(cells.cells(found.op_type, next(usable)))
    first = signature_at(found.op_type, usual.opset).inputs[0]
    tied = usual.binding if found.op_type in ("BatchNormalization", "Pow") else [first]
    binding = {**usual.binding, **dict.fromkeys(tied, dtype)}
    if found.op_type == "ConstantOfShape":
        binding["T2"] = INT8
    cell = dataclasses.replace(usual, binding=binding)
    cell = dataclasses.replace(cell, sample=pairs.GENERAL.get(cell.op_type, cell.sample))
    if cell.op_type == "Upsample":  # Range came after it was deprecated.
        cell = dataclasses.replace(cell, opset=11)
    fills = [cells.plain_values]
    if dtype.is_floating_point() or found.grade == "exact":
        fills.append(pairs.hard_values(cell.op_type, binding))
    return cell.build()[0], [cell.build(fill)[1] for fill in fills]


def reference(model, feeds):
    """NumPy's result."""
    [node], [output] = model.graph.node, model.graph.output
    if node.op_type in NUMPY:
        result = NUMPY[node.op_type](*feeds.values())
    else:
        [result] = evaluator(model).run(None, feeds)
    return np.asarray(result).astype(ir.DataType(output.type.tensor_type.elem_type).numpy())


# The evaluator gets these wrong, overflows, or takes no integers.
NUMPY = {
    "Erf": lambda x: np.vectorize(math.erf)(x).astype(np.float32),
    "ReduceLogSum": lambda x: np.log(x.astype(float).sum(1, keepdims=True)),
    "ReduceLogSumExp": lambda x: np.logaddexp.reduce(x.astype(float), 1, keepdims=True),
    "Resize": lambda x: x.repeat(2, 2).repeat(2, 3),
    "GlobalMaxPool": lambda x: x.max((2, 3), keepdims=True),
    "Softplus": lambda x: np.logaddexp(x, 0),
}


@pytest.mark.parametrize(
    "found",
    [d for d in all_decompositions() if not d.domain],
    ids=lambda d: f"{d.name}-{d.op_type}",
)
def test_it_gives_the_results_of_its_operator(found):
    for dtype in (dtype for dtype in STANDARD if dtype in found.types):
        proto, cases = model_for(found, dtype)
        context = Context(model := ir.from_proto(proto), Options.of(), Report())
        for value in model.graph.initializers.values():
            value.type = ir.TensorType(value.const_value.dtype)
        [node] = model.graph
        context.editor.rewrite(node, found.bind(node, context), "")
        declared = {use.partition(":")[0] for use in found.uses}
        assert {each.op_type for each in model.graph} <= declared | {"Cast", "Identity"}
        # Attributes are floats, even in an operator on doubles.
        tolerance = 1e-7 if dtype == DOUBLE else None
        for feeds in cases:
            with warnings.catch_warnings(action="ignore"):
                actual = evaluator(ir.to_proto(model)).run(None, feeds)
                assert_same([np.asarray(y) for y in actual], [reference(proto, feeds)], tolerance)


@pytest.fixture
def lacking(tmp_path):
    def target(*op_types):
        rows = "".join(f"{op_type} = []\n" for op_type in op_types)
        (path := tmp_path / "lacking.toml").write_text(f"version = 1\n[operators]\n{rows}")
        return path

    return target


GRAPHS = {
    "Gemm": "(T[4, 2] a, T[3, 4] b, T[3] c) => (T[2, 3] y) { y = Gemm<alpha = 0.5, beta = -2.0, transA = 1, transB = 1>(a, b, c) }",
    "Sigmoid": "(T[N] x) => (T[N] y) { y = Sigmoid(x) }",
    "Reciprocal": "(T[N] x) => (T[N] y) { y = Reciprocal(x) }",
    "BatchNormalization": "(T[N, 3, 2] x, T[3] s, T[3] b, T[3] m, T[3] v) => (T[N, 3, 2] y) { y = BatchNormalization<epsilon = 0.1, momentum = 0.5>(x, s, b, m, v) }",
}  # fmt: skip


@pytest.mark.parametrize("dtype", quick_share(["float", "float16", "double"], 3))
@pytest.mark.parametrize("op_type", GRAPHS)
def test_a_target_that_lacks_the_operator(op_type, dtype, lacking):
    model = parse(GRAPHS[op_type].replace("T[", f"{dtype}["))
    result = normalized(model, target=lacking(*GRAPHS))
    assert op_type not in op_types(result.model)
    assert (found := onnx_norm.verify(model, result)), str(found)


def test_gemm_does_not_read_a_bias_that_it_scales_by_zero(lacking):
    model = parse(
        "(float[2, 2] a, float[2] c) => (float[2, 2] y) { y = Gemm<beta = 0.0>(a, a, c) }"
    )
    feeds = {"a": floats(2, 2), "c": np.float32([np.nan, np.inf])}
    assert_same(
        run_ort(normalized(model, target=lacking("Gemm")).model, **feeds), run_ort(model, **feeds)
    )


def test_training_is_not_taken_for_inference(lacking):
    model = parse(
        """(float[4, 3] x, float[3] p) => (float[4, 3] y) {
        y, m, v = BatchNormalization<training_mode = 1>(x, p, p, p, p) }"""
    )
    assert refusals(model, target=lacking("BatchNormalization"))


def test_one_that_the_target_cannot_finish_is_skipped(lacking):
    """The refusal is then about the user's own node."""
    [refusal] = refusals(
        parse(GRAPHS["Sigmoid"].replace("T[", "float[")), target=lacking("Sigmoid", "Exp")
    )
    assert refusal.op_type == "Sigmoid"
