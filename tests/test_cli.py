import json

import onnx
import pytest

from tests.support import op_types, parse


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(parse("(float[N] x) => (float[N] y) <int64 e = {2}> { y = Pow(x, e) }"), path)
    return path


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_default_outputs_are_beside_the_input(command, model):
    for emit in ("onnx", "linalg"):
        status, out, err = command(model, "--emit", emit, "--verify")
        assert (status, out) == (0, "")
        assert "Pow float, int64" in err and "Verified: " in err
    assert names(model.parent) == ["model.linalg.mlir", "model.norm.onnx", "model.onnx"]
    onnx.checker.check_model(model.with_name("model.norm.onnx"), full_check=True)


@pytest.mark.parametrize("flag", ["--seed=-1", "--rtol=nan", "--timeout=-1"])
def test_a_bad_value_for_verification_writes_nothing(command, model, flag):
    status, _, err = command(model, "--verify", flag)
    assert status == 2 and "must be 0 or more" in err
    assert names(model.parent) == ["model.onnx"]


def test_standard_output_holds_only_the_model(command, model):
    assert op_types(onnx.parser.parse_model(command(model, "-o", "-")[1])) == ["Pow"]
    assert "tensor<5xf32>" in command(model, "--emit", "linalg", "--dim", "N=5", "-o", "-")[1]
    assert '"func.func"' in command(model, "--emit", "linalg", "--generic", "-o", "-")[1]
    assert names(model.parent) == ["model.onnx"]


def test_bytecode_by_name(command, model):
    assert command(model, "--emit", "linalg", "-o", model.with_suffix(".mlirbc"))[0] == 0
    assert model.with_suffix(".mlirbc").read_bytes().startswith(b"ML\xefR")


def test_check_writes_no_model_and_says_if_there_is_work(command, model):
    assert command(model, "--check")[0] == 1
    assert names(model.parent) == ["model.onnx"]
    command(model)
    assert command(model.with_name("model.norm.onnx"), "--check")[0] == 0


def test_a_refusal_writes_only_the_report(command, model):
    onnx.save(parse("(bool a) => (bool y) { y = Sub(a, a) }"), model)
    assert command(model, "--report", model.with_suffix(".json"))[0] == 1
    assert names(model.parent) == ["model.json", "model.onnx"]
    assert json.loads(model.with_suffix(".json").read_text())["refusals"][0]["code"] == "ambiguous"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dim", "N"], "NAME=N"),
        (["--dim", "M=1"], "its dimensions are N"),
        (["--dim", "N=1", "--dim", "N=2"], "twice"),
        (["--emit", "linalg", "--generic", "-o", "out.mlirbc"], "not text"),
        (["--inputs", "x.npz"], "needs --verify"),
        (["--verify", "--inputs", "absent.npz"], "absent.npz"),
        (["-o", "."], "a folder"),
        (["-o", "out.mlirbc"], "--emit"),
        (["-o", "no/such/folder/out.onnx"], "cannot write"),
    ],
)
def test_bad_usage(command, model, arguments, message):
    status, _, err = command(model, *arguments)
    assert status == 2 and message in err
    assert names(model.parent) == ["model.onnx"]


@pytest.mark.parametrize(
    ("graph", "arguments", "check", "will_it_run"),
    [
        ("(float[2] x) => (float[2] y) { y = Neg(x) }", "--target ort", 0, 0),
        # There is a cast to remove, but the model is right with it too.
        ("(float[2] x) => (float[2] y) { t = Cast<to = 1>(x) y = Neg(t) }", "--target ort", 1, 0),
        ("(uint8[2] x) => (uint8[2] y) { y = Add(x, x) }", "--target openvino", 1, 1),
        ("(bool a) => (bool y) { y = Sub(a, a) }", "--target ort", 1, 1),
        ("(float[N] x) => (float[N] y) { y = Neg(x) }", "--emit tosa --dim N=2", 1, 0),
        ("(float[N] x) => (float[N] y) { y = Neg(x) }", "--emit tosa", 1, 1),
    ],
)
def test_will_it_run_asks_only_that(command, model, graph, arguments, check, will_it_run):
    onnx.save(parse(graph), model)
    assert command(model, "--check", *arguments.split())[0] == check
    assert command(model, "--will-it-run", *arguments.split())[0] == will_it_run
    assert names(model.parent) == ["model.onnx"]
