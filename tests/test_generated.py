"""A share of the generated models. `python -m tests.generated` runs as many as you like."""

import collections

import onnx
import pytest

from onnx_norm.analysis.size_rules import CHECKED
from onnx_norm.generator import families, generate
from tests import generated
from tests.tools import needs_consumer

BATCH = 25
mark = pytest.mark
# For each consumer: its mark, how many batches it gets, and how many of a batch must be right.
SHARES = {
    "facts": (mark.slow, 24, BATCH),
    "ort": (mark.slow, 16, 21),
    "portable": (mark.slow, 2, 21),
    "expanded": (mark.slow, 4, 21),
    "int32": (mark.slow, 4, 15),
    "linalg": (mark.slow, 16, 20),
    "native": (mark.slow, 6, 20),
    "tosa": (mark.slow, 4, 10),
    "memref": (mark.slow, 2, 14),
    "object": (mark.slow, 2, 14),
    "ranged-memref": (mark.slow, 1, 20),
    "ranged-object": (mark.slow, 3, 20),
    "stablehlo": (mark.xla, 4, 14),
    "dynamic-xla": (mark.xla, 2, 14),
    "iree": (mark.iree, 1, 18),
    "openvino": (mark.consumers, 4, 12),
    "webgpu": (mark.consumers, 2, 15),
    "onnx-mlir": (mark.consumers, 1, 10),
}
QUICK = ("facts", "ort", "linalg")
# Why we may refuse a model that ONNX Runtime runs.
REFUSALS = {
    "ambiguous", "cannot-lower", "int32", "interface", "invalid-model", "opset", "target-form",
    "target-type", "unsupported-operator",
}  # fmt: skip
# Operators with attributes that ONNX Runtime does not run, or that are not numeric.
WITHOUT_A_REFERENCE = {
    "DequantizePacked", "GeGLU", "GroupedMatMul", "LogCumSumExp", "Pack", "SwiGLU", "Unpack",
    "ImageDecoder", "RegexFullMatch", "StringNormalizer", "StringSplit",
}  # fmt: skip


def batches():
    for consumer, (marker, count, _) in SHARES.items():
        for batch in range(count):
            is_quick = consumer in QUICK and batch == 0
            yield pytest.param(consumer, batch, marks=() if is_quick else marker)


@pytest.mark.parametrize(("consumer", "batch"), [*batches()])
def test_none_is_wrong(consumer, batch):
    if consumer in ("openvino", "webgpu", "onnx-mlir"):
        needs_consumer(consumer)
    totals = collections.Counter()
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        verdict, why = generated.outcome(case := generate(seed), consumer)
        assert verdict not in generated.FAULTS, f"seed {seed}: {why}\n{generated.described(case)}"
        assert verdict != "refused" or why.partition(":")[0] in REFUSALS, why
        totals[verdict] += 1
    assert totals["right"] >= SHARES[consumer][2], totals


def test_a_seed_gives_one_model():
    assert generate(7).model == generate(7).model != generate(8).model


def test_every_operator_with_attributes_has_a_family():
    schemas = [schema for schema in onnx.defs.get_all_schemas() if not schema.domain]
    assert {s.name for s in schemas if s.attributes} - set(families()) == WITHOUT_A_REFERENCE


def test_only_generated_operators_are_trusted_for_sizes():
    assert set(families()) >= CHECKED


def test_the_judge_sees_a_wrong_size():
    case = generate(0, ["Tile"])
    wrong = [*case.expected[:-1], case.expected[-1] + 1]
    with pytest.raises(AssertionError):
        generated.assert_matches(wrong, case)
