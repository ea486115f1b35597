"""An If whose branches differ in rank, or of which one is invalid for the shapes."""

import itertools

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.ops.branches import Fork
from onnx_norm.runtimes.programs import ProgramError
from tests.support import assert_same, codes, compiled, floats, op_types, parse, run_ort
from tests.tosa.support import check_model

X = floats(2, 3)
DIALECTS = [
    "linalg",
    pytest.param("tosa", marks=pytest.mark.slow),
    pytest.param("object", marks=pytest.mark.slow),
    pytest.param("stablehlo", marks=pytest.mark.xla),
]


def uneven(result, flag="c", x="x"):
    """Gives a matrix or a vector."""
    return f"""{result} = If({flag}) <
        then_branch = a () => (float[2, 3] {result}_a) {{ {result}_a = Exp({x}) }},
        else_branch = b () => (float[3] {result}_b) {{ {result}_b = ReduceMax<keepdims = 0>({x}, zero) }}>"""


def model_of(nodes, outputs="float[2, 3] y"):
    inputs = "bool c, bool d, float[2, 3] x"
    return parse(f"({inputs}) => ({outputs}) <int64[1] zero = {{0}}> {{ {nodes} }}")


def program(model, to, **options):
    return compiled(model, "xla" if to == "stablehlo" else "jit", to=to, **options)


RANKS_AGREE_AGAIN = {
    "broadcast": model_of(f"{uneven('z')} y = Mul(z, x)"),
    "far": model_of(
        f"""{uneven("z")} s = Softmax(z) k = Constant<value_ints = [3, 2]>() n = Neg(s) t = Transpose(n)
        u = Transpose(t) m = Add(u, z) w = Sub(x, m) y = Reshape(w, k)""",
        "float[3, 2] y",
    ),
    "shape": model_of(
        f"{uneven('z')} s = Shape(z) r = Size(s) f = Cast<to = 1>(r) o = ConstantOfShape(s) p = Add(o, f) y = Mul(p, x)"
    ),
    "two": model_of(f"{uneven('p')} {uneven('q', 'd')} r = Sub(p, q) y = Add(r, x)"),
    "in turn": model_of(f"{uneven('p')} w = Add(p, x) {uneven('q', 'd', 'w')} y = Mul(q, w)"),
    "nested": model_of(
        f"""z = If(d) <then_branch = t () => (float[] inner) {{ {uneven("inner")} }},
                       else_branch = e () => (float total) {{ total = ReduceSum<keepdims = 0>(x) }}>
        y = Div(x, z)"""
    ),
    "in a loop": model_of(
        f"""n = Constant<value_int = 2>()
        y = Loop(n, "", x) <body = step (int64 i, bool g, float[2, 3] p) => (bool h, float[2, 3] q) {{
            h = Identity(g) {uneven("z", x="p")} q = Sub(z, p) }}>"""
    ),
}


@pytest.mark.parametrize("to", DIALECTS)
@pytest.mark.parametrize("name", RANKS_AGREE_AGAIN)
def test_either_branch_may_be_taken(name, to):
    model = RANKS_AGREE_AGAIN[name]
    run = program(model, to)
    for c, d in itertools.product(map(np.array, (True, False)), repeat=2):
        assert_same(run({"c": c, "d": d, "x": X}), run_ort(model, c=c, d=d, x=X))


def test_only_the_nodes_up_to_one_rank_are_copied():
    lowered = onnx_norm.lower(model_of(f"{uneven('z')} w = Mul(z, x) y = Erf(w)"))
    assert (str(lowered).count("arith.mulf"), str(lowered).count("math.erf")) == (2, 1)
    assert not lowered.report.warnings


def test_an_output_of_two_ranks_is_refused():
    with pytest.raises(onnx_norm.RefusedError, match="rank depends on the branch taken"):
        onnx_norm.lower(model_of(f"{uneven('z')} y = Relu(z)"))


def test_a_rank_that_a_later_operator_does_not_take_stops_the_run():
    model = model_of(f"{uneven('z')} y = Gemm<transB = 1>(z, x)", "float[2, 2] y")
    run, feeds = compiled(model), {"c": np.array(True), "d": np.array(True), "x": X}
    assert_same(run(feeds), run_ort(model, **feeds))
    with pytest.raises(ProgramError, match="else_branch, which fails at y: Gemm does not take"):
        run(feeds | {"c": np.array(False)})


