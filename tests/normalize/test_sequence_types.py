"""A sequence's element type follows what is put in it, through loops and branches."""

import numpy as np
import pytest

from tests.support import assert_same, normalized, parse, refusals, run_jit, run_ort

# No float holds these.
N = np.int32([2**24 + 1, -3])
X = np.float64([0.1, -2.5])
EMPTY = "s = SequenceEmpty<dtype = 1>()"
APPEND = "{1} = SequenceInsert({0}, {2})".format


def loop(result, first, step, name="a"):
    """Two iterations. `step` gives `NAME1` from `NAME0`, and both are annotated as floats."""
    return f"""{result} = Loop(two, "", {first}) <body = body
        (int64 {name}i, bool {name}c, seq(float[2]) {name}0) => (bool {name}d, seq(float[2]) {name}1)
        {{ {name}d = Identity({name}c) {step} }}>"""


def choice(result, then, otherwise):
    return f"""{result} = If(flag) <then_branch = yes () => (p) {{ {then} }},
        else_branch = no () => (q) {{ {otherwise} }}>"""


KEEP = "q = Identity({})".format
# The nodes that give `t`, and its tensors where `flag` is true and where it is false.
CASES = {
    "stale": (f"{EMPTY} {APPEND('s', 't', 'n')}", [N], [N]),
    "loop": (EMPTY + loop("t", "s", APPEND("a0", "a1", "n")), [N, N], [N, N]),
    "nested loops": (
        EMPTY + loop("t", "s", loop("a1", "a0", APPEND("b0", "b1", "n"), "b")), [N] * 4, [N] * 4,
    ),
    "two types in a loop": (
        EMPTY + loop("t", "s", APPEND("a0", "m", "n") + APPEND("m", "a1", "x")),
        [N, X] * 2, [N, X] * 2,
    ),
    "the wider first": (
        EMPTY + loop("t", "s", APPEND("a0", "m", "x") + APPEND("m", "a1", "n")),
        [X, N] * 2, [X, N] * 2,
    ),
    "widened in a loop": (
        "s = SequenceConstruct(n)" + loop("t", "s", APPEND("a0", "a1", "x")), [N, X, X], [N, X, X],
    ),
    "widened after a loop": (
        EMPTY + loop("u", "s", APPEND("a0", "a1", "n")) + APPEND("u", "t", "x"),
        [N, N, X], [N, N, X],
    ),
    "replaced in a loop": (EMPTY + loop("t", "s", "a1 = SequenceConstruct(n)"), [N], [N]),
    "branch": (
        EMPTY + choice("u", APPEND("s", "p", "n"), KEEP("s")) + APPEND("u", "t", "n"), [N, N], [N],
    ),
    "branches disagree": (
        choice("t", "p = SequenceConstruct(n)", "q = SequenceConstruct(x)"), [N.astype(float)], [X],
    ),
    "branch in a loop": (
        EMPTY + loop("u", "s", choice("a1", APPEND("a0", "p", "n"), KEEP("a0")))
        + APPEND("u", "t", "n"),
        [N, N, N], [N],
    ),
    "split": ("s = SplitToSequence(n)" + APPEND("s", "t", "x"), [N, X], [N, X]),
}  # fmt: skip


def model_of(nodes, dtype, opset=16):
    return parse(
        f"""(int32[2] n, double[2] x, bool flag) => ({dtype}[?] y) <int64 two = {{2}}>
        {{ {nodes} y = ConcatFromSequence<axis = 0>(t) }}""",
        opset,
    )


@pytest.mark.parametrize("is_lowered", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_a_sequence_keeps_its_values(name, is_lowered):
    nodes, *tensors = CASES[name]
    joined = [np.concatenate(each) for each in tensors]
    model = model_of(nodes, "int32" if joined[0].dtype == np.int32 else "double")
    run, model = (run_jit, model) if is_lowered else (run_ort, normalized(model).model)
    for flag, expected in zip((True, False), joined, strict=True):
        assert_same(run(model, n=N, x=X, flag=np.array(flag)), [expected], 0)


def test_a_sequence_is_cast_before_identity_takes_one():
    model = normalized(model_of(CASES["widened after a loop"][0], "double", 13)).model
    assert_same(run_ort(model, n=N, x=X, flag=np.array(True)), [np.concatenate([N, N, X])], 0)


@pytest.mark.parametrize(
    ("nodes", "dtype", "expected"),
    [
        (CASES["loop"][0], "int32", [N, N]),
        (CASES["loop"][0], "int64", [np.int64(N), np.int64(N)]),
        (EMPTY + APPEND("s", "t", "n"), "int32", [N]),
        ("t = SplitToSequence(n)", "double", [np.float64(N[:1]), np.float64(N[1:])]),
    ],
)
def test_an_output_has_its_declared_type(nodes, dtype, expected):
    model = parse(f"(int32[2] n) => (seq({dtype}[?]) t) <int64 two = {{2}}> {{ {nodes} }}")
    assert_same(run_ort(normalized(model).model, n=N)[0], expected, 0)


def test_other_readers_keep_the_type_that_they_have():
    model = parse("""(int32[2] n, double[1] x) => (double[3] y, int32[1] half)
        <int64 first = {0}, int32 two = {2}> {
        s = SplitToSequence(n) e = SequenceAt(s, first) half = Div(e, two)
        t = SequenceInsert(s, x) y = ConcatFromSequence<axis = 0>(t) }""")
    found = run_ort(normalized(model).model, n=N, x=X[:1])
    assert_same(found, [np.concatenate([N, X[:1]]), N[:1] // 2], 0)


def test_types_with_no_common_one_are_refused():
    nodes = choice("t", "p = SequenceConstruct(n)", "u = Cast<to = 13>(n) q = SequenceConstruct(u)")
    assert "int32 and uint64" in refusals(model_of(nodes, "double"), "ambiguous")[0].reason
