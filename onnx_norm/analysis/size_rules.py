"""The operators whose sizes we trust, and our rules where ONNX's inference differs from a run.

`python -m tests.generated facts` holds each operator in `CHECKED` against ONNX Runtime.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import Array
from lowering.common.einsum import parse_equation

Dim: TypeAlias = int | ir.SymbolicDim | None
Shapes: TypeAlias = Sequence[ir.Shape | None]

# A longer shape is left unranked, since its dimensions alone could fill the memory.
_MAX_RANK = 64

CHECKED = frozenset(
    """Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool
    BatchNormalization Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    BlackmanWindow Cast CastLike CausalConvWithState Ceil Celu CenterCropPad Clip Col2Im
    Compress Concat ConcatFromSequence Constant ConstantOfShape Conv ConvInteger ConvTranspose
    Cos Cosh CumProd CumSum DFT DeformConv DepthToSpace DequantizeLinear Det Div Dropout
    DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather
    GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater
    GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid HardSwish
    Hardmax Identity InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu
    Less LessOrEqual LinearAttention Log LogSoftmax LpNormalization LpPool MatMul MatMulInteger
    Max MaxPool MaxRoiPool MaxUnpool Mean MeanVarianceNormalization MelWeightMatrix Min Mish Mod
    Mul Multinomial Neg NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Optional
    OptionalGetElement OptionalHasElement Or PRelu Pad Pow QLinearConv QLinearMatMul
    QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize
    ReverseSequence RoiAlign RotaryEmbedding Round STFT Scatter ScatterElements ScatterND Selu
    SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength Shape
    Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign
    SpaceToDepth Split SplitToSequence Sqrt Squeeze Sub Sum Swish Tan Tanh TensorScatter
    TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Upsample Where
    Xor""".split()  # noqa: SIM905
)
# ONNX Runtime takes these ends of a Slice for the far end in either direction.
FAR_ENDS = (2**31 - 1, 2**63 - 1)


class ShapedNode(NamedTuple):
    node: ir.Node
    shapes: Shapes
    # By position.
    constants: Mapping[int, Array]
    # What ONNX infers; and its first result with other constants or attributes. None removes one.
    inferred: Shapes
    inferred_with: Callable[..., ir.Shape | None]

    def has(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None


def rank_only(shape: ir.Shape | None) -> ir.Shape | None:
    return None if shape is None else ir.Shape([None] * len(shape))


def without_negatives(shape: ir.Shape | None) -> ir.Shape | None:
    """Some exporters write -1 for a dynamic size, and ONNX's inference would compute with it."""
    if shape is None:
        return None
    return ir.Shape([None if isinstance(dim, int) and dim < 0 else dim for dim in shape])


def broadcast(a: Dim, b: Dim) -> Dim:
    """A dynamic size may be 1, so it gives way to a static one."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    return next((dim for dim in (a, b) if isinstance(dim, int)), None)


def range_count(start: Array, limit: Array, delta: Array) -> int | None:
    """ONNX Runtime counts in double, and ONNX's inference in the operands' type."""
    steps = (float(limit.item()) - float(start.item())) / (float(delta.item()) or math.nan)
    return max(math.ceil(steps), 0) if abs(steps) < 2**62 else None


def meant_ends(ends: Array, steps: Array) -> Array:
    """Returns a Slice's ends as ONNX Runtime reads them."""
    return np.where(np.isin(ends, FAR_ENDS) & (steps < 0), np.iinfo(ends.dtype).min, ends)


def _attention(given: ShapedNode) -> Shapes:
    """ONNX reads a dynamic width as 0."""
    return [
        shape and ir.Shape([None if dim == 0 else dim for dim in shape]) for shape in given.inferred
    ]


def _conv_transpose(given: ShapedNode) -> Shapes:
    """ONNX adds `output_padding` after SAME, and loses the axes where `output_shape` is small."""
    x, attributes = given.shapes[0], given.node.attributes
    plain = given.inferred_with(output_shape=None, auto_pad=None, pads=None)
    if x is None or plain is None or len(plain) != len(x):
        return [None]
    if stated := attributes.get_ints("output_shape"):
        return [ir.Shape([*plain[:2], *stated[2 - len(x) :]])]
    mode = attributes.get_string("auto_pad") or "NOTSET"
    if not mode.startswith("SAME"):
        return given.inferred if mode == "NOTSET" else [plain]
    strides = attributes.get_ints("strides") or [1] * (len(x) - 2)
    sizes = [
        min(size * stride, full) if isinstance(size, int) and isinstance(full, int) else None
        for size, stride, full in zip(x[2:], strides, plain[2:], strict=False)
    ]
    return [ir.Shape([*plain[:2], *sizes])]


def _einsum(given: ShapedNode) -> Shapes:
    """ONNX takes each label's size from its first operand, which may be one that broadcasts."""
    shapes = [shape for shape in given.shapes if shape is not None]
    equation = given.node.attributes.get_string("equation", "")
    try:
        terms, result = parse_equation(equation, [*map(len, shapes)])
    except ValueError:
        return [None]
    axes = [
        pair for term, x in zip(terms, shapes, strict=True) for pair in zip(term, x, strict=True)
    ]
    sizes: list[list[Dim]] = [[dim for label, dim in axes if label == kept] for kept in result]
    return [ir.Shape([functools.reduce(broadcast, dims) for dims in sizes])]


