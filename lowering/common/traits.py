"""Properties of operators that several analyses ask about."""

from __future__ import annotations

import enum
from collections import defaultdict

import onnx_ir as ir


class Trait(enum.Flag):
    NONE = 0
    # Four degrees of data movement, each of which implies those below it. The result has...
    RESHAPES = enum.auto()  # the first operand's elements, in their order;
    PERMUTES = enum.auto()  # each of them once;
    LAYOUT = enum.auto()  # only some of them or repeats, chosen by shapes;
    SELECTS = enum.auto()  # only some of them or repeats, chosen by indices.
    # The result tells of sizes or positions, and holds none of the operand's values.
    MEASURES = enum.auto()
    RANDOM = enum.auto()
    # The least change of an element can change a result by a whole step.
    DISCONTINUOUS = enum.auto()
    # The same, of a parameter: a coordinate, an exponent or a condition.
    DISCONTINUOUS_PARAMETER = enum.auto()
    # The last bit of an operand is lost: in the kernel's own errors, or as it is not looked at.
    IGNORES_LAST_BIT = enum.auto()
    # The result's shape depends on an operand's elements.
    DATA_DEPENDENT_SHAPE = enum.auto()
    # Matrix products, where a model's time and weights are.
    PRODUCT = enum.auto()
    # Each element of the result depends on one element of each operand.
    ELEMENTWISE = enum.auto()


_LAYOUT = Trait.LAYOUT | Trait.SELECTS
_STANDARD = {
    Trait.RESHAPES | Trait.PERMUTES | _LAYOUT: "Flatten Reshape Squeeze Unsqueeze",
    Trait.PERMUTES | _LAYOUT: "Identity Transpose",
    _LAYOUT: "Expand Slice",
    Trait.SELECTS: "Gather GatherND",
    Trait.MEASURES: "ArgMax ArgMin NonZero Shape Size",
    Trait.RANDOM: """
        Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike""",
    Trait.DISCONTINUOUS: """
        ArgMax ArgMin BitCast Ceil DynamicQuantizeLinear Equal Floor Greater GreaterOrEqual Hardmax
        Less LessOrEqual Mod NonMaxSuppression QLinearConv QLinearMatMul QuantizeLinear Round
        Shrink Sign ThresholdedRelu TopK Unique""",
    Trait.DISCONTINUOUS_PARAMETER: """
        GridSample If Loop MaxRoiPool OneHot Pow Resize RoiAlign Scan Upsample""",
    Trait.IGNORES_LAST_BIT: """
        Attention BatchNormalization Conv ConvTranspose Cos Einsum Erf Exp GRU Gelu Gemm
        GroupNormalization InstanceNormalization IsInf IsNaN LSTM LayerNormalization Log LogSoftmax
        MatMul RMSNormalization RNN Shape Sigmoid Sin Size Softmax Tanh""",
    Trait.DATA_DEPENDENT_SHAPE: "Compress NonMaxSuppression NonZero Unique",
    Trait.PRODUCT: "Conv ConvTranspose DeformConv Einsum GRU Gemm LSTM MatMul RNN",
    Trait.ELEMENTWISE: """
        Abs Add And BatchNormalization Cast CastLike Ceil Celu Clip Cos DequantizeLinear Div Elu
        Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN
        LeakyRelu Less LessOrEqual Log Max Min Mish Mul Neg Not Or PRelu Pow QuantizeLinear
        Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Sum Swish Tanh Where
        Xor""",
}


def _by_operator() -> dict[tuple[str, str], Trait]:
    table: dict[tuple[str, str], Trait] = defaultdict(lambda: Trait.NONE)
    for traits, op_types in _STANDARD.items():
        for op_type in op_types.split():
            table["", op_type] |= traits
    return dict(table)


_TRAITS = _by_operator()


def has_trait(node: ir.Node, wanted: Trait) -> bool:
    """Whether it has any of them. An unknown operator has none."""
    return bool(_TRAITS.get((node.domain, node.op_type), Trait.NONE) & wanted)


def operators_with(trait: Trait) -> list[str]:
    """Those of the default domain."""
    return [op for (domain, op), traits in _TRAITS.items() if traits & trait and not domain]
