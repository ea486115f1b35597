"""Files as they are found: ONNX Runtime runs each, and the result has its answers."""

import itertools

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.generator import generate
from tests import generated
from tests.mutations import MUTATIONS, mutant
from tests.support import assert_same, codes, compiled, floats, normalized, parse, run_jit, run_ort

COUNT = 3
# A mutation that only some operators can have.
OPERATORS = {
    "early_negative_axis": ["Flatten", "Squeeze", "Unsqueeze"],
    "false_subgraph_shape": ["If", "Loop"],
    "odd_flag": ["ReduceSum", "TopK"],
    "odd_list": ["Transpose", "MaxPool"],
    "odd_string": ["ScatterND", "MaxPool"],
}
# What has no one reading, or leaves a rank open.
REFUSALS = {
    "negative_input_size": "decides a rank",
    "odd_list": "do not suit the input",
    "odd_string": "that ONNX defines",
    "odd_tensor": "does not have the data",
    "repeated_initializer": "and differ",
}


def mutants(name, consumer):
    """Yields each mutant with its outcome. One whose original is not right either is left out."""
    operators = OPERATORS.get(name, ["Gemm", "Reshape", "Softmax", "Squeeze", "Where"])
    for seed in range(100 * COUNT):
        if (case := mutant(seed, operators, f"^{name}$")) is not None:
            verdict, why = generated.outcome(case, consumer)
            if verdict == "right" or is_right(generate(seed, operators), consumer):
                yield case, verdict, why


def is_right(case, consumer):
    return generated.outcome(case, consumer)[0] == "right"


@pytest.mark.parametrize(
    "consumer", ["ort", pytest.param("linalg", marks=[pytest.mark.slow, pytest.mark.sweep])]
)
@pytest.mark.parametrize("name", MUTATIONS)
def test_a_mutant_is_right(name, consumer):
    found = list(itertools.islice(mutants(name, consumer), COUNT))
    assert len(found) == COUNT
    for case, verdict, why in found:
        is_excused = verdict == "refused" and name in REFUSALS and REFUSALS[name] in why
        assert verdict == "right" or is_excused, f"{why}\n{generated.described(case)}"


def assert_repaired(model, code, tolerance=None, **feeds):
    """The result is valid, says what was repaired, and gives ONNX Runtime's answers."""
    result, expected = normalized(model), run_ort(model, **feeds)
    assert code in codes(result.report.changes)
    assert_same(run_ort(result.model, **feeds), expected, tolerance)
    assert_same(run_jit(model, **feeds), expected, tolerance)
    return result.model


def dims(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


@pytest.mark.parametrize("declared", ["1, 3", "n, 4", "n", "1, 1, 3"])
def test_a_false_output_shape_is_corrected(declared):
    model = parse(f"(float[n, 3] x) => (float[{declared}] y) {{ y = Relu(x) }}")
    repaired = assert_repaired(model, "stale-annotation", x=floats(2, 3))
    assert dims(repaired.graph.output[0]) == ["n", 3]


def test_a_module_does_not_stop_at_a_size_that_only_the_data_disproves():
    model = parse("(float[5] x) => (int64[1, 5] y) { y = NonZero(x) }")
    assert_same(run_jit(model, x=np.float32([0, 2, 0, 0, 1])), [np.int64([[1, 4]])])


def test_an_input_keeps_its_shape_where_it_is_also_an_output():
    model = parse("(float[2, 3] x) => (float[2, 3] y, float[?, ?] x) { y = Neg(x) }")
    assert dims(normalized(model).model.graph.input[0]) == [2, 3]


def test_a_default_with_no_shape_can_still_be_overridden():
    model = parse("(float[2, 3] x, float[] k) => (float[2, 3] y) <float[3] k = {2, 3, 4}> { y = Mul(x, k) }")  # fmt: skip
    repaired, x = assert_repaired(model, "stale-annotation", x=floats(2, 3)), floats(2, 3)
    assert_same(run_ort(repaired, x=x, k=np.float32([5])), [5 * x])


@pytest.mark.parametrize(
    "node",
    [
        "y = ReduceSum<keepdims = 2, axes = [1]>(x)",
        "y = ArgMax<keepdims = -1>(x) ",
        "y, i = TopK<largest = 2>(x, k)",
        "y = AveragePool<kernel_shape = [2], strides = [2], ceil_mode = 2>(x)",
        "y = AveragePool<kernel_shape = [2], pads = [1, 1], count_include_pad = 2>(x)",
        "s = SplitToSequence<keepdims = 2>(x) y = ConcatFromSequence<axis = 1>(s)",
        'y = MaxPool<kernel_shape = [2], auto_pad = "">(x)',
    ],
)
def test_an_odd_attribute_is_read_as_in_onnx_runtime(node):
    graph = f"""(float[2, 3, 5] x) => (float[] z) <int64[1] k = {{2}}>
        {{ {node} z = Cast<to = 1>(y) }}"""
    assert_repaired(parse(graph, 12), "attribute", x=floats(2, 3, 5))


def test_a_negative_axis_of_an_unknown_rank_moves_the_opset():
    model = parse(
        "(float[n, 1, 3] x) => (float[n, 3, 1] y) { s = Squeeze(x) y = Unsqueeze<axes = [-1]>(s) }",
        9,
    )
    repaired = assert_repaired(model, "opset", x=floats(2, 1, 3))
    assert repaired.opset_import[0].version == 11


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_group_normalization_with_a_scale_for_each_group(dtype):
    kind = {2: "float16", 4: "float", 8: "double"}[np.dtype(dtype).itemsize]
    model = parse(
        f"""({kind}[n, 6, m] x, {kind}[2] s, {kind}[2] b) => ({kind}[n, 6, m] y)
        {{ y = GroupNormalization<num_groups = 2, epsilon = 0.5>(x, s, b) }}""",
        18,
    )
    x, s, b = (floats(2, 6, 4) + 300).astype(dtype), dtype([2, -0.5]), dtype([1, 3])
    groups = x.astype(float).reshape(2, 2, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.5)
    expected = [(y * s[:, None] + b[:, None]).reshape(x.shape).astype(dtype)]
    assert_same(run_ort(normalized(model).model, x=x, s=s, b=b), expected, 2e-3)


def test_mean_variance_normalization_of_doubles():
    model = parse("(double[4, 3] x) => (double[4, 3] y) { y = MeanVarianceNormalization<axes = [0]>(x) }")  # fmt: skip
    x = floats(4, 3).astype(float) + 1e9
    assert_same(run_ort(normalized(model).model, x=x), [(x - x.mean(0)) / x.std(0)], 1e-6)


def test_top_k_of_none():
    graph = (
        "(float[2, 3] x) => (float[2, 0] y, int64[2, 0] i) <int64[1] k = {0}> { y, i = TopK(x, k) }"
    )
    assert_repaired(parse(graph), "disputed", x=floats(2, 3))


def test_a_plain_constant_before_its_opset():
    graph = "(float[2] x) => (float[2] y) { k = Constant<value_float = 2.5>() y = Mul(x, k) }"
    assert_repaired(parse(graph, 11), "structure", x=floats(2))


def test_an_initializer_with_no_data_is_dropped_unless_it_is_read():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2])
    assert_repaired(model, "structure", x=floats(2))
    model.graph.node[0].input[0] = "w"
    with pytest.raises(onnx_norm.InputError, match="'w' does not have the data"):
        onnx_norm.normalize(model)


