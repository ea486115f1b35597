"""Right results, each broken in one way. Generated inputs must show every one."""

import os

import pytest

import onnx_norm
from tests.support import parse, quick_share

SEEDS = range(int(os.environ.get("ONNX_NORM_SEEDS", "1")))

F = "(float[16] x) => (float[16] y)"
FF = "(float[16] x, float[16] z) => (float[16] y)"
L = "(int64[16] x) => (int64[16] y)"
II = "(int32[16] x, int32[16] z) => (int32[16] y)"
GRID = "(float[N, 4] x) => (float[N, 4] y)"
IMAGE = "(float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y)"


def through(narrow, wide):
    return f"t = Cast<to = {narrow}>(x) y = Cast<to = {wide}>(t)"


# The signature, the right nodes, and the wrong ones.
MUTATIONS = {
    "relu-for-relu6": (f"{F} <float a = {{0}}, float b = {{6}}>", "y = Clip(x, a, b)", "y = Relu(x)"),
    "distant-bound": (f"{F} <float a = {{0}}, float b = {{1e7}}>", "y = Clip(x, a, b)", "y = Relu(x)"),
    "bound-after-scale": (f"{F} <float k = {{0.01}}, float b = {{6}}>", "t = Mul(x, k) y = Min(t, b)", "y = Mul(x, k)"),
    "threshold": (F, "y = ThresholdedRelu<alpha = 100.0>(x)", "y = ThresholdedRelu<alpha = 101.0>(x)"),
    "slope": (F, "y = LeakyRelu<alpha = 0.01>(x)", "y = LeakyRelu<alpha = 0.02>(x)"),
    "gelu-tanh": (F, "y = Gelu(x)", 'y = Gelu<approximate = "tanh">(x)'),
    "softplus-overflows": (f"{F} <float k = {{1}}>", "y = Softplus(x)", "e = Exp(x) t = Add(e, k) y = Log(t)"),
    "softmax-overflows": (F, "y = Softmax(x)", "e = Exp(x) t = ReduceSum(e) y = Div(e, t)"),
    "round-half-up": (f"{F} <float k = {{0.5}}>", "y = Round(x)", "t = Add(x, k) y = Floor(t)"),
    "floor-truncates": (F, "y = Floor(x)", through(7, 1)),
    "sign-of-zero": (f"{F} <float o = {{0}}, float p = {{1}}, float m = {{-1}}>", "y = Sign(x)", "c = Less(x, o) y = Where(c, m, p)"),
    "less-or-equal": ("(float[16] x) => (bool[16] y) <float k = {3.7}>", "y = Less(x, k)", "y = LessOrEqual(x, k)"),
    "nan-test-dropped": (f"{F} <float k = {{0}}>", "c = IsNaN(x) y = Where(c, k, x)", "y = Identity(x)"),
    "float-through-half": (F, "y = Identity(x)", through(10, 1)),
    "double-through-float": ("(double[16] x) => (double[16] y)", "y = Identity(x)", through(1, 11)),
    "bfloat-through-half": ("(bfloat16[16] x) => (float[16] y) <float k = {1e6}>", "t = Cast<to = 1>(x) y = Mul(t, k)", "t = Cast<to = 1>(x) u = Mul(t, k) h = Cast<to = 10>(u) y = Cast<to = 1>(h)"),
    "int64-through-int8": (L, "y = Identity(x)", through(3, 7)),
    "int64-through-int16": (L, "y = Identity(x)", through(5, 7)),
    "int64-through-int32": (L, "y = Identity(x)", through(6, 7)),
    "int64-through-float": (L, "y = Identity(x)", through(1, 7)),
    "int64-through-double": (L, "y = Identity(x)", through(11, 7)),
    "signed-through-unsigned": (L, "y = Identity(x)", through(12, 7)),
    "unsigned-compared-as-signed": ("(uint8[16] x, uint8[16] z) => (bool[16] y)", "y = Less(x, z)", "a = Cast<to = 3>(x) b = Cast<to = 3>(z) y = Less(a, b)"),
    "bool-by-low-byte": ("(int32[16] x) => (bool[16] y)", "y = Cast<to = 9>(x)", through(2, 9)),
    "sum-saturates": ("(int8[16] x, int8[16] z) => (int8[16] y) <int32 l = {-128}, int32 h = {127}>", "y = Add(x, z)", "a = Cast<to = 6>(x) b = Cast<to = 6>(z) s = Add(a, b) c = Clip(s, l, h) y = Cast<to = 3>(c)"),
    "division-floors": (II, "y = Div(x, z)", "r = Mod(x, z) t = Sub(x, r) y = Div(t, z)"),
    "division-in-float": (II, "y = Div(x, z)", "a = Cast<to = 1>(x) b = Cast<to = 1>(z) q = Div(a, b) y = Cast<to = 6>(q)"),
    "mod-sign": (II, "y = Mod(x, z)", "y = Mod<fmod = 1>(x, z)"),
    "power-in-float": (II, "y = Pow(x, z)", "a = Cast<to = 1>(x) b = Cast<to = 1>(z) q = Pow(a, b) y = Cast<to = 6>(q)"),
    "cast-rounds": ("(float[16] x) => (int32[16] y)", "y = Cast<to = 6>(x)", "t = Round(x) y = Cast<to = 6>(t)"),
    "operands-swapped": (FF, "y = Sub(x, z)", "y = Sub(z, x)"),
    "or-for-xor": ("(bool[16] x, bool[16] z) => (bool[16] y)", "y = Xor(x, z)", "y = Or(x, z)"),
    "behind-log": ("(float[64] x, float[64] z) => (float[1] y)", "l = Log(x) t = Mul(l, z) y = ReduceSum(t)", "l = Log(x) t = Add(l, z) y = ReduceSum(t)"),
    "behind-log-of-difference": ("(float[64] x, float[64] z) => (float[1] y)", "d = Sub(x, z) l = Log(d) y = ReduceSum(l)", "d = Sub(x, z) l = Log(d) y = ReduceMean(l)"),
    "behind-acosh-and-asin": ("(float[64] x, float[64] z) => (float[1] y)", "a = Acosh(x) b = Asin(z) t = Add(a, b) y = ReduceSum(t)", "a = Acosh(x) b = Asin(z) t = Sub(a, b) y = ReduceSum(t)"),
    "behind-a-comparison-of-nan": ("(float[64] x) => (bool[1] y) <float k = {-1e9}>", "l = Sqrt(x) s = ReduceSum(l) y = Greater(s, k)", "l = Sqrt(x) s = ReduceSum(l) y = Less(s, k)"),
    "behind-floor": (F, "t = Sin(x) y = Floor(t)", "t = Sin(x) y = Round(t)"),
    "behind-noise": (FF, "n = RandomUniformLike(x) y = Add(n, z)", "n = RandomUniformLike(x) y = Sub(n, z)"),
    "before-a-draw": (F, "p = Sigmoid(x) y = Bernoulli(p)", "p = Softmax(x) y = Bernoulli(p)"),
    "epsilon": (f"{GRID} <float[4] s = {{1, 1, 1, 1}}>", "y = LayerNormalization<epsilon = 1e-5>(x, s)", "y = LayerNormalization<epsilon = 1e-6>(x, s)"),
    "softmax-axis": (GRID, "y = Softmax(x)", "y = Softmax<axis = 0>(x)"),
    "size-frozen": (f"{GRID} <float k = {{2}}>", "s = Shape<end = 1>(x) n = Cast<to = 1>(s) y = Div(x, n)", "y = Div(x, k)"),
    "last-of-ties": ("(float[16] x) => (int64[1] y)", "y = ArgMax(x)", "y = ArgMax<select_last_index = 1>(x)"),
    "exclusive-sum": (f"{F} <int64 a = {{0}}>", "y = CumSum(x, a)", "y = CumSum<exclusive = 1>(x, a)"),
    "negative-index": ("(float[5] t, int64[16] i) => (float[16] y) <int64 k = {0}>", "y = Gather(t, i)", "j = Max(i, k) y = Gather(t, j)"),
    "last-row": ("(float[40] t, int64[16] i) => (float[16] y) <int64 k = {38}>", "y = Gather(t, i)", "j = Min(i, k) y = Gather(t, j)"),
    "padding-counted": (IMAGE, "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(x)"),
    "pooled-with-zeros": (f"{IMAGE} <int64[8] p = {{0, 0, 1, 1, 0, 0, 1, 1}}>", "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", "t = Pad(x, p) y = MaxPool<kernel_shape = [3, 3]>(t)"),
    "transpose-lost": (IMAGE, "y = Transpose<perm = [0, 1, 3, 2]>(x)", "y = Identity(x)"),
    "quantizer-wraps": ("(float[16] x) => (int8[16] y) <float s = {1}, int8 o = {0}>", "y = QuantizeLinear(x, s, o)", "r = Round(x) t = Cast<to = 6>(r) y = Cast<to = 3>(t)"),
    "rare-branch": (f"{F} <float k = {{500}}>", "m = ReduceMax<keepdims = 0>(x) c = Greater(m, k) y = If(c) <then_branch = a () => (float[16] p) { p = Neg(x) }, else_branch = b () => (float[16] q) { q = Abs(x) }>", "y = Abs(x)"),
    "one-iteration-short": (f"{F} <int64 n = {{3}}, int64 m = {{2}}, bool t = {{1}}>", "y = Loop(n, t, x) <body = b (int64 i, bool c, float[16] v) => (bool d, float[16] w) { d = Identity(c) w = Sqrt(v) }>", "y = Loop(m, t, x) <body = b (int64 i, bool c, float[16] v) => (bool d, float[16] w) { d = Identity(c) w = Sqrt(v) }>"),
}  # fmt: skip


@pytest.mark.sweep
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("to", [None, pytest.param("linalg", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", quick_share(MUTATIONS, 8))
def test_the_right_result_passes_and_its_mutant_does_not(name, to, seed):
    signature, *bodies = MUTATIONS[name]
    original, mutant = (parse(f"{signature} {{ {body} }}") for body in bodies)
    right, wrong = (
        onnx_norm.verify(
            original, onnx_norm.lower(m, to) if to else onnx_norm.normalize(m), seed=seed
        )
        for m in (original, mutant)
    )
    assert right, str(right)
    assert "DIFFERENT" in str(wrong), str(wrong)
