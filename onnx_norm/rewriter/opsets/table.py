"""Every change to a schema, by the opset that brought it.

List a change only after comparing the two schemas' texts: many do not show in the signature.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnx_norm.rewriter.opsets import arguments, axes, early, images, meanings, precision
from onnx_norm.rewriter.opsets.arguments import dropping, lacking, to_attributes, to_operands
from onnx_norm.rewriter.opsets.call import Converter


@dataclass(frozen=True, eq=False)
class Revision:
    """How a call goes to the older schema and to the newer.

    After either, an attribute that the entered schema lacks is dropped if it has its default.
    Any other argument that it lacks is a refusal.
    """

    down: Converter = arguments.unchanged
    up: Converter = arguments.unchanged


# Other types or clearer words, with the same arguments. Repair works around a missing type.
TYPES = Revision()
# New arguments whose defaults give the old meaning.
ADDED = Revision()
REFUSED = Revision(arguments.refused, arguments.refused)


def _only_up(converter: Converter = arguments.unchanged) -> Revision:
    return Revision(arguments.refused, converter)


_AXES = Revision(to_attributes("axes"), to_operands("axes"))
_REDUCED_AXES = Revision(arguments.reduction_down, to_operands("axes"))
_DILATIONS = Revision(arguments.undilated)
_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSumSquare"""
# These take every type, and so change with each new one.
_MOVERS = "Constant Identity If Loop Reshape Scan Shape Size"
_MORE_MOVERS = f"{_MOVERS} ConstantOfShape Flatten Pad Squeeze Transpose Unsqueeze"

