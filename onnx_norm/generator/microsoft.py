"""com.microsoft's fused operators on floats. BiasSoftmax is missing: it runs only on GPUs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_norm.generator import registry
from onnx_norm.generator.draft import FLOAT, FLOATS, Draft, Misfit, Operand
from onnx_norm.generator.products import right_factor
from onnx_norm.generator.windows import filters, image
from onnx_norm.types.domains import MICROSOFT

family = functools.partial(registry.family, domain=MICROSOFT, weight=1)
HALF_OR_FLOAT = (*FLOAT * 3, np.float16)
_GEMM_ACTIVATIONS = """Celu Elu HardSigmoid LeakyRelu ParametricSoftplus Relu ScaledTanh Selu
    Sigmoid Softplus Softsign Tanh""".split()  # noqa: SIM905
_CONV_ACTIVATIONS = {
    "Clip": [-0.5, 0.7],
    "HardSigmoid": [0.3, 0.4],
    "LeakyRelu": [0.2],
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Tanh")),
}


def node(d: Draft, op: str, *inputs: Any, **keywords: Any) -> list[Operand]:
    found = d.node(op, *inputs, domain=MICROSOFT, **keywords)
    if any(np.isnan(y.array).any() for y in found):
        raise Misfit("whether a result is NaN depends on the path that ONNX Runtime takes")
    return found


def optional(d: Draft, shape: Sequence[int], dtype: Any = np.float32) -> Operand | None:
    return d.tensor(shape, dtype) if d.chance(0.5) else None


def loose_flag(d: Draft) -> int | None:
    """Some kernels take any number but 0 as true, and others only 1."""
    return 2 if d.chance(0.1) else d.flag()


def undisputed(d: Draft, window: dict[str, Any]) -> dict[str, Any]:
    """Returns it without what breaks ONNX Runtime's SAME padding: dilations and long strides."""
    if "SAME" not in (window["auto_pad"] or ""):
        return window
    strides = window["strides"] and d.integers(len(window["strides"]), 1, 2)
    return window | {"dilations": None, "strides": strides}


@family("BiasGelu FastGelu Gelu QuickGelu")
def gelu(d: Draft, op: str) -> None:
    x = d.data(range(4), HALF_OR_FLOAT, edges="finite")
    has_bias = op == "BiasGelu" or (op == "FastGelu" and d.chance(0.5))
    alpha = d.maybe(1.0, 0.0, -0.7) if op == "QuickGelu" else None
    node(d, op, x, d.tensor(x.shape[-1:], x.dtype) if has_bias else None, alpha=alpha)


@family("CDist")
def distances(d: Draft, op: str) -> None:
    a = d.data([2], (np.float32, np.float64))
    b = d.tensor([d.integer(1, 4), a.shape[1]], a.dtype)
    node(d, op, a, b, metric=d.maybe("euclidean", "sqeuclidean"))


@family("FusedMatMul TransposeMatMul", weight=2)
def fused_mat_mul(d: Draft, op: str) -> None:
    a, flags = d.data(range(1, 5)), {name: loose_flag(d) for name in ("transA", "transB")}
    if moves_batch := op == "FusedMatMul" and a.rank > 2 and d.chance(0.5):
        flags |= {name: loose_flag(d) for name in ("transBatchA", "transBatchB")}
    left = a.shape
    if flags.get("transBatchA"):
        left.insert(-1, left.pop(0))
    if flags["transA"]:
        left[-2:] = reversed(left[-2:])
    right = [*left[:-2], left[-1], d.integer(1, 4)] if moves_batch else right_factor(d, left)
    if flags["transA"] and len(right) == 1 and a.rank > 1:
        raise Misfit("ONNX Runtime does not transpose a matrix that meets a vector")
    if flags["transB"]:
        right[-2:] = reversed(right[-2:])
    if flags.get("transBatchB"):
        right.insert(0, right.pop(-2))
    node(d, op, a, d.tensor(right, a.dtype), alpha=d.maybe(0.5, 0.0, -2.0), **flags)