def test_a_rank_that_neither_branch_suits_is_refused():
    model = model_of(f"{uneven('z')} y = DepthToSpace<blocksize = 2>(z)", "float[?, ?, ?, ?] y")
    with pytest.raises(onnx_norm.RefusedError, match="DepthToSpace does not take"):
        onnx_norm.lower(model)


@pytest.mark.parametrize("to", ["linalg", "tosa"])
def test_a_loop_that_may_not_run_rules_out_no_branch(to):
    model = model_of(
        f"""{uneven("z")} n = Cast<to = 7>(c) first = Add(z, x)
        y = Loop(n, "", first) <body = step (int64 i, bool g, float[2, 3] p) => (bool h, float[2, 3] q) {{
            h = Identity(g) w = Gemm<transA = 1>(z, z) q = MatMul(p, w) }}>"""
    )
    run_ort(model, c=np.array(False), d=np.array(False), x=X)
    with pytest.raises(onnx_norm.RefusedError, match="Gemm does not take"):
        onnx_norm.lower(model, to)


@pytest.mark.parametrize(("declared", "right", "wrong"), [("N, 3", 1, 2), ("N, C, 3", 2, 1)])
def test_the_output_shows_which_rank_is_meant(declared, right, wrong):
    model = parse(
        f"""(float[N, C, 3] x) => (float[{declared}] y) <int64[1] one = {{1}}> {{
        dims = Shape(x) size = Gather(dims, one) single = Equal(size, one)
        z = If(single) <then_branch = a () => (float[N, 3] t) {{ t = Squeeze(x, one) }}, else_branch = b () => (float[N, C, 3] e) {{ e = Identity(x) }}>
        y = Relu(z) }}"""
    )
    program, x = compiled(model), floats(4, right, 3)
    assert_same(program({"x": x}), run_ort(model, x=x))
    with pytest.raises(ProgramError, match="another rank"):
        program({"x": floats(4, wrong, 3)})
    check_model(model, {"x": x}, dims={"N": 4, "C": right})
    assert "unknown-rank" in codes((lowered := onnx_norm.lower(model)).report.warnings)
    assert (outcome := onnx_norm.verify(model, lowered)), str(outcome)


@pytest.mark.slow
def test_many_squeezes_take_bounded_work():
    nodes = "".join(
        f"""z{i} = If(c) <then_branch = a () => (float[] t{i}) {{ t{i} = Unsqueeze(x{i}, zero) }},
                          else_branch = b () => (float[] e{i}) {{ e{i} = Neg(x{i}) }}>
            x{i + 1} = Identity(z{i})"""
        "\n"
        for i in range(25)
    )
    model = parse(f"(bool c, float[3] x0) => (float[3] x25) <int64[1] zero = {{0}}> {{ {nodes} }}")
    assert_same(compiled(model)({"c": np.array(False), "x0": X[0]}), [-X[0]])


# Each is invalid for an audio of 4 samples.
TOO_SHORT = {
    "kernel": "w = Constant<value = float[1, 1, 8] {1, 2, 3, 4, 5, 6, 7, 8}>() u = Conv(audio, w)",
    "reshape": "s = Constant<value_ints = [1, 2, 4]>() u = Reshape(audio, s)",
    "broadcast": "w = Constant<value = float[3] {1, 2, 3}>() u = Add(audio, w)",
    "product": "w = Constant<value = float[3, 1] {1, 2, 3}>() u = MatMul(audio, w)",
    "index": "i = Constant<value_ints = [7]>() u = Gather<axis = 2>(audio, i)",
    "squeeze": "i = Constant<value_ints = [2]>() u = Squeeze(audio, i)",
    "rank": "s = Squeeze(audio) u = Gemm(s, s)",
    "pool": "u = MaxPool<kernel_shape = [8]>(audio)",
    "split": "s = Constant<value_ints = [4, 4]>() u, v = Split<axis = 2>(audio, s)",
}


def two_rates(name):
    return parse(
        f"""(float[1, 1, n] audio, bool wide) => (float y) {{ y = If(wide) <
            then_branch = high () => (float a) {{ {TOO_SHORT[name]} a = ReduceSum<keepdims = 0>(u) }},
            else_branch = low () => (float b) {{ b = ReduceMax<keepdims = 0>(audio) }}> }}"""
    )


