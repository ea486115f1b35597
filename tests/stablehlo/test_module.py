"""What needs no XLA: the module's form, its files, and its refusals."""

import onnx
import pytest

import onnx_norm
from lowering.engines import iree, xla
from tests.support import codes, parse
from tests.test_models import operations, path_of

NEGATION = "(float[2] x) => (float[2] y) { y = Neg(x) }"


@pytest.mark.parametrize("name", ["pi0_masks", "resnet", "llama_f16", "llama"])
def test_only_func_and_stablehlo(name):
    module = onnx_norm.lower(path_of(name), "stablehlo").module
    dialects = {op.name.split(".")[0] for op in operations(module.operation)}
    assert dialects == {"builtin", "func", "stablehlo"}


def test_the_signature_keeps_every_type():
    model = parse("""(uint8[2] a, int64[2] b, double[2] c, bool[2] d) => (uint64[2] y) {
        y = Cast<to = 13>(a) }""")
    function = onnx_norm.lower(model, "stablehlo", entry="net").module.body.operations[0]
    assert function.attributes["sym_name"].value == "net"
    assert str(function.attributes["function_type"].value) == (
        "(tensor<2xui8>, tensor<2xi64>, tensor<2xf64>, tensor<2xi1>) -> tensor<2xui64>"
    )


def test_bytecode_is_a_portable_artifact_and_leaves_the_module_alone(tmp_path):
    lowered = onnx_norm.lower(parse(NEGATION), "stablehlo")
    before = str(lowered)
    lowered.save(tmp_path / "m.mlirbc")
    assert b"StableHLO_v1." in (tmp_path / "m.mlirbc").read_bytes()[:32]
    assert str(lowered) == before


@pytest.mark.parametrize(
    ("graph", "code"),
    [
        ("(float[3] x) => (int64[1, N] y) { y = NonZero(x) }", "cannot-lower"),
        (
            "(float[3] x, int64[1] k) => (float[N] y, int64[N] i) { y, i = TopK(x, k) }",
            "cannot-lower",
        ),
    ],
)
def test_a_shape_that_depends_on_data_is_refused(graph, code):
    with pytest.raises(onnx_norm.RefusedError) as caught:
        onnx_norm.lower(parse(graph), "stablehlo")
    assert codes(caught.value.report.refusals) == [code]


def test_what_would_stop_onnx_runtime_gets_a_warning():
    model = parse("""(int32[3] x, int64 i, int32 d) => (int32 y) <int32 two = {2}> {
        [pick] a = Gather(x, i) [share] b = Div(a, d) [halve] y = Div(b, two) }""")
    warnings = onnx_norm.lower(model, "stablehlo").report.warnings
    assert [(w.code, w.node) for w in warnings] == [("unchecked", "pick"), ("unchecked", "share")]


def test_verify_says_what_to_install(command, tmp_path, monkeypatch):
    for engine in (xla, iree):
        monkeypatch.setattr(engine, "is_installed", lambda: False)
    onnx.save(parse(NEGATION), tmp_path / "m.onnx")
    status, _, errors = command(tmp_path / "m.onnx", "--emit", "stablehlo", "--verify")
    assert status == 1 and "extra 'xla' or 'iree'" in " ".join(errors.split())
    assert (tmp_path / "m.stablehlo.mlir").exists()


@pytest.mark.iree
def test_without_xla_it_runs_in_iree(monkeypatch):
    monkeypatch.setattr(xla, "is_installed", lambda: False)
    model = parse("""(uint8[2] a, int64[2] b, double[2] c) => (uint8[2] x, int64[2] y, double[2] z) {
        x = Max(a, a) y = Mul(b, b) z = Div(c, c) }""")
    outcome = onnx_norm.verify(model, onnx_norm.lower(model, "stablehlo"))
    assert outcome and outcome.engine == "IREE", str(outcome)
