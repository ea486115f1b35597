"""The checker must fail when it should, and the planner must never make it."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_norm
from lowering.memory import planner
from lowering.memory.checker import BadPlan, check
from lowering.memory.description import Memory, Space
from lowering.mlir.bindings import mlir
from onnx_norm.runtimes import programs
from tests.memory.support import memory_file
from tests.support import assert_same, floats, parse, run_ort

MEMORY = Memory((Space("main", 64, 4), Space("fast", 32, 16)), uses_dma=True)
ARENAS = """%main: memref<64xi8> {onnx.role = "arena", onnx.alignment = 4},
    %fast: memref<32xi8, 1> {onnx.role = "arena", onnx.alignment = 16}"""
RIGHT = f"""func.func @main(%x: memref<4xf32> {{onnx.name = "x"}}, {ARENAS}) {{
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %a = memref.view %main[%c0][] : memref<64xi8> to memref<4xf32>
  %b = memref.view %main[%c16][] : memref<64xi8> to memref<4xf32>
  %again = memref.view %main[%c0][] : memref<64xi8> to memref<4xf32>
  %tag = memref.view %main[%c32][] : memref<64xi8> to memref<1xi32>
  %f = memref.view %fast[%c16][] {{onnx.values = ["v"]}} : memref<32xi8, 1> to memref<4xf32, 1>
  %alias = memref.subview %a[0] [4] [1] : memref<4xf32> to memref<4xf32, strided<[1]>>
  // loop {{
  memref.copy %x, %a : memref<4xf32> to memref<4xf32>
  memref.copy %a, %b : memref<4xf32> to memref<4xf32>
  memref.copy %b, %again : memref<4xf32> to memref<4xf32>
  // loop }}
  memref.dma_start %again[%c0], %f[%c0], %c4, %tag[%c0] : memref<4xf32>, memref<4xf32, 1>, memref<1xi32>
  // flying
  memref.dma_wait %tag[%c0], %c4 : memref<1xi32>
  linalg.copy ins(%f : memref<4xf32, 1>) outs(%f : memref<4xf32, 1>) loc("pinned")
  return
}}"""
COPY = "memref.copy %x, {} : memref<4xf32> to memref<4xf32>"
RECAST = "%r = memref.reinterpret_cast %b to offset: [{0}], sizes: [4], strides: [{1}] : memref<4xf32> to memref<4xf32, strided<[{1}], offset: {0}>>"
FAULTS = {
    "out of bounds": [("%fast[%c16]", "%fast[%c32]")],
    "reinterpret_cast .* is out of bounds": [("// flying", RECAST.format(1, 1))],
    "reinterpret_cast .* is out of bounds ": [("// flying", RECAST.format(2, -1))],
    "changes a buffer's space": [("// flying", "%r = memref.memory_space_cast %b : memref<4xf32> to memref<4xf32, 1>")],
    "one whole, contiguous buffer ": [
        ("// loop }", RECAST.format(3, -1)), ("dma_start %again", "dma_start %r"),
        ("%tag[%c0] : memref<4xf32>", "%tag[%c0] : memref<4xf32, strided<[-1], offset: 3>>"),
    ],
    "misaligned": [("%fast[%c16]", "%fast[%c4]")],
    "misaligned ": [("alignment = 16", "alignment = 8")],
    "exceeds the capacity": [("32xi8", "48xi8")],
    "overlap while live": [("%main[%c16]", "%main[%c4]")],
    "overlap while live ": [("  return", "  %e = memref.load %alias[%c0] : memref<4xf32, strided<[1]>>\n return")],
    "overlap while live  ": [("// loop {", "scf.for %i = %c0 to %c16 step %c4 {"), ("// loop }", "}")],
    "touches an end of a transfer": [("// flying", COPY.format("%again"))],
    "touches an end of a transfer ": [("// flying", COPY.format("%a"))],
    "has no start": [("memref.dma_start", "//")],
    "different blocks": [("memref.dma_wait", "//"), ("linalg.copy", "//")],
    "one whole, contiguous buffer": [("%c4, %tag", "%c16, %tag")],
    "without DMA": [("  return", "  memref.copy %f, %x : memref<4xf32, 1> to memref<4xf32>\n return")],
    "linalg.copy .* is not where it is pinned": [("ins(%f : memref<4xf32, 1>)", "ins(%x : memref<4xf32>)")],
    "'v' is not where it is pinned": [('["v"]', '["w"]')],
    "makes a buffer": [("// flying", "%h = memref.alloc() : memref<4xf32>")],
}  # fmt: skip


def checked(text):
    with mlir.Context():
        check(mlir.Module.parse(text), MEMORY, {"pinned": 1}, {"v": 1})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_mlir_accepts_is_found(fault):
    checked(text := RIGHT)
    for old, new in FAULTS[fault]:
        text = text.replace(old, new)
    with pytest.raises(BadPlan, match=fault.strip()):
        checked(text)


VARYING = """func.func @main(%sizes: memref<index> {onnx.name = "n"}, %x: memref<4xf32> {onnx.name = "x"},
    %main: memref<32xi8> {onnx.role = "arena", onnx.alignment = 4}) {
  %c0 = arith.constant 0 : index
  %most = arith.constant 4 : index
  %second = arith.constant 16 : index
  %n = memref.load %sizes[] : memref<index>
  %fits = arith.cmpi ule, %n, %most : index
  cf.assert %fits, "too large"
  %r = memref.reinterpret_cast %x to offset: [0], sizes: [%n], strides: [1] : memref<4xf32> to memref<?xf32>
  %a = memref.view %main[%c0][%n] : memref<32xi8> to memref<?xf32>
  %b = memref.view %main[%second][%n] : memref<32xi8> to memref<?xf32>
  memref.copy %a, %b : memref<?xf32> to memref<?xf32>
  return
}"""


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("cf.assert", "//", "has an unchecked size"),
        ("cmpi ule", "cmpi sle", "has an unchecked size"),
        ('cf.assert %fits, "too large"', 'scf.if %fits { cf.assert %fits, "" }', "has an unchecked size"),
        ("constant 4", "constant 5", "reinterpret_cast .* is out of bounds"),
        ("constant 16", "constant 20", "view .* is out of bounds"),
        ("constant 16", "constant 12", "overlap while live"),
    ],
)  # fmt: skip
def test_a_size_that_varies_must_be_checked_to_fit(old, new, fault):
    memory = Memory((Space("main", 32, 4),))
    with mlir.Context():
        check(mlir.Module.parse(VARYING), memory, {}, {})
        with pytest.raises(BadPlan, match=fault):
            check(mlir.Module.parse(VARYING.replace(old, new)), memory, {}, {})


spans = st.lists(st.integers(0, 12), min_size=2, max_size=2).map(sorted)
buffers = st.builds(
    lambda count, width, span: planner.Buffer("", count * width, width, *span),
    st.integers(0, 40),
    st.sampled_from([1, 2, 4, 8]),
    spans,
)


@settings(max_examples=60)
@given(st.lists(buffers, max_size=14))
def test_the_checker_accepts_every_plan(listed):
    offsets = planner.offsets_for(listed)
    peak = planner.peak(listed, offsets)
    assert max(planner.live_bytes(listed)) <= peak <= sum(b.size + b.alignment for b in listed)
    kinds = [f"memref<{b.size // b.alignment}xi{8 * b.alignment}>" for b in listed]
    lines = [
        f"%c{i} = arith.constant {at} : index\n%b{i} = memref.view %a[%c{i}][] : memref<{peak}xi8> to {kinds[i]}"
        for i, at in enumerate(offsets)
    ]
    for step in range(13):
        live = [i for i, b in enumerate(listed) if step in (b.first, b.last)]
        lines.append(
            f'"test.use"({", ".join(f"%b{i}" for i in live)}) : ({", ".join(kinds[i] for i in live)}) -> ()'
        )
    text = f'func.func @main(%a: memref<{peak}xi8> {{onnx.role = "arena", onnx.alignment = 8}}) {{ {" ".join(lines)} return }}'
    with mlir.Context() as context:
        context.allow_unregistered_dialects = True
        check(mlir.Module.parse(text), Memory((Space("main", None, 1),)), {}, {})


STEPS = [
    "y = Add(a, b)", "y = MatMul(a, b)", "y = Tanh(a)", "y = Transpose(a)", "y = Softmax(a)", "y = Identity(a)",
    "t = Flatten<axis = 0>(a)  u = Neg(t)  y = Reshape(u, square)", "y = CumSum(a, axis)",
    "t = Concat<axis = 1>(a, b)  y = Slice(t, one, five, one)",
]  # fmt: skip
programs_and_pins = (
    st.lists(
        st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)),
        min_size=2,
        max_size=7,
    ),
    st.sets(st.sampled_from(["Add", "MatMul", "Neg", "Softmax", "CumSum", "Concat"])),
    st.sets(st.sampled_from(["x", "y0", "y1"])),
    st.sampled_from(["copy", "dma"]),
)


@settings(max_examples=12)
@given(*programs_and_pins)
def test_random_graphs_with_random_pins_run_right(tmp_path, program, operators, values, transfer):
    names, lines = ["x"], []
    for number, (step, a, b) in enumerate(program):
        renamed = {"a": names[-1 - a % len(names)], "b": names[b % len(names)]} | {
            n: f"{n}{number}" for n in "tuy"
        }
        lines.append(re.sub(r"\b[abtuy]\b", lambda match, renamed=renamed: renamed[match[0]], step))
        names.append(renamed["y"])
    stored = "<int64 axis = {0}, int64[1] one = {1}, int64[1] five = {5}, int64[2] square = {4, 4}>"
    model = parse(
        f"(float[4, 4] x) => (float[4, 4] {names[-1]}, float[4, 4] y0) {stored} {{ {' '.join(lines)} }}"
    )
    lowered = onnx_norm.lower(
        model, "memref", memory=memory_file(tmp_path, transfer, operators=operators, values=values)
    )
    feeds = {"x": floats(4, 4) / np.float32(4)}
    assert_same(programs.in_engine(lowered)(feeds), run_ort(model, **feeds), 1e-4)
