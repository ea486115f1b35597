"""Every standard decomposition, in every type, against the operator that it replaces."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import warnings

import numpy as np
import onnx_ir as ir
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import onnx_norm
from lowering.common.dtypes import DOUBLE, FLOAT, INT8, STANDARD, UINT8
from onnx_norm.decompositions.registry import Uncovered, all_decompositions
from onnx_norm.options import TypeOptions
from onnx_norm.probe import cells
from onnx_norm.probe.judge import references
from onnx_norm.probe.values import plain_values
from onnx_norm.probe.variants import typed_variants, variants
from onnx_norm.report import Report
from onnx_norm.rewriter.builder import NeedsOpset
from onnx_norm.rewriter.context import Context
from onnx_norm.runtimes.evaluator import evaluator
from onnx_norm.runtimes.programs import ProgramError
from onnx_norm.targets.target import LAST_OPSET
from onnx_norm.types.signature import signature_at
from tests import pairs, standard
from tests.support import (
    assert_same,
    floats,
    normalized,
    op_types,
    parse,
    quick_share,
    refusals,
    run_ort,
)


def model_for(found, dtype):
    """The probe's sample, and inputs, plain and hard. One for any type gets only the valid ones."""
    usable = (n for n in (21, LAST_OPSET, 9) if next(cells.cells(found.op_type, n), None))
    usual = next(cells.cells(found.op_type, next(usable)))
    signature = signature_at(found.op_type, usual.opset)
    first = signature.inputs[0]
    if len(found.types) > len(STANDARD) and dtype not in signature.allowed[first]:
        return None
    if found.op_type in found.uses or found.name == "listed_axes":
        if found.lifts and dtype not in (FLOAT, UINT8):  # The evaluator has faults in others.
            return None
    if found.op_type == "QuantizeLinear" and dtype.is_integer():  # The sample's scale would be 0.
        return None
    tied = usual.binding if found.op_type in ("BatchNormalization", "Pow") else [first]
    binding = {**usual.binding, **dict.fromkeys(tied, dtype)}
    if found.op_type == "ConstantOfShape":
        binding["T2"] = INT8
    cell = dataclasses.replace(usual, binding=binding)
    cell = dataclasses.replace(cell, sample=pairs.GENERAL.get(cell.op_type, cell.sample))
    if cell.op_type == "Upsample":  # Range came after it was deprecated.
        cell = dataclasses.replace(cell, opset=11)
    fills = [plain_values]
    if dtype.is_floating_point() or found.grade == "exact":
        fills.append(pairs.hard_values(cell.op_type, binding))
    return cell.build()[0], [cell.build(fill)[1] for fill in fills]


def reference(model, feeds):
    """NumPy's result."""
    [node], types = model.graph.node, [y.type.tensor_type.elem_type for y in model.graph.output]
    with warnings.catch_warnings(action="ignore"):
        formula = NUMPY.get(node.op_type)
        results = [formula(*feeds.values())] if formula else evaluated(model, feeds)
        pairs = zip(results, types, strict=True)
        return [np.asarray(y).astype(ir.DataType(dtype).numpy()) for y, dtype in pairs]


# The evaluator gets these wrong, overflows, or takes no integers.
NUMPY = {
    "Erf": lambda x: np.vectorize(math.erf)(x).astype(np.float32),
    "ReduceLogSum": lambda x: np.log(x.astype(float).sum(1, keepdims=True)),
    "ReduceLogSumExp": lambda x: np.logaddexp.reduce(x.astype(float), 1, keepdims=True),
    "Resize": lambda x: x.repeat(2, 2).repeat(2, 3),
    "MaxPool": lambda x: sliding_window_view(x, (2, 2), (2, 3)).max((4, 5)),
    "MaxRoiPool": lambda x: x.reshape(1, -1, 2, 2, 2, 2).max((3, 5)),
    "QuantizeLinear": lambda x: np.nan_to_num(np.rint(x.astype(float) / 0.25) + 9, nan=-128).clip(
        -128, 127
    ),
    "GlobalMaxPool": lambda x: x.max((2, 3), keepdims=True),
    "Softplus": lambda x: np.logaddexp(x, 0),
}