@family("FusedGemm")
def fused_gemm(d: Draft, op: str) -> None:
    a, flip_a, flip_b = d.data([2], HALF_OR_FLOAT), loose_flag(d), loose_flag(d)
    (rows, depth), columns = a.shape[:: -1 if flip_a else 1], d.integer(1, 4)
    node(
        d,
        op,
        a,
        d.tensor([depth, columns][:: -1 if flip_b else 1], a.dtype),
        optional(d, d.broadcastable([rows, columns]), a.dtype),
        transA=flip_a,
        transB=flip_b,
        alpha=d.maybe(0.5, 0.0),
        beta=d.maybe(0.0, 2.0),
        activation=d.pick(None, *_GEMM_ACTIVATIONS),
        activation_alpha=d.pick(None, 0.3, 1.5),
        activation_beta=d.pick(None, 0.4, 2.0),
        activation_gamma=d.pick(None, 1.3, 0.5),
    )


@family("FusedConv", weight=2)
def fused_conv(d: Draft, op: str) -> None:
    shape, window = filters(d, x := image(d))
    window = undisputed(d, window)
    operands = x, d.tensor(shape), optional(d, shape[:1])
    addend = d.tensor(node(d, op, *operands, **window)[0].shape) if d.chance(0.4) else None
    name = d.pick(None, *_CONV_ACTIVATIONS)
    parameters = _CONV_ACTIVATIONS.get(name or "")
    node(d, op, *operands, addend, activation=name, activation_params=parameters, **window)


@family("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_layer_norm(d: Draft, op: str) -> None:
    x, is_centered = d.data((2, 3), FLOATS), op == "SkipLayerNormalization"
    skip = d.tensor(d.pick(x.shape, x.shape[-2:], [1, *x.shape[-2:]]), x.dtype)
    terms = [optional(d, x.shape[-1:], x.dtype) for _ in range(1 + is_centered)]
    scale, count = d.tensor(x.shape[-1:], x.dtype), d.pick(1, 4) if is_centered else 1
    node(d, op, x, skip, scale, *terms, epsilon=d.pick(0.1, 1e-3), results=count)


@family("EmbedLayerNormalization QEmbedLayerNormalization")
def embed_layer_norm(d: Draft, op: str) -> None:
    batch, length, width = d.integer(1, 3), d.integer(1, 4), d.integer(3, 6)
    has_segments, is_quantized = d.chance(0.5), op.startswith("Q")
    dtype = d.pick(np.uint8, np.int8) if is_quantized else d.pick(*HALF_OR_FLOAT)

    def ids(low: int, high: int, rows: int = batch) -> Operand:
        return d.input(d.between([rows, length], low, high, np.int32))

    def for_each_table(operands: list[Operand]) -> list[Operand | None]:
        return [*operands[:2], operands[2] if has_segments else None, *operands[3:]]

    shapes = [6, width], [5, width], [2, width], [width], [width]
    operands = [ids(0, 5), ids(0, 1) if has_segments else None]
    operands += for_each_table([d.tensor(shape, dtype) for shape in shapes])
    operands.append(ids(*d.pick((0, 1), (-1, 2))) if d.chance(0.5) else None)
    if is_quantized:
        operands += for_each_table([d.parameter(d.pick(0.02, 0.5)) for _ in shapes])
        operands += for_each_table([d.parameter(d.values([], dtype)) for _ in shapes])
        node(d, op, *operands, epsilon=0.1, results=2)
        return
    positions = ids(0, 4, d.pick(1, batch)) if d.chance(0.5) else None
    attributes = {"epsilon": d.maybe(0.1), "mask_index_type": d.maybe(0, 1)}
    node(d, op, *operands, positions, results=d.integer(1, 3), **attributes)
