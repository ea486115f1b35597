import itertools

import numpy as np
import onnx
import pytest
from onnx_ir import DataType

from onnx_norm.types.promotion import join
from tests.support import (
    STANDARD,
    assert_same,
    bfloat16,
    codes,
    edges,
    floats,
    name_of,
    normalized,
    onnx_type,
    op_types,
    parse,
    pytorch_promotion,
    refusals,
    run_jit,
    run_ort,
    values,
)


def check(model, expected, tolerance=None, **feeds):
    result = normalized(model, target="ort")
    assert_same(run_ort(result.model, **feeds), expected, tolerance)
    return result


def type_of(model, name):
    found = {v.name: v.type.tensor_type.elem_type for v in normalized(model).model.graph.value_info}
    return onnx.TensorProto.DataType.Name(found[name]).lower()


@pytest.mark.parametrize(("a", "b"), list(itertools.combinations(STANDARD, 2)))
def test_promotion_of_every_pair(a, b):
    common = pytorch_promotion(a, b)
    assert join([DataType(onnx_type(t)) for t in (a, b)]) == (common and onnx_type(common))
    model = parse(
        f"({name_of(a)}[N] a, {name_of(b)}[N] b) => (double[M] y) {{ t = Concat<axis = 0>(a, b) y = Cast<to = 11>(t) }}"
    )
    if common is None:
        assert len(refusals(model, "ambiguous")) == 1
    else:
        with np.errstate(all="ignore"):
            expected = np.concatenate([edges(a).astype(common), edges(b).astype(common)]).astype(
                float
            )
        check(model, [expected], 0, a=edges(a), b=edges(b))


@pytest.mark.parametrize(
    ("tensor", "scalar", "result"),
    [
        ("float16", "double s", "float16"),
        ("uint8", "int64 s", "uint8"),
        ("int32", "double s", "float"),
        ("bool", "int32 s", "int64"),
        ("float16", "double[1] s", "double"),
    ],
)
def test_a_scalar_constant_is_weak(tensor, scalar, result):
    model = parse(
        f"({tensor}[2] x) => (bool[2] y) <{scalar} = {{2}}> {{ t = Mul(x, s) y = Cast<to = 9>(t) }}"
    )
    assert type_of(model, "t") == result


def test_a_scalar_that_does_not_fit_keeps_its_value():
    x = np.uint8([44, 200])
    check(parse("(uint8[2] x) => (bool[2] y) <int64 s = {300}> { y = Less(x, s) }"), [x < 300], x=x)
    check(parse("(uint8[2] x) => (uint8[2] y) <int64 s = {300}> { y = Min(x, s) }"), [x], x=x)
    half = parse("(float16 x) => (float16 y) <double s = {100000}> { y = Mul(x, s) }")
    check(half, [np.float16(97.6875)], x=np.float16(2**-10))
    selected = parse(
        "(bool c, uint8[2] x) => (uint8[2] y) <int64 s = {300}> { y = Where(c, x, s) }"
    )
    assert len(refusals(selected, "ambiguous")) == 1


@pytest.mark.parametrize(
    ("op", "declared", "expected"),
    [
        ("Div", np.int8, None),
        ("Max", np.uint64, None),
        ("Add", np.bool_, None),
        ("Add", np.int16, [302, 0]),
        ("Max", np.float64, [300, 1]),
    ],
)
def test_a_declared_type_does_not_narrow_operands_with_no_common_type(op, declared, expected):
    model = parse(f"(int32[2] a, uint64[2] b) => ({name_of(declared)}[2] y) {{ y = {op}(a, b) }}")
    if expected is None:
        assert len(refusals(model, "ambiguous")) == 1
    else:
        check(model, [np.array(expected, declared)], a=np.int32([300, -1]), b=np.uint64([2, 1]))