# The probe has no sample that these fit, so each has a model of its own.
UNSAMPLED = {
    "centred_multinomial": "(float[4, 5] x) => (int32[4, 9] y) { y = Multinomial<sample_size = 9, seed = 1.0>(x) }",
    "depthwise_then_sum": "(float[2, 4, 3, 3] x, float[4, 1, 2, 2] w, float[2] b) => (float[2, 2, 6, 4] y) { y = ConvTranspose<group = 2, strides = [2, 1]>(x, w, b) }",
    "each_direction": '(float[3, 2, 4] x, float[2, 5, 4] w, float[2, 5, 5] r) => (float[3, 2, 2, 5] y, float[2, 2, 5] h) { y, h = RNN<hidden_size = 5, direction = "bidirectional", activations = ["Tanh", "Sigmoid"]>(x, w, r) }',
    "single_cum_sum": "(float[3, 1] x) => (float[3, 1] y) <int64 axis = {1}> { y = CumSum<exclusive = 1>(x, axis) }",
    "squeeze_to_rank": "(float[2, 1, 3] x) => (float[2, 3] y) { y = Squeeze(x) }",
    "static_length": "(float[2, 1, 3] x) => (float[2, 4, 3] y) <int64[2] shape = {4, 1}> { y = Expand(x, shape) }",
    "split_unevenly": "(float[2, 7] x) => (float[2, 3] a, float[2, 3] b, float[2, 1] c) { a, b, c = Split<axis = -1, num_outputs = 3>(x) }",
    "slice_stated_axes": "(float[5, 2] x) => (float[2, 2] y) <int64[1] s = {1}, int64[1] e = {9}, int64[1] d = {2}> { y = Slice(x, s, e, , d) }",
    "squeeze_stated_axes": "(float[1, 3, 1] x) => (float[3] y) { y = Squeeze(x) }",
    "only_padding": "(float[2, 0] x) => (float[3, 2] y) <int64[4] p = {1, 0, 0, 2}, float v = {7}> { y = Pad(x, p, v) }",
    "unexpanded": "(float[2, 3] x) => (float[2, 3] y) <int64[0] shape = {}> { y = Expand(x, shape) }",
}  # fmt: skip

# The probe's samples are older than these. `tests/targets/test_newest_opsets.py` runs them.
NEWEST = {"bit_cast", "dequantize_packed", "grouped_mat_mul", "scatter_mean", "signed_shift"}

# The probe has no sample that these fit. `tests/targets/test_spelled_out.py` runs them.
SPELLED_OUT = {"batch_statistics", "mel_weight_matrix", "tf_idf_vectorizer", "window"}
# The same, and `tests/normalize/test_vision.py` runs it.
VISION = {"greedy_suppression"}
# The same, and no node test fits them either, since the operands that decide a shape are stored.
RUN_TIME_AXES = {
    "cum_sum_of_middle_axis",
    "pad_listed_axes",
    "paired_axes",
    "slice_every_axis",
    "split_by_slices",
    "squeeze_by_reshape",
    "unsqueeze_by_reshape",
}

# No node test fits these, most often for want of one on integers. The other two tests cover them.
WITHOUT_NODE_TESTS = {
    *RUN_TIME_AXES,
    "integer_mean",
    "add_all",
    "centred_multinomial",
    "constant_of_shape",
    "dropout",
    "each_direction",
    "erf_by_series",
    "float_test",
    "mat_mul_by_cum_sum",
    "max_roi_pool",
    "non_zero",
    "non_zero_by_compress",
    "padded_cum_sum",
    "reduce_mapped",
    "reduce_prod",
    "reduce_sum",
    "relu",
    "shrink",
    "sign",
    "single_cum_sum",
    "squeeze_to_rank",
    "slice_stated_axes",
    "squeeze_stated_axes",
    "only_padding",
    "plain_indices",
    "sum_by_cum_sum",
    "through_float",
    "unchanged",
    "unexpanded",
}

DECOMPOSITIONS = [found for found in all_decompositions() if not found.domain]


