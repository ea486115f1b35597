"""Our output runs right on the real consumers, or is refused."""

import collections

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.probe.__main__ import main as probe
from onnx_norm.targets.file import load_target
from tests import consumers, placement, standard
from tests.pairs import OPERATORS
from tests.support import DATA, MODELS, assert_same, described_case, parse, run_reference
from tests.tools import needs_consumer

on_consumer = pytest.mark.consumers
HANDS = 16


def faults(target, suite, names, allowed=("right", "ranged", "refused"), share=1 / 2):
    """The outcomes that are not allowed. Of several models, this share must run right."""
    needs_consumer(target)
    found = {name: consumers.outcome(target, suite, name) for name in names}
    verdicts = collections.Counter(verdict for verdict, _ in found.values())
    if len(found) != 1:
        assert verdicts["right"] + verdicts["ranged"] >= share * len(found) > 0, verdicts
    return {name: outcome for name, outcome in found.items() if outcome[0] not in allowed}


@on_consumer
@pytest.mark.parametrize("target", ["onnx-mlir", "openvino", "webgpu"])
@pytest.mark.parametrize("name", MODELS)
def test_every_model_is_right(name, target):
    if (name, target) != ("llama_f16", "webgpu"):  # The software driver crashes on float16.
        assert not faults(target, "models", [name], ["right"])
    else:
        needs_consumer(target)
        assert placement.before_and_after(name)[1] == (["Cast"], 0)


@on_consumer
@pytest.mark.parametrize("target", ["onnx-mlir", "openvino"])
@pytest.mark.parametrize("suite", ["cases", "deployed", "exports", "faults", "zoo"])
def test_recorded_models(suite, target):
    assert not faults(target, suite, consumers.names(suite))


@pytest.mark.sweep
@on_consumer
@pytest.mark.parametrize("target", ["onnx-mlir", "openvino", "webgpu"])
@pytest.mark.parametrize("suite", ["contrib", "edges", "reported"])
def test_no_corner_is_silently_wrong(suite, target):
    """A consumer may still fail to load one, and say so. Many have operators that we lack."""
    allowed = ["right", "ranged", "refused", "fails"]
    assert not faults(target, suite, consumers.names(suite), allowed, share=1 / 3)


@on_consumer
@pytest.mark.parametrize("name", consumers.names("openvino-cases"))
def test_what_openvino_miscomputes(name):
    may_refuse = described_case(DATA / "openvino-cases", name)[1].get("may_refuse")
    assert not faults("openvino", "openvino-cases", [name], ["refused" if may_refuse else "right"])
    assert consumers.outcome("openvino", "openvino-cases", name, as_is=True)[0] == "wrong"


@pytest.mark.sweep
@on_consumer
@pytest.mark.parametrize("target", ["onnx-mlir", "openvino"])
@pytest.mark.parametrize("hand", range(HANDS))
def test_pairs(hand, target):
    names = [n for n in consumers.names("pairs") if n.split(":")[0] in OPERATORS[hand::HANDS]]
    assert not faults(target, "pairs", names)


@pytest.mark.sweep
@on_consumer
@pytest.mark.parametrize("target", ["onnx-mlir", "openvino"])
@pytest.mark.parametrize("hand", range(HANDS))
def test_pairs_with_weights(hand, target):
    names = consumers.names("stored")
    assert not faults(target, "stored", names[hand::HANDS], share=1 / 3)


