"""Models lowered to TOSA, and run twice over: in upstream's JIT and in Arm's reference model."""

import os
import re
import shutil

import numpy as np
import pytest
from onnx import helper

import onnx_norm
from onnx_norm.runtimes import programs
from tests.lower.support import one_node
from tests.support import assert_same, codes, onnx_type, run_ort
from tests.tosa.arm import run_in_arm

# Without Arm's tools the JIT alone judges, but CI must have both.
HAS_ARM = bool(shutil.which("tosa_reference_model") or os.environ.get("CI"))


def ops(lowered):
    """Other than constants."""
    text = lowered.module.operation.get_asm(large_elements_limit=0)
    return [name for name in re.findall(r'= "?tosa\.(\w+)', text) if not name.startswith("const")]


def results(lowered, feeds):
    """From each judge in turn."""
    yield programs.in_engine(lowered)(feeds)
    if HAS_ARM:
        yield run_in_arm(lowered, feeds)


def check_model(model, feeds, expected=None, tolerance=None, **options):
    expected = run_ort(model, **feeds) if expected is None else expected
    lowered = onnx_norm.lower(model, "tosa", **options)
    for actual in results(lowered, feeds):
        assert_same(actual, expected, tolerance)
    return lowered


def check(
    op, *operands, opset=22, results=1, expected=None, tolerance=None, options=None, **attributes
):
    model, feeds = one_node(op, operands, attributes, opset, results, dynamic=False)
    expected = run_ort(model, **feeds) if expected is None else expected
    for output, array in zip(model.graph.output, map(np.asarray, expected), strict=True):
        output.type.CopyFrom(helper.make_tensor_type_proto(onnx_type(array.dtype), array.shape))
    return check_model(model, feeds, expected, tolerance, **options or {})


def refusals(model, code, **options):
    """Asserts that TOSA is refused with this code and no other, and returns the entries."""
    with pytest.raises(onnx_norm.RefusedError) as caught:
        onnx_norm.lower(model, "tosa", **options)
    assert set(codes(caught.value.report.refusals)) == {code}, caught.value
    return caught.value.report.refusals