def decomposed(found, proto):
    """Raises `Uncovered` if it does not fit."""
    context = Context(model := ir.from_proto(proto), TypeOptions.of(), Report())
    for value in model.graph.initializers.values():
        value.type = ir.TensorType(value.const_value.dtype)
    [node] = model.graph
    if node.inputs[0].dtype not in found.types or context.opset < found.since:
        raise Uncovered("this type")
    context.editor.rewrite(node, found.bind(node, context), "")
    declared = {use.partition(":")[0] for use in found.uses}
    if found.lifts and not declared & {found.op_type}:
        declared.add(found.op_type)
    assert {each.op_type for each in model.graph} <= declared | {"Cast", "Identity"}
    return ir.to_proto(model)


def evaluated(model, feeds):
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(y) for y in evaluator(model).run(None, feeds)]


@pytest.mark.parametrize("most", [2, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "found",
    [
        found
        for found in DECOMPOSITIONS
        if found.name not in {*UNSAMPLED, *NEWEST, *SPELLED_OUT, *VISION, *RUN_TIME_AXES}
    ],
    ids=lambda found: f"{found.name}-{found.op_type}",
)
def test_it_gives_the_results_of_its_operator(found, most):
    """The default run compares the first two cases that fit, and the slow one all."""
    cases = [*itertools.islice(itertools.chain(in_each_type(found), in_each_form(found)), most)]
    assert cases
    for actual, expected, tolerance in cases:
        assert_same(actual, expected, tolerance)


def in_each_type(found):
    """Yields results, expected results and a tolerance, for the probe's sample."""
    for dtype in (dtype for dtype in STANDARD if dtype in found.types):
        if (sample := model_for(found, dtype)) is None:
            continue
        proto, cases = sample
        with contextlib.suppress(Uncovered):
            result = decomposed(found, proto)
            # Attributes are floats, even in an operator on doubles.
            tolerance = 1e-7 if dtype == DOUBLE else None
            for feeds in cases:
                yield evaluated(result, feeds), reference(proto, feeds), tolerance


def in_each_form(found):
    """Yields the same for the probe's other forms, with static shapes and dynamic ones."""
    usable = [cell for cell in cells.cells(found.op_type, 21) if cell.data_type in found.types]
    if found.name == "through_float":  # No reference has these on integers.
        usable = []
    usual = max(usable, key=lambda cell: cell.ordinariness, default=None)
    forms = [*variants(found.op_type), *typed_variants(found.op_type, FLOAT)] if usual else []
    for form, is_dynamic in itertools.product(forms, (False, True)):
        cell = dataclasses.replace(usual, sample=dataclasses.replace(form, is_dynamic=is_dynamic))
        if not cell.is_valid or (found.name == "pad_every_axis" and form.answer):
            continue
        try:
            result = decomposed(found, cell.model)
        except Uncovered:
            continue
        with warnings.catch_warnings(action="ignore"):
            opinions = list(references(cell, cell.feeds()))
        # The evaluator misplaces a pool's padding.
        is_pool = found.op_type.endswith("Pool") and "SAME_LOWER" in form.keywords.values()
        for expected in opinions[-1:] if is_pool else opinions[:1]:
            actual = run_somewhere(result, cell.feeds())
            yield actual, [y.astype(x.dtype) for x, y in zip(actual, expected, strict=True)], None


def run_somewhere(model, feeds):
    """One that keeps the operator may meet a limit of ONNX Runtime, or a fault of the evaluator."""
    try:
        return run_ort(model, **feeds)
    except ProgramError:
        return evaluated(model, feeds)


@pytest.mark.parametrize("name", UNSAMPLED)
def test_one_without_a_sample_gives_the_results_of_its_operator(name):
    model = parse(UNSAMPLED[name])
    [found] = (d for d in DECOMPOSITIONS if d.name == name and [d.op_type] == op_types(model))
    shapes = {
        x.name: [n.dim_value for n in x.type.tensor_type.shape.dim] for x in model.graph.input
    }
    feeds = {port: floats(*shape) for port, shape in shapes.items()}
    assert_same(run_ort(decomposed(found, model), **feeds), run_ort(model, **feeds))


@functools.cache
def node_tests():
    """Returns the names of ONNX's tests of one node, by its operator."""
    names = collections.defaultdict(list)
    for name, example in standard.cases().items():
        if len(nodes := example.model.graph.node) == 1:
            names[nodes[0].op_type].append(name)
    return names


def passed_node_tests(found):
    """Returns how many node tests it fits. It must pass each."""
    count = 0
    for name in node_tests()[found.op_type]:
        model, feeds, expected = standard.prepared(name, constants=True)
        opset = model.opset_import[0]
        if opset.version < found.since:  # It can move there if its operator is still the same.
            if signature_at(found.op_type, found.since).schema.since_version <= opset.version:
                opset.version = found.since
        with contextlib.suppress(Uncovered, NeedsOpset):
            standard.compare(name, evaluated(decomposed(found, model), feeds), expected)
            count += 1
    return count


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({found.name for found in DECOMPOSITIONS}))
def test_it_passes_the_node_tests_that_it_fits(name):
    count = sum(passed_node_tests(found) for found in DECOMPOSITIONS if found.name == name)
    assert count == 0 if name in WITHOUT_NODE_TESTS else count > 0


