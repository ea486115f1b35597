"""Every kernel of the installed ONNX Runtime is handled, or is refused with a reason."""

import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import onnx_norm
from lowering.common import schemas
from lowering.ops import SHARED
from onnx_norm.decompositions.registry import RUNTIME_ONLY, all_decompositions
from onnx_norm.decompositions.unhandled import NCHWC, UNHANDLED, unhandled
from onnx_norm.types.domains import ML
from tests.support import DATA, assert_same, compiled, floats, refusals, run_ort

KERNELS = {
    (kernel.domain, kernel.op_name)
    for kernel in runtime.get_all_opkernel_def()
    if kernel.provider == "CPUExecutionProvider"
}
LISTED = {(row.domain, op_type) for row in UNHANDLED for op_type in row.op_types.split()}
# Passes replace these before anything is lowered.
REPLACED = {(ML, "CategoryMapper"), (ML, "ZipMap")}


def handled():
    decomposed = {(d.domain, d.op_type) for d in all_decompositions() if d.domain}
    opsets = range(1, onnx.defs.onnx_opset_version() + 1)
    return {
        (domain, op_type)
        for domain, op_type in KERNELS
        if (domain or RUNTIME_ONLY, op_type) in decomposed
        or (not domain and any(is_lowered(op_type, opset) for opset in opsets))
    } | REPLACED


def is_lowered(op_type, opset):
    exists = schemas.schema(op_type, opset) is not None
    return exists and bool(SHARED.find(op_type, opset) or schemas.has_body(op_type, opset))


def test_each_kernel_is_either_handled_or_listed():
    assert sorted(KERNELS - handled() - LISTED) == []
    assert LISTED & handled() == set()


def test_nothing_is_listed_that_the_runtime_lacks():
    """It has the kernels of nchwc only on some processors."""
    assert {(domain, op_type) for domain, op_type in LISTED - KERNELS if domain != NCHWC} == set()


def lowering_refusals(model):
    with pytest.raises(onnx_norm.RefusedError) as caught:
        onnx_norm.lower(model, "linalg", allow=["interface"])
    return caught.value.report.refusals


def test_a_search_is_kept_for_ort_and_otherwise_refused_with_a_remedy():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]>
        g (int32[1, n] ids, int32[1] most) => (int32[1, m] y) {
            y = com.microsoft.GreedySearch(ids, most) }""")
    assert not onnx_norm.normalize(model, "ort").report.changes
    [refusal] = refusals(model, "unsupported-operator", target="openvino")
    assert "Export the decoder alone" in refusal.remedy
    assert [each.remedy for each in lowering_refusals(model)] == [refusal.remedy]


@pytest.mark.parametrize(
    ("name", "domain", "op_type"),
    [("count_vectorizer", "com.microsoft", "Tokenizer"), ("dict_vectorizer", ML, "DictVectorizer")],
)
def test_a_vectorizer_is_refused_with_a_remedy(name, domain, op_type):
    found = lowering_refusals(DATA / "strings" / f"{name}.onnx")
    remedies = {each.remedy for each in found if each.code == "unsupported-operator"}
    assert remedies == {unhandled(domain, op_type).remedy}


def test_a_model_saved_at_the_advised_level_has_no_nchwc(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20]>
        g (float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y) { c = Conv(x, w) y = Relu(c) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(16, 16, 1, 1), "w"))

    def saved(level):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 3
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(tmp_path / "m.onnx")

    x = floats(1, 16, 4, 4)
    assert_same(compiled(saved("ORT_ENABLE_EXTENDED"))({"x": x}), run_ort(model, x=x), 1e-4)
    if not any(node.domain == NCHWC for node in saved("ORT_ENABLE_ALL").graph.node):
        pytest.skip("ONNX Runtime does not use nchwc on this processor")
    found = lowering_refusals(saved("ORT_ENABLE_ALL"))
    assert all("ORT_ENABLE_EXTENDED" in refusal.remedy for refusal in found)
