"""Models with sequences, optionals and control flow, each with the inputs to run it on."""

import numpy as np

from tests.support import floats, parse

X, Y, WIDE = floats(4, 3), floats(4, 3, seed=1), floats(2, 3, seed=2)
YES, NO = np.array(True), np.array(False)
CASES = {}


def with_constants(text, opset=17):
    head, body = text.split("{", 1)
    numbers = "int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1}, bool on = {1}"
    return parse(f"{head} <{numbers}, int64[1] front = {{0}}> {{{body}", opset)


def case(name, text, *runs, opset=17):
    """Each run has the inputs in order."""
    model = with_constants(text, opset)
    names = [port.name for port in model.graph.input]
    CASES[name] = model, [dict(zip(names, map(np.asarray, run), strict=True)) for run in runs]


case(
    "static_list",
    """(float[4,3] x, float[n,3] y) => (float[?,3] z, float[?,3] w, int64 n) {
        a = SequenceEmpty()
        b = SequenceInsert(a, x)
        c = SequenceInsert(b, y, zero)
        t = Neg(x)
        d = SequenceInsert(c, t, last)
        e = SequenceErase(d)
        f = Identity(e)
        z = ConcatFromSequence<axis = 0>(f)
        w = SequenceAt(d, last)
        n = SequenceLength(d)
    }""",
    (X, WIDE),
)
case(
    "positions_at_run_time",
    """(float[4,3] x, float[n,3] y, int64 i, int32 j) => (float[?,3] z, float[?,3] w) {
        a = SequenceConstruct(x, y)
        t = Neg(y)
        b = SequenceInsert(a, t, i)
        c = SequenceErase(b, j)
        z = ConcatFromSequence<axis = -2>(c)
        w = SequenceAt(a, j)
    }""",
    *((X, y, i, np.int32(j)) for y, i, j in [(WIDE, 2, 0), (WIDE, -1, -1), (floats(6, 3), 0, 1)]),
)
case(
    "chunks_of_a_dynamic_axis",
    """(float[2,n] x, int64 i) => (float[2,?] y, float[?,?] z, int64 count) {
        parts = SplitToSequence<axis = 1>(x, two)
        y = SequenceAt(parts, i)
        rest = SequenceErase(parts, zero)
        z = ConcatFromSequence<axis = 1>(rest)
        count = SequenceLength(parts)
    }""",
    (floats(2, 5), -1),
    (floats(2, 6), 1),
)
case(
    "sizes_at_run_time",
    """(float[n,3] x, int64[k] sizes, int64 i) => (float[?,3] y) {
        parts = SplitToSequence(x, sizes)
        y = SequenceAt(parts, i)
    }""",
    (X, [1, 3], 1),
    (X, [2, 0, 2], 1),
)
case(
    "map",
    """(float[n,3] x, float[m,3] y) => (float[?,3] z, float[3,?] w) {
        rows = SplitToSequence<keepdims = 0>(x)
        sums = SequenceMap(rows, y) <body = f (float[3] a, float[m,3] b) => (float[m,3] c) {
            c = Add(a, b)
        }>
        z = ConcatFromSequence<axis = 0>(sums)
        both = SequenceConstruct(x, y)
        turned = SequenceMap(both) <body = g (float[?,3] d) => (float[3,?] e) { e = Transpose(d) }>
        w = ConcatFromSequence<axis = 1>(turned)
    }""",
    (X, WIDE),
)
case(
    "lists_through_if",
    """(float[4,3] x, float[2,3] y, bool c) => (float[?,3] z, float[?,3] w) {
        a = SequenceConstruct(x)
        b, d = If(c) <then_branch = t () => (seq(float) p, seq(float) q) {
            p = SequenceInsert(a, y, zero)
            q = SequenceConstruct(y)
        }, else_branch = e () => (seq(float) r, seq(float) s) {
            r = Identity(a)
            s = SequenceConstruct(x)
        }>
        z = ConcatFromSequence<axis = 0>(b)
        w = SequenceAt(d, zero)
    }""",
    (X, WIDE, YES),
    (X, WIDE, NO),
)
case(
    "optional_through_if",
    """(float[4,3] x, bool c) => (float[4,3] z, bool has, bool plain) {
        o = If(c) <then_branch = t () => (optional(float[4,3]) p) { p = Optional(x) },
            else_branch = e () => (optional(float[4,3]) q) { q = Optional<type = float[4,3]>() }>
        has = OptionalHasElement(o)
        z = If(has) <then_branch = u () => (float[4,3] r) { r = OptionalGetElement(o) },
            else_branch = v () => (float[4,3] s) { s = Neg(x) }>
        plain = OptionalHasElement(x)
    }""",
    (X, YES),
    (X, NO),
    opset=18,
)
for name, join in {"stack": "axis = 1, new_axis = 1", "cat": "axis = 1"}.items():
    case(
        f"unbind_append_{name}",
        f"""(float[t,b,3] x, float[b,3] h0) => (float[{"?,?,?" if name == "stack" else "?,?"}] y) {{
            rows = SplitToSequence<keepdims = 0>(x)
            count = SequenceLength(rows)
            none = SequenceEmpty()
            h, all = Loop(count, on, h0, none) <body = f (
                int64 i, bool go, float[?,3] old, seq(float) s
            ) => (bool again, float[?,3] new, seq(float) longer) {{
                row = SequenceAt(rows, i)
                sum = Add(old, row)
                new = Tanh(sum)
                longer = SequenceInsert(s, new)
                again = Identity(on)
            }}>
            y = ConcatFromSequence<{join}>(all)
        }}""",
        (floats(7, 2, 3), WIDE),
        (floats(1, 4, 3), X),
    )
