"""Other forms of the samples: those on which consumers fail, and which ONNX's node tests lack."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import FLOATS_16, Array
from onnx_norm.probe.samples import (
    GENERAL_NONZERO,
    GENERAL_SCATTER_ND,
    IMAGE,
    MATRIX,
    SAMPLES,
    Fed,
    Sample,
    sample,
)


def _with(op_type: str, **keywords: Any) -> Sample:
    usual = SAMPLES[op_type]
    return dataclasses.replace(usual, keywords={**usual.keywords, **keywords})


def _windows(op_type: str) -> list[Sample]:
    return [
        _with(op_type, auto_pad="SAME_UPPER", dilations=[2, 2]),
        _with(op_type, auto_pad="SAME_UPPER"),
        _with(op_type, auto_pad="SAME_LOWER", strides=[2, 1]),
        _with(op_type, auto_pad="VALID"),
        _with(op_type, dilations=[2, 1], pads=[1, 0, 1, 1]),
    ]


def _pools(op_type: str) -> list[Sample]:
    return [
        *_windows(op_type),
        _with(op_type, ceil_mode=1, kernel_shape=[3, 3], strides=[2, 2]),
        _with(op_type, ceil_mode=1, strides=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1),
    ]


def _operand(op_type: str, position: int, given: Any) -> Sample:
    operands = list(SAMPLES[op_type].operands)
    operands[position] = given
    return dataclasses.replace(SAMPLES[op_type], operands=tuple(operands))


def _log_softmax(x: Array) -> Array:
    return np.asarray(x - np.logaddexp.reduce(x, -1, keepdims=True))


# An exponential of these overflows, or vanishes.
_FAR_APART = Fed([[100, -100, 1, -2]])
_REDUCTIONS = [op_type for op_type in SAMPLES if op_type.startswith("Reduce")]
_VARIANTS: dict[str, list[Sample]] = {
    **{op_type: _pools(op_type) for op_type in ("AveragePool", "LpPool", "MaxPool")},
    **{
        op_type: [
            _with(op_type, layout=1),
            _with(op_type, clip=0.25),
            _with(op_type, initial_h=(1, 1, 2), initial_c=(1, 1, 2)),
            _with(op_type, sequence_lens=[2]),
        ]
        for op_type in ("GRU", "LSTM", "RNN")
    },
    **{
        op_type: [
            sample(MATRIX),
            sample(_FAR_APART, axes=[1]),
            sample(MATRIX, axes=[], keepdims=0),
            sample(MATRIX, axes=[], noop_with_empty_axes=1),
            sample(MATRIX, noop_with_empty_axes=1),
        ]
        for op_type in _REDUCTIONS
    },
    **{
        op_type: [sample(_FAR_APART)]
        for op_type in ("Elu", "Gelu", "Mish", "Selu", "Sigmoid", "Tanh")
    },
    "Softplus": [dataclasses.replace(sample(_FAR_APART), answer=lambda x: np.logaddexp(x, 0))],
    "LogSoftmax": [dataclasses.replace(sample(_FAR_APART), answer=_log_softmax)],
    "SoftmaxCrossEntropyLoss": [
        dataclasses.replace(sample(_FAR_APART, [1]), answer=lambda x: -_log_softmax(x)[0, 1])
    ],
    "Reshape": [_with("Reshape", allowzero=1)],
    "Conv": [*_windows("Conv"), sample(IMAGE, (4, 1, 2, 2), (4,), group=2)],
    "ConvTranspose": [*_windows("ConvTranspose")[1:], _with("ConvTranspose", group=2)],
    "Flatten": [sample(MATRIX, axis=2)],
    "Gather": [sample(MATRIX, [-1, 0]), sample(MATRIX, Fed([-1, 0]))],
    "GatherElements": [sample(MATRIX, [[0, -1, 1, -3]]), sample(MATRIX, Fed([[0, -1, 1, -3]]))],
    "GatherND": [sample(MATRIX, [[0, -1], [-2, 3]]), sample(MATRIX, Fed([[0, -1], [-2, 3]]))],
    "MatMul": [
        sample((4,), (4, 3)),
        sample(MATRIX, (4,)),
        sample((2, 3, 4), (4, 3)),
        sample((1, 3, 4), (2, 4, 3)),
        sample((2, 3, 4), (1, 4, 3)),
    ],
    "NonZero": [GENERAL_NONZERO],
    "Pad": [
        dataclasses.replace(
            sample(MATRIX, pads=[0, 5, 0, 6], mode="reflect"),
            answer=lambda x: np.pad(x, [(0, 0), (5, 6)], "reflect"),
        ),
        sample(MATRIX, pads=[0, 5, 0, 6], mode="wrap"),
        sample(MATRIX, pads=[0, -1, 1, 2]),
        _with("Pad", constant_value=2.5),
        _with("Pad", mode="edge"),
    ],
    "Resize": [
        _with("Resize", scales=[1.0, 2.0, 2.0, 1.5], mode="linear"),
        _with("Resize", scales=[1.0, 2.0, 2.0, 1.5], mode="cubic"),
        _with("Resize", scales=[1.0, 2.0, 2.0, 1.5]),
        _with("Resize", coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
        _with("Resize", coordinate_transformation_mode="asymmetric", mode="linear"),
    ],
    "ScatterElements": [_operand("ScatterElements", 1, [[0, -1, 1, 0], [-1, 1, 0, -2]])],
    "ScatterND": [GENERAL_SCATTER_ND, _operand("ScatterND", 1, [[-1], [0]])],
    "TopK": [sample(Fed([[2, 2, 1, 3], [1, 3, 3, 3]]), k=2, K=[2], results=2)],
    "Slice": [sample(MATRIX, [-1], [-(2**31) + 1], [1], [-2])],
}
_SCATTERED_TWICE = {
    "ScatterElements": _operand("ScatterElements", 1, [[0, 2, 1, 0], [0, 1, 1, 2]]),
    "ScatterND": _operand("ScatterND", 1, [[2], [2]]),
}
# A scale with which some results are out of range.
_SATURATING = 0.00313
# These work in some of an operator's types and not in others.
_IN_EVERY_TYPE: dict[str, list[Sample]] = {
    **{
        op_type: [
            dataclasses.replace(twice, keywords={"reduction": reduction})
            for reduction in ("add", "mul", "max", "min")
        ]
        for op_type, twice in _SCATTERED_TWICE.items()
    },
    "ConvInteger": [*_windows("ConvInteger"), _operand("ConvInteger", 3, [1, 2])],
    "MatMulInteger": [
        _operand("MatMulInteger", 2, [[1], [2], [3]]),
        _operand("MatMulInteger", 3, [1, 2, 3]),
    ],
    "Mod": [_with("Mod", fmod=1)],
    "QLinearConv": [
        *_windows("QLinearConv"),
        _operand("QLinearConv", 6, _SATURATING),
        sample(IMAGE, 0.5, 1, (2, 2, 2, 2), [0.25, 0.75], [0, 0], 0.713, 40),
        sample(IMAGE, 0.5, 1, (2, 2, 2, 2), [0.25, 0.75], [1, 2], 0.713, 40),
    ],
    "QuantizeLinear": [_operand("QuantizeLinear", 1, _SATURATING)],
    "QLinearMatMul": [
        _operand("QLinearMatMul", 6, _SATURATING),
        sample(MATRIX, [[0.5], [1], [0.25]], [[1], [2], [3]], (4, 3), 0.25, 2, 0.713, 40),
        sample(MATRIX, 0.5, 1, (4, 3), [0.5, 1, 0.25], [1, 2, 3], 0.713, 40),
    ],
}


_ROW, _COLUMN, _PLANE = (1, 2**14), (2**14, 1), (1, 2, 2**7, 2**7)
# Sums that stop growing if they are kept in 16 bits.
_LONG_SUMS: dict[str, Sample] = {
    **dict.fromkeys(
        ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMean", "ReduceSum", "ReduceSumSquare"),
        sample(_ROW, axes=[1]),
    ),
    **dict.fromkeys(("LogSoftmax", "Softmax"), sample(_ROW)),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), sample(_ROW, _ROW[1:])),
    "Conv": sample(_PLANE, _PLANE),
    "CumSum": sample(_ROW, 1),
    "Einsum": sample(_ROW, _COLUMN, equation="ij,jk->ik"),
    "Gemm": sample(_ROW, _COLUMN, (1, 1)),
    "GlobalAveragePool": sample(_PLANE),
    "MatMul": sample(_ROW, _COLUMN),
}


def variants(op_type: str) -> Iterator[Sample]:
    """To be run in one type."""
    usual = SAMPLES[op_type]
    yield from _VARIANTS.get(op_type, ())
    if isinstance(usual.operands[0], tuple):
        yield dataclasses.replace(usual, is_dynamic=True)
    has_indices = any(isinstance(each, list) for each in usual.operands)
    if usual.operands[0] == MATRIX and not has_indices:
        operands = tuple((0, 4) if each == MATRIX else each for each in usual.operands)
        yield dataclasses.replace(usual, operands=operands)


def typed_variants(op_type: str, dtype: DataType) -> Iterator[Sample]:
    """To be run in each type in which the sample works."""
    yield from _IN_EVERY_TYPE.get(op_type, ())
    if dtype in FLOATS_16 and op_type in _LONG_SUMS:
        yield _LONG_SUMS[op_type]
