"""The range analysis, and `--target int32`."""

import collections
import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_norm
from lowering.common.intervals import Interval
from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.ranges import Ranges
from onnx_norm.types.signature import signature_at
from tests.support import (
    MODELS,
    assert_same,
    codes,
    normalized,
    parse,
    refusals,
    run_ort,
    run_reference,
)
from tests.test_models import check_recorded, path_of

CONSTANTS = """<int64 axis = {1}, int64[1] axes = {1}, int64[2] shape = {3, 3}, int64[1] two = {2}, int64 three = {3},
    int64 back = {-2}, int64[4] pads = {0, 1, 0, -1}, float third = {0.3333333}, int64[1] first = {0}>"""
# Each takes int64 tensors `a` and `b` of shape [3, 3], and gives another as `y`.
STEPS = [
    *(f"y = {op}(a, b)" for op in ("Add", "Sub", "Mul", "Max", "Min", "MatMul", "BitwiseAnd", "BitwiseOr", "BitwiseXor")),
    *(f"y = {op}(a)" for op in ("Abs", "Neg", "Sign", "Relu", "BitwiseNot", "Transpose", "Trilu")),
    *(f"y = {op}(a, axis)" for op in ("CumSum", "CumSum<exclusive = 1>")),
    *(f"y = {op}(a, {k})" for op in ("Div", "Mod", "Mod<fmod = 1>", "Clip") for k in ("three", "back")),
    *(f"t = Reduce{op}(a, axes)\n y = Expand(t, shape)" for op in ("Sum", "Prod", "Max", "Min", "Mean", "L1", "SumSquare")),
    *(f"t = Cast<to = {to}>(a)\n y = Cast<to = 7>(t)" for to in (1, 2, 3, 6, 9, 12)),
    *(f"t = Cast<to = 1>(a)\n u = Mul(t, third)\n v = {op}(u)\n y = Cast<to = 7>(v)" for op in ("Floor", "Ceil", "Round")),
    "t = Less(a, b)\n y = Where(t, a, b)",
    "t = ArgMax<axis = 1>(a)\n y = Expand(t, shape)",
    "t = Mod(b, three)\n y = GatherElements(a, t)",
    "t = Mod(b, three)\n y = Pow(a, t)",
    't = Mod(b, three)\n y = ScatterElements<reduction = "add">(a, t, b)',
    "t, u = TopK(a, two)\n v = Concat<axis = 1>(t, u)\n w = Unsqueeze(three, first)\n y = Slice(v, first, w, axes)",
    'y = Einsum<equation = "...j,jk->...k">(a, b)',
    "y = Pad(a, pads, back)",
    "t = Size(a)\n y = Mul(b, t)",
]  # fmt: skip
ends = st.sampled_from([0, 1, -1, 2, 7, -9, 300, -70000, 2**31 - 1, -(2**31), 2**40])
intervals = st.lists(ends, min_size=2, max_size=2).map(sorted)
programs = st.lists(
    st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=4
)


def build(program):
    names, lines = ["p", "q"], []
    for number, (step, a, b) in enumerate(program):
        renamed = {"a": names[-1 - a % len(names)], "b": names[b % len(names)]} | {
            n: f"{n}{number}" for n in "tuvwy"
        }
        lines.append(
            re.sub(r"\b[abtuvwy]\b", lambda match, renamed=renamed: renamed[match[0]], step)
        )
        names.append(renamed["y"])
    outputs = ", ".join(f"int64[3, 3] {name}" for name in names[2:])
    return parse(
        f"(int64[3, 3] p, int64[3, 3] q) => ({outputs}) {CONSTANTS} {{ {' '.join(lines)} }}"
    )


def feeds_within(stated, seed):
    rng = np.random.default_rng(seed)
    kinds = rng.integers(0, 3, (3, 3) if seed % 2 else ())
    return {
        n: np.choose(kinds, [low, high, rng.integers(low, high + 1, (3, 3))])
        for n, (low, high) in stated.items()
    }


def run_exactly(model, feeds):
    """ONNX Runtime takes int64 sums and powers through double, and the evaluator cannot crop."""
    return (run_ort if any(n.op_type == "Pad" for n in model.graph.node) else run_reference)(
        model, **feeds
    )


@settings(max_examples=200)
@given(programs, intervals, intervals, st.integers(0, 99))
def test_no_value_leaves_its_range(program, p, q, seed):
    model, stated = build(program), {"p": p, "q": q}
    typed = onnx_norm.normalize(ir.from_proto(model)).model
    facts = Facts(typed.graph, lambda node: signature_at(node.op_type, 20))
    ranges = Ranges(typed.graph, facts, {name: Interval(*each) for name, each in stated.items()})
    for value, array in zip(
        typed.graph.outputs, run_exactly(model, feeds_within(stated, seed)), strict=True
    ):
        assert Interval.of_array(array) <= ranges.of(value), value.name