case(
    "append_to_a_list",
    """(float[4,3] x, int64 count) => (float[?,3] y, float[?,3] z) {
        first = SequenceConstruct(x)
        all = Loop(count, on, first) <body = f (int64 i, bool go, seq(float) s)
            => (bool again, seq(float) longer) {
            row = Gather(x, i)
            wide = Unsqueeze(row, front)
            longer = SequenceInsert(s, wide)
            again = Identity(go)
        }>
        y = ConcatFromSequence<axis = 0>(all)
        z = SequenceAt(all, last)
    }""",
    (X, 3),
    (X, 0),
)
case(
    "append_prefixes",
    """(float[n,3] x, int64 count) => (float[?,3] y) {
        none = SequenceEmpty()
        all = Loop(count, on, none) <body = f (int64 i, bool go, seq(float) s)
            => (bool again, seq(float) longer) {
            end = Unsqueeze(i, front)
            part = Slice(x, front, end, front)
            longer = SequenceInsert(s, part)
            again = Identity(go)
        }>
        y = ConcatFromSequence<axis = 0>(all)
    }""",
    (X, 4),
)
case(
    "list_that_is_read_and_edited",
    """(float[3] x, float[3] y, int64 count) => (float[?,3] z) {
        first = SequenceConstruct(x, y)
        all = Loop(count, on, first) <body = f (int64 i, bool go, seq(float) s)
            => (bool again, seq(float) next) {
            a = SequenceAt(s, i)
            b = SequenceAt(s, last)
            c = Sub(a, b)
            odd = Mod(i, two)
            is_odd = Equal(odd, one)
            longer = SequenceInsert(s, c)
            next = If(is_odd) <then_branch = t () => (seq(float) p) {
                p = SequenceInsert(longer, a, zero)
            }, else_branch = e () => (seq(float) q) { q = Identity(longer) }>
            again = Identity(go)
        }>
        z = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    }""",
    (X[0], X[1], 6),
    (X[0], X[1], 0),
)
case(
    "growing_state",
    """(float[n,3] x, float[1,3] row, int64 count, float most) => (float[?,3] y, float[?] sums) {
        y, sums = Loop(count, on, x) <body = f (int64 i, bool go, float[?,3] v)
            => (bool again, float[?,3] w, float sum) {
            scaled = Neg(v)
            w = Concat<axis = 0>(scaled, row)
            sum = ReduceSumSquare<keepdims = 0>(w)
            again = Less(sum, most)
        }>
    }""",
    *((x, X[:1], n, np.float32(most)) for x, n, most in [(X, 30, 1e9), (X[:0], 99, 90), (X, 0, 1)]),
)
case(
    "state_that_broadcasts",
    """(float[1,3] x, float[4,3] y, int64 count) => (float[?,3] z) {
        z = Loop(count, on, x) <body = f (int64 i, bool go, float[?,3] v)
            => (bool again, float[?,3] w) {
            w = Add(v, y)
            again = Identity(go)
        }>
    }""",
    (X[:1], Y, 2),
    (X[:1], Y, 0),
)
case(
    "state_that_only_shares_a_name",
    """(float[n,3] x, float[n,3] y, int64 count) => (float[?,3] z) {
        z = Loop(count, on, x) <body = f (int64 i, bool go, float[?,3] v)
            => (bool again, float[?,3] w) {
            w = Add(v, y)
            again = Identity(go)
        }>
    }""",
    (X[:1], Y, 2),
    (X, Y, 2),
)
case(
    "state_that_gains_a_rank",
    """(float x, float[4,3] y, int64 count) => (float[4,3] z) {
        total = Loop(count, on, x) <body = f (int64 i, bool go, float[] v)
            => (bool again, float[] w) {
            w = Add(v, y)
            again = Identity(go)
        }>
        z = Mul(total, y)
    }""",
    (X[0, 0], Y, 3),
    (X[0, 0], Y, 0),
)
for name, dims in {"static": "2,3", "dynamic": "n,3"}.items():
    case(
        f"while_with_{name}_rows",
        f"""(float[{dims}] x, bool c, float most) => (float[{dims}] y, float[?,?,?] all) {{
            y, all = Loop("", c, x) <body = f (int64 i, bool go, float[{dims}] v)
                => (bool again, float[{dims}] w, float[{dims}] seen) {{
                w = Add(v, x)
                seen = Neg(v)
                size = ReduceL1<keepdims = 0>(w)
                again = Less(size, most)
            }}>
        }}""",
        *((WIDE, c, np.float32(most)) for c, most in [(YES, 150), (YES, 0), (NO, 150)]),
    )