@pytest.fixture
def lacking(tmp_path):
    def target(*op_types):
        rows = "".join(f"{op_type} = []\n" for op_type in op_types)
        (path := tmp_path / "lacking.toml").write_text(f"version = 1\n[operators]\n{rows}")
        return path

    return target


GRAPHS = {
    "Gemm": "(T[4, 2] a, T[3, 4] b, T[3] c) => (T[2, 3] y) { y = Gemm<alpha = 0.5, beta = -2.0, transA = 1, transB = 1>(a, b, c) }",
    "Sigmoid": "(T[N] x) => (T[N] y) { y = Sigmoid(x) }",
    "Reciprocal": "(T[N] x) => (T[N] y) { y = Reciprocal(x) }",
    "BatchNormalization": "(T[N, 3, 2] x, T[3] s, T[3] b, T[3] m, T[3] v) => (T[N, 3, 2] y) { y = BatchNormalization<epsilon = 0.1, momentum = 0.5>(x, s, b, m, v) }",
}  # fmt: skip


@pytest.mark.parametrize(
    "case", quick_share(itertools.product(GRAPHS, ["float16", "float", "double"]), 12), ids="-".join
)
def test_a_target_that_lacks_the_operator(case, lacking):
    op_type, dtype = case
    model = parse(GRAPHS[op_type].replace("T[", f"{dtype}["))
    result = normalized(model, target=lacking(*GRAPHS))
    assert op_type not in op_types(result.model)
    assert (found := onnx_norm.verify(model, result)), str(found)


def test_gemm_does_not_read_a_bias_that_it_scales_by_zero(lacking):
    model = parse(
        "(float[2, 2] a, float[2] c) => (float[2, 2] y) { y = Gemm<beta = 0.0>(a, a, c) }"
    )
    feeds = {"a": floats(2, 2), "c": np.float32([np.nan, np.inf])}
    assert_same(
        run_ort(normalized(model, target=lacking("Gemm")).model, **feeds), run_ort(model, **feeds)
    )


def test_training_is_not_taken_for_inference(lacking):
    model = parse(
        """(float[4, 3] x, float[3] p, float[3] a, float[3] b) => (float[4, 3] y) {
        y, m, v = BatchNormalization<training_mode = 1>(x, p, p, a, b) }"""
    )
    feeds = {"x": floats(4, 3), "p": floats(3), "a": floats(3, seed=1), "b": abs(floats(3))}
    result = normalized(model, target=lacking("BatchNormalization")).model
    assert_same(run_ort(result, **feeds), run_ort(model, **feeds))


def test_one_that_the_target_cannot_finish_is_skipped(lacking):
    """The refusal is then about the user's own node."""
    [refusal] = refusals(
        parse(GRAPHS["Sigmoid"].replace("T[", "float[")),
        "target-type",
        target=lacking("Sigmoid", "Exp"),
    )
    assert refusal.op_type == "Sigmoid"
