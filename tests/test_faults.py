"""The models in data/faults: each is right, or is refused as listed here."""

import pytest

import onnx_norm
from tests.support import DATA, assert_same, codes, compiled, described_case, normalized, run_ort

FOLDER = DATA / "faults"
CASES = {path.stem: described_case(FOLDER, path.stem) for path in sorted(FOLDER.glob("*.json"))}
NOT_STATIC = dict.fromkeys(
    ["if_squeeze_not_taken_then_flatten", "if_squeeze_rank_differs", "unknown_rank_gemm"],
    "dynamic-dimension",
)
NOT_INT32 = dict.fromkeys(["seq_empty_default_int64", "seq_insert_f32_into_i64"], "int32")
REFUSED = {
    "linalg": {},
    "stablehlo": {"if_squeeze_not_taken_then_flatten": "cannot-lower"},
    "tosa": NOT_STATIC | NOT_INT32,
}


def assert_right(actual, model, case):
    assert_same(actual, [case["outputs"][output.name] for output in model.graph.output])


def assert_right_or_refused_as_listed(name, dialect, engine="jit"):
    model, case = CASES[name]
    if name in REFUSED[dialect]:
        with pytest.raises(onnx_norm.RefusedError) as refused:
            onnx_norm.lower(model, dialect)
        assert codes(refused.value.report.refusals) == [REFUSED[dialect][name]]
    else:
        assert_right(compiled(model, engine, to=dialect)(case["inputs"]), model, case)


@pytest.mark.parametrize("name", CASES)
def test_onnx_runtime_is_right(name):
    model, case = CASES[name]
    assert_right(run_ort(normalized(model, target="ort").model, **case["inputs"]), model, case)


@pytest.mark.parametrize("dialect", ["linalg", "tosa"])
@pytest.mark.parametrize("name", CASES)
def test_lowered(name, dialect):
    assert_right_or_refused_as_listed(name, dialect)


@pytest.mark.parametrize("name", [name for name, (_, case) in CASES.items() if "target" in case])
def test_an_older_opset_is_right(name):
    model, case = CASES[name]
    result = normalized(model, target=FOLDER / case["target"])
    assert_right(run_ort(result.model, **case["inputs"]), model, case)
