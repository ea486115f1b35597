"""The probe's generated nodes, on a consumer whose faults no sample and no node test shows."""

import onnx
import pytest

from lowering.common.dtypes import FLOAT, INT32
from onnx_norm.probe import node_tests
from onnx_norm.probe.__main__ import main
from onnx_norm.probe.blame import Feature, described
from onnx_norm.probe.cells import signature_of
from onnx_norm.probe.culprits import Evidence, culprits, ruled_out
from onnx_norm.targets.file import load_target
from onnx_norm.targets.rows import Row
from onnx_norm.targets.target import Target
from tests import standard

PLANTED = """
import onnx, onnxruntime

class prepare:
    def __init__(self, model):
        shapes = {x.name: x.type.tensor_type.shape.dim for x in model.graph.input}
        for node in model.graph.node:
            sizes = [shapes.get(name, ()) for name in node.input]
            if node.op_type == "Gemm" and any(size.dim_param for size in sizes[1]):
                raise ValueError("weights of a dynamic shape")
            if node.op_type == "Tile" and any(d.HasField("dim_value") and not d.dim_value for d in sizes[0]):
                raise ValueError("an empty tensor")
            for attribute in node.attribute:
                if (node.op_type, attribute.name) == ("LpNormalization", "p"):
                    attribute.i = 2
        self.session = onnxruntime.InferenceSession(model.SerializeToString())
        self.names = list(shapes)

    def run(self, inputs):
        return self.session.run(None, dict(zip(self.names, inputs)))
"""
OPERATORS = ["Gemm", "LpNormalization", "Tile"]


def use_of(text):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}')
    return described(model, {})[0]


def gemm(a, b, stored=""):
    inputs = f"float[{a}] a" + ("" if stored else f", float[{b}] b")
    return use_of(f"({inputs}) => (float[?,?] y) {stored} {{ y = Gemm(a, b) }}")


def tile(shape):
    return use_of(f"(float[{shape}] x) => (float[?] y) <int64[1] n = {{2}}> {{ y = Tile(x, n) }}")


def normalization(p):
    return use_of(f"(float[N,3] x) => (float[?,?] y) {{ y = LpNormalization<p = {p}>(x) }}")


@pytest.fixture
def probe(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(PLANTED)
    monkeypatch.syspath_prepend(tmp_path)
    known = {name: x for name, x in standard.cases().items() if "l1normalization" not in name}
    monkeypatch.setattr(node_tests, "collected", lambda: known)

    def run(*arguments):
        path = tmp_path / "t.toml"
        assert main(["--backend", "planted", "--opset", "21", "-o", str(path), *arguments]) == 0
        return load_target(path)

    return run


@pytest.mark.slow
def test_only_generated_nodes_show_the_faults_and_each_costs_only_its_form(probe):
    faulty = [gemm("2,3", "3,N"), normalization(1), tile("0")]
    sound = [
        gemm("2,3", "3,4"),
        gemm("N,1", "", "<float[1,2] b = {1, 2}>"),
        normalization(2),
        tile("N"),
    ]
    target = probe("--generated", "0", "--operators", *OPERATORS)
    assert all(target.check(use).runs for use in (*faulty, *sound))
    target = probe("--batch", "4", "--operators", *OPERATORS)
    assert [target.check(use).runs for use in faulty] == [False] * 3
    assert [target.check(use).runs for use in sound] == [True] * 4


@pytest.mark.slow
def test_it_keeps_other_operators_rows_and_adds_nothing_to_an_amendment(probe, tmp_path, capfd):
    path = tmp_path / "t.toml"
    first = probe("--generated", "0", "--operators", "Not")
    path.write_text(
        path.read_text() + "\n[by_hand.limits]\nLpNormalization = { attributes = { p = [2] } }\n"
    )
    both = probe("--generated", "4", "--operators", "LpNormalization")
    assert both.operators["Not"] == first.operators["Not"]
    assert path.read_text().count("p = [2]") == 1 and not both.check(normalization(1)).runs

    path.write_text(text := path.read_text().replace("at opset 21", "at opset 20"))
    arguments = ["--backend", "planted", "--opset", "21", "--generated", "0", "-o", str(path)]
    assert main([*arguments, "--operators", "Not"]) == 2
    assert "was measured on" in capfd.readouterr().err and path.read_text() == text


DYNAMIC = Feature("avoid", "dynamic-shapes")


def runs_after(features, causes, evidence, uses):
    found = culprits(gemm("2,3", "3,4"), features, causes, evidence)
    rows = [Row(1, {"T": frozenset({FLOAT, INT32})})]
    rows = ruled_out(rows, found.features, signature_of("Gemm", 21), ())
    target = Target("", operators={"Gemm": rows})
    return [target.check(use).runs for use in uses], found.is_explained


def test_a_fault_in_one_type_leaves_the_others():
    failing = frozenset({DYNAMIC, Feature("types", "T", INT32)})
    evidence = Evidence([frozenset({DYNAMIC}), failing - {DYNAMIC}] * 9, [failing])
    uses = [
        use_of(f"({t}[{n},3] a, {t}[3,4] b) => ({t}[?,?] y) {{ y = Gemm(a, b) }}")
        for t in ("float", "int32")
        for n in (2, "N")
    ]
    assert runs_after(failing, failing, evidence, uses) == ([True, True, True, False], True)


def test_a_failure_with_no_cause_is_kept_out_by_its_rank_and_called_a_guess():
    failing = frozenset({Feature("max_rank", "", 1), Feature("min_rank", "", 3)})
    uses = [
        use_of(f"(float[{s}] a) => (float[?] y) {{ y = Gemm(a, a) }}")
        for s in ("2", "2,2", "2,2,2")
    ]
    evidence = Evidence([failing] * 9, [failing])
    assert runs_after(failing, (), evidence, uses) == ([True, False, True], False)
