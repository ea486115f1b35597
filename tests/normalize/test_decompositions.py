"""Every standard decomposition, in every type, against the operator that it replaces."""

import contextlib
import dataclasses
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
from onnx_norm.options import Options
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
    "QuantizeLinear": lambda x: np.nan_to_num(np.rint(x / 0.25) + 9, nan=-128).clip(-128, 127),
    "GlobalMaxPool": lambda x: x.max((2, 3), keepdims=True),
    "Softplus": lambda x: np.logaddexp(x, 0),
}

# The probe has no sample that these fit. `tests/targets/test_kernel_faults.py` runs them.
UNSAMPLED = (
    "centred_multinomial",
    "depthwise_then_sum",
    "each_direction",
    "single_cum_sum",
    "unexpanded",
)

each_decomposition = pytest.mark.parametrize(
    "found",
    [d for d in all_decompositions() if not d.domain and d.name not in UNSAMPLED],
    ids=lambda d: f"{d.name}-{d.op_type}",
)


def decomposed(found, proto):
    """Raises `Uncovered` if it does not fit."""
    context = Context(model := ir.from_proto(proto), Options.of(), Report())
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


@each_decomposition
def test_it_gives_the_results_of_its_operator(found):
    compared = 0
    for dtype in (dtype for dtype in STANDARD if dtype in found.types):
        if (sample := model_for(found, dtype)) is None:
            continue
        proto, cases = sample
        with contextlib.suppress(Uncovered):
            result = decomposed(found, proto)
            # Attributes are floats, even in an operator on doubles.
            tolerance = 1e-7 if dtype == DOUBLE else None
            for feeds in cases:
                assert_same(evaluated(result, feeds), reference(proto, feeds), tolerance)
                compared += 1
    assert compared + compare_variants(found)


def compare_variants(found):
    """The probe's other forms, with static shapes and dynamic ones. Returns how many fit."""
    usable = [cell for cell in cells.cells(found.op_type, 21) if cell.data_type in found.types]
    if found.name == "through_float":  # No reference has these on integers.
        usable = []
    usual, compared = max(usable, key=lambda cell: cell.ordinariness, default=None), 0
    forms = [*variants(found.op_type), *typed_variants(found.op_type, FLOAT)] if usual else []
    for form, is_dynamic in itertools.product(forms, (False, True)):
        cell = dataclasses.replace(usual, sample=dataclasses.replace(form, is_dynamic=is_dynamic))
        if not cell.is_valid or (found.name == "pad_every_axis" and form.answer):
            continue
        with contextlib.suppress(Uncovered), warnings.catch_warnings(action="ignore"):
            result = decomposed(found, cell.model)
            opinions = list(references(cell, cell.feeds()))
            # The evaluator misplaces a pool's padding.
            is_pool = found.op_type.endswith("Pool") and "SAME_LOWER" in form.keywords.values()
            for expected in opinions[-1:] if is_pool else opinions[:1]:
                actual = run_somewhere(result, cell.feeds())
                assert_same(
                    actual, [y.astype(x.dtype) for x, y in zip(actual, expected, strict=True)]
                )
                compared += 1
    return compared


def run_somewhere(model, feeds):
    """One that keeps the operator may meet a limit of ONNX Runtime, or a fault of the evaluator."""
    try:
        return run_ort(model, **feeds)
    except ProgramError:
        return evaluated(model, feeds)


@pytest.mark.slow
@each_decomposition
def test_it_passes_the_node_tests_that_it_fits(found):
    for name, example in standard.cases().items():
        if op_types(example.model) == [found.op_type]:
            model, feeds, expected = standard.prepared(name, constants=True)
            with contextlib.suppress(Uncovered, NeedsOpset):
                standard.compare(name, evaluated(decomposed(found, model), feeds), expected)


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


@pytest.mark.parametrize("dtype", quick_share(["float", "float16", "double"], 3))
@pytest.mark.parametrize("op_type", GRAPHS)
def test_a_target_that_lacks_the_operator(op_type, dtype, lacking):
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
        """(float[4, 3] x, float[3] p) => (float[4, 3] y) {
        y, m, v = BatchNormalization<training_mode = 1>(x, p, p, p, p) }"""
    )
    assert refusals(model, target=lacking("BatchNormalization"))


def test_one_that_the_target_cannot_finish_is_skipped(lacking):
    """The refusal is then about the user's own node."""
    [refusal] = refusals(
        parse(GRAPHS["Sigmoid"].replace("T[", "float[")), target=lacking("Sigmoid", "Exp")
    )
    assert refusal.op_type == "Sigmoid"