@pytest.mark.parametrize(
    ("node", "dtype", "opset", "raised", "reference"),
    [
        ("Add(x, x)", np.int8, 13, 13, lambda x: x + x),
        ("Neg(x)", np.uint64, 13, 13, np.negative),
        ("Relu(x)", np.int64, 13, 13, lambda x: np.maximum(x, 0)),
        ("Relu(x)", np.int64, 7, 12, lambda x: np.maximum(x, 0)),
        ("Max(x, x)", np.int32, 8, 8, lambda x: x),
        ("Floor(x)", np.int64, 13, 13, lambda x: x),
        ("Sum(x, x, x)", np.int64, 13, 13, lambda x: x * 3),
        ("Equal(x, x)", np.float32, 7, 11, lambda x: x == x),
        ("Mul(x, x)", bfloat16, 9, 13, lambda x: x * x),
        ("IsNaN(x)", np.int64, 13, 13, lambda x: x != x),
        ("Pow(x, x)", np.uint8, 7, 9, lambda x: x**x),
    ],
)
def test_a_type_that_the_operator_does_not_take(node, dtype, opset, raised, reference):
    x = edges(dtype)
    expected = reference(x)
    model = parse(
        f"({name_of(dtype)}[N] x) => ({name_of(expected.dtype)}[N] y) {{ y = {node} }}", opset
    )
    result = normalized(model)
    assert result.model.opset_import[0].version == raised
    assert ("opset" in codes(result.report.changes)) == (raised != opset)
    check(model, [expected], x=x)
    assert_same(run_jit(model, x=x), [expected])


def test_a_real_function_of_integers_is_a_float():
    model = parse(
        "(int64[2] n, float[2] x) => (float[2] y) <int64[2] r> { r = Sqrt(n) y = Mul(r, x) }"
    )
    check(model, [np.sqrt(np.float32([2, 10]))], n=np.int64([2, 10]), x=np.float32([1, 1]))


def test_indices_shapes_axes_scales_and_conditions_of_the_wrong_width():
    model = parse(
        """(float[1, 1, 2, 2] x, int32[2] shape, uint8[2] i, uint8[4, 2] c) => (float[4, 2] y)
            <float16[4] scales = {15360, 15360, 16384, 16384}, int32[1] start = {0}, int64[1] end = {9223372036854775807}> {
            big = Resize(x, "", scales)
            flat = Reshape(big, shape)
            part = Slice(flat, start, end)
            picked = Gather<axis = 1>(part, i)
            negated = Neg(picked)
            y = Where(c, picked, negated)
        }"""
    )
    x, c = floats(1, 1, 2, 2), np.uint8([[0, 2]] * 4)
    picked = x[0, 0].repeat(2, 0).repeat(2, 1)[:, [3, 0]]
    result = check(
        model, [np.where(c, picked, -picked)], x=x, shape=np.int32([4, -1]), i=np.uint8([3, 0]), c=c
    )
    assert set(codes(result.report.changes)) == {"operand-type"}


def test_float_indices_are_refused_unless_they_are_whole_constants():
    assert (
        len(refusals(parse("(float[3] x, float i) => (float y) { y = Gather(x, i) }"), "ambiguous"))
        == 1
    )
    check(
        parse("(float[3] x) => (float y) <float i = {2}> { y = Gather(x, i) }"),
        [floats(3)[2]],
        x=floats(3),
    )


@pytest.mark.parametrize(
    ("nodes", "declared", "expected"),
    [
        ("y = Div(a, b)", np.float32, [2**30 / 3, 3.5]),
        ("y = Mul(a, b)", np.int64, [3 * 2**30, 14]),
        ("t = Div(a, b) u = Transpose(t) y = Identity(u)", np.float64, [2**30 / 3, 3.5]),
        ("y = Mod(a, b)", np.float32, [1, 1]),
        ("y = Div(a, b)", np.int8, [85, 3]),
        ("y = Less(a, b)", np.float32, [0, 0]),
    ],
)
def test_the_declared_output_type_is_what_was_meant(nodes, declared, expected):
    model = parse(f"(int32[2] a, int32[2] b) => ({name_of(declared)}[2] y) {{ {nodes} }}")
    check(model, [np.array(expected, declared)], a=np.int32([2**30, 7]), b=np.int32([3, 2]))


def test_bools_are_counted_in_int64_whatever_is_declared():
    model = parse("(bool[N] m) => (float16[N] y) <int64 a = {0}> { y = CumSum(m, a) }")
    assert op_types(normalized(model).model) == ["Cast", "CumSum", "Cast"]
    check(model, [np.arange(1, 3001).astype(np.float16)], 0, m=np.ones(3000, bool))


def test_leftovers_of_float16_conversion():
    model = parse(
        """(float16[2] x, float16[2] d) => (float16[2] y, float16[2] k)
            <float[2] w = {1.5, 2}, float16[2] w, float[2] d = {1, 2}, float[2] k = {3, 4}, float[2] n, float16[7] t> {
            n = Neg(x)
            t = Mul(n, w)
            y = Add(t, d)
        }"""
    )
    check(model, [np.float16([-0.5, -2]), np.float16([3, 4])], x=np.float16([1, 2]))