case(
    "counts_out_of_the_ordinary",
    """(float[3] x, int64[1] count) => (float[3] y, float[?,3] all) {
        y, all = Loop(count, "", x) <body = f (int64 i, bool go, float[3] v)
            => (bool again, float[3] w, float[3] seen) {
            w = Add(v, x)
            seen = Neg(v)
            again = Identity(go)
        }>
    }""",
    *((X[0], [count]) for count in (3, 0, -2)),
)
case(
    "shifted_state",
    """(float[3] x, float[3] y, int64 count) => (float[3] a, float[3] b) {
        a, b = Loop(count, on, x, y) <body = f (int64 i, bool go, float[3] p, float[3] q)
            => (bool again, float[3] r, float[3] s) {
            r = Add(p, q)
            s = Identity(p)
            again = Identity(go)
        }>
    }""",
    (X[0], X[1], 4),
)
case(
    "counter_that_starts_past_its_end",
    """(int64 first, bool c) => (int64 y) {
        most = Constant<value = int64 {50}>()
        y = Loop(most, c, first) <body = f (int64 i, bool go, int64 n) => (bool again, int64 m) {
            m = Add(n, one)
            again = Less(m, two)
        }>
    }""",
    (-4, YES),
    (7, YES),
    (-4, NO),
)
for name, dims in {"static": "2,4,3", "dynamic": "b,t,3"}.items():
    case(
        f"scan_{name}",
        f"""(float[{dims[0]},3] h, float[{dims}] x) => (float[?,3] y, float[?,?,?] all) {{
            y, all = Scan(h, x) <
                num_scan_inputs = 1, scan_input_axes = [-2], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = f (float[?,3] v, float[?,3] row) => (float[?,3] w, float[3,?] seen) {{
                    half = Tanh(v)
                    w = Add(half, row)
                    seen = Transpose(w)
                }}>
        }}""",
        (WIDE, floats(2, 4, 3)),
    )
