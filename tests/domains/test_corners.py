"""The models in data/contrib, and their like in data/reported: each is right, or refused by name."""

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes.programs import ProgramError
from tests.domains.support import Stored, case, real
from tests.support import DATA, assert_same, compiled, described_case, op_types, refusals, run_ort

PATTERNS = ("contrib/*", "reported/gqa_*", "reported/matmulnbits_*", "reported/ms_*")
CASES = {
    path.stem: described_case(path.parent, path.stem)
    for pattern in PATTERNS
    for path in sorted(DATA.glob(f"{pattern}.json"))
}
COVERED = [name for name in CASES if name != "gqa_float8_cache"]


def assert_right(program, name):
    model, described = CASES[name]
    expected = [described["outputs"][output.name] for output in model.graph.output]
    assert_same(program(described["inputs"]), expected)


@pytest.mark.parametrize("expands", [False, True])
@pytest.mark.parametrize("name", COVERED)
def test_in_onnx_runtime(name, expands):
    result = onnx_norm.normalize(CASES[name][0], "ort", expand_domains=expands).model
    if name == "sparse_attention_prompt" and not expands:  # It runs only with its buffers bound.
        assert op_types(result) == ["SparseAttention"]
    else:
        assert_right(lambda feeds: run_ort(result, **feeds), name)


@pytest.mark.parametrize(
    ("dialect", "engine"),
    [
        pytest.param("linalg", "jit", marks=pytest.mark.slow),
        pytest.param("tosa", "jit", marks=[pytest.mark.slow, pytest.mark.sweep]),
        pytest.param("stablehlo", "xla", marks=[pytest.mark.xla, pytest.mark.sweep]),
    ],
)
@pytest.mark.parametrize("name", COVERED)
def test_lowered(name, dialect, engine):
    model, described = CASES[name]
    feeds, options = described["inputs"], {}
    if dialect != "linalg":
        options["dims"] = {
            dim.dim_param: size
            for port in model.graph.input
            for dim, size in zip(
                port.type.tensor_type.shape.dim, feeds[port.name].shape, strict=True
            )
            if dim.dim_param
        }
        options["ranges"] = {port: (-99, 99) for port, x in feeds.items() if x.dtype == np.int64}
        if "total" in feeds:
            options["ranges"]["total"] = (feeds["total"].item(),) * 2
    if (name, dialect) == ("block_gather_no_indices", "tosa"):
        with pytest.raises(onnx_norm.RefusedError, match="TOSA has no empty tensors"):
            onnx_norm.lower(model, dialect, **options)
    else:
        assert_right(compiled(model, engine, to=dialect, **options), name)


def test_a_float8_cache_is_not_widened():
    [refusal] = refusals(CASES["gqa_float8_cache"][0], "unsupported-operator", target="ort")
    assert "no GroupQueryAttention of float8e4m3fn" in refusal.reason


def departures():
    """Nodes with the answers of their operators' texts."""
    a, v = real(2, 3), real(2)
    yield case("FusedMatMul", a, v, transA=1, answers=[a.T @ v])
    codes, rows, bias = np.uint8([[1, 2], [3, 4]]), np.float32([[2], [3]]), real(2)
    product = np.float32(codes @ codes) * rows + bias
    yield case("MatMulIntegerToFloat", codes, codes, rows, np.ones((), "f4"), None, None, bias, answers=[product])  # fmt: skip
    a, groups, sizes = real(1, 16), np.zeros(16, "i4"), {"K": 16, "N": 1, "block_size": 16}
    for bits, zeros, weight in ((4, Stored([3], "u1"), -3), (2, None, -2)):
        operands = Stored(np.zeros((1, 1, 2 * bits)), "u1"), Stored([1], "f4"), zeros, groups
        answer = weight * a.sum(1, keepdims=True)
        yield case("MatMulNBits", a, *operands, bits=bits, answers=[answer], **sizes)
    blank, value, past = np.zeros((1, 1, 8), "f4"), real(1, 1, 8), real(1, 1, 1, 8)
    mean = {"num_heads": 1, "answers": [(value + past[0]) / 2]}
    yield case("MultiHeadAttention", blank, blank, value, None, None, None, past, past, **mean)
    lengths = np.int32([1]), np.int32([2])
    yield case("GroupQueryAttention", blank, blank, value, past, past, *lengths, kv_num_heads=1, **mean)  # fmt: skip


@pytest.mark.parametrize("each", list(departures()), ids=lambda each: each.op_type)
def test_where_onnx_runtime_breaks_the_text_we_keep_to_it_and_say_so(each):
    result = onnx_norm.normalize(each.model(), "ort", expand_domains=True)
    each.assert_right(run_ort(result.model, **each.feeds))
    [warning] = result.report.warnings
    assert "but ONNX Runtime" in warning.reason


@pytest.mark.slow
@pytest.mark.parametrize(("dialect", "error"), [("memref", "out of range"), ("tosa", "'total'")])
def test_a_cache_that_is_taken_to_grow_is_checked(dialect, error):
    model, described = CASES["gqa_window_and_sink_decode"]
    feeds, past = described["inputs"], described["inputs"]["past_k"].shape[2]
    program = compiled(model, to=dialect, dims={"past": past})
    assert_right(program, "gqa_window_and_sink_decode")
    for total in (past, past + 2):
        with pytest.raises(ProgramError, match=error):
            program(feeds | {"total": np.array(total, "i4"), "last": np.int32([past - 1])})


def test_stablehlo_cannot_check_that_a_cache_grows():
    with pytest.raises(onnx_norm.RefusedError) as caught:
        onnx_norm.lower(CASES["gqa_window_and_sink_decode"][0], "stablehlo", dims={"past": 4})
    assert "a cache of unknown length" in caught.value.report.refusals[0].reason


def test_a_label_encoder_without_a_kernel_is_expanded():
    lists = {"keys_tensor": np.int32([4, 2]), "values_tensor": np.int16([7, 8]), "default_tensor": np.int16([1])}  # fmt: skip
    tensors = {name: onnx.numpy_helper.from_array(x) for name, x in lists.items()}
    each = case("LabelEncoder", np.int32([2, 3]), domain="ai.onnx.ml", version=4, answers=[np.int16([8, 1])], **tensors)  # fmt: skip
    each.assert_right(run_ort(onnx_norm.normalize(each.model(), "ort").model, **each.feeds))
