"""One tiny use of each operator.

An operand is a shape, which becomes an input of the model, or a list or number, which becomes a
constant unless it is `Fed`. A keyword is an attribute or an operand, whichever the opset makes it,
and is dropped at an opset that has neither.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Fed:
    """An input with these very elements. A consumer would fold a constant."""

    elements: Any


@dataclass(frozen=True)
class Sample:
    operands: tuple[Any, ...]
    keywords: Mapping[str, Any]
    results: int = 1
    # Whether the inputs declare only their rank, and an image its channels.
    is_dynamic: bool = False
    # Gives the result from the inputs, where no other reference can.
    answer: Callable[..., Any] | None = field(default=None, repr=False)


def sample(*operands: Any, results: int = 1, **keywords: Any) -> Sample:
    return Sample(operands, keywords, results)


def _each(op_types: str, use: Sample) -> dict[str, Sample]:
    return dict.fromkeys(op_types.split(), use)


MATRIX, IMAGE, HEADS, CHANNELS = (3, 4), (1, 2, 4, 4), (1, 2, 3, 4), (2,)
_PLACES = [[0, 2, 1, 0], [2, 1, 0, 1]]

SAMPLES: dict[str, Sample] = {
    **_each(
        """Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitwiseNot Ceil Celu Cos Cosh Dropout
        Elu Erf Exp Expm1 EyeLike Flatten Floor Gelu HardSigmoid HardSwish Hardmax Identity IsInf
        IsNaN LeakyRelu Log Log1p LogCumSumExp LogSoftmax LpNormalization Mish Neg Not
        RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu Shape Sigmoid Sign Sin Sinh
        Size Softmax Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Transpose Trilu
        Unique""",
        sample(MATRIX),
    ),
    **_each(
        """Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal GeGLU Greater GreaterOrEqual Less
        LessOrEqual Max Mean Min Mul Or PRelu Sub Sum SwiGLU Xor""",
        sample(MATRIX, MATRIX),
    ),
    **_each(
        """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
        ReduceSum ReduceSumSquare""",
        sample(MATRIX, axes=[1]),
    ),
    **_each("ArgMax ArgMin", sample(MATRIX, axis=1)),
    **_each("CumProd CumSum", sample(MATRIX, 1)),
    **_each("AveragePool LpPool MaxPool", sample(IMAGE, kernel_shape=[2, 2])),
    **_each(
        "GlobalAveragePool GlobalLpPool GlobalMaxPool MeanVarianceNormalization", sample(IMAGE)
    ),
    **_each("Conv ConvTranspose", sample(IMAGE, (2, 2, 2, 2))),
    **_each("LayerNormalization RMSNormalization", sample(MATRIX, (4,))),
    **_each("Scatter ScatterElements", sample(MATRIX, _PLACES, (2, 4))),
    **_each("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", sample(MATRIX, [0, 3, 1])),
    **{
        op_type: sample((3, 1, 2), (1, 2 * gates, 2), (1, 2 * gates, 2), hidden_size=2)
        for op_type, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
    },
    "AffineGrid": sample((1, 2, 3), [1, 1, 2, 3]),
    "Attention": sample(HEADS, HEADS, HEADS),
    "BatchNormalization": sample(IMAGE, CHANNELS, CHANNELS, CHANNELS, [1, 4]),
    "BitShift": sample(MATRIX, [0, 1, 2, 3], direction="RIGHT"),
    "Cast": sample(MATRIX),
    "CenterCropPad": sample(MATRIX, [5, 2]),
    "Clip": sample(MATRIX, min=1.0, max=3.0),
    "Col2Im": sample((1, 4, 4), [3, 3], [2, 2]),
    "Compress": sample(MATRIX, [1, 0, 1], axis=0),
    "Concat": sample(MATRIX, MATRIX, axis=0),
    "ConstantOfShape": sample([3, 4]),
    "ConvInteger": sample(IMAGE, (2, 2, 2, 2), 1, 2),
    "DFT": sample((1, 4, 1)),
    "DeformConv": sample(IMAGE, (2, 2, 2, 2), (1, 8, 3, 3)),
    "DepthToSpace": sample((1, 4, 2, 3), blocksize=2),
    "DequantizeLinear": sample(MATRIX, 2, 0),
    "Det": sample((2, 2)),
    "DynamicQuantizeLinear": sample(MATRIX, results=3),
    "Einsum": sample(MATRIX, (4, 3), equation="ij,jk->ik"),
    "Expand": sample(MATRIX, [2, 3, 4]),
    "Gather": sample(MATRIX, [2, 0]),
    "GatherElements": sample(MATRIX, _PLACES),
    "GatherND": sample(MATRIX, [[0, 1], [2, 3]]),
    "Gemm": sample(MATRIX, (4, 3), (3, 3)),
    "GridSample": sample(IMAGE, [[[[-0.5, 0.25], [0.75, 0.5]]]]),
    "GroupNormalization": sample(IMAGE, CHANNELS, CHANNELS, num_groups=2),
    "InstanceNormalization": sample(IMAGE, CHANNELS, CHANNELS),
    "LRN": sample(IMAGE, size=3),
    "MatMul": sample(MATRIX, (4, 3)),
    "MatMulInteger": sample(MATRIX, (4, 3), 1, 2),
    "MaxRoiPool": sample(IMAGE, [[0, 0, 0, 3, 3]], pooled_shape=[2, 2]),
    "MaxUnpool": sample((1, 1, 1, 2), [[[[1, 6]]]], kernel_shape=[2, 2], strides=[2, 2]),
    "Mod": sample(MATRIX, MATRIX),
    "NonZero": sample((12,)),
    "OneHot": sample([0, 2, 1], 3, (2,)),
    "Pad": sample(MATRIX, pads=[0, 1, 2, 0]),
    "Pow": sample(MATRIX, Fed([0, 1, 2, 3])),
    "QLinearConv": sample(IMAGE, 0.5, 1, (2, 2, 2, 2), 0.25, 2, 0.713, 40),
    "QLinearMatMul": sample(MATRIX, 0.5, 1, (4, 3), 0.25, 2, 0.713, 40),
    "QuantizeLinear": sample(MATRIX, 0.25, 9),
    "Range": sample(1, Fed(7), 2),
    "Reshape": sample(MATRIX, [2, 6]),
    "Resize": sample(IMAGE, roi=[], scales=[1.0, 1.0, 2.0, 2.0]),
    "ReverseSequence": sample(MATRIX, [1, 2, 3, 1]),
    "RoiAlign": sample(IMAGE, [[0, 0, 2, 3]], [0]),
    "RotaryEmbedding": sample(HEADS, (1, 3, 2), (1, 3, 2)),
    "STFT": sample((1, 8, 1), 2, (4,)),
    "ScatterND": sample(MATRIX, [[2], [0]], (2, 4)),
    "Shrink": sample(MATRIX, lambd=1.5, bias=1.0),
    "Slice": sample(MATRIX, starts=[1], ends=[3]),
    "SpaceToDepth": sample(IMAGE, blocksize=2),
    "Split": sample(MATRIX, axis=1, split=[1, 3], results=2),
    "Squeeze": sample((3, 1, 4), axes=[1]),
    "TensorScatter": sample(HEADS, (1, 2, 1, 4), [1]),
    "Tile": sample(MATRIX, [2, 1]),
    "TopK": sample(MATRIX, k=4, K=[4], results=2),
    "Unsqueeze": sample(MATRIX, axes=[0]),
    "Upsample": sample(IMAGE, scales=[1.0, 1.0, 2.0, 2.0]),
    "Where": sample(MATRIX, MATRIX, MATRIX),
}


# The general forms of the operators whose samples above are the simple ones.
GENERAL_NONZERO = sample(MATRIX)
GENERAL_SCATTER_ND = sample(MATRIX, [[2, -1], [0, 1]], (2,))