@pytest.mark.parametrize("target", ["ort", pytest.param("openvino", marks=on_consumer)])
@pytest.mark.parametrize("data", ["int8", "uint8"])
@pytest.mark.parametrize("weights", ["int8", "uint8"])
@pytest.mark.parametrize("op", ["MatMulInteger", "QLinearMatMul"])
def test_long_products_of_bytes_neither_saturate_nor_round(op, weights, data, target):
    needs_consumer(target)
    random, is_quantized = np.random.default_rng(0), op == "QLinearMatMul"
    x = random.integers(0, 256, (2, 4096)).astype(data)
    w = random.integers(0, 256, (4096, 8)).astype(weights)
    # With a zero point for each row, ONNX Runtime has no kernel of its own.
    operands = (
        "x, scales, zeros, w, scale, w_zero, y_scale, y_zero" if is_quantized else "x, w, zeros"
    )
    model = parse(
        f"""({data}[2, 4096] x) => ({data if is_quantized else "int32"}[2, 8] y)
        <float[2, 1] scales = {{0.5, 0.25}}, {data}[2, 1] zeros = {{3, 1}}, float scale = {{0.5}},
         {weights} w_zero = {{0}}, float y_scale = {{4000.3}}, {data} y_zero = {{3}}>
        {{ y = {op}({operands}) }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    [actual] = consumers.run_on(target, onnx_norm.normalize(model, target).model, [{"x": x}])
    assert_same(actual, run_reference(model, x=x))


@pytest.mark.parametrize(
    "target",
    [pytest.param("ort", marks=pytest.mark.slow), pytest.param("onnx-mlir", marks=on_consumer)],
)
@pytest.mark.parametrize("hand", range(HANDS))
def test_node_tests(hand, target):
    assert not faults(target, "nodes", consumers.names("nodes")[hand::HANDS])


@pytest.mark.slow
@pytest.mark.sweep
def test_node_tests_come_out_within_the_onnx_mlir_file():
    """This needs no compiler. A second run checks each node of our output against the file."""
    verdicts = collections.Counter()
    for name in standard.cases():
        try:
            result = onnx_norm.normalize(standard.prepared(name, constants=True)[0], "onnx-mlir")
        except onnx_norm.RefusedError:
            verdicts["refused"] += 1
            continue
        if result.report.changes:
            assert onnx_norm.normalize(result.model, "onnx-mlir").report.changes == [], name
        verdicts["taken"] += 1
    assert verdicts["taken"] >= 0.85 * verdicts.total()


@on_consumer
def test_webgpu_keeps_data_on_the_device():
    needs_consumer("webgpu")
    before, after = placement.totals(map(placement.before_and_after, MODELS))
    assert after[0] <= before[0] / 2 and after[1] <= before[1] / 3


@on_consumer
@pytest.mark.parametrize(
    ("target", "engine"),
    [("onnx-mlir", "onnx-mlir"), ("openvino", "OpenVINO"), ("webgpu", "WebGPU provider")],
)
def test_verify_runs_on_the_consumer(target, engine, command, tmp_path):
    needs_consumer(target)
    model = DATA / "models" / "bert" / "model.onnx"
    status, _, said = command(model, "--target", target, "--verify", "-o", tmp_path / "out.onnx")
    assert status == 0 and " ".join(said.split()).endswith(f"{engine}.")


@on_consumer
def test_verify_shows_a_fault_that_a_target_file_hides(tmp_path):
    needs_consumer("openvino")
    (path := tmp_path / "trusting.toml").write_text('version = 2\nconsumer = "openvino"')
    model, case = described_case(DATA / "openvino-cases", "div_int32_ids")
    outcome = onnx_norm.verify(model, onnx_norm.normalize(model, path), inputs=case["inputs"])
    assert not outcome and (outcome.engine, outcome.fault.op_type) == ("OpenVINO", "Div")


def test_verify_says_when_the_consumer_did_not_run(monkeypatch):
    monkeypatch.setenv("PATH", "")
    model = described_case(DATA / "cases", "trilu_int32")[0]
    outcome = onnx_norm.verify(model, onnx_norm.normalize(model, "onnx-mlir"))
    assert outcome and outcome.engine == "ONNX Runtime"
    assert "did not run on onnx-mlir: it is not on the path" in str(outcome)


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceProd", "ReduceSumSquare"])
def test_what_stands_in_for_a_consumer_wraps_as_it_does(op, monkeypatch):
    monkeypatch.setenv("PATH", "")
    model = parse(f"(uint64[3] x) => (uint64[1] y) {{ y = {op}(x) }}")
    x = np.uint64([2**60 + 1, 2**62 + 1, 3])
    assert onnx_norm.verify(model, onnx_norm.normalize(model, "onnx-mlir"), inputs={"x": x})


@pytest.mark.parametrize(
    ("name", "target", "status", "answer"),
    [
        ("div_int32_ids", "ort", 0, "this model runs right on ort."),
        (
            "div_int32_ids",
            "openvino",
            1,
            "on openvino, because of Div at y. Normalizing rewrites it",
        ),
        ("hash_int64", "openvino", 1, "cannot be rewritten, because of Mul at scaled"),
    ],
)
def test_check_says_whether_a_model_runs_right(name, target, status, answer, command):
    found = command(DATA / "openvino-cases" / f"{name}.onnxtxt", "--check", "--target", target)
    assert found[0] == status and answer in " ".join(found[2].split())


@on_consumer
@pytest.mark.parametrize("name", ["bert", "llama_f16", "llava", "whisper"])
def test_webgpu_names_just_what_falls_back(name):
    needs_consumer("webgpu")
    result = onnx_norm.normalize(onnx.load(DATA / "models" / name / "model.onnx"), "webgpu")
    named = [each.op_type for each in result.report.warnings if each.code == "fallback"]
    assert sorted(named) == sorted(placement.placement(result.model)[0])


@on_consumer
def test_the_probe_finds_the_forms_of_a_device_that_lags_behind(tmp_path):
    needs_consumer("webgpu")
    arguments = ["webgpu", "--trust", "float16", "--operators", "Transpose"]
    path = tmp_path / "measured.toml"
    assert probe([*arguments, "-o", str(path)]) == 0
    on_device = [row for row in load_target(path).rows("Transpose", 21) if not row.fallback]
    assert on_device and not any(row.limits_form for row in on_device)