_BY_OPSET: Mapping[int, Mapping[str, Revision]] = {
    2: {
        "GlobalLpPool LpPool": _only_up(early.whole_norm),
        "Pad": _only_up(early.pads_renamed),
        "Split": _only_up(early.split_by_attribute),
    },
    3: {"GRU": _only_up()},
    4: {"Concat": _only_up(early.concat_with_axis)},
    5: {"Reshape": _only_up(early.reshape_by_operand)},
    6: {
        """Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor Gemm HardSigmoid
        InstanceNormalization LeakyRelu Log Max Mean Min Mul Neg PRelu Reciprocal Relu Sigmoid Sqrt
        Sub Sum Tanh""": _only_up(dropping("consumed_inputs")),
        "Cast": _only_up(early.cast_by_number),
        "Selu": _only_up(early.selu_with_its_defaults),
        "Tile": _only_up(early.tile_every_axis),
    },
    7: {
        "Add And Div Equal Greater Less Mul Or Pow Sub Xor": _only_up(early.explicit_broadcast),
        "AveragePool": _only_up(),
        "BatchNormalization Dropout": _only_up(early.in_test_mode),
        "GRU LSTM RNN": _only_up(dropping("output_sequence")),
        "Gemm": _only_up(dropping("broadcast")),
        "PRelu": _only_up(early.slope_of_channels),
        "Upsample": _only_up(early.upsample_by_scales),
    },
    8: {"MaxPool": ADDED, "Max Mean Min Sum": Revision(meanings.without_broadcasting)},
    9: {
        "Cast Constant Flatten Gemm Greater Less MatMul PRelu": TYPES,
        "BatchNormalization": Revision(
            meanings.batch_norm_with_channels, meanings.batch_norm_by_channel
        ),
        "Scan": REFUSED,
        "Upsample": Revision(to_attributes("scales"), to_operands("scales", dtype=np.float32)),
    },
    10: {
        "AveragePool": ADDED,
        "Dropout": Revision(meanings.without_mask, meanings.without_mask),
        "MaxPool": _DILATIONS,
        "Slice": Revision(arguments.slice_down, to_operands("starts", "ends", "axes")),
        "TopK": Revision(arguments.top_k_down, to_operands("k")),
        "Upsample": Revision(up=images.upsample_as_resize),
    },
    11: {
        "AveragePool Conv Equal Loop LpPool MaxPool MaxUnpool NonMaxSuppression": TYPES,
        "Constant DepthToSpace": ADDED,
        f"""ArgMax ArgMin Compress Concat Flatten Hardmax LogSoftmax {_REDUCTIONS} ReduceSum
        Softmax Split Squeeze Unsqueeze""": Revision(axes.from_the_front),
        "Clip": Revision(arguments.clip_down, arguments.clip_up),
        "ConvTranspose": Revision(images.evenly_cropped, images.evenly_cropped),
        "Gather": Revision(axes.gather_indices),
        "Gemm": Revision(arguments.gemm_with_bias),
        "If": Revision(meanings.branches_of_one_shape),
        "OneHot": Revision(axes.one_hot_indices),
        "Pad": Revision(arguments.pad_down, arguments.pad_up),
        "Resize": Revision(images.resize_without_coordinates, images.resize_with_coordinates),
        "Scan": Revision(axes.scan_axes),
        "Scatter": Revision(up=arguments.scatter_elements),
        "Slice": Revision(axes.slice_axes),
        "TopK": Revision(axes.top_k_axis),
    },
    12: {
        "Clip Max MaxPool Min ReduceMax ReduceMin": TYPES,
        "ArgMax ArgMin GatherND": ADDED,
        "Constant": Revision(arguments.constant_as_tensor),
        "Dropout": Revision(meanings.dropout_down, meanings.dropout_up),
        "Pow": Revision(precision.power_in_one_type),
    },
    13: {
        f"""Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace Div Dropout Equal Erf
        Exp Expand Flatten Floor Gather GatherElements GatherND Gemm Greater Identity If IsNaN LRN
        Less Log Loop MatMul Max Mean MeanVarianceNormalization Min Mod Mul Neg
        NegativeLogLikelihoodLoss NonZero Pad Pow Reciprocal {_REDUCTIONS} Relu Reshape
        ScatterElements ScatterND Shape Sigmoid Sign Size Slice SoftmaxCrossEntropyLoss
        SpaceToDepth Sqrt Sub Sum Tanh Tile Transpose""": TYPES,
        "DequantizeLinear QuantizeLinear": Revision(precision.per_tensor),
        "Hardmax LogSoftmax Softmax": Revision(meanings.along_rows_down, meanings.along_rows_up),
        "ReduceSum": _REDUCED_AXES,
        "Resize": Revision(images.resize_without_gaps, images.resize_with_gaps),
        "Split": Revision(to_attributes("split"), to_operands("split")),
        "Squeeze Unsqueeze": _AXES,
    },
    14: {
        "Add CumSum Div Identity Mul Relu Sub": TYPES,
        "GRU LSTM RNN": ADDED,
        "BatchNormalization": Revision(meanings.batch_norm_down, meanings.batch_norm_up),
        "Reshape": Revision(arguments.reshape_without_zeros),
    },
    15: {
        "Pow": TYPES,
        "BatchNormalization": Revision(precision.in_one_type),
        "Shape": Revision(arguments.shape_then_slice),
    },
    16: {
        "GreaterOrEqual Identity If LeakyRelu LessOrEqual Loop PRelu Scan Where": TYPES,
        "ScatterElements ScatterND": ADDED,
        "RoiAlign": Revision(images.roi_align_down, images.roi_align_up),
    },
    18: {
        "Resize": ADDED,
        "LpPool": _DILATIONS,
        "OptionalGetElement OptionalHasElement": Revision(arguments.of_a_plain_value),
        "Pad": Revision(arguments.pad_every_axis),
        _REDUCTIONS: _REDUCED_AXES,
        "ScatterElements ScatterND": Revision(lacking("reduction", "max", "min")),
        "Split": Revision(arguments.split_down, arguments.split_up),
    },
    19: {
        f"{_MOVERS} DequantizeLinear Equal": TYPES,
        "AveragePool": _DILATIONS,
        "Cast CastLike QuantizeLinear": Revision(dropping("saturate")),
        "Pad": Revision(lacking("mode", "wrap")),
        "Resize": Revision(lacking("coordinate_transformation_mode", "half_pixel_symmetric")),
    },
    20: {
        "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin": TYPES,
        "DFT": Revision(arguments.dft_down, arguments.dft_up),
        "GridSample": Revision(images.grid_sample_down, images.grid_sample_up),
    },
    21: {
        f"{_MORE_MOVERS} Cast CastLike QLinearMatMul": TYPES,
        "DequantizeLinear": ADDED,
        "GroupNormalization": REFUSED,
        "QuantizeLinear": Revision(precision.quantize_by_zero_point),
    },
    22: {
        # The pools' windows are the same. Only their inference changed: see `repair/pools.py`.
        """Acos Acosh Asin Asinh Atan Atanh AveragePool Bernoulli Conv ConvTranspose Cos Cosh
        DeformConv Det Dropout Elu EyeLike GRU GlobalAveragePool GlobalLpPool GlobalMaxPool
        GridSample HardSigmoid HardSwish InstanceNormalization LSTM LpNormalization LpPool MaxPool
        MaxRoiPool MaxUnpool Mish Multinomial NegativeLogLikelihoodLoss RNN RandomNormal
        RandomNormalLike RandomUniform RandomUniformLike RoiAlign Round Selu Sin Sinh Softplus
        Softsign Tan ThresholdedRelu""": TYPES,
    },
    23: {
        f"{_MORE_MOVERS} Cast CastLike": TYPES,
        "DequantizeLinear": Revision(precision.dequantize_in_precision),
        "QuantizeLinear": Revision(precision.quantize_in_precision, precision.quantize_as_promoted),
    },
    24: {
        f"{_MORE_MOVERS} DequantizeLinear QuantizeLinear SplitToSequence TopK": TYPES,
        "Attention": Revision(meanings.attention_down, meanings.attention_up),
        "Cast CastLike": Revision(precision.cast_down, precision.cast_up),
    },
    25: {
        f"{_MORE_MOVERS} Cast CastLike DequantizeLinear QuantizeLinear": TYPES,
        "Attention": ADDED,
    },
    27: {"Range": ADDED},
    28: {
        """Cast Celu Compress DepthToSpace DequantizeLinear Einsum OneHot Optional
        OptionalGetElement OptionalHasElement QuantizeLinear ReduceLogSum ReduceLogSumExp
        ReverseSequence Unique""": TYPES,
        "SpaceToDepth": ADDED,
        "BitShift": Revision(meanings.shift_within_width),
        "Mod": Revision(meanings.mod_down),
    },
    29: {
        "GatherND": TYPES,
        "CausalConvWithState LinearAttention": ADDED,
        "Gemm": Revision(meanings.gemm_of_matrices),
        "HammingWindow": Revision(meanings.hamming_down, meanings.hamming_up),
        # The newer takes the variance about the mean. The older loses it where the mean is large.
        "MeanVarianceNormalization": Revision(arguments.refused),
        "ScatterElements ScatterND": Revision(lacking("reduction", "mean")),
    },
}

CHANGES: Mapping[tuple[str, int], Revision] = {
    (op_type, opset): change
    for opset, changes in _BY_OPSET.items()
    for op_types, change in changes.items()
    for op_type in op_types.split()
}
