"""Nodes whose meaning depends on how many results they have, read or not."""

import numpy as np
import pytest

from onnx_norm import pipeline
from onnx_norm.files.read import working_copy
from onnx_norm.options import TypeOptions
from tests.support import assert_same, floats, normalized, parse, refusals, run_ort

X = floats(2, 2, 3)
TRAINING = [
    (7, "y, a, b, c, d = BatchNormalization"),
    (9, "y, a, b, c, d = BatchNormalization"),
    (15, "y, a, b = BatchNormalization<training_mode = 1>"),
    (15, 'y, "", "" = BatchNormalization<training_mode = 1>'),
]


def after_a_convolution(opset, normalization):
    graph = f"""(float[2,2,3] x) => (float[2,2,3] y)
        <float[2,2,1] w = {{2, 0, 0, -1}}, float[2] scale = {{2, 3}}, float[2] bias = {{1, 1}},
         float[2] mean = {{5, -4}}, float[2] variance = {{4, 1}}>
        {{ features = Conv(x, w)  {normalization}(features, scale, bias, mean, variance) }}"""
    return parse(graph, opset, ir_version=7)


def by_the_batch():
    features = X * [[2], [-1]]
    centred = features - features.mean((0, 2), keepdims=True)
    deviation = np.sqrt(features.var((0, 2), keepdims=True) + 1e-5)
    return [(centred / deviation * [[2], [3]] + 1).astype(np.float32)]


@pytest.mark.parametrize("target", ["portable", "ort", "int32", "onnx-mlir"])
@pytest.mark.parametrize(("opset", "normalization"), TRAINING)
def test_training_mode_is_kept(opset, normalization, target):
    result = normalized(after_a_convolution(opset, normalization), target=target)
    assert_same(run_ort(result.model, x=X), by_the_batch())


@pytest.mark.parametrize(("opset", "normalization"), TRAINING)
def test_training_mode_is_not_fused_into_a_convolution(opset, normalization):
    model = after_a_convolution(opset, normalization)
    options = TypeOptions.of()
    outcome = pipeline.run(lambda: working_copy(model), options, ["simplify"])
    assert_same(run_ort(outcome.skeleton.filled(), x=X), by_the_batch())


@pytest.mark.parametrize(("case", "opsets"), [(TRAINING[1], [15, 22]), (TRAINING[2], [7, 13])])
def test_training_mode_is_not_lost_on_the_way_past_opset_14(case, opsets, tmp_path):
    (target := tmp_path / "target.toml").write_text(
        f"version = 2\nreference = true\nopsets = {opsets}"
    )
    assert len(refusals(after_a_convolution(*case), "opset", target=target)) == 1


def test_a_nameless_part_of_a_split_still_counts():
    model = parse('(float[N] unused) => (float[M] y) { y, "" = Split(unused) }', 13)
    x = floats(4)
    assert_same(run_ort(normalized(model).model, unused=x), [x[:2]])
