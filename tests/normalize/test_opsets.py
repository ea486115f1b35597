"""A model moved to another opset gives the results that it gave."""

import numpy as np
import pytest

import onnx_norm
from lowering.common.dtypes import BOOL, FLOAT, INT64
from lowering.common.traits import Trait, operators_with
from onnx_norm.probe.cells import cells
from onnx_norm.probe.samples import SAMPLES
from onnx_norm.targets.file import load_target
from tests import older
from tests.support import (
    assert_same,
    at_opset,
    floats,
    normalized,
    parse,
    refusals,
    run_ort,
    run_reference,
)


def moved(model, opset, tmp_path):
    result = normalized(model, target=at_opset(opset, tmp_path)).model
    assert result.opset_import[0].version == opset
    return result


MOVES = [(7, 21), (9, 11), (10, 13), (12, 18), (17, 21), (21, 27), (28, 21), (29, 21)]


def samples_to_move(op):
    """Each move at whose two ends ONNX Runtime runs the operator, with a sample for it."""
    ort = load_target("ort")
    for source, opset in MOVES:
        found = list(cells(op, source))
        usual = [cell for cell in found if {*cell.binding.values()} <= {FLOAT, INT64, BOOL}]
        for cell in (usual or found)[-1:]:
            if all(ort.has_kernel(op, n, cell.binding) for n in (source, opset)):
                yield source, opset, *cell.build()


@pytest.mark.parametrize(
    "op", sorted(set(SAMPLES) - {*operators_with(Trait.RANDOM)} - {"SwiGLU", "Swish"})
)  # Neither of these runs at two opsets.
def test_every_sample_up_and_down(op, tmp_path):
    samples = list(samples_to_move(op))
    assert samples
    for source, opset, model, feeds in samples:
        result = onnx_norm.normalize(moved(model, opset, tmp_path), "ort").model
        expected = (run_ort if source <= 28 else run_reference)(model, **feeds)
        assert_same(run_ort(result, **feeds), expected)


@pytest.mark.parametrize(
    ("nodes", "source", "opset"),
    [
        ("y = Softmax(x)", 11, 13),
        ("y = Hardmax<axis = -2>(x)", 11, 13),
        ("y = Clip<max = 0.5>(x)", 9, 13),
        ("y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 7.0>(x)", 9, 13),
        ("y, z = Split<axis = 2>(x)", 11, 18),
        ("y, z = Split<axis = 3, num_outputs = 2>(x)", 18, 13),
        ('y = Upsample<mode = "linear", scales = [1.0, 1.0, 1.5, 2.0]>(x)', 7, 13),
        ("s = Constant<value = float[4] {1, 1, 0.6, 0.7}>() y = Resize(x, s)", 10, 13),
        ("s = Constant<value = float[4] {1, 1, 1.6, 2.5}>() y = Resize(x, s)", 10, 11),
        ("y = ReduceMax(x)", 13, 18),
        ("k = Constant<value = float {-0.7}>() y = Mod(x, k)", 28, 22),
    ],
)
def test_operators_whose_meaning_changed(nodes, source, opset, tmp_path):
    model, x = (
        parse(f"(float[1, 2, 4, 5] x) => (float[?, ?, ?, ?] y) {{ {nodes} }}", source),
        floats(1, 2, 4, 5),
    )
    assert_same(run_ort(moved(model, opset, tmp_path), x=x), run_ort(model, x=x))


def test_subgraphs_and_functions_move_too():
    model = parse(
        """(bool c, float[2] x) => (bool[1, 2] y) {
            y = If(c) <
                then_branch = a () => (bool[1, 2] p) { p = local.same(x) },
                else_branch = b () => (bool[1, 2] q) { t = Clip<min = 0.0>(x) q = local.same(t) }>
        }""",
        opset=10,
        functions='<domain: "local", opset_import: ["" : 10]> same (v) => (w) { u = Unsqueeze<axes = [0]>(v) k = Relu(u) w = Equal(u, k) }',
    )
    result, x = normalized(model).model, np.float32([-1, 1])
    assert [run_ort(result, c=np.bool_(c), x=x)[0].tolist() for c in (True, False)] == [
        [[False, True]],
        [[True, True]],
    ]


def test_what_an_older_opset_cannot_say_is_refused():
    node = 'y = DequantizePacked<format = "gguf:iq2_xxs", shape = [256]>(x)'
    model = parse(f"(uint8[66] x) => (float[256] y) {{ {node} }}", opset=29)
    [refusal] = refusals(model, "opset", target="onnx-mlir")
    assert refusal.reason == "opset 22 has no DequantizePacked"


def test_before_opset_7():
    changed = parse("(float[2] x) => (float[2] y) { y = Add(x, x) }", opset=6)
    assert normalized(changed).model.opset_import[0].version == 7
    unchanged = parse("(float[2] x) => (double[2] y) { y = Identity(x) }", opset=1)
    assert_same(run_ort(normalized(unchanged).model, x=floats(2)), [floats(2).astype(float)])


def test_attributes_of_pytorchs_exporter_reach_old_opsets(tmp_path):
    (target := tmp_path / "old.toml").write_text(
        'version = 2\nreference = true\nname = "old"\nopsets = [11, 11]\n'
    )
    text = """(float[n, 6] x, float[2, 3] w) => (float[n, 2, 3] y, int64[1] s, float[6] z) {
        k = Constant<value_ints = [-1, 2, 3]>()
        y = Reshape<allowzero = 1>(x, k)
        s = Shape<start = -1>(x)
        z = Reshape<allowzero = 1>(OPERAND, s) }"""
    model = parse(text.replace("OPERAND", "w"))
    result = onnx_norm.normalize(model, target)
    assert result.model.opset_import[0].version == 11 and onnx_norm.verify(model, result)
    with pytest.raises(onnx_norm.RefusedError, match="allowzero"):
        onnx_norm.normalize(parse(text.replace("OPERAND", "y")), target)


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("opset", older.OPSETS)
def test_node_tests_are_right_or_refused_in_older_opsets(opset, tmp_path):
    verdicts = {name: older.verdict(name, opset, tmp_path) for name in older.names(opset)}
    assert {n: v for n, v in verdicts.items() if v[0] not in (older.RIGHT, older.REFUSED)} == {}
    assert [name for name, (_, why) in verdicts.items() if "checker" in why] == []
    assert sum(outcome == older.RIGHT for outcome, _ in verdicts.values()) > len(verdicts) / 3