@pytest.mark.parametrize("c", [True, False])
def test_branches_that_disagree_in_the_middle_of_a_graph(c):
    model = parse(
        """(int32 c, int32[2] i, double[2] d) => (double[2] y) {
            t = If(c) <then_branch = a () => (int32[2] p) { p = Neg(i) }, else_branch = b () => (q) { q = Neg(d) }>
            y = Neg(t)
        }"""
    )
    i, d = np.int32([2**24 + 1, -3]), np.array([0.1, 2.5])
    check(model, [(i if c else d).astype(float)], c=np.int32(c * 5), i=i, d=d)


@pytest.mark.parametrize(
    "carried", ["(int64 i, bool c, int32 v) => (bool d, float w)", "(i, c, v) => (d, w)"]
)
def test_a_carried_value_that_the_body_widens(carried):
    model = parse(
        f"""(int32 n, float x) => (float y) <int32 zero = {{0}}> {{
            t = Loop(n, "", zero) <body = b {carried} {{ d = Identity(c) w = Add(v, x) }}>
            y = Neg(t)
        }}"""
    )
    feeds = {"n": np.int32(3), "x": np.float32(0.5)}
    check(model, [np.float32(-1.5)], **feeds)
    assert_same(run_jit(model, **feeds), [np.float32(-1.5)])


def test_scan_state_that_disagrees():
    model = parse(
        """(float16 first, float[3] x) => (float last, float16[3] y) {
            last, y = Scan(first, x) <num_scan_inputs = 1, body = g (float16 s, float16 e) => (float t, float o) {
                t = Add(s, e)
                o = Neg(t)
            }>
        }"""
    )
    x = np.float32([1, 1, 0.25])
    check(
        model,
        [np.float32(2050.25), np.float16([-2048, -2050, -2050])],
        0,
        first=np.float16(2048),
        x=x,
    )


def test_a_function_is_repaired_for_each_caller():
    model = parse(
        "(bool[2] m, int32[2] i, float[2] x) => (bool[2] a, float[2] b) { a = local.times(m, m) b = local.times(i, x) }",
        functions='<domain: "local", opset_import: ["" : 20]> times (p, q) => (r) { r = Mul(p, q) }',
    )
    m, i, x = np.array([True, False]), np.int32([3, -2]), np.float32([0.5, 1.5])
    check(model, [m, np.float32([1.5, -3])], m=m, i=i, x=x)


def test_another_domain_passes_through_with_a_note():
    model = parse(
        "(int32[2] i, float[2] x) => (float[2] y) { t = local.Mystery(i, x) y = Add(t, x) }"
    )
    result = normalized(model)
    assert op_types(result.model) == ["Mystery", "Add"]
    assert (result.report.changes, codes(result.report.warnings)) == ([], ["unknown-type"])


@pytest.mark.parametrize(
    ("node", "shapes", "result"),
    [
        ("BatchNormalization(a, b, b, b, v)", [(2, 3, 2), (3,)], np.float16),
        ("RMSNormalization(a, b)", [(2, 3), (3,)], np.float32),
        ("GridSample(a, b)", [(1, 1, 3, 3), (1, 2, 2, 2)], np.float16),
        ("Attention(a, a, b)", [(1, 2, 3, 4), (1, 2, 3, 4)], np.float16),
    ],
)
def test_data_operands_come_to_one_type(node, shapes, result):
    a, b = values(np.float16, *shapes[0]), floats(*shapes[1]) / 4

    def model(first, last):
        dims = [", ".join(map(str, shape)) for shape in shapes]
        return parse(
            f"""({first}[{dims[0]}] a, float[{dims[1]}] b) => ({last}[{", ".join("?" * a.ndim)}] y) <float[3] v = {{1, 2, 3}}> {{ y = {node} }}""",
            opset=23,
        )

    [expected] = run_ort(model("float", "float"), a=a.astype(np.float32), b=b)
    report = check(model("float16", name_of(result)), [expected.astype(result)], a=a, b=b).report
    assert codes(report.changes) == ["mixed-operands"]