case(
    "branches_of_other_sizes",
    """(float[4,3] x, float[n,3] y, bool c) => (float[?,3] a, float[?,3] b, float[?,?] d) {
        a, b, d = If(c) <then_branch = t () => (float[?,3] p, float[?,3] q, float[?,?] r) {
            p = Neg(x)
            q = Constant<value = float[0,3] {}>()
            r = Transpose(x)
        }, else_branch = e () => (float[?,3] s, float[?,3] u, float[?,?] v) {
            s = Concat<axis = 0>(x, x)
            u = Neg(y)
            v = Identity(y)
        }>
    }""",
    (X, WIDE, YES),
    (X, WIDE, NO),
)
# As PyTorch exports `squeeze(0)` of a dynamic axis.
SQUEEZED = """
    shape = Shape(x)
    size = Gather(shape, zero)
    is_one = Equal(size, one)
    s = If(is_one) <then_branch = t () => (float[3] p) { p = Squeeze(x, front) },
        else_branch = e () => (float[n,3] q) { q = Identity(x) }>
"""
case(
    "ranks_that_agree_again",
    f"""(float[n,3] x, float[4,3] y) => (float[4,3] z, float sum) {{ {SQUEEZED}
        a = Tanh(s)
        sum = ReduceSum<keepdims = 0>(a)
        b = Neg(y)
        c = Add(a, b)
        z = Mul(c, sum)
    }}""",
    (X[:1], Y),
    (X, Y),
)
case(
    "rank_that_only_one_branch_can_have",
    f"""(float[n,3] x, float[3] y) => (float[?] z) {{ {SQUEEZED}
        a = Tanh(s)
        z = Concat<axis = 0>(a, y)
    }}""",
    (X[:1], Y[0]),
)
case(
    "attention_in_branches",
    """(float[b,t,4] x, float[b,2,p,2] past, bool c) => (float[?,?,4] y, float[?,2,?,2] kept) {
        shape = Shape(x)
        y, kept = If(c) <then_branch = t () => (float[?,?,4] out, float[?,2,?,2] keys) {
            batch = Gather(shape, front)
            heads = Constant<value_ints = [-1, 2, 2]>()
            split = Concat<axis = 0>(batch, heads)
            parts = Reshape(x, split)
            queries = Transpose<perm = [0, 2, 1, 3]>(parts)
            keys = Concat<axis = 2>(past, queries)
            columns = Transpose<perm = [0, 1, 3, 2]>(keys)
            scores = MatMul(queries, columns)
            weights = Softmax(scores)
            mixed = MatMul(weights, keys)
            back = Transpose<perm = [0, 2, 1, 3]>(mixed)
            own = Shape(x)
            merged = Reshape(back, own)
            out = Add(merged, x)
        }, else_branch = e () => (float[?,?,4] few, float[?,2,?,2] none) {
            sums = ReduceMax<axes = [0, 2], keepdims = 0>(x)
            first = Gather(sums, zero)
            large = GreaterOrEqual(sums, first)
            few = Compress<axis = 1>(x, large)
            none = Constant<value = float[0,2,1,2] {}>()
        }>
    }""",
    *((floats(3, 5, 4), floats(3, 2, p, 2), c) for p, c in [(4, YES), (1, YES), (4, NO)]),
)
for name, step in {"simple": "Tanh", "complex": "Softmax"}.items():
    case(
        f"{name}_body",
        f"""(float[4,3] x, float[3,3] w, int64 count) => (float[?,4,3] z) {{
            y, all = Loop(count, on, x) <body = f (int64 i, bool go, float[4,3] v)
                => (bool again, float[4,3] u, float[4,3] seen) {{
                a = Gemm<transB = 1>(v, w, x)
                b = MatMul(a, w)
                c = ReduceMean<axes = [0]>(b)
                seen = Sub(b, c)
                u = {step}(seen)
                again = Identity(go)
            }}>
            z = Add(all, y)
        }}""",
        (X, Y[:3], 7),
    )