def test_raw_data_counts_before_a_list_of_unsigned_numbers():
    model = parse("(uint64[1] x) => (uint64[1] y) <uint64[1] w = {3}> { y = Add(x, w) }")
    model.graph.initializer[0].raw_data = np.uint64([5]).tobytes()
    assert_repaired(model, "structure", x=np.uint64([1]))


def test_a_tools_private_attribute_is_not_lowered():
    model, x = parse("(float[2] x) => (float[2] y) { y = Neg<__line = 7>(x) }"), floats(2)
    assert_same(run_jit(model, x=x), [-x])


@pytest.mark.parametrize(("dtype", "version"), [("float8e5m2", 9), ("int4", 10), ("int2", 13)])
def test_an_ir_version_that_is_older_than_a_type(dtype, version):
    graph = f"""(float[2] x) => (float[2] y) <float s = {{1}}, {dtype} z = {{0}}>
        {{ q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }}"""
    model = parse(graph, 25, ir_version=8)
    assert assert_repaired(model, "opset", x=np.float32([0.75, -1.25])).ir_version == version


SOFTMAX = "(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }"


@pytest.mark.parametrize("imports", [[("", 11), ("ai.onnx", 13)], [("ai.onnx", 13), ("", 11)]])
def test_the_later_of_two_imports_counts(imports):
    model, x = parse(SOFTMAX), floats(2, 3, 4)
    model.ClearField("opset_import")
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in imports)
    assert_same(run_ort(onnx_norm.normalize(model).model, x=x), run_ort(model, x=x))


def test_a_missing_import_is_the_newest():
    model = parse(SOFTMAX)
    model.opset_import[0].CopyFrom(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    assert_repaired(model, "structure", x=floats(2, 3, 4))


def test_a_function_is_read_at_the_models_opset():
    function = '<domain: "local", opset_import: ["" : 11]> f (a) => (b) { b = Softmax(a) }'
    model = parse(SOFTMAX.replace("Softmax", "local.f"), 13, function)
    assert_repaired(model, "structure", x=floats(2, 3, 4))


@pytest.mark.parametrize(
    ("opset", "rows", "node"),
    [
        (18, 7, '<float[4] s = {1, 1, 0.7, 0.7}> { y = Resize<mode = "linear">(x, , s) }'),
        (10, 7, "<float[4] s = {1, 1, 0.7, 0.7}> { y = Resize(x, s) }"),
        (9, 13, "<float[4] s = {1, 1, 1.3, 1}> { y = Upsample(x, s) }"),
        (7, 13, "{ y = Upsample<scales = [1.0, 1.0, 1.3, 1.0]>(x) }"),
    ],
)
def test_a_scaled_size_that_onnx_infers_wrongly(opset, rows, node):
    model = parse(f"(float[1, 1, 10, 3] x) => (float[1, 1, {rows}, ?] y) {node}", opset)
    expected = run_ort(model, x=(x := floats(1, 1, 10, 3)))
    result = onnx_norm.normalize(model, "ort").model
    onnx.checker.check_model(result, full_check=True)
    assert_same(run_ort(result, x=x), expected)
    assert_same(compiled(model)({"x": x}), expected)


def test_an_edit_does_not_let_onnx_runtime_share_a_buffer_by_a_false_size():
    model = parse(
        """(float[n] x) => (float[?] y) <float[3] two, float[3] three> {
        wide = Cast<to = 11>(x) one = Cast<to = 1>(wide) two = Concat<axis = 0>(one, one)
        three = Concat<axis = 0>(two, x) unused = CastLike(three, x) s = Sin(three) y = Cos(s) }"""
    )
    result, x = onnx_norm.normalize(model, "ort"), floats(5)
    assert "unproved-size" in codes(result.report.changes)
    assert_same(run_ort(result.model, x=x), run_ort(model, x=x))