def _non_zero(given: ShapedNode) -> Shapes:
    """ONNX Runtime takes a scalar for a vector."""
    [x] = given.shapes
    return [ir.Shape([1, None])] if x is not None and not len(x) else given.inferred


def _prelu(given: ShapedNode) -> Shapes:
    """ONNX Runtime broadcasts both ways."""
    x, slope = given.shapes
    if x is None or slope is None:
        return [None]
    rank = max(len(x), len(slope))
    padded = ([*[1] * (rank - len(shape)), *shape] for shape in (x, slope))
    return [ir.Shape([*map(broadcast, *padded)])]


def _range(given: ShapedNode) -> Shapes:
    numbers = [array for array in given.constants.values() if array.size == 1]
    if len(numbers) < 3 or numbers[0].dtype.kind == "i":
        return given.inferred
    return [ir.Shape([range_count(*numbers)])]


def _reshape(given: ShapedNode) -> Shapes:
    """At old opsets, ONNX does not take the rank from the length of a computed shape."""
    listed = given.shapes[-1] if given.has(1) else None
    if given.inferred[0] is not None or listed is None or len(listed) != 1:
        return given.inferred
    length = listed[0]
    return [ir.Shape([None] * length) if isinstance(length, int) and length <= _MAX_RANK else None]


def _resize(given: ShapedNode) -> Shapes:
    """ONNX Runtime multiplies a size by its scale in float, and ONNX's inference in double."""
    [y], x, node = given.inferred, given.shapes[0], given.node
    if x is None or y is None or len(x) != len(y):
        return [rank_only(x)]
    axes, dims = node.attributes.get_ints("axes") or range(len(x)), list(y)
    sizes = [x[axis] for axis in axes]
    scales = given.constants.get(
        1 if len(node.inputs) == 2 else 2, node.attributes.get_floats("scales")
    )
    policy = node.attributes.get_string("keep_aspect_ratio_policy", "stretch")
    counts: Sequence[Dim]
    if scales is not None and len(scales) == len(axes):
        counts = [_scaled(n, np.float32(s), math.floor) for n, s in zip(sizes, scales, strict=True)]
    elif policy == "stretch":
        return given.inferred
    elif (wanted := given.constants.get(3)) is None or not all(map(_is_positive, sizes)):
        counts = [None] * len(axes)
    else:
        ratios = wanted.astype(np.float32) / np.array(sizes, np.float32)
        scale = ratios.min() if policy == "not_larger" else ratios.max()
        counts = [_scaled(n, scale, lambda real: math.floor(real + 0.5)) for n in sizes]
    for axis, count in zip(axes, counts, strict=True):
        dims[axis] = ir.Shape([count])[0]
    return [ir.Shape(dims)]


def _is_positive(dim: Dim) -> bool:
    return isinstance(dim, int) and dim > 0


def _scaled(size: Dim, scale: np.float32, rounded: Callable[[float], int]) -> Dim:
    if scale == 1:
        return size
    if not isinstance(size, int) or not 0 < float(scale) < 2**62:
        return None
    return rounded(float(scale * np.float32(size)))


def _slice(given: ShapedNode) -> Shapes:
    """ONNX clamps a far end, even going backwards, and then finds nothing.

    With a bound that is not constant, it also loses the axes that are not sliced.
    """
    x, (ends, axes, steps) = given.shapes[0], map(given.constants.get, (2, 3, 4))
    is_open = any(given.has(i) and i not in given.constants for i in (1, 2, 4))
    if is_open and x is not None and len(x) and axes is not None:
        sliced = set((axes % len(x)).ravel().tolist())
        return [ir.Shape([None if axis in sliced else dim for axis, dim in enumerate(x)])]
    if ends is None or steps is None or ends.shape != steps.shape:
        return given.inferred
    if ((meant := meant_ends(ends, steps)) == ends).all():
        return given.inferred
    return [given.inferred_with({**given.constants, 2: meant})]


def _squeeze(given: ShapedNode) -> Shapes:
    """ONNX Runtime takes empty axes for none at all, and so drops every 1."""
    x, *listed = given.shapes
    if given.has(1):
        if not (listed[0] is not None and len(listed[0]) == 1 and listed[0][0] == 0):
            return given.inferred
    elif given.node.attributes.get_ints("axes"):
        return given.inferred
    is_static = x is not None and x.is_static()
    return [ir.Shape([dim for dim in x if dim != 1]) if x is not None and is_static else None]


def _window(given: ShapedNode) -> Shapes:
    """Given both, ONNX Runtime follows `auto_pad`, and ONNX's inference follows `pads`."""
    attributes = given.node.attributes
    if "pads" in attributes and (attributes.get_string("auto_pad") or "NOTSET") != "NOTSET":
        return [given.inferred_with(pads=None)] * len(given.inferred)
    return given.inferred


WINDOWS = ("AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool", "QLinearConv")
CORRECTIONS: Mapping[str, Callable[[ShapedNode], Shapes]] = {
    **dict.fromkeys(WINDOWS, _window),
    "Attention": _attention,
    "ConvTranspose": _conv_transpose,
    "Einsum": _einsum,
    "NonZero": _non_zero,
    "PRelu": _prelu,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Upsample": _resize,
}