def test_narrowing_keeps_the_results_or_refuses():
    verdicts = collections.Counter()

    @settings(max_examples=60)
    @given(programs, intervals, intervals, st.integers(0, 99))
    def check(program, p, q, seed):
        model, stated = build(program), {"p": p, "q": q}
        try:
            narrowed = onnx_norm.normalize(model, "int32", ranges=stated).model
        except onnx_norm.RefusedError as error:
            assert set(codes(error.report.refusals)) == {"int32"}
            verdicts["refused"] += 1
        else:
            feeds = feeds_within(stated, seed)
            assert_same(run_exactly(narrowed, feeds), run_exactly(model, feeds))
            assert_int64_only_where_pinned(narrowed)
            verdicts["right"] += 1

    check()
    assert verdicts["right"] >= verdicts.total() / 3, verdicts


def assert_int64_only_where_pinned(model):
    typed = ir.from_proto(onnx.shape_inference.infer_shapes(model))
    for node in typed.graph.all_nodes():
        known = signature_at(node.op_type, typed.opset_imports[""])
        for variable, types in known.operands(node).items():
            is_needless = (
                ir.DataType.INT64 in types.values() and ir.DataType.INT32 in known.allowed[variable]
            )
            assert not is_needless or node.op_type in ("Cast", "Shape", "Size"), node


def narrowed(text, feeds, **options):
    model = parse(text)
    result = normalized(model, target="int32", **options)
    assert_int64_only_where_pinned(result.model)
    assert_same(run_ort(result.model, **feeds), run_ort(model, **feeds))
    return result


@pytest.mark.parametrize("name", MODELS)
def test_real_models_need_no_ranges(name):
    model = normalized(onnx.load(path_of(name)), target="int32").model
    assert_int64_only_where_pinned(model)
    check_recorded(name, lambda feeds: run_ort(model, **feeds))


MASK_SUM = "(int64[2, 816] mask) => (int64[2, 816] y) <int64 axis = {1}> { y = CumSum(mask, axis) }"


def test_the_refusal_names_the_node_its_range_and_a_range_that_settles_it():
    [refusal] = refusals(parse(MASK_SUM), "int32", target="int32")
    assert (refusal.node, refusal.op_type) == (
        "y",
        "CumSum",
    ) and "-9223372036854775808" in refusal.reason
    most = 2**21 - 1
    assert f"--range mask={-most}:{most}" in refusal.remedy and "--allow overflow" in refusal.remedy
    narrowed(MASK_SUM, {"mask": np.full((2, 816), most)}, ranges={"mask": (-most, most)})
    assert refusals(parse(MASK_SUM), "int32", target="int32", ranges={"mask": (0, 2 * most)})
    result = narrowed(MASK_SUM, {"mask": np.ones((2, 816), np.int64)}, allow={"overflow"})
    assert [change.grade for change in result.report.changes] == ["lossy"]


def test_a_table_bounds_its_index_for_other_readers_too():
    text = """(int64[3] ids, float[9] table) => (float[1, 3] y, int64[3] z) <int64[1] zero = {0}> {
        u = Unsqueeze(ids, zero)
        y = Gather(table, u)
        z = Mul(ids, ids) }"""
    narrowed(text, {"ids": np.int64([-9, 8, 0]), "table": np.arange(9, dtype=np.float32)})
    assert refusals(parse(text.replace("float[1, 3] y, ", "")), "int32", target="int32")


def test_a_dynamic_dimension_can_have_a_range():
    text = "(float[n] x) => (int64[1] y) { s = Shape(x)\n y = Mul(s, s) }"
    assert "--range n=1:32767" in refusals(parse(text), "int32", target="int32")[0].remedy
    narrowed(text, {"x": np.zeros(9, np.float32)}, ranges={"n": (1, 32767)})


def test_the_bounds_of_a_slice_saturate():
    text = """(float[n, 5] x) => (float[?, ?] y, float[?, ?] z)
        <int64[1] most = {9223372036854775807}, int64[1] least = {-9223372036854775808}, int64[2] starts = {1, 2}, int64[1] back = {-1}> {
        n = Shape<end = 1>(x)
        ends = Concat<axis = 0>(n, most)
        y = Slice(x, starts, ends)
        z = Slice(x, most, least, back, back) }"""
    narrowed(text, {"x": np.arange(15, dtype=np.float32).reshape(3, 5)})