@pytest.mark.parametrize("name", TOO_SHORT)
def test_onnx_keeps_a_branch_that_is_invalid_for_the_pinned_shapes(name):
    model, feeds = two_rates(name), {"audio": floats(1, 1, 4), "wide": np.array(False)}
    pinned = onnx_norm.normalize(model, "ort", dims={"n": 4}).model
    onnx.checker.check_model(pinned, full_check=True)
    assert_same(run_ort(pinned, **feeds), run_ort(model, **feeds))
    with pytest.raises(ProgramError, match="while running If"):
        run_ort(pinned, **feeds | {"wide": np.array(True)})


def test_a_branch_that_is_valid_for_the_pinned_shapes_stays_as_it_is():
    model = two_rates("broadcast")
    pinned = onnx_norm.normalize(model, "ort", dims={"n": 3}).model
    assert op_types(pinned.graph.node[0].attribute[0].g) == ["Constant", "Add", "ReduceSum"]


@pytest.mark.parametrize("to", DIALECTS)
@pytest.mark.parametrize("name", TOO_SHORT)
def test_a_branch_that_is_invalid_for_the_pinned_shapes(name, to):
    model, feeds = two_rates(name), {"audio": floats(1, 1, 4), "wide": np.array(False)}
    run = program(model, to, dims={"n": 4})
    assert_same(run(feeds), run_ort(model, **feeds))
    if to == "linalg":
        with pytest.raises(ProgramError, match="then_branch"):
            run(feeds | {"wide": np.array(True)})
    elif to != "object":
        assert "unchecked" in codes(onnx_norm.lower(model, to, dims={"n": 4}).report.warnings)


def test_what_cannot_be_lowered_is_refused_in_either_branch():
    model = parse(
        """(bool c, float[2, 2] x, int64[1, n] i) => (float y) { y = If(c) <
            then_branch = t () => (float a) { g = GatherND(x, i) a = ReduceSum<keepdims = 0>(g) },
            else_branch = e () => (float b) { b = ReduceMax<keepdims = 0>(x) }> }"""
    )
    with pytest.raises(onnx_norm.RefusedError, match="then_branch > g"):
        onnx_norm.lower(model)


def test_nested_invalid_branches_do_not_double_the_work(monkeypatch):
    depth, nodes = 12, "y0 = Neg(x)"
    for i in range(depth):
        nodes = f"""y{i + 1} = If(c) <then_branch = t () => (float[] y{i}) {{ {nodes} }},
            else_branch = e () => (float[] e{i}) {{ e{i} = Reshape(x, five) }}>"""
    model = parse(
        f"(bool c, float[3] x) => (float[?] y{depth}) <int64[1] five = {{5}}> {{ {nodes} }}"
    )
    forks, lower = [], Fork.lower
    monkeypatch.setattr(Fork, "lower", lambda fork: (forks.append(fork), lower(fork)))
    run, feeds = compiled(model), {"c": np.array(True), "x": X[0]}
    assert depth <= len(forks) <= depth**2
    assert_same(run(feeds), run_ort(model, **feeds))
    with pytest.raises(ProgramError, match="else_branch"):
        run(feeds | {"c": np.array(False)})


@pytest.mark.parametrize("to", DIALECTS)
def test_a_branch_that_was_invalid_for_one_rank_is_kept_for_another(to):
    model = parse(
        """(bool c, bool d, float[2, 3] x) => (float y) <int64[1] zero = {0}> {
        u = If(c) <then_branch = t () => (float[] a) { a = Unsqueeze(x, zero) },
                   else_branch = e () => (float[] b) { b = Neg(x) }>
        y = If(d) <then_branch = f () => (float p) { p = ReduceMax<keepdims = 0>(u) },
            else_branch = g () => (float q) { m = Gemm<transB = 1>(u, u) q = ReduceSum<keepdims = 0>(m) }> }"""
    )
    run = program(model, to)
    for c, d in [(True, True), (False, True), (False, False)]:
        feeds = {"c": np.array(c), "d": np.array(d), "x": X}
        np.testing.assert_allclose(run(feeds)[0], run_ort(model, **feeds)[0], rtol=1e-5)


def test_a_resize_by_sizes_in_a_model_with_a_branch():
    model = parse("""(float[2, 3] x, bool c) => (float[4, 6] y) <int64[2] sizes = {4, 6}> {
        r = Resize(x, "", "", sizes)
        y = If(c) <then_branch = a () => (p) { p = Neg(r) }, else_branch = b () => (q) { q = Abs(r) }> }""")
    feeds = {"x": X, "c": np.array(True)}
    assert_same(compiled(model)(feeds), run_ort(model, **feeds))