@pytest.mark.parametrize(
    ("graph", "opset", "feeds", "expected"),
    [
        (
            "(int32[2] x) => (int32[2] y) { y = Clip<min = 0.0>(x) }",
            9,
            {"x": np.int32([5, -4])},
            np.int32([5, 0]),
        ),
        (
            "(bool[2] x) => (int32[2] y) { y = BitwiseNot(x) }",
            20,
            {"x": np.array([True, False])},
            np.int32([0, 1]),
        ),
        (
            "(float x, int32 k) => (float y) { y = CastLike(x, k) }",
            20,
            {"x": np.float32(1.5), "k": np.int32(0)},
            np.float32(1),
        ),
        (
            "(float x) => (int16 y) <float s = {1}, uint8 z = {0}> { y = QuantizeLinear(x, s, z) }",
            29,
            {"x": np.float32(400)},
            np.int16(255),
        ),
        (
            "(int64[1] x) => (int64[1] y) { y = Dropout(x) }",
            20,
            {"x": np.int64([2**24 + 1])},
            np.int64([2**24 + 1]),
        ),
        (
            "(int64 x) => (int64 y) { y = Sqrt(x) }",
            20,
            {"x": np.int64((2**24 + 1) ** 2)},
            np.int64(2**24 + 1),
        ),
        (
            "(int32 x, int32 e) => (int64 y) { y = Pow(x, e) }",
            20,
            {"x": np.int32(3), "e": np.int32(39)},
            np.int64(3**39),
        ),
        ("(float x) => (double y) { y = Erf(x) }", 20, {"x": np.float32(9)}, np.float64(1)),
        (
            "(int32 a, float b) => (float y) { y = Mod(a, b) }",
            20,
            {"a": np.int32(-7), "b": np.float32(2.5)},
            np.float32(0.5),
        ),
        (
            "(bfloat16 x) => (float y) { y = Cast<to = 1>(x) }",
            11,
            {"x": np.array(3, bfloat16)},
            np.float32(3),
        ),
        (
            "(float x) => (bfloat16 y) { y = Neg(x) }",
            11,
            {"x": np.float32(3)},
            np.array(-3, bfloat16),
        ),
        (
            "(float[1, 1, 1, 2] x) => (float[1, 1, 1, 2] y) { y = MeanVarianceNormalization(x) }",
            29,
            {"x": np.ones((1, 1, 1, 2), "f")},
            np.zeros((1, 1, 1, 2), "f"),
        ),
        (
            "(float[1, 1, 1] a, float[1, 1] b) => (float[1, 1, 1] y) { y = Gemm(a, b) }",
            29,
            {"a": np.float32([[[2]]]), "b": np.float32([[3]])},
            np.float32([[[6]]]),
        ),
        (
            '(float16[1] x) => (float16[1] y) <int64[1, 1] i = {0}> { y = ScatterND<reduction = "add">(x, i, x) }',
            20,
            {"x": np.float16([2])},
            np.float16([4]),
        ),
        (
            "(float16[1] x) => (float16[1] y) { e = SequenceEmpty() s = SequenceInsert(e, x) y = ConcatFromSequence<axis = 0>(s) }",
            20,
            {"x": np.float16([2])},
            np.float16([2]),
        ),
    ],
)
def test_one_of_a_kind(graph, opset, feeds, expected):
    check(parse(graph, opset), [expected], **feeds)


def test_a_narrower_annotation_in_a_subgraph_is_stale():
    model = parse(
        """(int64 n, bool c, int32[1] a, float[1] b) => (float[1] y) <int32[1] z> {
            t = Loop(n, "", a) <body = g (int64 i, bool k, int32[1] v) => (bool d, int32[1] w) { d = Identity(k) w = Add(v, b) }>
            z = If(c) <then_branch = p () => (float16[1] u) { u = Neg(t) }, else_branch = q () => (int32[1] h) { h = Div(a, a) }>
            y = Neg(z)
        }"""
    )
    check(
        model,
        [np.float32([100001.5])],
        0,
        n=np.int64(3),
        c=np.bool_(True),
        a=np.int32([100000]),
        b=np.float32([0.5]),
    )


def test_a_declared_type_reaches_into_a_function():
    model = parse(
        "(int32 a, float b) => (float y) { y = local.power(a, b) }",
        functions='<domain: "local", opset_import: ["" : 20]> power (p, q) => (r) { r = Pow(p, q) }',
    )
    check(model, [np.float32(2**0.5)], a=np.int32(2), b=np.float32(0.5))


def test_a_maximum_with_a_scalar_out_of_range_is_refused():
    assert (
        len(
            refusals(
                parse("(uint8[2] x) => (uint8[2] y) <int64 s = {300}> { y = Max(x, s) }"),
                "ambiguous",
            )
        )
        == 1
    )
