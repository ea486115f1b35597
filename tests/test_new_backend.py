"""A back end is one class, and its own rules come before the decompositions."""

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.core.registry import Registry
from lowering.core.tensor import Tensor
from lowering.ops import SHARED
from onnx_norm import steps
from onnx_norm.emit.linalg import LinalgBackend
from onnx_norm.emit.lowered import backend_of, compiled
from onnx_norm.options import EmitOptions, TypeOptions
from tests.support import assert_same, run_ort

RULES = Registry(parent=SHARED)


@RULES.rule("QuickGelu", domain="com.microsoft", widen=True)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x / ((x * -alpha).exp() + 1)


class Custom(LinalgBackend):
    name = "custom"
    rules = RULES


def model_of(dtype):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
        main ({dtype}[N] x) => ({dtype}[N] y) {{
            t = com.microsoft.QuickGelu<alpha = 0.5>(x)
            y = com.microsoft.Gelu(t)
        }}"""
    )


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "float"), (np.float16, "float16")])
@pytest.mark.parametrize("expand_domains", [False, True])
def test_a_rule_for_another_domain_keeps_its_node(dtype, name, expand_domains):
    model, types = model_of(name), TypeOptions.of(expand_domains=expand_domains)
    lowered = steps.lower(model, Custom, types, EmitOptions.of())
    kept = [node.op_type for node in backend_of(lowered).model.graph if node.domain]
    assert kept == ([] if expand_domains else ["QuickGelu"])
    x = np.linspace(-5, 5, 11).astype(dtype)
    tolerance = 1e-5 if dtype == np.float32 else 2e-3
    assert_same(compiled(lowered)({"x": x}), run_ort(model, x=x), tolerance)
    assert onnx_norm.verify(model, lowered)