case(
    "scan_that_reads_from_outside",
    """(float[3] h, float[4,3] x, float[3] bias) => (float[3] y, float[4,3] all) {
        y, all = Scan(h, x) <num_scan_inputs = 1, body = f (float[3] v, float[3] row)
            => (float[3] w, float[3] seen) {
            sum = Sum(v, row, bias)
            w = Softmax(sum)
            seen = Neg(w)
        }>
    }""",
    (X[0], Y, X[1]),
)
case(
    "state_whose_sizes_are_computed",
    """(float[n,6] x, float most) => (float[?,?,?] y) {
        rows = Shape<end = 1>(x)
        tail = Constant<value_ints = [2, 3]>()
        shape = Concat<axis = 0>(rows, tail)
        first = Reshape(x, shape)
        nine = Constant<value_int = 9>()
        y = Loop(nine, on, first) <body = f (int64 i, bool go, float[?,?,?] v)
            => (bool again, float[?,?,?] w) {
            w = Add(v, v)
            size = ReduceMax<keepdims = 0>(w)
            small = Less(size, most)
            again = And(go, small)
        }>
    }""",
    (floats(2, 6), np.float32(40)),
)
case(
    "range_after_a_decided_branch",
    """(float[1] end) => (float[?] y) {
        limit = If(on) <then_branch = t () => (float[1] p) { p = Abs(end) },
            else_branch = e () => (float q) { q = Squeeze(end) }>
        start = Constant<value_float = 0.5>()
        y = Range(start, limit, start)
    }""",
    (np.float32([-2.25]),),
)
case(
    "scan_of_batches",
    """(float[2,3] h, float[2,4,3] x) => (float[2,3] y, float[2,4,3] all) {
        y, all = Scan("", h, x) <num_scan_inputs = 1, directions = [1],
            body = f (float[3] v, float[3] row) => (float[3] w, float[3] seen) {
                w = Sub(row, v)
                seen = Neg(w)
            }>
    }""",
    (WIDE, floats(2, 4, 3)),
    opset=8,
)
case(
    "state_whose_size_the_body_fixes",
    """(float[n,3] x, float[2,3] y, int64 count, bool c) => (float[?,3] z, float[1,1,4,4] spread) {
        w = Constant<value = float[1,4,2,2] {1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 7, 6, 5, 4, 3, 2}>()
        sum = ReduceSum(y)
        image = Mul(w, sum)
        z, spread = If(c) <then_branch = t () => (float[?,3] p, float[1,1,4,4] q) {
            p = Loop(count, on, x) <body = f (int64 i, bool go, float[?,3] v)
                => (bool again, float[?,3] u) {
                a = Add(v, y)
                u = Softmax(a)
                again = Identity(go)
            }>
            q = DepthToSpace<blocksize = 2, mode = "CRD">(image)
        }, else_branch = e () => (float[?,3] r, float[1,1,4,4] s) {
            r = Neg(x)
            s = DepthToSpace<blocksize = 2>(image)
        }>
    }""",
    (X[:2], WIDE, 2, YES),
    (X[:1], WIDE, 0, YES),
    (X, WIDE, 2, NO),
)
case(
    "constant_on_both_sides",
    """(float[4,3] x, int64 count) => (float[4,3] z) {
        w = Constant<value = float[3] {1, 2, 3}>()
        first = Mod<fmod = 1>(x, w)
        z = Loop(count, on, first) <body = f (int64 i, bool go, float[4,3] v)
            => (bool again, float[4,3] u) {
            u = Add(v, w)
            again = And(go, on)
        }>
    }""",
    (X, 2),
)
