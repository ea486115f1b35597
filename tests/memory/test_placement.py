import numpy as np
import pytest

import onnx_norm
from tests.memory.support import check, memory_file
from tests.support import floats, parse

X = [{"x": floats(4, 6, seed=seed)} for seed in range(2)]
STORED = "<int64 n = {3}, int64 axis = {1}, int64[1] one = {1}, int64[1] three = {3}, int64[2] shape = {6, 4}, int64[4] pads = {0, 1, 0, 3}, int64[4, 1] at = {0, 5, 2, 2}>"
# Each has a value `t` to pin.
GRAPHS = {
    "a view outlives its buffer's own uses": "(float[6, 4] y) C { a = Neg(x)\n t = Reshape(a, shape)\n b = Abs(x)\n c = Exp(b)\n d = Transpose(c)\n y = Add(t, d) }",
    "strided ends": "(float[4, 8] y, float[4, 2] t) C { a = Neg(x)\n t = Slice(a, one, three, one)\n p = Pad(t, pads)\n e = Exp(t)\n y = Concat<axis = 1>(p, e) }",
    "outputs that are inputs or repeat": "(float[4, 6] y, float[4, 6] t, float[6, 4] z, int64 k) C { y = Identity(x)\n t = Neg(x)\n z = Reshape(t, shape)\n k = Identity(n) }",
    "a scatter leaves its input alone": "(float[4, 6] y) C { u = ReduceMax(x, one)\n t = ScatterElements<axis = 1>(x, at, u)\n y = Sub(t, x) }",
    "a running sum": "(float[4, 6] y) C { t = Exp(x)\n s = CumSum(t, axis)\n y = Softmax(s) }",
    "a sort": "(float[4, 3] y, int64[4, 3] t) C { y, t = TopK(x, three) }",
    "a loop whose values change places": """(float[4, 6] y, float[4, 6] z, float[3, 4, 6] all) C { t = Neg(x)
        y, z, all = Loop(n, "", x, t) <body = b(int64 i, bool c, float[4, 6] p, float[4, 6] q) => (bool d, float[4, 6] r, float[4, 6] s, float[4, 6] e) {
            d = Identity(c)  r = Identity(q)  m = Softmax(p)  s = Add(m, t)  e = Exp(p) }> }""",
    "a loop that ends on data": """(float[4, 6] y) C { t = Abs(x)  most = Cast<to = 1>(n)  on = Less(n, n)  go = Not(on)
        y = Loop("", go, t) <body = b(int64 i, bool c, float[4, 6] p) => (bool d, float[4, 6] r) {
            r = Add(p, p)  m = ReduceMin<keepdims = 0>(r)  d = Less(m, most) }> }""",
    "a branch": """(float[4, 6] y) C { t = Neg(x)  m = ReduceSum<keepdims = 0>(x)  z = Sub(m, m)  c = Less(m, z)
        w = If(c) <then_branch = a() => (float[4, 6] p) { p = Softmax(t) }, else_branch = b() => (float[4, 6] q) { q = Identity(t) }>
        y = Add(w, t) }""",
}  # fmt: skip
OPERATORS = [
    "Add",
    "CumSum",
    "Exp",
    "Loop",
    "Pad",
    "ScatterElements",
    "Softmax",
    "TopK",
    "Transpose",
]


@pytest.mark.parametrize("pins", ["none", "values", "operators"])
@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(name, pins, tmp_path):
    model = parse(f"(float[4, 6] x) => {GRAPHS[name].replace(' C ', f' {STORED} ')}")
    pinned = {"values": {"values": ["t", "x"]}, "operators": {"operators": OPERATORS}}.get(pins)
    check(model, *X, {"x": -X[0]["x"]}, memory=pinned and memory_file(tmp_path, "dma", **pinned))


PRODUCT = (
    "(float[8, 8] a, float[8, 8] b) => (float[8, 8] y) { [product] p = MatMul(a, b)\n y = Neg(p) }"
)


def test_what_does_not_fit_is_refused(tmp_path):
    feeds = {"a": floats(8, 8), "b": floats(8, 8, seed=1)}
    lowered = check(
        parse(PRODUCT), feeds, memory=memory_file(tmp_path, capacity=768, operators=["MatMul"])
    )
    assert [(use.peak, use.lower_bound) for use in lowered.report.memory] == [
        (256, 256),
        (768, 768),
    ]
    with pytest.raises(onnx_norm.RefusedError) as caught:
        onnx_norm.lower(
            parse(PRODUCT),
            "memref",
            memory=memory_file(tmp_path, capacity=767, operators=["MatMul"], values=["b"]),
        )
    [refusal] = caught.value.report.refusals
    assert (
        refusal.node == "product" and "space 'fast' needs 768 bytes, and has 767" in refusal.reason
    )
    assert all(f"{name} (256)" in refusal.reason for name in ("a", "b", "product"))


