import gc
import json
import subprocess
import sys
import weakref
from contextlib import nullcontext

import onnx
import onnx_ir as ir
import pytest

import onnx_norm
from onnx_norm.results import skeleton_of
from tests.support import DATA, parse

MIXED = "(float[N] x, int64[N] e) => (float[N] y) <double[N] t> { t = Neg(x) y = Pow(t, e) }"


def test_the_result_is_of_the_kind_given(tmp_path):
    model = parse(MIXED)
    onnx.save(model, tmp_path / "m.onnx")
    from_proto = onnx_norm.normalize(model).model
    assert isinstance(from_proto, onnx.ModelProto)
    for source in (tmp_path / "m.onnx", str(tmp_path / "m.onnx"), ir.from_proto(model)):
        assert ir.to_proto(onnx_norm.normalize(source).model) == from_proto


def test_a_result_drops_its_second_copy_once_the_model_is_taken():
    result = onnx_norm.normalize(parse(MIXED))
    skeleton = weakref.ref(skeleton_of(result))
    assert result.model.graph.node
    gc.collect()
    assert skeleton() is None


@pytest.mark.parametrize("extra", ["", "b = Less(x, x) z = Sub(b, b)"], ids=["done", "refused"])
def test_the_callers_ir_model_is_untouched(extra):
    model = ir.from_proto(parse(MIXED.replace("t = Neg", f"{extra} t = Neg")))
    before = ir.to_proto(model)
    for function in (onnx_norm.normalize, onnx_norm.lower):
        with pytest.raises(onnx_norm.RefusedError, match="ambiguous") if extra else nullcontext():
            function(model, dims={"N": 3})
        assert ir.to_proto(model) == before


def test_the_report_as_text_and_json():
    report = onnx_norm.normalize(parse(MIXED)).report
    assert "Pow float, int64" in str(report)
    stored = json.loads(report.to_json())
    assert stored["version"] == 1
    assert [(c["code"], c["grade"]) for c in stored["changes"]] == [
        ("stale-annotation", "exact"),
        ("pow", "rounding"),
    ]


def test_the_report_points_to_the_exporters_source_line():
    model = parse(MIXED)
    trace = 'File "/app/net.py", line 7, in forward\n  x\nFile "/env/torch/nn/x.py", line 1, in f\n'
    model.graph.node[1].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    assert onnx_norm.normalize(model).report.changes[-1].source == "/app/net.py:7"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pow": "fast"}, "pow must be one of"),
        ({"allow": {"all"}}, "allow must be one of"),
        ({"target": "x"}, "target 'x' is neither a file"),
        ({"dims": {"M": 1}}, "no dimension 'M'"),
        ({"dims": {"N": -1}}, "a size of 0 or more"),
        ({"to": "c"}, "to must be one of"),
    ],
)
def test_a_bad_keyword_is_our_error(options, words):
    with pytest.raises(onnx_norm.InputError, match=words):
        onnx_norm.lower(parse(MIXED), **options)


def test_lowering_gives_the_same_text_in_every_process(tmp_path):
    code = "import onnx_norm, sys; print(onnx_norm.lower(sys.argv[1]))"
    path = DATA / "models" / "llama" / "model.onnx"
    other = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert other.stdout == f"{onnx_norm.lower(path)}\n"


def test_normalizing_imports_neither_mlir_nor_onnx_runtime():
    code = "import onnx_norm, sys; onnx_norm.normalize(sys.argv[1]); print(*sys.modules)"
    path = DATA / "models" / "llama" / "model.onnx"
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert {"onnx", "lowering.mlir.bindings", "onnxruntime", "torch_mlir", "torch"} & set(
        done.stdout.split()
    ) == {"onnx"}


def test_the_default_domain_by_its_long_name():
    model = parse(MIXED)
    model.opset_import[0].domain = "ai.onnx"
    assert str(onnx_norm.lower(model)) == str(onnx_norm.lower(parse(MIXED)))


@pytest.mark.parametrize("nodes", ["t = Relu(x) y = Clip<min = 0>(t)", "y = Cast<to = 99>(x)"])
def test_a_malformed_node_is_refused(nodes):
    with pytest.raises(onnx_norm.RefusedError, match="invalid-model"):
        onnx_norm.normalize(parse(f"(float[2] x) => (float[2] y) {{ {nodes} }}", opset=9))


def test_editing_the_result_leaves_other_values_and_the_original_alone():
    model = ir.from_proto(parse(MIXED))
    result = onnx_norm.normalize(model).model
    result.graph.inputs[0].dtype = ir.DataType.INT8
    assert model.graph.inputs[0].dtype == result.graph[0].outputs[0].dtype == ir.DataType.FLOAT


@pytest.mark.parametrize("engine", ["jit", pytest.param("iree", marks=pytest.mark.iree)])
@pytest.mark.parametrize("to", ["linalg", "tosa", "memref"])
def test_entry_names_the_function(to, engine):
    """Even after a function that the module calls."""
    model = parse("(float[2] x) => (float[2] y) { y = Exp(x) }")
    lowered = onnx_norm.lower(model, to, entry="expf")
    assert "@expf(" in str(lowered) and "@main" not in str(lowered)
    assert onnx_norm.verify(model, lowered, engine="jit" if to == "memref" else engine)
