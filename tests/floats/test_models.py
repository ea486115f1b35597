"""Whole models in another float type or with an int32 interface, against the stored answers."""

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.floats.support import PRODUCTS, computed_in, run_converted, to_half, types
from tests.support import (
    DATA,
    MODELS,
    assert_same,
    compiled,
    normalized,
    quick_share,
    recorded,
    recorded_cases,
)

BERT = DATA / "models" / "bert"


def load(name):
    return onnx.load(DATA / "models" / name / "model.onnx")


def assert_right(model, name, tolerance):
    for feeds, answers in recorded_cases(DATA / "models" / name):
        expected = [answers[port.name] for port in model.graph.output]
        actual = run_converted(model, feeds)
        widened = [y.astype(right.dtype) for y, right in zip(actual, expected, strict=True)]
        assert_same(widened, expected, tolerance)


@pytest.mark.parametrize("name", quick_share(MODELS, 4))
def test_to_float16_and_back(name):
    half = to_half(load(name)).model
    products = computed_in(half, *PRODUCTS)
    assert products.count("float16") >= 0.8 * len(products)
    assert_right(half, name, 2e-2)

    back = normalized(half, floats="float32", interface=["floats"]).model
    assert "float16" not in types(back).values()
    assert computed_in(back, "Cast").count("float") <= computed_in(load(name), "Cast").count(
        "float"
    )
    assert_right(back, name, 2e-2)


@pytest.mark.parametrize("name", quick_share(MODELS, 4))
def test_an_int32_interface(name):
    result = normalized(load(name), target="int32", interface=["int32"]).model
    assert "int64" not in {
        types(result)[p.name] for p in (*result.graph.input, *result.graph.output)
    }
    assert_right(result, name, 2e-2 if "f16" in name else 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ort", "onnx-mlir", "openvino", "webgpu", "int32"])
@pytest.mark.parametrize("name", ["llama", "t5", "mobilenet_v2"])
def test_a_second_run_does_not_undo_what_a_target_needs(name, target):
    assert_right(
        to_half(load(name), target=target, interface=["floats", "int32"]).model, name, 2e-2
    )


def test_lowered_in_float16():
    options = {"floats": "float16", "allow": ["precision"], "interface": ["int32"]}
    feeds, answers = recorded(BERT / "case_0.npz")
    actual = compiled(load("bert"), **options)({n: x.astype(np.int32) for n, x in feeds.items()})
    assert_same(actual, [answers[port.name] for port in load("bert").graph.output], 2e-2)
    assert "xf16>" in str(onnx_norm.lower(load("bert"), **options))


@pytest.mark.parametrize("given", [[], ["--inputs", BERT / "case_0.npz"]])
def test_verify_converts_inputs_and_answers(given, command, tmp_path):
    flags = "--floats float16 --allow precision --interface floats --interface int32 --verify"
    status, _, said = command(
        BERT / "model.onnx", *flags.split(), *given, "-o", tmp_path / "o.onnx"
    )
    said = " ".join(said.split())
    assert status == 0 and "input 'input_ids' is now int32" in said and "is now float16" in said


@pytest.mark.parametrize("is_annotated", [True, False])
def test_repair_keeps_a_float16_model_float16(is_annotated):
    model = onnx.load(DATA / "fp16_stale_bert.onnx")
    if not is_annotated:
        del model.graph.value_info[:]
    result = normalized(model).model
    assert computed_in(result, *PRODUCTS) == ["float16"] * 17
    [stale] = (node for node in model.graph.node if node.name == "mask_cast")
    stale.attribute[0].i = onnx.TensorProto.FLOAT16
    feeds = recorded(BERT / "case_0.npz")[0]
    assert_same(run_converted(result, feeds), run_converted(model, feeds), 2e-2)