def test_empty_tensors_and_run_time_checks():
    check(parse("(float[0, 2] x) => (float[2, 0] y) { y = Transpose(x) }"), {"x": floats(0, 2)})
    model = parse("(float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    with pytest.raises(onnx_norm.InputError, match="out of range"):
        onnx_norm.backend.prepare(model, to="memref").run([floats(3), np.int64([3])])


def test_a_pinned_value_with_no_buffer_gets_a_warning(tmp_path):
    model = parse("(float[2] x) => (float[2] y) <float k = {2}> { y = Mul(x, k) }")
    [warning] = check(
        model, {"x": floats(2)}, memory=memory_file(tmp_path, values=["k"])
    ).report.warnings
    assert "'k' is pinned, but has no buffer" in warning.reason


def test_a_pinned_operator_that_the_model_lacks_gets_a_warning(tmp_path):
    model = parse(
        """(float[2] x, bool c) => (float[2] y) { y = If(c) <
            then_branch = t() => (float[2] a) { a = Neg(x) },
            else_branch = e() => (float[2] b) { b = Abs(x) }> }"""
    )
    path = memory_file(tmp_path, operators=["Neg", "MatMul"])
    [warning] = check(model, {"x": floats(2), "c": np.array(True)}, memory=path).report.warnings
    assert warning.reason == "MatMul is pinned, but the normalized model has no such node"


def test_a_pinned_scatter_computes_in_its_space(tmp_path):
    model = parse(
        """(float[4, 6] x, float[4, 1] u) => (float[4, 6] y) <int64[4, 1] at = {0, 5, 2, 2}> {
            y = ScatterElements<axis = 1, reduction = "add">(x, at, u) }"""
    )
    memory = memory_file(tmp_path, "dma", operators=["ScatterElements"])
    lines = str(check(model, X[0] | {"u": floats(4, 1)}, memory=memory)).splitlines()
    loads = [line for line in lines if "memref.load" in line]
    assert loads and all(", 1>" in line for line in loads)


def test_a_local_function_can_be_pinned(tmp_path):
    function = '<domain: "local", opset_import: ["": 20]> F(a) => (b) { c = Exp(a)  b = Add(c, a) }'
    model = parse("(float[8] x) => (float[8] y) { y = local.F(x) }", functions=function)
    lowered = check(model, {"x": floats(8)}, memory=memory_file(tmp_path, operators=["F"]))
    assert lowered.report.memory[1].peak == 96


def test_bytes_that_fill_their_arena(tmp_path):
    model = parse("(int8[8] x) => (int8[8] y) { t = Abs(x)\n m = Neg(t)\n y = Add(m, x) }")
    check(model, {"x": np.arange(8, dtype=np.int8)}, memory=memory_file(tmp_path, values=["t"]))


def test_a_pinned_value_that_is_never_stored_gets_a_warning(tmp_path):
    model = parse(
        """(float[2] x, int64 n) => (float[2] y) { y = Loop(n, "", x) <body = b(int64 i, bool c, float[2] p)
            => (bool d, float[2] r) { d = Identity(c)  r = Neg(p) }> }"""
    )
    path = memory_file(tmp_path, operators=["Loop"])
    path.write_text(f'{path.read_text()}\nd = "other"\n[[spaces]]\nname = "other"')
    [warning] = check(model, {"x": floats(2), "n": np.array(3)}, memory=path).report.warnings
    assert "'d' is pinned, but has no buffer" in warning.reason


SPACE = 'version = 1\n[[spaces]]\nname = "main"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it must start with 'version = 1'"),
        ("version = 2", "upgrade"),
        ("version = 1", "spaces must be a list, and is missing"),
        ("version = 1.0", "version must be an integer"),
        pytest.param(SPACE + "capacity = " + "9" * 5000, "5000 digits", id="long"),
        pytest.param(SPACE + "capacity = 0x" + "f" * 5000, "spaces[0].capacity is too large", id="long hex"),
        (SPACE + '[pins.operators]\nF = "main"', " or one of"),
        ("version = ", "Invalid value"),
        (SPACE + "capacty = 1", "spaces[0].capacty: there is no key 'capacty'; did you mean 'capacity'?"),
        (SPACE + 'capacity = "64K"', "spaces[0].capacity must be an integer"),
        (SPACE + "capacity = -1", "spaces[0].capacity must be 0 or more"),
        (SPACE + "alignment = 12", "spaces[0].alignment must be a power of two"),
        (SPACE + '[[spaces]]\nname = "main"', "spaces[1].name: there are two"),
        (SPACE + '[pins.operators]\nMatmul = "main"', "pins.operators.Matmul: there is no operator 'Matmul'; did you mean 'MatMul'?"),
        (SPACE + '[pins.operators]\nMatMul = "fast"', "pins.operators.MatMul: there is no space 'fast'"),
        (SPACE + '[pins.values]\nq = "main"', "pins.values.q: there is no value 'q'"),
        (SPACE + '[pins.values]\nlayer.weight = "main"', "pins.values.layer: put a name with a dot in quotes"),
        ('transfer = "DMA"\n' + SPACE, "transfer: there is no kind 'DMA'"),
    ],
)  # fmt: skip
def test_a_mistake_in_the_file_is_named_by_its_key(text, words, tmp_path):
    (path := tmp_path / "m.toml").write_text(text)
    with pytest.raises(onnx_norm.InputError) as caught:
        onnx_norm.lower(parse(PRODUCT), "memref", memory=path)
    assert words in str(caught.value)


def test_one_buffer_passes_through_many_loops_and_branches():
    """If they all shared it, bufferization would take exponential time."""
    steps = (
        f"""l{i} = Loop(n, "", u{i}) <body = b(int64 i, bool c, float[2] v) => (bool k, float[2] o)
            {{ k = Identity(c) o = Add(v, x) }}>
        u{i + 1} = If(p) <then_branch = t() => (float[2] a) {{ a = Identity(l{i}) }},
            else_branch = e() => (float[2] z) {{ z = Identity(u{i}) }}>"""
        for i in range(30)
    )
    model = parse(
        f"(float[2] x, int64 n, bool p) => (float[2] u30) {{ u0 = Neg(x) {' '.join(steps)} }}"
    )
    check(model, *({"x": floats(2), "n": np.array(3), "p": np.array(p)} for p in (True, False)))