def test_what_a_kernel_holds_on_the_way_must_fit_too():
    text = "(int64[4] x) => (int64[1] y) { y = ReduceMean(x) }"
    assert refusals(parse(text), "int32", target="int32", ranges={"x": (0, 2**30)})
    narrowed(text, {"x": np.full(4, 2**28)}, ranges={"x": (0, 2**28)})


LOOP = """(bool c) => (int64 y, int64[?] z) <int64 n = {ITERATIONS}, int64 one = {1}> {
    y, z = Loop(n, c, one) <body = b(int64 i, bool go, int64 x) => (bool again, int64 twice, int64 seen) {
        again = Identity(go)
        twice = Add(x, x)
        seen = If(go) <then_branch = t() => (int64 p) { p = Sub(i, x) }, else_branch = e() => (int64 q) { q = Neg(i) }> }> }"""


def test_a_loop_is_followed_turn_by_turn():
    narrowed(LOOP.replace("ITERATIONS", "30"), {"c": np.array(True)})
    for turns in ("31", "1000"):
        assert refusals(parse(LOOP.replace("ITERATIONS", turns)), "int32", target="int32")


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ("nothing=0:1", "no input or dimension 'nothing'; it has mask"),
        ("mask=1:0", "two finite numbers in order"),
        ("mask=0:0.5", "whole numbers"),
        ("mask=0:inf", "two finite numbers"),
        ("mask=0", "expected INPUT=LO:HI"),
    ],
)
def test_a_bad_range(command, tmp_path, stated, message):
    onnx.save(parse(MASK_SUM), path := tmp_path / "a.onnx")
    status, _, errors = command(path, "--target", "int32", "--range", stated)
    assert status == 2 and message in errors


@pytest.mark.parametrize("end", [2**31, 2**40, 2**63 - 1])
def test_a_large_end_keeps_its_meaning_going_backwards(end):
    text = f"""(float[5] x) => (float[?] y) <int64[1] last = {{-1}}, int64[1] end = {{{end}}}> {{
        y = Slice(x, last, end, last, last) }}"""
    narrowed(text, {"x": np.arange(5, dtype=np.float32)})


def test_a_constant_limit_saturates_if_the_result_fits():
    text = """(int32[2] x) => (int64[2] y, int64[2] z)
        <int64 most = {9223372036854775807}, int64 least = {-9223372036854775808}> {
        wide = Cast<to = 7>(x)
        y = Clip(wide, least, most)
        z = Min(most, wide) }"""
    narrowed(text, {"x": np.int32([-(2**31), 2**31 - 1])})
    assert refusals(parse(text.replace("Min", "Max")), "int32", target="int32")


def test_a_sequence_keeps_its_type():
    model = parse("""(bool[3] x, int64[3] big) => (int64[6] y) {
        small = Cast<to = 7>(x)
        one = SequenceConstruct(small)
        two = SequenceInsert(one, big)
        y = ConcatFromSequence<axis = 0>(two) }""")
    feeds = {"x": np.ones(3, bool), "big": np.full(3, 2**40)}
    assert_same(run_ort(normalized(model, target="int32").model, **feeds), run_ort(model, **feeds))


def test_bit_cast_keeps_its_width():
    text = "(bool[2] x) => (double[2] y) { n = Cast<to = 7>(x)\n y = BitCast<to = 11>(n) }"
    model = normalized(parse(text, 26, ir_version=13), target="int32").model
    onnx.checker.check_model(model, full_check=True)


def test_a_scan_is_followed_for_its_length():
    text = """(bool[2, 4] x) => (int64[2] y) <int64[2] zero = {0, 0}> {
        n = Cast<to = 7>(x)
        y = Scan(zero, n) <num_scan_inputs = 1, scan_input_axes = [1],
            body = b(int64[2] total, int64[2] row) => (int64[2] more) { more = Add(total, row) }> }"""
    narrowed(text, {"x": np.ones((2, 4), bool)})
    assert refusals(parse(text.replace("{0, 0}", "{0, 2147483644}")), "int32", target="int32")


def test_the_remedy_names_an_input_that_has_a_default():
    text = "(int64[1] k) => (int64[1] y) <int64[1] k = {5}> { y = Neg(k) }"
    assert "--range k=" in refusals(parse(text), "int32", target="int32")[0].remedy
    assert refusals(
        parse(text.replace("5", "5000000000")), "int32", target="int32", ranges={"k": (0, 9)}
    )
